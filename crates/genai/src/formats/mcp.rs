//! Covers the Model Context Protocol over HTTP, from the HTTP+SSE transport of 2024-11-05 to the
//! version of 2026-07-28.

mod decode;
mod encode;

use http::Method;
use tracekeep_model::Operation;

use crate::RequestHead;
use crate::formats::{Format, mentions};

pub(super) const FORMAT: Format = Format {
    name: "mcp",
    runs_tools: true,
    operation: Operation::Other,
    reads_errors: true,
    recognises,
    read_request: decode::read_request,
    read_event: decode::read_event,
    encoder: Some(encode::ENCODER),
    ..Format::DEFAULTS
};

/// This is an event stream that the agent holds open. On the old transport, and after a resumption
/// on the newer one, the responses to the agent's POSTs arrive on it.
pub(super) const LISTENING_STREAM: Format = Format {
    name: "mcp.listening",
    operation: Operation::Other,
    is_passive: true,
    reads_errors: true,
    recognises: opens_event_stream,
    read_request: decode::read_listening_request,
    read_event: decode::read_listening_event,
    ..Format::DEFAULTS
};

fn opens_event_stream(head: &RequestHead, _body: &[u8]) -> bool {
    head.method == Method::GET && head.header("accept").contains("text/event-stream")
}

const METHOD_PREFIXES: [&str; 9] = [
    "tools/",
    "resources/",
    "prompts/",
    "notifications/",
    "completion/",
    "logging/",
    "server/",
    "subscriptions/",
    "initialize",
];

fn recognises(head: &RequestHead, body: &[u8]) -> bool {
    let has_mcp_header = ["mcp-protocol-version", "mcp-session-id", "mcp-method"]
        .iter()
        .any(|name| head.headers.contains_key(*name));
    let has_mcp_method = || {
        METHOD_PREFIXES
            .iter()
            .any(|prefix| memchr::memmem::find(body, format!("\"{prefix}").as_bytes()).is_some())
    };
    head.method == Method::POST
        && (has_mcp_header || (mentions(body, "jsonrpc") && has_mcp_method()))
}
