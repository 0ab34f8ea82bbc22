//! Maps the spans that an agent's own instrumentation reports to Tracekeep's attributes. Only what
//! is known to be a fact stays one. Any other string may be a prompt, so it is content.
//!
//! Only what is known to be a fact stays one. Any other string may be a prompt, so it is content.

mod flattened;
mod messages;
mod names;
mod usage;

use serde_json::{Map, Value as Json, json};
use tracekeep_model::{Attributes, Operation, Outcome, Text, Value, attr, non_empty};
use tracekeep_redact::{Detector, Redactor, is_credential_parameter};

use crate::{ContentSlot, Document, Usage, finish_reason};

/// A longer number could be a phone or a card, so it is content and gets scanned.
const MAX_FACT_NUMBER: f64 = 1e7;
/// Any further attributes stay content. The limit is generous, since SDKs stop at 128.
const MAX_PROMOTED_ATTRIBUTES: usize = 1000;

/// Holds a span's attributes as JSON.
pub type JsonAttributes = Map<String, Json>;

#[derive(Debug)]
pub struct NormalizedSpan {
    pub operation: Operation,
    pub provider: Option<String>,
    pub request_model: Option<String>,
    pub response_model: Option<String>,
    pub response_id: Option<String>,
    pub tool: Option<String>,
    pub tool_call_id: Option<String>,
    pub user: Option<String>,
    pub conversation: Option<String>,
    pub purpose: Option<String>,
    pub usage: Option<Usage>,
    /// This comes from the span's finish reasons or its `error.type`.
    pub abnormal_outcome: Option<Outcome>,
    /// These are the facts that have no field above.
    pub attributes: Box<Attributes>,
    pub content: Vec<(ContentSlot, Document)>,
}

impl NormalizedSpan {
    /// Each of `events` is an object with a `name` and `attributes`.
    pub fn new(mut fields: JsonAttributes, mut events: Vec<Json>) -> Self {
        let purpose = take_text(&mut fields, names::PURPOSE);
        // Headers hold credentials, and an agent may not set Tracekeep's own attributes.
        fields.retain(|key, _| {
            !(key.starts_with("tracekeep.")
                || (key.starts_with("http.") && key.contains(".header")))
        });
        let usage = usage::take_usage(&mut fields);
        let provider = take_text(&mut fields, names::PROVIDER);
        let request_model = take_text(&mut fields, names::REQUEST_MODEL);
        let response_model = take_text(&mut fields, names::RESPONSE_MODEL);
        let response_id = take_text(&mut fields, names::RESPONSE_ID);
        let tool = take_text(&mut fields, names::TOOL);
        let tool_call_id = take_text(&mut fields, names::TOOL_CALL_ID);
        let user = take_text(&mut fields, names::USER);
        let conversation = take_text(&mut fields, names::CONVERSATION);
        let operation = match names::take_operation(&mut fields) {
            Some(operation) => operation,
            None if request_model.is_some() && usage.is_some() => Operation::Chat,
            None => Operation::Other,
        };
        // An agent's or a chain's count is the sum of calls that are counted themselves.
        let usage = usage.filter(|_| operation.uses_model());

        let mut attributes = Box::<Attributes>::default();
        let reasons = names::take_finish_reasons(&mut fields);
        let error_type = take_text(&mut fields, &[attr::ERROR_TYPE]);
        let abnormal_outcome = match error_type {
            Some(_) => Some(Outcome::Error),
            None => reasons
                .iter()
                // Instrumentations write these where the provider gave no reason.
                .filter(|reason| !["", "unknown", "other"].contains(&reason.as_str()))
                .find_map(|reason| finish_reason::outcome_of(reason)),
        };
        attributes.finish_reasons = non_empty(reasons.into_iter());
        attributes.error_type = error_type.map(Text::from);
        names::take_other_facts(&mut fields, &mut attributes);

        let mut content = messages::take_content(operation, &mut fields, &mut events);
        for value in fields.values_mut() {
            parse_embedded_json(value);
        }
        if !fields.is_empty() {
            content.push((ContentSlot::Attributes, Document::Json(fields.into())));
        }
        if !events.is_empty() {
            content.push((ContentSlot::Events, Document::Json(events.into())));
        }
        Self {
            operation,
            provider: provider.as_deref().map(names::normalize_provider),
            request_model,
            response_model,
            response_id,
            tool,
            tool_call_id,
            user,
            conversation,
            purpose,
            usage,
            abnormal_outcome,
            attributes,
            content,
        }
    }

    /// Turns some of the agent's own attributes into facts: the strings that a policy lists, and
    /// the small numbers and booleans that redaction would leave alone. It would not leave
    /// `card.cvv`.
    pub fn promote_attributes(&mut self, is_listed: impl Fn(&str) -> bool, redactor: &Redactor) {
        let as_fact = |key: &str, value: &Json| match value.as_str() {
            Some(text) => (is_listed(key) && !is_credential_parameter(key))
                .then(|| Value::Text(Text::untrusted(text))),
            None => small_scalar(value).filter(|_| is_harmless(key, value, redactor)),
        };
        let mut promoted = 0;
        self.content.retain_mut(|(slot, document)| {
            let (ContentSlot::Attributes, Document::Json(Json::Object(fields))) = (slot, document)
            else {
                return true;
            };
            fields.retain(|key, value| {
                if promoted < MAX_PROMOTED_ATTRIBUTES
                    && let Some(fact) = as_fact(key, value)
                {
                    self.attributes.insert(key, fact);
                    promoted += 1;
                    return false;
                }
                true
            });
            !fields.is_empty()
        });
    }

    /// Writes the facts that say what the step was. A span that repeats another goes without them,
    /// so that nothing counts the step twice.
    pub fn describe(&self, attributes: &mut Attributes) {
        attributes.operation = self.operation.as_field();
        attributes.provider = self.provider.as_ref().map(Text::untrusted);
        attributes.request_model = self.request_model.as_ref().map(Text::untrusted);
        attributes.response_model = self.response_model.as_ref().map(Text::untrusted);
        attributes.response_id = self.response_id.as_ref().map(Text::untrusted);
        attributes.tool_name = self.tool.as_ref().map(Text::untrusted);
        attributes.tool_call_id = self.tool_call_id.as_ref().map(Text::untrusted);
        attributes.reported_call = self.operation.uses_model().then_some(true);
    }
}

/// Removes all of `names`, and returns the first value that is neither null nor empty.
fn take(fields: &mut JsonAttributes, names: &[&str]) -> Option<Json> {
    let mut first = None;
    for name in names {
        let removed = fields.shift_remove(*name);
        first = first.or(removed.filter(|value| !value.is_null() && value != ""));
    }
    first
}

fn take_text(fields: &mut JsonAttributes, names: &[&str]) -> Option<String> {
    take(fields, names).map(|value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    })
}

fn take_json(fields: &mut JsonAttributes, names: &[&str]) -> Option<Json> {
    let mut value = take(fields, names)?;
    parse_embedded_json(&mut value);
    Some(value)
}

/// Parses JSON that is inside a string, as most instrumentations write it, so that its keys and
/// images can be recognised.
fn parse_embedded_json(value: &mut Json) {
    let parsed = value
        .as_str()
        .filter(|text| text.starts_with(['{', '[']))
        .and_then(|text| serde_json::from_str(text).ok());
    if let Some(parsed) = parsed {
        *value = parsed;
    }
}

fn is_harmless(key: &str, number: &Json, redactor: &Redactor) -> bool {
    // The redactor takes any key that ends in `token` for a credential's, but these are
    // measurements.
    let is_measure =
        !number.is_i64() || key.to_lowercase().replace('_', "").ends_with("firsttoken");
    redactor
        .redact(json!({key: number}))
        .counts()
        .iter()
        .all(|(name, _)| is_measure && name == Detector::Credential.name())
}

fn small_scalar(value: &Json) -> Option<Value> {
    if let Some(flag) = value.as_bool() {
        return Some(Value::Bool(flag));
    }
    let number = value
        .as_f64()
        .filter(|number| number.abs() < MAX_FACT_NUMBER)?;
    Some(value.as_i64().map_or(Value::Float(number), Value::Int))
}
