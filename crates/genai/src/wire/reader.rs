//! Reads a response body into a [`Reply`] as its bytes arrive.

use http::{HeaderMap, StatusCode};
use serde_json_borrow::Value;

use super::bounded::BoundedJson;
use super::sse::SseParser;
use crate::formats::{Event, opaque};
use crate::json::Json;
use crate::{Decompressor, Failure, Format, Reply, Unreadable};

/// For one event, or a reply that is not streamed; see [`BoundedJson`] for what happens beyond it.
const MAX_EVENT_BYTES: usize = 8 << 20;

pub struct ReplyReader {
    decompressor: Decompressor,
    /// Chosen at the first byte.
    framing: Option<Framing>,
    sink: Sink,
}

enum Framing {
    Whole(BoundedJson),
    Sse(SseParser),
}

/// Where framed events go.
struct Sink {
    format: &'static Format,
    status: StatusCode,
    content_type: String,
    reply: Reply,
}

impl ReplyReader {
    pub fn new(format: &'static Format, status: StatusCode, headers: &HeaderMap) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let sink =
            Sink { format, status, content_type: header("content-type").to_ascii_lowercase(), reply: Reply::default() };
        Self { decompressor: Decompressor::new(header("content-encoding")), framing: None, sink }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let Self { decompressor, framing, sink } = self;
        let pushed = decompressor.push(bytes, |plain| {
            if framing.is_none() {
                *framing = plain.trim_ascii_start().first().map(|&first| sink.choose_framing(first));
            }
            match framing {
                None => {}
                Some(Framing::Whole(json)) => json.push(plain),
                Some(Framing::Sse(parser)) => parser.push(plain, &mut |name, data| sink.event(name, data, true)),
            }
        });
        sink.reply.unreadable = pushed.err().or(sink.reply.unreadable);
    }

    /// Whether an event has carried output yet. Events with only a role or a count do not.
    pub fn has_output(&self) -> bool {
        self.sink.reply.output_bytes > 0
    }

    /// Whether the stream has said that it is over. A client may act on that, and hang up, before the body ends.
    pub fn has_ended(&self) -> bool {
        self.sink.reply.ended
    }

    /// How many bytes are waiting to be parsed by [`Self::finish`].
    pub fn held(&self) -> usize {
        match &self.framing {
            Some(Framing::Whole(json)) => json.bytes().len(),
            _ => 0,
        }
    }

    /// `whole` is whether the body ended as it should; if not, a last broken event is no fault of its own.
    pub fn finish(mut self, whole: bool) -> Reply {
        match &mut self.framing {
            None => {}
            Some(Framing::Whole(json)) => self.sink.event(b"", json, whole),
            Some(Framing::Sse(parser)) => parser.dispatch(&mut |name, data| self.sink.event(name, data, whole)),
        }
        self.sink.reply
    }
}

impl Sink {
    /// Gateways label JSON errors as streams and streams as JSON, so the first byte has the last word.
    fn choose_framing(&mut self, first: u8) -> Framing {
        let labelled = self.content_type.starts_with("text/event-stream");
        let mislabelled =
            self.format.operation.uses_model() && self.status.is_success() && matches!(first, b'd' | b'e' | b':');
        self.reply.streamed = (labelled || mislabelled) && !matches!(first, b'{' | b'[');
        if self.reply.streamed {
            Framing::Sse(SseParser::new(MAX_EVENT_BYTES))
        } else {
            Framing::Whole(BoundedJson::new(MAX_EVENT_BYTES))
        }
    }

    fn event(&mut self, name: &[u8], json: &BoundedJson, whole: bool) {
        let reply = &mut self.reply;
        let (name, bytes) = (std::str::from_utf8(name).unwrap_or_default(), json.bytes().trim_ascii());
        let (uses_model, refused) = (self.format.operation.uses_model(), self.status.as_u16() >= 400);
        reply.unreadable = reply.unreadable.or(json.loss());
        let text = String::from_utf8_lossy(bytes);
        match serde_json::from_str::<Value<'_>>(&text) {
            Ok(value) => {
                if refused && uses_model {
                    Json(&value).items().for_each(|error| reply.fail(error));
                } else {
                    (self.format.read_event)(Event { name, data: Json(&value) }, reply);
                }
            }
            Err(_) if text == "[DONE]" => reply.ended = true,
            Err(_) if bytes.is_empty() || !whole || json.loss().is_some() => {}
            Err(_) if !uses_model => reply.add_result(opaque(&self.content_type, bytes)),
            Err(_) if refused || name == "error" => {
                reply.failure = Some(Failure { kind: None, message: Some(text.into_owned()) })
            }
            Err(_) => reply.unreadable = reply.unreadable.or(Some(Unreadable::Malformed)),
        }
    }
}
