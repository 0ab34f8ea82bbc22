//! Splits the messages of a WebSocket session with a model into calls, each of which is then read
//! as a request and a stream of events.

mod audio;
mod live;
mod realtime;
mod responses;

use self::live::LiveSession;
use self::realtime::RealtimeSession;
use self::responses::ResponsesSession;
use crate::head::SessionApi;
use crate::json::{Json, with_json};
use crate::{Format, RequestHead};

/// A session follows at most this many calls at once.
const MAX_OPEN_CALLS: usize = 256;
/// A call's request has at most this much of what the client has sent since the call before.
const MAX_PENDING_BYTES: usize = 8 << 20;

pub type SessionCallId = u64;

pub struct ModelSession {
    protocol: SessionProtocol,
    last_id: SessionCallId,
}

enum SessionProtocol {
    Responses(ResponsesSession),
    Realtime(Box<RealtimeSession>),
    Live(Box<LiveSession>),
}

/// What a message means for one call.
pub enum SessionStep {
    Begin {
        call: SessionCallId,
        format: &'static Format,
        request: Vec<u8>,
    },
    /// The message itself is an event of the call.
    Message(SessionCallId),
    /// The session has made this event, in JSON, to stand for others.
    Event(SessionCallId, String),
    End(SessionCallId),
}

/// Collects the steps for one message.
struct Steps<'a> {
    steps: Vec<SessionStep>,
    last_id: &'a mut SessionCallId,
}

impl ModelSession {
    /// Returns `None` unless the request opens a WebSocket whose messages can be read. `id` must be
    /// unique in the pod.
    pub fn new(head: &RequestHead, id: u64) -> Option<Self> {
        let protocol = match head.session_api()? {
            SessionApi::Responses => SessionProtocol::Responses(ResponsesSession::default()),
            SessionApi::Realtime => {
                SessionProtocol::Realtime(RealtimeSession::new(model_in_query(head)).into())
            }
            SessionApi::Live => SessionProtocol::Live(LiveSession::new(id).into()),
        };
        Some(Self {
            protocol,
            last_id: 0,
        })
    }

    /// Returns the calls that a client's message begins, or `None` if it cannot be read.
    pub fn on_client_message(&mut self, payload: &[u8]) -> Option<Vec<SessionStep>> {
        self.read(payload, |protocol, message, steps| match protocol {
            SessionProtocol::Responses(session) => session.on_client(message, payload, steps),
            SessionProtocol::Realtime(session) => session.on_client(message, steps),
            SessionProtocol::Live(session) => session.on_client(message, steps),
        })
    }

    /// A server may begin a call too, when it hears the user stop speaking.
    pub fn on_server_message(&mut self, payload: &[u8]) -> Option<Vec<SessionStep>> {
        self.read(payload, |protocol, message, steps| match protocol {
            SessionProtocol::Responses(session) => session.on_server(message, steps),
            SessionProtocol::Realtime(session) => session.on_server(message, steps),
            SessionProtocol::Live(session) => session.on_server(message, steps),
        })
    }

    /// Forgets a call that was not sent. Returns false if the protocol has no way to tell the client
    /// of that, but to close.
    pub fn cancel(&mut self, call: SessionCallId) -> bool {
        match &mut self.protocol {
            SessionProtocol::Responses(session) => session.cancel(call),
            SessionProtocol::Realtime(session) => session.cancel(call),
            SessionProtocol::Live(_) => return false,
        }
        true
    }

    /// Returns the model of the whole session, if the protocol has one and it has been named.
    pub fn model(&self) -> Option<&str> {
        match &self.protocol {
            SessionProtocol::Realtime(session) => session.model(),
            SessionProtocol::Responses(_) | SessionProtocol::Live(_) => None,
        }
    }

    pub fn has_error_events(&self) -> bool {
        !matches!(self.protocol, SessionProtocol::Live(_))
    }

    fn read(
        &mut self,
        payload: &[u8],
        read: impl FnOnce(&mut SessionProtocol, Json<'_>, &mut Steps<'_>),
    ) -> Option<Vec<SessionStep>> {
        let mut steps = Steps {
            steps: Vec::new(),
            last_id: &mut self.last_id,
        };
        let text = simdutf8::basic::from_utf8(payload).ok()?;
        with_json(text, |message| {
            read(&mut self.protocol, message, &mut steps)
        })
        .ok()?;
        Some(steps.steps)
    }
}

impl Steps<'_> {
    fn begin(&mut self, format: &'static Format, request: impl Into<Vec<u8>>) -> SessionCallId {
        *self.last_id += 1;
        let call = *self.last_id;
        let request = request.into();
        self.steps.push(SessionStep::Begin {
            call,
            format,
            request,
        });
        call
    }

    fn push(&mut self, step: SessionStep) {
        self.steps.push(step);
    }
}

/// What the client has added to the conversation since the last call.
#[derive(Default)]
struct PendingInput {
    items: Vec<serde_json::Value>,
    bytes: usize,
}

impl PendingInput {
    fn push(&mut self, item: serde_json::Value) {
        self.bytes += item.to_string().len();
        if self.bytes <= MAX_PENDING_BYTES {
            self.items.push(item);
        }
    }

    fn take(&mut self) -> Vec<serde_json::Value> {
        std::mem::take(self).items
    }
}

fn model_in_query(head: &RequestHead) -> Option<String> {
    let mut parameters = form_urlencoded::parse(head.query.as_bytes());
    let (_, model) = parameters.find(|(key, _)| key == "model" || key == "deployment")?;
    Some(model.into_owned())
}
