//! Keeps a model's request for a denied tool from the agent.
//!
//! A stream of server-sent events passes an event at a time, until one names a denied tool. The rest
//! is read for its usage, and the client gets an error in its place. Any other response is held whole, and then passes or is refused.

use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};
use tracekeep_budget::Rejection;
use tracekeep_genai::{ErrorStyle, Format, Reply, ReplyReader, Termination, UnreadableReason};
use tracekeep_pipeline::{DeniedTool, denial_of_reply, denial_of_tool};
use tracekeep_policy::EffectivePolicy;

use super::exchange::Exchange;
use crate::panics::catch_panic;

/// A longer response, or a longer event, is refused.
pub(super) const MAX_HELD_BYTES: usize = 32 << 20;

/// What is needed to judge a call's response, until that comes.
pub(super) struct PendingGate {
    policy: Arc<EffectivePolicy>,
    format: &'static Format,
    error_style: ErrorStyle,
    exchange: Exchange,
}

pub(super) struct ToolGate {
    call: PendingGate,
    /// The gate reads the reply for itself, since the exchange gives up its copy under load.
    reader: Option<ReplyReader>,
    /// The start of an event whose end has not come yet.
    held: Vec<u8>,
    /// The names of the tools that have been judged, joined.
    judged_names: String,
    /// A client hangs up at an error, so it gets this one only when the stream ends.
    rejection: Option<Rejection>,
}

impl PendingGate {
    /// Returns `None` unless the response may ask for a tool that a route denies.
    pub(super) fn of(exchange: Option<&Exchange>, status: StatusCode) -> Option<Self> {
        let exchange = exchange.filter(|_| status.is_success())?;
        let (policy, format, error_style) = exchange.reply_check()?;
        Some(Self {
            policy,
            format,
            error_style,
            exchange: exchange.clone(),
        })
    }

    /// `headers` describe the bytes that the gate will be given.
    pub(super) fn open(self, headers: &HeaderMap) -> ToolGate {
        ToolGate {
            reader: Some(ReplyReader::new(self.format, StatusCode::OK, headers)),
            call: self,
            held: Vec::new(),
            judged_names: String::new(),
            rejection: None,
        }
    }
}

impl ToolGate {
    /// Judges a whole body, and returns the response to give instead of it. `body` is `None` if it
    /// was too long to hold.
    pub(super) fn judge_body(mut self, body: Option<&[u8]>) -> Option<Response<String>> {
        let rejection = match body {
            Some(body) => self.read(body).or_else(|| self.finish_reading()),
            None => Some(self.reject_unread()),
        };
        Some(rejection?.response())
    }

    /// Takes more of a stream, and adds to `passed` what the client is to get.
    pub(super) fn push(&mut self, bytes: &[u8], passed: &mut Vec<u8>) {
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.rejection.is_some() {
                return;
            }
            self.held.extend_from_slice(line);
            if self.held.ends_with(b"\n\n") || self.held.ends_with(b"\n\r\n") {
                let event = std::mem::take(&mut self.held);
                let rejection = self.read(&event);
                self.pass(&event, rejection, passed);
            } else if self.held.len() > MAX_HELD_BYTES {
                let rejection = self.reject_unread();
                self.pass(&[], Some(rejection), passed);
            }
        }
    }

    /// Ends a stream, whose last event may have had no blank line after it.
    pub(super) fn finish(&mut self, passed: &mut Vec<u8>) {
        if self.rejection.is_none() {
            let event = std::mem::take(&mut self.held);
            let rejection = self.read(&event).or_else(|| self.finish_reading());
            self.pass(&event, rejection, passed);
        }
        if let Some(rejection) = &self.rejection {
            passed.extend_from_slice(rejection.stream_event(self.call.format).as_bytes());
        }
    }

    fn pass(&mut self, event: &[u8], rejection: Option<Rejection>, passed: &mut Vec<u8>) {
        if rejection.is_none() {
            passed.extend_from_slice(event);
        }
        self.rejection = rejection;
    }

    /// Takes whole events, and returns the rejection if the client must not get them.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Option<Rejection> {
        let mut reader = self.reader.take()?;
        if catch_panic(|| reader.push(bytes)).is_none() {
            return Some(self.reject_unread());
        }
        let rejection = self.judge(reader.reply(), reader.reply().is_finished());
        self.reader = Some(reader);
        rejection
    }

    fn finish_reading(&mut self) -> Option<Rejection> {
        let reader = self.reader.take()?;
        match catch_panic(|| reader.finish(Termination::Complete)) {
            Some(reply) => self.judge(&reply, true),
            None => Some(self.reject_unread()),
        }
    }

    fn judge(&mut self, reply: &Reply, is_finished: bool) -> Option<Rejection> {
        // An event that is not JSON asks the agent's own client for nothing either.
        if reply
            .unreadable
            .is_some_and(|reason| reason != UnreadableReason::Malformed)
        {
            return Some(self.reject_unread());
        }
        let policy = &*self.call.policy;
        let names: String = reply.tool_names().collect();
        let mut denied = None;
        if names != self.judged_names {
            denied = reply
                .tool_names()
                .find_map(|name| denial_of_tool(policy, name));
            self.judged_names = names;
        }
        if denied.is_none() && is_finished {
            denied = reply
                .choices()
                .find_map(|parts| denial_of_reply(policy, &parts));
        }

        let DeniedTool { name, verdict } = denied?;
        let rejection = Rejection::of_tool(&name, &verdict, self.call.error_style.clone());
        self.call.exchange.on_reply_denied(Some(verdict));
        Some(rejection)
    }

    fn reject_unread(&self) -> Rejection {
        self.call.exchange.on_reply_denied(None);
        Rejection::of_unread_reply(self.call.error_style.clone())
    }
}
