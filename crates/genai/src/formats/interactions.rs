//! Covers Gemini's Interactions API.

mod decode;

use tracekeep_model::Operation;

use crate::formats::Format;

pub(super) const FORMAT: Format = Format {
    name: "gemini.interactions",
    default_provider: Some("gcp.gen_ai"),
    operation: Operation::GenerateContent,
    stores_responses: true,
    recognises: |head, _| head.posts_to("/interactions") && head.provider().is_some(),
    read_request: decode::read_request,
    read_event: decode::read_event,
    ..Format::DEFAULTS
};
