//! Covers the native generation API of Alibaba's DashScope.

mod decode;

use crate::formats::Format;

pub(super) const FORMAT: Format = Format {
    name: "dashscope.generation",
    default_provider: Some("alibaba"),
    recognises: |head, _| {
        head.posts_to("/text-generation/generation")
            || head.posts_to("/multimodal-generation/generation")
    },
    read_request: decode::read_request,
    read_event: decode::read_event,
    ..Format::DEFAULTS
};
