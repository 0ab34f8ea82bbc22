//! From a batch to the rows of the tables. No I/O.

mod hindsight;

use std::collections::HashMap;

use clickhouse::Row;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use serde::Serialize;
use tracekeep_genai::{Usd, attr};
use tracekeep_protocol::credential::Identity;
use tracekeep_protocol::ingest::{Batch, Content, Fact, MessageId, message_id};

pub(crate) use self::hindsight::Hindsight;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidBatch {
    #[error("a {0} has the wrong length")]
    Id(&'static str),
    #[error("a message's id is not the hash of its body")]
    ForgedMessage,
    #[error("a message is not text")]
    NotText,
}

#[derive(Default, Row, Serialize)]
pub(crate) struct SpanRow {
    cluster: String,
    namespace: String,
    workload: String,
    pod: String,
    run: u64,
    trace_id: String,
    span_id: String,
    parent_span_id: String,
    name: String,
    start_time: i64,
    duration_us: u64,
    is_call: bool,
    operation: String,
    outcome: String,
    route: String,
    provider: String,
    request_model: String,
    response_model: String,
    response_id: String,
    conversation_id: String,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost_nanos: Option<u64>,
    strings: Vec<(String, String)>,
    string_lists: Vec<(String, Vec<String>)>,
    integers: Vec<(String, i64)>,
    floats: Vec<(String, f64)>,
    float_lists: Vec<(String, Vec<f64>)>,
    booleans: Vec<(String, bool)>,
    expires_at: u32,
}

#[derive(Row, Serialize)]
pub(crate) struct KeptSpanRow {
    cluster: String,
    namespace: String,
    trace_id: String,
    span_id: String,
    revision: u32,
    keep_reason: String,
    content: Vec<(String, Vec<String>)>,
    findings: Vec<(String, u32)>,
    expires_at: u32,
}

#[derive(Row, Serialize)]
pub(crate) struct MessageRow {
    cluster: String,
    namespace: String,
    id: String,
    body: String,
    expires_at: u32,
}

#[derive(Row, Serialize)]
pub(crate) struct BatchRow {
    cluster: String,
    namespace: String,
    workload: String,
    pod: String,
    run: u64,
    sequence: u64,
    closing: bool,
}

pub(crate) struct Rows {
    pub(crate) spans: Vec<SpanRow>,
    pub(crate) kept_spans: Vec<KeptSpanRow>,
    pub(crate) messages: Vec<MessageRow>,
    pub(crate) hindsight: Hindsight,
    pub(crate) batch: BatchRow,
    /// Those of the wanted messages that the batch does not hold.
    pub(crate) missing: Vec<MessageId>,
}

impl Rows {
    /// `wanted` has the messages that the store lacks, each with the time until which it is needed.
    pub(crate) fn new(
        sender: &Identity,
        batch: Batch,
        mut wanted: HashMap<MessageId, u32>,
    ) -> Result<Self, InvalidBatch> {
        let mut messages = Vec::new();
        for message in &batch.messages {
            let id = MessageId::try_from(&*message.id).map_err(|_| InvalidBatch::Id("message id"))?;
            let Some(expires_at) = wanted.remove(&id) else { continue };
            // Messages are shared, so one pod must not be able to put its words under another's id.
            if message_id(&message.body) != id {
                return Err(InvalidBatch::ForgedMessage);
            }
            let body = String::from_utf8(message.body.to_vec()).map_err(|_| InvalidBatch::NotText)?;
            let Identity { cluster, namespace, .. } = sender.clone();
            messages.push(MessageRow { cluster, namespace, id: hex::encode(id), body, expires_at });
        }
        let Identity { cluster, namespace, workload, pod } = sender.clone();
        Ok(Self {
            spans: batch
                .facts
                .into_iter()
                .map(|fact| SpanRow::new(sender, batch.run, fact))
                .collect::<Result<_, _>>()?,
            kept_spans: batch
                .contents
                .into_iter()
                .map(|content| KeptSpanRow::new(sender, content))
                .collect::<Result<_, _>>()?,
            messages,
            hindsight: Hindsight::new(batch.run, batch.verdicts, batch.feedback),
            batch: BatchRow {
                cluster,
                namespace,
                workload,
                pod,
                run: batch.run,
                sequence: batch.sequence,
                closing: batch.closing,
            },
            missing: wanted.into_keys().collect(),
        })
    }
}

impl SpanRow {
    fn new(sender: &Identity, run: u64, Fact { span, expires_at }: Fact) -> Result<Self, InvalidBatch> {
        let Identity { cluster, namespace, workload, pod } = sender.clone();
        let mut row = Self {
            cluster,
            namespace,
            workload,
            pod,
            run,
            trace_id: id("trace id", &span.trace_id, 16)?,
            span_id: id("span id", &span.span_id, 8)?,
            parent_span_id: id(
                "parent span id",
                &span.parent_span_id,
                if span.parent_span_id.is_empty() { 0 } else { 8 },
            )?,
            name: span.name,
            start_time: (span.start_time_unix_nano / 1000) as i64,
            duration_us: span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano) / 1000,
            expires_at,
            ..Self::default()
        };
        for attribute in span.attributes {
            if let Some(value) = attribute.value.and_then(|any| any.value) {
                row.set(attribute.key, value);
            }
        }
        Ok(row)
    }

    /// The id and start of a span that carries a background response's usage. Every pod that fetches
    /// the response gives its span the same id.
    pub(crate) fn background(&self) -> Option<(&str, i64)> {
        self.booleans.iter().any(|(key, _)| key == attr::USAGE_BACKGROUND).then_some((&self.span_id, self.start_time))
    }

    /// Puts an attribute in its own column if it has one, and otherwise in the map for its type.
    fn set(&mut self, key: String, value: Value) {
        self.is_call |= key == attr::HTTP_METHOD || key == attr::REPORTED_CALL;
        match (&*key, value) {
            (attr::OPERATION, Value::StringValue(text)) => self.operation = text,
            (attr::OUTCOME, Value::StringValue(text)) => self.outcome = text,
            (attr::ROUTE, Value::StringValue(text)) => self.route = text,
            (attr::PROVIDER, Value::StringValue(text)) => self.provider = text,
            (attr::REQUEST_MODEL, Value::StringValue(text)) => self.request_model = text,
            (attr::RESPONSE_MODEL, Value::StringValue(text)) => self.response_model = text,
            (attr::RESPONSE_ID, Value::StringValue(text)) => self.response_id = text,
            (attr::CONVERSATION_ID, Value::StringValue(text)) => self.conversation_id = text,
            (attr::INPUT_TOKENS, Value::IntValue(count)) => self.input_tokens = count.try_into().ok(),
            (attr::OUTPUT_TOKENS, Value::IntValue(count)) => self.output_tokens = count.try_into().ok(),
            (attr::COST_USD, Value::DoubleValue(dollars)) => {
                self.cost_nanos = Usd::from_dollars(dollars).map(|cost| cost.0)
            }
            (_, Value::StringValue(text)) => self.strings.push((key, text)),
            (_, Value::IntValue(number)) => self.integers.push((key, number)),
            (_, Value::DoubleValue(number)) => self.floats.push((key, number)),
            (_, Value::BoolValue(truth)) => self.booleans.push((key, truth)),
            (_, Value::ArrayValue(list)) => {
                let (mut texts, mut numbers) = (Vec::new(), Vec::new());
                for item in list.values.into_iter().filter_map(|item| item.value) {
                    match item {
                        Value::StringValue(text) => texts.push(text),
                        Value::DoubleValue(number) => numbers.push(number),
                        _ => {}
                    }
                }
                if numbers.is_empty() {
                    self.string_lists.push((key, texts))
                } else {
                    self.float_lists.push((key, numbers))
                }
            }
            // Anything with structure is content, and a sidecar never sends it as a fact.
            _ => {}
        }
    }
}

impl KeptSpanRow {
    fn new(sender: &Identity, content: Content) -> Result<Self, InvalidBatch> {
        let references = content
            .references
            .iter()
            .map(|reference| (reference.attribute.clone(), reference.ids().iter().map(hex::encode).collect()));
        Ok(Self {
            cluster: sender.cluster.clone(),
            namespace: sender.namespace.clone(),
            trace_id: id("trace id", &content.trace_id, 16)?,
            span_id: id("span id", &content.span_id, 8)?,
            revision: content.revision,
            content: references.collect(),
            findings: content.findings.into_iter().collect(),
            keep_reason: content.keep_reason,
            expires_at: content.expires_at.min(content.messages_expire_at),
        })
    }
}

fn id(what: &'static str, bytes: &[u8], length: usize) -> Result<String, InvalidBatch> {
    (bytes.len() == length).then(|| hex::encode(bytes)).ok_or(InvalidBatch::Id(what))
}
