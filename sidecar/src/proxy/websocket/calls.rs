//! The open calls of a WebSocket session. Each is an [`Exchange`] whose response is a stream of events.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracekeep_budget::Rejection;
use tracekeep_genai::{
    ErrorStyle, Format, ModelSession, RequestHead, SessionCallId, SessionStep, Termination,
    WebSocketMessage,
};

use super::PendingSession;
use crate::panics::catch_panic;
use crate::proxy::client::ClientContext;
use crate::proxy::exchange::Exchange;
use crate::proxy::tool_gate::{PendingGate, ToolGate};

pub(super) struct SessionCalls<'a> {
    context: &'a ClientContext,
    head: RequestHead,
    session: Mutex<ModelSession>,
    open: Mutex<HashMap<SessionCallId, SessionCall>>,
}

struct SessionCall {
    format: &'static Format,
    exchange: Exchange,
    gate: Option<ToolGate>,
    _in_progress: TaskTrackerToken,
}

pub(super) struct SessionRefusal {
    pub(super) format: &'static Format,
    pub(super) rejection: Box<Rejection>,
}

impl<'a> SessionCalls<'a> {
    pub(super) fn new(context: &'a ClientContext, pending: PendingSession) -> Self {
        Self {
            context,
            head: pending.head,
            session: Mutex::new(pending.session),
            open: Mutex::default(),
        }
    }

    pub(super) fn read(
        &self,
        read: impl FnOnce(&mut ModelSession) -> Option<Vec<SessionStep>>,
    ) -> Option<Vec<SessionStep>> {
        catch_panic(|| read(&mut lock(&self.session)))?
    }

    pub(super) fn cancel(&self, call: SessionCallId) -> bool {
        lock(&self.session).cancel(call)
    }

    pub(super) fn has_error_events(&self) -> bool {
        lock(&self.session).has_error_events()
    }

    /// Carries out one of the steps for a message.
    pub(super) async fn apply(
        &self,
        step: SessionStep,
        message: &WebSocketMessage,
    ) -> Result<(), SessionRefusal> {
        match step {
            SessionStep::Begin {
                call,
                format,
                request,
            } => {
                let begun = self.begin(call, format, &request).await;
                begun.map_err(|rejection| SessionRefusal { format, rejection })
            }
            SessionStep::Message(call) => self.push(call, &message.payload),
            SessionStep::Event(call, json) => self.push(call, json.as_bytes()),
            SessionStep::End(call) => {
                if let Some(call) = lock(&self.open).remove(&call) {
                    call.exchange.end(Termination::Complete);
                }
                Ok(())
            }
        }
    }

    async fn begin(
        &self,
        id: SessionCallId,
        format: &'static Format,
        request: &[u8],
    ) -> Result<(), Box<Rejection>> {
        let proxy = &*self.context.proxy;
        let policy = proxy.current_policy();
        if policy.plain_relay().is_some() {
            proxy.metrics.record_unrecorded_request(&self.head.host);
            return Ok(());
        }
        let head = self.head.clone();
        let begun = Exchange::begin(
            &proxy.queue,
            &proxy.admission,
            policy,
            head,
            self.context.id,
            Some(format),
        );
        let exchange = match begun {
            Ok(Some(exchange)) => exchange,
            Ok(None) => return Ok(()),
            Err(overloaded) => {
                return Err(
                    Rejection::unchecked(overloaded.to_string(), ErrorStyle::OpenAi).into(),
                );
            }
        };
        exchange.on_request_data(request);
        exchange.on_request_end();
        exchange.admit(&proxy.admission).await?;

        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
        exchange.on_response_head(StatusCode::OK, &headers);
        let call = SessionCall {
            format,
            gate: PendingGate::of(Some(&exchange), StatusCode::OK).map(|gate| gate.open(&headers)),
            exchange,
            _in_progress: proxy.requests.token(),
        };
        lock(&self.open).insert(id, call);
        Ok(())
    }

    fn push(&self, call: SessionCallId, json: &[u8]) -> Result<(), SessionRefusal> {
        let mut open = lock(&self.open);
        let Some(call) = open.get_mut(&call) else {
            return Ok(());
        };
        let event = as_event(json);
        let rejection = call.gate.as_mut().and_then(|gate| gate.read(&event));
        call.exchange.on_response_data(&event);
        match rejection {
            Some(rejection) => Err(SessionRefusal {
                format: call.format,
                rejection: rejection.into(),
            }),
            None => Ok(()),
        }
    }

    /// Gives each open call the error with which the server closes the session.
    pub(super) fn fail_all(&self, code: u16, reason: &str) {
        let error =
            json!({"type": "error", "error": {"code": code.to_string(), "message": reason}});
        for call in lock(&self.open).values() {
            call.exchange
                .on_response_data(&as_event(error.to_string().as_bytes()));
        }
        self.end_all(Termination::CLOSED);
    }

    pub(super) fn end_all(&self, termination: Termination) {
        for (_, call) in lock(&self.open).drain() {
            call.exchange.end(termination);
        }
    }
}

/// Frames JSON as a server-sent event. A line break in JSON is only white space.
fn as_event(json: &[u8]) -> Vec<u8> {
    let on_one_line = json.iter().map(|byte| {
        if matches!(byte, b'\n' | b'\r') {
            &b' '
        } else {
            byte
        }
    });
    b"data: "
        .iter()
        .chain(on_one_line)
        .chain(b"\n\n")
        .copied()
        .collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
