//! Covers one response of OpenAI's Realtime API. Its session makes the request.

mod decode;

use crate::formats::{Format, openai_responses};

pub(crate) const FORMAT: Format = Format {
    name: "openai.realtime",
    read_event: decode::read_event,
    ..openai_responses::OVER_WEBSOCKET
};
