//! A span's facts as a row.

use clickhouse::Row;
use opentelemetry_proto::tonic::common::v1::ArrayValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde::Serialize;
use tracekeep_genai::{Usd, attr};
use tracekeep_protocol::credential::Identity;
use tracekeep_protocol::ingest::{Fact, Owner};

use super::{CandidateRow, InvalidBatch, id, ids};

const CANDIDATE_COUNT: &str = "tracekeep.retrieval.count";

#[derive(Default, Row, Serialize)]
pub(in crate::ingest) struct SpanRow {
    pub(in crate::ingest) cluster: String,
    pub(in crate::ingest) namespace: String,
    workload: String,
    pod: String,
    run: u64,
    pub(in crate::ingest) trace_id: String,
    pub(in crate::ingest) span_id: String,
    parent_span_id: String,
    name: String,
    pub(in crate::ingest) start_time: i64,
    duration_us: u64,
    is_call: bool,
    operation: String,
    outcome: String,
    route: String,
    provider: String,
    request_model: String,
    response_model: String,
    pub(in crate::ingest) response_id: String,
    conversation_id: String,
    session_id: String,
    user_key: String,
    is_erased: bool,
    agent: String,
    agent_version: String,
    prompt_version: String,
    purpose: String,
    tool_name: String,
    policy_hash: String,
    pub(in crate::ingest) reported_trace_id: String,
    input_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost_nanos: Option<u64>,
    strings: Vec<(String, String)>,
    string_lists: Vec<(String, Vec<String>)>,
    integers: Vec<(String, i64)>,
    floats: Vec<(String, f64)>,
    booleans: Vec<(String, bool)>,
    expires_at: u32,
}

pub(in crate::ingest) fn owner_of(span: &Span) -> Owner {
    let text = |key: &str| match span
        .attributes
        .iter()
        .find(|pair| pair.key == key)
        .and_then(|pair| pair.value.as_ref()?.value.as_ref())
    {
        Some(Value::StringValue(text)) => text.clone(),
        _ => String::new(),
    };
    Owner {
        user: text(attr::USER),
        conversation_id: text(attr::CONVERSATION_ID),
        started_at: (span.start_time_unix_nano / 1000) as i64,
    }
}

fn texts(list: ArrayValue) -> Vec<String> {
    list.values
        .into_iter()
        .filter_map(|item| if let Some(Value::StringValue(text)) = item.value { Some(text) } else { None })
        .collect()
}

impl SpanRow {
    /// A search's hits go to `candidates`, since they have a lifetime of their own.
    pub(super) fn new(sender: &Identity, fact: Fact, candidates: &mut Vec<CandidateRow>) -> Result<Self, InvalidBatch> {
        let (Identity { cluster, namespace, workload, pod }, Fact { span, expires_at, run, candidates_expire_at }) =
            (sender.clone(), fact);
        let (trace_id, span_id) = ids(&span.trace_id, &span.span_id)?;
        let mut row = Self {
            cluster,
            namespace,
            workload,
            pod,
            run,
            trace_id,
            span_id,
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
        let (mut hits, mut scores) = (None, Vec::new());
        for (key, value) in span.attributes.into_iter().filter_map(|pair| Some((pair.key, pair.value?.value?))) {
            match (&*key, value) {
                (attr::CANDIDATE_IDS, Value::ArrayValue(list)) => hits = Some(texts(list)),
                (attr::CANDIDATE_SCORES, Value::ArrayValue(list)) => scores = list.values,
                (_, value) => row.set(key, value),
            }
        }
        row.session_id.clone_from(&row.conversation_id);
        row.integers.extend(hits.as_ref().map(|hits| (CANDIDATE_COUNT.to_owned(), hits.len() as i64)));
        candidates.extend(hits.into_iter().flatten().enumerate().map(|(at, document_id)| {
            CandidateRow {
                cluster: row.cluster.clone(),
                namespace: row.namespace.clone(),
                trace_id: row.trace_id.clone(),
                span_id: row.span_id.clone(),
                rank: at as u32 + 1,
                document_id,
                score: scores
                    .get(at)
                    .and_then(|any| if let Some(Value::DoubleValue(score)) = any.value { Some(score) } else { None }),
                is_used: 0,
                found_at: row.start_time,
                expires_at: candidates_expire_at,
            }
        }));
        Ok(row)
    }

    /// Whether it carries a background response's usage.
    pub(in crate::ingest) fn is_background(&self) -> bool {
        self.booleans.iter().any(|(key, _)| key == attr::USAGE_BACKGROUND)
    }

    /// Whether the agent chose its trace, so that other pods may have parts of it.
    pub(in crate::ingest) fn may_be_shared(&self) -> bool {
        self.strings.iter().any(|(key, link)| key == attr::LINK && link == "given")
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
            (attr::USER, Value::StringValue(text)) => self.user_key = text,
            (attr::AGENT_NAME, Value::StringValue(text)) => self.agent = text,
            (attr::AGENT_VERSION, Value::StringValue(text)) => self.agent_version = text,
            (attr::PROMPT_VERSION, Value::StringValue(text)) => self.prompt_version = text,
            (attr::PURPOSE, Value::StringValue(text)) => self.purpose = text,
            (attr::TOOL_NAME, Value::StringValue(text)) => self.tool_name = text,
            (attr::POLICY_HASH, Value::StringValue(text)) => self.policy_hash = text,
            (attr::REPORTED_TRACE_ID, Value::StringValue(text)) => self.reported_trace_id = text,
            (attr::CACHE_READ_TOKENS, Value::IntValue(count)) => self.cached_tokens = count.try_into().ok(),
            (attr::INPUT_TOKENS, Value::IntValue(count)) => self.input_tokens = count.try_into().ok(),
            (attr::OUTPUT_TOKENS, Value::IntValue(count)) => self.output_tokens = count.try_into().ok(),
            (attr::COST_USD, Value::DoubleValue(dollars)) => {
                self.cost_nanos = Usd::from_dollars(dollars).map(|cost| cost.0)
            }
            (_, Value::StringValue(text)) => self.strings.push((key, text)),
            (_, Value::IntValue(number)) => self.integers.push((key, number)),
            (_, Value::DoubleValue(number)) => self.floats.push((key, number)),
            (_, Value::BoolValue(truth)) => self.booleans.push((key, truth)),
            (_, Value::ArrayValue(list)) => self.string_lists.push((key, texts(list))),
            // Anything with structure is content, and a sidecar never sends it as a fact.
            _ => {}
        }
    }
}
