//! Covers OpenAI Responses, and the fetching of stored and background responses.

pub(super) mod decode;
mod encode;

use http::Method;
use tracekeep_model::Operation;

use crate::RequestHead;
use crate::formats::{Format, is_confirmed_by};

pub(super) const FORMAT: Format = Format {
    name: "openai.responses",
    default_provider: Some("openai"),
    stores_responses: true,
    recognises,
    read_request: decode::read_request,
    read_event: decode::read_event,
    encoder: Some(encode::ENCODER),
    ..Format::DEFAULTS
};

pub(crate) const OVER_WEBSOCKET: Format = Format {
    read_request: decode::read_websocket_request,
    ..FORMAT
};

/// This format also covers the cancelling of a background response, which returns the response.
pub(super) const FETCH: Format = Format {
    name: "openai.responses.fetch",
    operation: Operation::FetchResponse,
    recognises: |head, _| fetched_id(head).is_some(),
    read_request: decode::read_fetch_request,
    encoder: None,
    ..FORMAT
};

/// A request names its model, or else a stored prompt that does.
const CONFIRMING_KEYS: [&[&str]; 2] = [&["model"], &["prompt", "id"]];

fn recognises(head: &RequestHead, body: &[u8]) -> bool {
    (head.posts_to("/responses") || head.posts_to("/responses/compact"))
        && CONFIRMING_KEYS
            .iter()
            .any(|keys| is_confirmed_by(keys, head, body))
        && !(is_under_a_number(head) && head.provider().is_none())
}

/// Matches `/surveys/1/responses`, where the number is a record's in some other service.
fn is_under_a_number(head: &RequestHead) -> bool {
    let parent = head
        .path
        .rsplit('/')
        .find(|segment| !["", "responses"].contains(segment));
    parent.is_some_and(|segment| segment.bytes().all(|byte| byte.is_ascii_digit()))
}

fn fetched_id(head: &RequestHead) -> Option<String> {
    let id = head.segment_after("responses")?;
    let is_get = head.method == Method::GET && head.resolved_path().ends_with(&id);
    if !is_get && !head.posts_to("/cancel") {
        return None;
    }
    let is_response_id = id.starts_with("resp_") || head.provider().is_some();
    is_response_id.then_some(id)
}
