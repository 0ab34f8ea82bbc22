//! What the agent says in its headers about where a call belongs.

use crate::{RequestHead, SpanId, TraceId};

const CONVERSATION_BAGGAGE: [&str; 4] = ["gen_ai.conversation.id", "conversation.id", "session.id", "session_id"];
const CONVERSATION_HEADERS: [&str; 2] = ["x-conversation-id", "x-session-id"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub parent: Option<(TraceId, SpanId)>,
    pub conversation: Option<String>,
    /// How many earlier attempts the SDK says it made.
    pub retries: Option<u32>,
}

impl Caller {
    pub fn of(head: &RequestHead) -> Self {
        let in_header = || CONVERSATION_HEADERS.iter().map(|name| head.header(name)).find(|id| !id.is_empty());
        Self {
            parent: traceparent(head.header("traceparent")),
            conversation: baggage(head, &CONVERSATION_BAGGAGE).or_else(|| in_header().map(str::to_owned)),
            retries: head.header("x-stainless-retry-count").parse().ok(),
        }
    }
}

fn traceparent(header: &str) -> Option<(TraceId, SpanId)> {
    let mut fields = header.trim().split('-');
    fields.next().filter(|version| version.len() == 2 && *version != "ff")?;
    let (mut trace, mut span) = ([0; 16], [0; 8]);
    hex::decode_to_slice(fields.next()?, &mut trace).ok()?;
    hex::decode_to_slice(fields.next()?, &mut span).ok()?;
    (trace != [0; 16] && span != [0; 8]).then_some((trace, span))
}

/// The value of the first of `keys` that the W3C baggage has.
fn baggage(head: &RequestHead, keys: &[&str]) -> Option<String> {
    let headers = head.headers.get_all("baggage");
    let members = || headers.iter().filter_map(|header| header.to_str().ok()).flat_map(|header| header.split(','));
    let pairs = || members().filter_map(|member| member.split(';').next()?.split_once('='));
    let (_, value) = keys.iter().find_map(|wanted| pairs().find(|(key, _)| key.trim() == *wanted))?;
    Some(percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
        .filter(|id| !id.is_empty())
}
