//! Decides how one request is traced, in either version of HTTP.

use http::{Response, StatusCode};
use tracekeep_genai::{ModelSession, RequestHead, may_omit_usage, recognise_grpc};
use tracekeep_pipeline::declare_provider;

use super::client::ClientContext;
use super::exchange::{Exchange, Overloaded};
use super::failure::FailureLog;
use super::headers;
use super::websocket::PendingSession;
use crate::queue::BodyBuffer;

/// A request is read ahead this far even when the queue has no room, so a short one is still edited.
const FREE_READ_AHEAD: usize = 64 << 10;

/// The default plan only relays.
#[derive(Default)]
pub(super) struct CallPlan {
    /// This is `None` for a request that is not traced.
    pub(super) exchange: Option<Exchange>,
    /// True if the request may have to be made to ask for usage.
    pub(super) wants_usage: bool,
    /// True if the body is read before any of the request is sent on.
    pub(super) reads_ahead: bool,
    /// The session that the request opens, if the server agrees.
    pub(super) session: Option<Box<PendingSession>>,
    needs_admission: bool,
}

impl CallPlan {
    pub(super) fn begin(
        context: &ClientContext,
        mut head: RequestHead,
    ) -> Result<Self, Overloaded> {
        let proxy = &*context.proxy;
        let policy = proxy.current_policy();
        let leaves_sidecar = !proxy.dialer.is_own_receiver(&head.host, head.port);
        let is_traced = leaves_sidecar && policy.plain_relay().is_none();
        if leaves_sidecar && !is_traced {
            proxy.metrics.record_unrecorded_request(&head.host);
        }
        declare_provider(&policy, &mut head);
        let is_to_gateway = policy.is_gateway_host(&head.host, head.port);
        let wants_usage =
            is_traced && policy.requests_stream_usage() && may_omit_usage(&head, is_to_gateway);
        let is_bidirectional =
            headers::is_bidirectional(&head.headers) && recognise_grpc(&head).is_none();

        let session = ModelSession::new(&head, context.id)
            .filter(|_| is_traced)
            .map(|session| {
                let head = head.clone();
                Box::new(PendingSession { head, session })
            });

        let exchange = if is_traced {
            Exchange::begin(
                &proxy.queue,
                &proxy.admission,
                policy,
                head,
                context.id,
                None,
            )?
        } else {
            None
        };
        let needs_admission = exchange.as_ref().is_some_and(Exchange::needs_admission);
        Ok(Self {
            exchange,
            wants_usage,
            reads_ahead: (wants_usage || needs_admission) && !is_bidirectional,
            session,
            needs_admission,
        })
    }

    /// Returns the exchange if the budgets must admit it.
    pub(super) fn to_admit(&self) -> Option<&Exchange> {
        self.exchange.as_ref().filter(|_| self.needs_admission)
    }
}

/// Returns true if more of a request may be read ahead into `buffer`.
pub(super) fn has_room(buffer: &BodyBuffer) -> bool {
    buffer.len() <= FREE_READ_AHEAD || !(buffer.is_overloaded() || buffer.is_too_long())
}

/// Logs a refusal of the sidecar's own, and returns the response that explains it.
pub(super) fn refusal(
    log: FailureLog<'_>,
    status: StatusCode,
    reason: &(dyn std::error::Error + 'static),
) -> Response<String> {
    log.warn("refused a request", reason);
    text_response(status, format!("{reason}\n"))
}

pub(super) fn text_response(status: StatusCode, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response
}
