//! Tools that run inside the agent. We see the model ask for one, and later the result in a request.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::SystemTime;

use serde_json::Value;
use tracekeep_genai::{Document, Message, Part, Slot, SpanId};
use tracekeep_policy::{Call, EffectivePolicy, Treatment};

use super::documents::{Content, Documents, Held, Rules};

/// Shorter arguments, such as a currency or a small amount, turn up in anyone's call.
const MIN_TELLING_BYTES: usize = 4;
const WITHHELD: &str = "[withheld by policy]";

/// A tool that the model has asked for and the agent has not yet answered.
pub(super) struct AwaitedTool {
    pub(super) call_id: String,
    pub(super) name: String,
    pub(super) span_id: SpanId,
    pub(super) parent: Option<SpanId>,
    pub(super) arguments: Rc<Held>,
    pub(super) asked: SystemTime,
    pub(super) treatment: Treatment,
    pub(super) rules: Rc<Rules>,
    /// Whether an HTTP call was placed under it.
    pub(super) has_calls: bool,
}

impl AwaitedTool {
    /// Its result among the messages that are new in a request, and whether that is an error.
    pub(super) fn result_in<'a>(&self, news: &'a [(Slot, Rc<Held>)]) -> Option<(&'a Value, bool)> {
        news.iter().flat_map(|(_, held)| held.parts()).find_map(|part| match part {
            Part::ToolCallResponse { id, response, is_error } if *id == self.call_id => Some((response, *is_error)),
            _ => None,
        })
    }

    /// How many bytes of its arguments appear in an HTTP request's text.
    pub(super) fn likeness(&self, request: &str) -> usize {
        fn shared(value: &Value, request: &str) -> usize {
            let telling =
                |text: &str| if text.len() >= MIN_TELLING_BYTES && request.contains(text) { text.len() } else { 0 };
            match value {
                Value::String(text) => telling(text),
                Value::Number(number) => telling(&number.to_string()),
                Value::Array(items) => items.iter().map(|item| shared(item, request)).sum(),
                Value::Object(fields) => fields.values().map(|field| shared(field, request)).sum(),
                Value::Null | Value::Bool(_) => 0,
            }
        }
        if let Document::Json(arguments) = &self.arguments.document { shared(arguments, request) } else { 0 }
    }
}

pub(super) fn treatment(policy: &EffectivePolicy, tool: &str) -> Treatment {
    policy.treatment(&Call { tool: Some(tool), ..Call::default() })
}

/// Takes the arguments and results of `content: Never` tools out of the messages that repeat them.
pub(super) fn withhold(content: &mut Content, policy: &EffectivePolicy, documents: &Documents) {
    if !policy.withholds_tools() {
        return;
    }
    let calls = content.iter().flat_map(|(_, held)| held.parts()).filter_map(|part| match part {
        Part::ToolCall { id, name, .. } | Part::ServerToolCall { id, name, .. } => Some((id, name)),
        _ => None,
    });
    // A result whose call has been cut from the history could be any tool's, so it is withheld too.
    let (allowed, barred): (Vec<_>, Vec<_>) = calls.partition(|(_, name)| treatment(policy, name).content);
    let allowed: HashSet<String> =
        allowed.iter().map(|(id, _)| (*id).clone()).filter(|id| barred.iter().all(|call| call.0 != id)).collect();
    for (_, held) in content {
        let is_barred = |part: &Part| part.tool_call_id().is_some_and(|id| !allowed.contains(id));
        let Some(Message { role, parts }) = held.message().filter(|message| message.parts.iter().any(is_barred)) else {
            continue;
        };
        let mut parts = parts.clone();
        for part in parts.iter_mut().filter(|part| is_barred(part)) {
            if let Part::ToolCall { arguments: value, .. }
            | Part::ServerToolCall { arguments: value, .. }
            | Part::ToolCallResponse { response: value, .. } = part
            {
                *value = WITHHELD.into();
            }
        }
        *held = documents.hold(Message { role: *role, parts }.into());
    }
}
