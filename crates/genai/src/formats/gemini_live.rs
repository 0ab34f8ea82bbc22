//! Covers one turn of the model's in Gemini Live. Its session makes the request.

mod decode;

use tracekeep_model::Operation;

use crate::formats::Format;

/// Under these keys, the session names the call before a request, and the call that an event ends.
pub(crate) const PREVIOUS_CALL: &str = "previousCall";
pub(crate) const THIS_CALL: &str = "thisCall";

pub(crate) const FORMAT: Format = Format {
    name: "gemini.live",
    default_provider: Some("gcp.gen_ai"),
    operation: Operation::GenerateContent,
    read_request: decode::read_request,
    read_event: decode::read_event,
    ..Format::DEFAULTS
};
