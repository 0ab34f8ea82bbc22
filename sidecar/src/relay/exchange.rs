//! Follows one request and its response, and reports them to the pipeline. Nothing that goes wrong
//! here reaches the agent.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use http::{Method, response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tracekeep_genai::{BodyCopy, Ending, Format, HTTP_TOOL, ReplyReader, RequestHead, Unreadable, recognise};
use tracekeep_policy::EffectivePolicy;

use super::Relay;
use crate::pipeline::{Began, Ended, Overheard, Ticket, http_call};

/// Uploads of these kinds are no model calls, so they are copied only where a route asks.
const BINARY_TYPES: [&str; 6] =
    ["multipart/", "application/grpc", "application/octet-stream", "application/x-protobuf", "image/", "audio/"];
/// How long to wait for the rest of a request that could not be sent.
const UNSENT_TIMEOUT: Duration = Duration::from_millis(200);

/// Shared by the two bodies. If the last copy is dropped with the call still open, the agent has left.
#[derive(Clone)]
pub(super) struct Exchange(Arc<Mutex<State>>);

struct State {
    stage: Stage,
    clock: Instant,
    unsent: Option<Incoming>,
}

enum Stage {
    Requesting(Box<Requesting>),
    /// With the request's head, if the response is a stream that is only listened to.
    Responding(&'static Format, Box<Ended>, Option<Box<RequestHead>>),
    Done,
}

struct Requesting {
    ticket: Ticket,
    policy: Arc<EffectivePolicy>,
    head: RequestHead,
    routed: bool,
    copy: BodyCopy,
    started: SystemTime,
}

impl Exchange {
    /// `None` for a request that is plainly not traced.
    pub(super) fn begin(relay: &Relay, policy: Arc<EffectivePolicy>, head: RequestHead) -> Option<Self> {
        if relay.dialer.is_own(&head.host, head.port) {
            return None;
        }
        let routed = policy.traces_http(&http_call(&head, &head.resolved_path()));
        let binary = BINARY_TYPES.iter().any(|kind| head.header("content-type").starts_with(kind));
        if !routed && (binary || head.method != Method::POST) && recognise(&head, b"").is_none() {
            return None;
        }
        let (ticket, copy) = (relay.queue.ticket()?, BodyCopy::new(&head));
        let requesting = Requesting { ticket, policy, head, routed, copy, started: SystemTime::now() };
        Some(Self(Arc::new(Mutex::new(State {
            stage: Stage::Requesting(requesting.into()),
            clock: Instant::now(),
            unsent: None,
        }))))
    }

    pub(super) fn request_data(&self, bytes: &[u8]) {
        if let Stage::Requesting(request) = &mut self.state().stage {
            if catch_unwind(AssertUnwindSafe(|| request.copy.push(bytes))).is_err() {
                request.copy.abandon(Unreadable::Panicked);
            }
            if !request.ticket.cover_request(request.copy.held()) {
                request.copy.abandon(Unreadable::Overloaded);
            }
        }
    }

    pub(super) fn request_ended(&self) {
        self.state().report_request();
    }

    pub(super) fn responding(&self, response: &response::Parts) {
        let mut state = self.state();
        state.report_request();
        if let Stage::Responding(format, ended, _) = &mut state.stage {
            ended.status = Some(response.status);
            ended.reader = Ok(Some(ReplyReader::new(format, response.status, &response.headers)));
        }
    }

    pub(super) fn response_data(&self, bytes: &[u8]) {
        let state = &mut *self.state();
        let Stage::Responding(_, ended, listening) = &mut state.stage else { return };
        let Ok(Some(reader)) = &mut ended.reader else { return };
        if catch_unwind(AssertUnwindSafe(|| reader.push(bytes))).is_err() {
            ended.reader = Err(Unreadable::Panicked);
            return;
        }
        if let Some(head) = listening {
            let overheard = |answer| Overheard { head: RequestHead::clone(head), answer, at: SystemTime::now() };
            reader.take_answers().into_iter().map(overheard).for_each(|answer| ended.ticket.send_overheard(answer));
        }
        if ended.first_chunk.is_none() && reader.has_output() {
            ended.first_chunk = Some(state.clock.elapsed());
        }
        if reader.has_ended() {
            state.end(Ending::Complete);
        } else if !ended.ticket.cover_reply(reader.held()) {
            ended.reader = Err(Unreadable::Overloaded);
        }
    }

    pub(super) fn keep_unsent(&self, rest: Incoming) {
        self.state().unsent = Some(rest);
    }

    /// Ends a call whose server could not be reached, or left without answering.
    pub(super) async fn fail(self, cause: &'static str) {
        let unsent = self.state().unsent.take();
        if let Some(mut rest) = unsent {
            let read = async {
                while let Some(Ok(frame)) = rest.frame().await {
                    frame.data_ref().inspect(|data| self.request_data(data));
                }
            };
            _ = tokio::time::timeout(UNSENT_TIMEOUT, read).await;
        }
        self.end(Ending::Broken(cause));
    }

    pub(super) fn end(&self, ending: Ending) {
        self.state().end(ending);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn report_request(&mut self) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Requesting(request) => request.report(),
            later => later,
        };
    }

    fn end(&mut self, ending: Ending) {
        self.report_request();
        if let Stage::Responding(_, mut ended, _) = std::mem::replace(&mut self.stage, Stage::Done) {
            ended.ending = ending;
            ended.took = self.clock.elapsed();
            ended.send();
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end(Ending::Aborted);
    }
}

impl Requesting {
    fn report(self) -> Stage {
        let Self { mut ticket, policy, head, routed, copy, started } = self;
        let size = copy.size();
        let (body, unreadable) = copy.finish();
        let Some(format) = recognise(&head, &body).or(routed.then_some(&HTTP_TOOL)) else { return Stage::Done };
        let listening = format.overheard.then(|| head.clone().into());
        if routed || !format.overheard {
            ticket.send(Began { policy, format, head, body, size, unreadable, started });
        }
        Stage::Responding(format, Ended::pending(ticket).into(), listening)
    }
}
