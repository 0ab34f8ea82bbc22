//! Decompresses a stream of server-sent events, and takes out what the client is not to get.

use std::io;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use tracekeep_genai::{Decompressor, UsageChunkFilter};

use super::tool_gate::{PendingGate, ToolGate};

pub(super) struct StreamFilter {
    decompressor: Decompressor,
    /// This takes out the usage chunk, if we asked for it and the client did not.
    usage: Option<UsageChunkFilter>,
    gate: Option<ToolGate>,
}

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    content_type.is_some_and(|name| name.as_bytes().starts_with(b"text/event-stream"))
}

impl StreamFilter {
    /// Returns `None` if the response is not a stream, or if all of it may pass.
    pub(super) fn for_response(
        headers: &HeaderMap,
        hides_usage: bool,
        gate: Option<PendingGate>,
    ) -> Option<Box<Self>> {
        if !(hides_usage || gate.is_some()) || !is_event_stream(headers) {
            return None;
        }
        let mut plain_headers = headers.clone();
        let encoding = plain_headers.remove(CONTENT_ENCODING);
        let encoding = encoding.as_ref().and_then(|name| name.to_str().ok());
        Some(Box::new(Self {
            decompressor: Decompressor::new(encoding.unwrap_or_default()),
            usage: hides_usage.then(UsageChunkFilter::default),
            gate: gate.map(|gate| gate.open(&plain_headers)),
        }))
    }

    /// Adds to `passed` what the client is to get of `data`.
    pub(super) fn push(&mut self, data: &[u8], passed: &mut Vec<u8>) -> io::Result<()> {
        let mut events = Vec::new();
        let on_plain = |plain: &[u8]| match &mut self.usage {
            Some(usage) => usage.push(plain, &mut events),
            None => events.extend_from_slice(plain),
        };
        self.decompressor
            .push(data, on_plain)
            .map_err(io::Error::other)?;
        self.pass(events, passed);
        Ok(())
    }

    pub(super) fn finish(&mut self, passed: &mut Vec<u8>) {
        let mut events = Vec::new();
        if let Some(usage) = &mut self.usage {
            usage.finish(&mut events);
        }
        self.pass(events, passed);
        if let Some(gate) = &mut self.gate {
            gate.finish(passed);
        }
    }

    fn pass(&mut self, mut events: Vec<u8>, passed: &mut Vec<u8>) {
        match &mut self.gate {
            Some(gate) => gate.push(&events, passed),
            None => passed.append(&mut events),
        }
    }
}
