//! Covers any other call to a provider, such as files, jobs and token counts. The call is counted,
//! with the usage that its reply states, and none of its text is kept.

pub(super) mod charge;
pub(super) mod decode;

use tracekeep_model::Operation;

use crate::formats::Format;

pub(crate) const FORMAT: Format = Format {
    name: "provider",
    operation: Operation::Other,
    recognises: |head, _| head.provider().is_some(),
    read_request: decode::read_request,
    read_event: decode::read_event,
    ..Format::DEFAULTS
};
