//! Follows one request and its response, and reports them to the pipeline. Nothing that goes wrong
//! here reaches the agent, except a rejection by a route or a budget.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;
use tracekeep_budget::{BudgetContext, Rejection};
use tracekeep_genai::{
    DenialReason, ErrorStyle, Format, HTTP_TOOL, ReplyReader, Request, RequestHead, Termination,
    UnreadableReason, recognise,
};
use tracekeep_model::Operation;
use tracekeep_pipeline::{
    RawResponse, RequestCaptured, ResponseCaptured, RpcResponseCaptured, request_denial,
    route_input,
};
use tracekeep_policy::{EffectivePolicy, RouteVerdict};
use tracing::Span;

use crate::budget::{AdmissionController, CallDemand, FollowedCall, Permit};
use crate::panics::catch_panic;
use crate::queue::{BodyBuffer, CallHandle, EventQueue, RequestCopy};

/// Uploads of these types are not model calls, so they are copied only where a route asks.
const BINARY_TYPES: [&str; 6] = [
    "multipart/",
    "application/grpc",
    "application/octet-stream",
    "application/x-protobuf",
    "image/",
    "audio/",
];
/// How long to wait for the rest of a request that could not be sent.
pub(super) const UNSENT_TIMEOUT: Duration = Duration::from_millis(200);

/// A call cannot be followed, and a budget may cover it, so it must not be sent.
#[derive(Debug, thiserror::Error)]
#[error(
    "The Tracekeep sidecar is too busy to check this call against its budgets. Try again shortly."
)]
pub(super) struct Overloaded;

/// One traced call, shared by its two bodies. If the last handle is dropped while the call is
/// still open, the agent has left.
#[derive(Clone)]
pub(super) struct Exchange(Arc<Mutex<ExchangeState>>);

struct ExchangeState {
    stage: ExchangeStage,
    started: Instant,
    /// The rest of a request that could not be sent.
    unsent_body: Option<Incoming>,
    /// The call's tracing span, since the call can end in a task other than the one that began it.
    span: Span,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each call one more allocation"
)]
enum ExchangeStage {
    Requesting(Box<RequestInFlight>),
    Responding(ResponseInFlight),
    Done,
}

struct RequestInFlight {
    call: CallHandle,
    policy: Arc<EffectivePolicy>,
    head: RequestHead,
    /// The format, if it is known without the body.
    format: Option<&'static Format>,
    connection: u64,
    /// True if a route of the policy asks for this request to be traced.
    matches_route: bool,
    /// The controller is here only if a budget or a rate limit may cover the call.
    admission: Option<Arc<AdmissionController>>,
    body: RequestCopy,
    /// True if the body has been seen to its end.
    is_whole: bool,
    started: SystemTime,
}

struct ResponseInFlight {
    call: CallHandle,
    format: &'static Format,
    captured: Box<ResponseCaptured>,
    /// The form in which the agent's client expects an error. It is known only under a route that denies.
    error_style: ErrorStyle,
    /// The policy, if the reply may ask for a tool that it denies.
    tool_policy: Option<Arc<EffectivePolicy>>,
    is_reply_denied: bool,
    /// The call's demand on the budgets, until they are asked.
    pending_admission: Option<Box<PendingAdmission>>,
    permit: Option<Permit>,
    /// The call's place in its turn, if some budget counts by turn or by conversation.
    followed: Option<FollowedCall>,
    /// The request's head, if the response is a stream that carries the results of other requests.
    rpc_stream_head: Option<Box<RequestHead>>,
}

struct PendingAdmission {
    demand: CallDemand,
    context: Option<BudgetContext>,
}

impl Exchange {
    /// Starts to follow a call. Returns `None` if its head shows that it is not to be traced.
    /// `format` is given for a call within a session, whose head is that of the handshake.
    pub(super) fn begin(
        queue: &EventQueue,
        admission: &Arc<AdmissionController>,
        policy: Arc<EffectivePolicy>,
        head: RequestHead,
        connection: u64,
        format: Option<&'static Format>,
    ) -> Result<Option<Self>, Overloaded> {
        let matches_route = policy.traces_http(&route_input(&head, &head.resolved_path()));
        if format.is_none() && !matches_route && !may_be_known_api(&head) {
            return Ok(None);
        }

        // Only its body shows that a call runs a tool, so a limit on a route may cover any call.
        let may_be_limited = policy.limits_routes()
            || policy.denies_any()
            || (policy.limits_calls()
                && format
                    .or_else(|| recognise(&head, b""))
                    .is_some_and(|format| !format.is_passive));
        let call = match queue.start_call() {
            Some(call) => call,
            None if may_be_limited => return Err(Overloaded),
            None => return Ok(None),
        };

        let mut request = RequestInFlight::new(call, policy, head, connection);
        request.format = format;
        request.matches_route = matches_route;
        request.admission = may_be_limited.then(|| admission.clone());
        Ok(Some(Self::new(request)))
    }

    /// Records a connection that a route has judged by its host's name, as a call with no text.
    pub(super) fn record_connection(
        queue: &EventQueue,
        policy: Arc<EffectivePolicy>,
        head: RequestHead,
        connection: u64,
        verdict: RouteVerdict,
    ) {
        let Some(call) = queue.start_call() else {
            return;
        };
        let exchange = Self::new(RequestInFlight::new(call, policy, head, connection));
        let (status, termination) = if verdict.is_denial() {
            (
                StatusCode::FORBIDDEN,
                Termination::Denied(DenialReason::Route),
            )
        } else {
            (StatusCode::OK, Termination::Complete)
        };
        let mut state = exchange.lock();
        state.end_request();
        if let Some(response) = state.response() {
            response.captured.status = Some(status);
            response.captured.verdict = Some(verdict);
        }
        state.end(termination);
    }

    fn new(request: RequestInFlight) -> Self {
        let state = ExchangeState {
            stage: ExchangeStage::Requesting(Box::new(request)),
            started: Instant::now(),
            unsent_body: None,
            span: Span::current(),
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Returns true if a route, a budget or a rate limit may refuse the call. Ask before the request ends.
    pub(super) fn needs_admission(&self) -> bool {
        let mut state = self.lock();
        let request = state.request();
        request.is_some_and(|request| request.admission.is_some())
    }

    /// Waits until the routes and the budgets admit the call, whose request must have been read by now.
    pub(super) async fn admit(
        &self,
        admission: &Arc<AdmissionController>,
    ) -> Result<(), Box<Rejection>> {
        self.check_routes()?;
        let Some(pending) = self.take_pending_admission() else {
            return Ok(());
        };
        let admitted = admission.admit(pending.demand, pending.context).await;

        let mut state = self.lock();
        let Some(response) = state.response() else {
            return Ok(());
        };
        match admitted {
            Ok(mut permit) => {
                tracing::debug!(exceeded = ?permit.warnings, "the budgets admitted the call");
                response.captured.budgets_exceeded = std::mem::take(&mut permit.warnings);
                response.permit = Some(permit);
                Ok(())
            }
            Err(rejection) => {
                let reason = rejection.denial.name();
                tracing::debug!(limit = rejection.name, reason, "a limit rejected the call");
                response.captured.budgets_exceeded = vec![rejection.name.clone()];
                Err(state.reject(rejection))
            }
        }
    }

    fn check_routes(&self) -> Result<(), Box<Rejection>> {
        let mut state = self.lock();
        state.end_request();
        let Some(response) = state.response() else {
            return Ok(());
        };
        let Some(verdict) = &response.captured.verdict else {
            return Ok(());
        };
        tracing::debug!(route = verdict.route, "a route denied the call");
        let rejection = Rejection::of_route(verdict, response.error_style.clone());
        Err(state.reject(rejection))
    }

    /// Returns what is needed to check the reply, if it may ask for a tool that a route denies.
    pub(super) fn reply_check(
        &self,
    ) -> Option<(Arc<EffectivePolicy>, &'static Format, ErrorStyle)> {
        let mut state = self.lock();
        let response = state.response()?;
        Some((
            response.tool_policy.take()?,
            response.format,
            response.error_style.clone(),
        ))
    }

    /// Notes that the agent does not get the reply. The call goes on, so that its usage is known.
    pub(super) fn on_reply_denied(&self, verdict: Option<RouteVerdict>) {
        if let Some(response) = self.lock().response() {
            response.captured.verdict = verdict;
            response.is_reply_denied = true;
        }
    }

    fn take_pending_admission(&self) -> Option<Box<PendingAdmission>> {
        let mut state = self.lock();
        state.end_request();
        state.response()?.pending_admission.take()
    }

    pub(super) fn on_request_data(&self, bytes: &[u8]) {
        if let Some(request) = self.lock().request() {
            request.body.push(&request.head, bytes);
        }
    }

    /// Takes the start of the request, or all of it, from a buffer that the relay keeps too.
    pub(super) fn on_request_read_ahead(&self, buffer: &BodyBuffer) {
        if let Some(request) = self.lock().request() {
            request.body.share(buffer.clone());
        }
    }

    pub(super) fn on_request_end(&self) {
        let mut state = self.lock();
        if let Some(request) = state.request() {
            request.is_whole = true;
        }
        state.end_request();
    }

    pub(super) fn on_response_head(&self, status: StatusCode, headers: &HeaderMap) {
        let mut state = self.lock();
        state.end_request();
        if let Some(response) = state.response() {
            response.start(status, headers);
        }
    }

    pub(super) fn on_response_data(&self, bytes: &[u8]) {
        let mut state = self.lock();
        let started = state.started;
        let Some(response) = state.response() else {
            return;
        };

        response.push(bytes, started);
        if response.has_ended() {
            state.end(Termination::Complete);
        }
    }

    /// Keeps the rest of a request that could not be sent, for [`Self::fail`] to read.
    pub(super) fn keep_unsent_body(&self, rest: Incoming) {
        self.lock().unsent_body = Some(rest);
    }

    /// Ends a call whose server could not be reached, or left without responding.
    pub(super) async fn fail(self, termination: Termination) {
        let unsent_body = self.lock().unsent_body.take();
        if let Some(rest) = unsent_body
            && timeout(UNSENT_TIMEOUT, self.read_rest(rest)).await.is_err()
        {
            tracing::debug!("recording a failed call without the rest of its request");
        }
        self.end(termination);
    }

    async fn read_rest(&self, mut rest: Incoming) {
        while let Some(Ok(frame)) = rest.frame().await {
            if let Some(data) = frame.data_ref() {
                self.on_request_data(data);
            }
        }
    }

    /// Reports the call's end to the pipeline, unless it has ended already.
    pub(super) fn end(&self, termination: Termination) {
        self.lock().end(termination);
    }

    fn lock(&self) -> MutexGuard<'_, ExchangeState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns false if the head alone shows that this is no call to a model or a tool. Some formats
/// are known only by the body of a `POST`.
fn may_be_known_api(head: &RequestHead) -> bool {
    let content_type = head.header("content-type");
    let is_binary = BINARY_TYPES
        .iter()
        .any(|binary| content_type.starts_with(binary));
    (head.method == Method::POST && !is_binary) || recognise(head, b"").is_some()
}

impl ExchangeState {
    fn request(&mut self) -> Option<&mut RequestInFlight> {
        match &mut self.stage {
            ExchangeStage::Requesting(request) => Some(request),
            _ => None,
        }
    }

    fn response(&mut self) -> Option<&mut ResponseInFlight> {
        match &mut self.stage {
            ExchangeStage::Responding(response) => Some(response),
            _ => None,
        }
    }

    /// Reports the request to the pipeline, unless that has been done.
    fn end_request(&mut self) {
        self.stage = match std::mem::replace(&mut self.stage, ExchangeStage::Done) {
            ExchangeStage::Requesting(request) => request.report(),
            later => later,
        };
    }

    fn reject(&mut self, rejection: Rejection) -> Box<Rejection> {
        if let Some(response) = self.response() {
            response.captured.status = Some(rejection.response().status());
        }
        self.end(Termination::Denied(rejection.denial));
        rejection.into()
    }

    fn end(&mut self, termination: Termination) {
        self.end_request();
        let stage = std::mem::replace(&mut self.stage, ExchangeStage::Done);
        let ExchangeStage::Responding(response) = stage else {
            return;
        };

        let duration = self.started.elapsed();
        self.span.in_scope(|| {
            tracing::debug!(
                status = response.captured.status.map(|status| status.as_u16()),
                ?termination,
                ?duration,
                "the call has ended"
            );
        });
        response.report(termination, duration);
    }
}

impl Drop for ExchangeState {
    fn drop(&mut self) {
        self.end(Termination::Aborted);
    }
}

impl RequestInFlight {
    fn new(
        call: CallHandle,
        policy: Arc<EffectivePolicy>,
        head: RequestHead,
        connection: u64,
    ) -> Self {
        Self {
            body: call.copy_request(),
            is_whole: false,
            call,
            policy,
            head,
            connection,
            format: None,
            matches_route: true,
            admission: None,
            started: SystemTime::now(),
        }
    }

    /// Sends the request to the pipeline if it is one to trace, and returns the next stage.
    fn report(self) -> ExchangeStage {
        let head = self.head;
        let (mut copied, buffer) = self.body.finish(&head);
        let body_bytes = copied.size;
        // Formats take an empty body for one that is unread, and give it the benefit of the doubt.
        let recognised = if self.format.is_some() {
            self.format
        } else if self.is_whole && body_bytes == 0 {
            recognise(&head, b"{}")
        } else {
            copied.recognise(&head)
        };
        let format = match recognised {
            Some(format) => format,
            None if self.matches_route => &HTTP_TOOL,
            None => return ExchangeStage::Done,
        };

        let keeps_raw = self.policy.may_keep_raw() && !format.is_passive;
        let mut response = ResponseInFlight {
            call: self.call,
            format,
            captured: Box::new(ResponseCaptured {
                raw: keeps_raw.then(RawResponse::default),
                ..ResponseCaptured::default()
            }),
            error_style: ErrorStyle::OpenAi,
            tool_policy: None,
            is_reply_denied: false,
            pending_admission: None,
            permit: None,
            followed: None,
            rpc_stream_head: format.is_passive.then(|| Box::new(head.clone())),
        };
        // A stream that only carries other requests' results is no call of its own.
        if format.is_passive && !self.matches_route {
            return ExchangeStage::Responding(response);
        }

        let (request, unreadable) = copied.parse(format, &head);
        let declared_bytes = head.header("content-length").parse().unwrap_or(0);
        if self.policy.denies_any() {
            response.check_routes(&self.policy, &head, request.request(), unreadable);
        }
        if let Some(admission) = self.admission {
            let mut context = None;
            // A call that no budget covers may still be the step that a later one follows from.
            if let Some(resolver) = admission.resolver() {
                let (found, followed) =
                    resolver.on_request(format, &head, request.request(), self.connection);
                context = Some(found);
                response.followed = followed;
            }
            let demand = admission.demand(format, &head, &request, body_bytes.max(declared_bytes));
            response.pending_admission =
                demand.map(|demand| Box::new(PendingAdmission { demand, context }));
        }

        let captured = RequestCaptured {
            policy: self.policy,
            format,
            head,
            request,
            body_bytes,
            unreadable,
            started: self.started,
            connection: self.connection,
        };
        response.call.send_request(captured, buffer);
        ExchangeStage::Responding(response)
    }
}

impl ResponseInFlight {
    fn check_routes(
        &mut self,
        policy: &Arc<EffectivePolicy>,
        head: &RequestHead,
        request: &Request<'_>,
        unreadable: Option<UnreadableReason>,
    ) {
        let mut meta = request.meta.clone();
        meta.unreadable = unreadable.or(meta.unreadable);
        self.error_style = ErrorStyle::for_request(self.format, head, request.rpc_id());
        self.captured.verdict = request_denial(policy, self.format, head, &meta);
        let may_ask_for_tools =
            meta.operation.generates() || meta.operation == Operation::FetchResponse;
        self.tool_policy = (may_ask_for_tools && policy.denies_tools()).then(|| policy.clone());
    }

    fn start(&mut self, status: StatusCode, headers: &HeaderMap) {
        let header = |name| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.unwrap_or_default().to_owned()
        };
        if let Some(raw) = &mut self.captured.raw {
            raw.status = Some(status.as_u16());
            raw.content_type = header(CONTENT_TYPE);
            raw.encoding = header(CONTENT_ENCODING);
        }

        let reader = ReplyReader::new(self.format, status, headers);
        self.captured.status = Some(status);
        self.captured.reader = Ok(Some(reader));
    }

    fn push(&mut self, bytes: &[u8], call_started: Instant) {
        let captured = &mut *self.captured;
        self.call.push_response(captured, bytes);
        // The results on a passive stream are needed at once, as is a reply that a budget follows.
        if self.rpc_stream_head.is_none() && self.followed.is_none() {
            self.call.defer_response_if_crowded(captured);
        }
        let Ok(Some(reader)) = &mut captured.reader else {
            return;
        };

        if let Some(head) = &self.rpc_stream_head {
            for response in reader.take_rpc_responses() {
                self.call.send_rpc_response(RpcResponseCaptured {
                    head: RequestHead::clone(head),
                    response,
                    at: SystemTime::now(),
                });
            }
        }
        if captured.first_chunk.is_none() && reader.has_output() {
            captured.first_chunk = Some(call_started.elapsed());
        }
    }

    /// Returns true if the body has said that it is complete, as a stream's last event does.
    fn has_ended(&self) -> bool {
        matches!(&self.captured.reader, Ok(Some(reader)) if reader.has_ended())
    }

    /// Reads the reply to its end here, since the agent's next call may come before the pipeline has.
    fn show_reply_to(&mut self, followed: &FollowedCall) {
        let captured = &mut *self.captured;
        let termination = captured.termination;
        let reader = captured.reader.as_mut().ok().and_then(Option::take);
        let finished = reader.map(|reader| catch_panic(|| reader.finish(termination)));
        if let Some(None) = finished {
            captured.reader = Err(UnreadableReason::Panicked);
        }
        let reply = finished.flatten();
        captured.reply = reply.clone().map(Box::new);

        let reply = reply.unwrap_or_default();
        let is_answered = termination == Termination::Complete
            && captured.status.is_some_and(|status| status.is_success())
            && reply.error.is_none();
        followed.on_response(reply, is_answered);
    }

    fn report(mut self, termination: Termination, duration: Duration) {
        self.captured.termination = if self.is_reply_denied {
            Termination::Denied(DenialReason::Tool)
        } else {
            termination
        };
        if let Some(followed) = self.followed.take() {
            self.show_reply_to(&followed);
        }
        self.captured.duration = duration;
        if let Some(mut permit) = self.permit {
            permit.close();
            self.captured.permit = Some(Box::new(permit));
        }
        self.call.send_response(self.captured);
    }
}
