//! Makes the sidecar's only edit to a call. If an OpenAI or Azure chat stream does not ask for its
//! usage, the request is changed to ask, and the extra chunk is kept from the client.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::json::with_json;
use crate::request::JsonSplitter;
use crate::{Provider, RequestHead};

/// Older versions of Azure's API refuse a request that has `stream_options`.
const FIRST_AZURE_VERSION: &str = "2024-09";
/// The usage chunk is a few hundred bytes, so a longer event is passed on without waiting for its
/// end.
const MAX_HELD_BYTES: usize = 16 << 10;

/// Returns true if this request's body should be offered to [`with_usage_option`]. Other vendors
/// are left alone, because most send usage unasked and some refuse the option.
pub fn may_omit_usage(head: &RequestHead, is_to_gateway: bool) -> bool {
    let version =
        form_urlencoded::parse(head.query.as_bytes()).find(|(key, _)| key == "api-version");
    let is_openai = |provider: &Provider| matches!(&*provider.name, "openai" | "azure.ai.openai");
    head.posts_to("/chat/completions")
        && (is_to_gateway || head.provider().is_some_and(is_openai))
        && version.is_none_or(|(_, version)| *version >= *FIRST_AZURE_VERSION)
        && !head.headers.contains_key("content-encoding")
}

/// Returns the body with `stream_options.include_usage` set, if it is a stream that lacks the
/// option. Every other byte stays as it was.
pub fn with_usage_option(body: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::rfind(body, b"\"stream\"")?;
    let mut fields = BTreeMap::new();
    JsonSplitter::fields(body, |key, rest| {
        fields.insert(key, rest.value()?);
        Ok(())
    })
    .ok()?;
    // Azure refuses the option together with its own retrieval.
    if *fields.get("stream")? != "true" || fields.contains_key("data_sources") {
        return None;
    }
    let Some(given) = fields.get("stream_options") else {
        let (before, after) = body.split_at(memchr::memrchr(b'}', body)?);
        let option = br#","stream_options":{"include_usage":true}"#;
        return Some([before, option, after].concat());
    };
    let mut options = serde_json::from_str::<Option<Map<String, Value>>>(given)
        .ok()?
        .unwrap_or_default();
    if options.get("include_usage") == Some(&Value::Bool(true)) {
        return None;
    }
    options.insert("include_usage".into(), true.into());
    let options = Value::from(options).to_string();
    // `given` is a slice of `body`, so its address gives its position.
    let start = given.as_ptr().addr() - body.as_ptr().addr();
    let end = start + given.len();
    Some([&body[..start], options.as_bytes(), &body[end..]].concat())
}

/// Passes an event stream on, event by event, without the chunk that has usage and no choices.
#[derive(Debug, Default)]
pub struct UsageChunkFilter {
    /// This is the start of an event whose end has not come yet.
    held: Vec<u8>,
}

impl UsageChunkFilter {
    /// Adds to `out` what may go to the client now.
    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let searched = self.held.len();
        self.held.extend_from_slice(bytes);
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', bytes) {
            let event = &self.held[start..=searched + newline];
            if event.ends_with(b"\n\n") || event.ends_with(b"\n\r\n") {
                if !is_usage_chunk(event) {
                    out.extend_from_slice(event);
                }
                start += event.len();
            }
        }
        self.held.drain(..start);
        if self.held.len() > MAX_HELD_BYTES {
            self.finish(out);
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.held);
    }
}

fn is_usage_chunk(event: &[u8]) -> bool {
    // The search spares every other chunk from being parsed.
    if memchr::memmem::find(event, b"prompt_tokens").is_none() {
        return false;
    }
    let text = std::str::from_utf8(event).unwrap_or_default();
    let Some(data) = text.trim_start().strip_prefix("data:") else {
        return false;
    };
    with_json(data, |chunk| {
        chunk.get("choices").items().next().is_none() && chunk.has("usage")
    })
    .unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(body: &str) -> Option<String> {
        with_usage_option(body.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn only_the_option_changes() {
        assert_eq!(
            edited(r#"{"stream": true, "n": 1.0} "#).unwrap(),
            r#"{"stream": true, "n": 1.0,"stream_options":{"include_usage":true}} "#
        );
        assert_eq!(
            edited(r#"{"stream_options": {"a": 1, "include_usage": false}, "stream": true}"#)
                .unwrap(),
            r#"{"stream_options": {"a":1,"include_usage":true}, "stream": true}"#
        );
        for untouched in [
            r#"{"stream":false}"#,
            r#"{"a":{"stream":true}}"#,
            r#"{"stream":true,"stream_options":{"include_usage":true}}"#,
            "{\"stream\"",
        ] {
            assert_eq!(edited(untouched), None);
        }
    }

    #[test]
    fn only_the_usage_chunk_is_hidden_wherever_the_stream_is_cut() {
        let kept = [
            "data: {\"choices\":[],\"prompt_filter_results\":[]}\r\n\r\n",
            "data: [DONE]\n",
        ];
        let stream = [
            kept[0],
            "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":1}}\n\n",
            kept[1],
        ]
        .concat();
        for size in 1..stream.len() {
            let mut filter = UsageChunkFilter::default();
            let mut out = Vec::new();
            for piece in stream.as_bytes().chunks(size) {
                filter.push(piece, &mut out);
            }
            filter.finish(&mut out);
            assert_eq!(out, kept.concat().as_bytes());
        }
    }
}
