//! Reads traces. Every value from a caller is bound, never spliced into the SQL.

use std::collections::{BTreeMap, BTreeSet};

use clickhouse::query::Query;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracekeep_genai::attr;
use tracekeep_protocol::query::{Totals, Trace, TraceFilter, TraceList, TraceSpan, TraceSummary};

use crate::database::Database;
use crate::ingest::IDS_PER_QUERY;

const MAX_TRACES: u32 = 10_000;
/// A trace with more is refused rather than shown in part.
const MAX_SPANS: usize = 100_000;
const TRACE_ID_DIGITS: usize = 32;

/// One row for each trace whose spans pass `{spans}`, with its reason from the rows that pass `{kept}`.
const SUMMARIES: &str = "
    SELECT trace_id, start, end, first_namespace AS namespace, first_workload AS workload, reason AS keep_reason,
           1 AS traces, calls, tokens_in AS input_tokens, tokens_out AS output_tokens, cost, unpriced_calls
    FROM (
        SELECT trace_id,
               min(toUnixTimestamp64Micro(start_time)) AS start,
               max(toUnixTimestamp64Micro(start_time) + duration_us) AS end,
               argMin(namespace, start_time) AS first_namespace,
               argMin(workload, start_time) AS first_workload,
               countIf(is_call) AS calls,
               sum(ifNull(input_tokens, 0)) AS tokens_in,
               sum(ifNull(output_tokens, 0)) AS tokens_out,
               sum(ifNull(cost_nanos, 0)) AS cost,
               countIf(input_tokens IS NOT NULL AND cost_nanos IS NULL) AS unpriced_calls
        FROM span_rows FINAL WHERE expires_at > now() AND {spans} GROUP BY trace_id
    ) AS facts
    LEFT JOIN (
        SELECT trace_id, argMax(keep_reason, revision) AS reason FROM kept_span_rows WHERE expires_at > now() AND {kept} GROUP BY trace_id
    ) AS kept USING trace_id";

const SPANS: &str = "
    SELECT span_id, parent_span_id, name, toUnixTimestamp64Micro(start_time) AS start, start + duration_us AS end,
           outcome, route, input_tokens, output_tokens, cost_nanos AS cost, content, cluster, namespace,
           operation, provider, request_model, response_model, response_id, conversation_id,
           strings, string_lists, integers, floats, float_lists, booleans
    FROM (SELECT * FROM span_rows FINAL WHERE trace_id = ? AND expires_at > now()) AS facts
    LEFT JOIN (SELECT cluster, namespace, span_id, content FROM kept_span_rows FINAL WHERE trace_id = ? AND expires_at > now()) AS kept
    USING (cluster, namespace, span_id)
    ORDER BY start, end DESC LIMIT ?";

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("a trace id is up to 32 hexadecimal digits")]
    BadId,
    #[error("no trace has an id that starts with {0}; it may have expired")]
    NotFound(String),
    #[error("several traces have an id that starts with {0}; give more digits")]
    Ambiguous(String),
    #[error("the trace has more than {MAX_SPANS} spans; read it with SQL")]
    TooLarge,
    #[error(transparent)]
    Database(#[from] clickhouse::error::Error),
    #[error("cannot read the database's answer")]
    Answer(#[from] serde_json::Error),
}

pub(crate) async fn traces(database: &Database, filter: &TraceFilter) -> Result<TraceList, QueryError> {
    let summaries = SUMMARIES
        .replace("{spans}", "start_time > now() - toIntervalSecond(?) AND (? OR namespace = ?)")
        .replace("{kept}", "received_at > now() - toIntervalSecond(?)")
        + if filter.kept_only { " WHERE reason != ''" } else { "" };
    // Any longer would reach back before 1970, where `DateTime` wraps around.
    let since = filter.since.min(50 * 365 * 86_400);
    let query = |sql: String| {
        let namespace = filter.namespace.as_deref();
        database.store.query(&sql).bind(since).bind(namespace.is_none()).bind(namespace.unwrap_or_default()).bind(since)
    };
    let newest = query(format!("{summaries} ORDER BY start DESC LIMIT {}", filter.limit.min(MAX_TRACES)));
    let sums = ["traces", "calls", "input_tokens", "output_tokens", "cost", "unpriced_calls"]
        .map(|name| format!("sum({name}) AS {name}"));
    let totals = query(format!("SELECT {} FROM ({summaries})", sums.join(", ")));
    let (traces, mut totals) = tokio::try_join!(rows::<TraceSummary>(newest), rows::<Totals>(totals))?;
    Ok(TraceList { traces, totals: totals.pop().unwrap_or_default() })
}

/// `id` may be the start of an id, if only one trace has it.
pub(crate) async fn trace(database: &Database, id: &str) -> Result<Trace, QueryError> {
    let id = complete(database, id.to_ascii_lowercase()).await?;
    let summary = SUMMARIES.replace("{spans}", "trace_id = ?").replace("{kept}", "trace_id = ?");
    let (summary, spans) =
        (database.store.query(&summary).bind(&id).bind(&id), database.store.query(SPANS).bind(&id).bind(&id));
    let (mut summary, spans) =
        tokio::try_join!(rows::<TraceSummary>(summary), rows::<StoredSpan>(spans.bind(MAX_SPANS + 1)))?;
    if spans.len() > MAX_SPANS {
        return Err(QueryError::TooLarge);
    }
    let summary = summary.pop().ok_or(QueryError::NotFound(id))?;
    Ok(Trace {
        summary,
        messages: messages(database, &spans).await?,
        spans: spans.into_iter().map(StoredSpan::into_span).collect(),
    })
}

/// The one trace id that starts so.
pub(crate) async fn complete(database: &Database, start: String) -> Result<String, QueryError> {
    if !(1..=TRACE_ID_DIGITS).contains(&start.len()) || !start.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(QueryError::BadId);
    }
    if start.len() == TRACE_ID_DIGITS {
        return Ok(start);
    }
    const LOOKUP: &str =
        "SELECT DISTINCT trace_id FROM span_rows WHERE startsWith(trace_id, ?) AND expires_at > now() LIMIT 2";
    match &database.store.query(LOOKUP).bind(&start).fetch_all::<String>().await?[..] {
        [only] => Ok(only.clone()),
        [] => Err(QueryError::NotFound(start)),
        _ => Err(QueryError::Ambiguous(start)),
    }
}

async fn messages(database: &Database, spans: &[StoredSpan]) -> Result<BTreeMap<String, Value>, QueryError> {
    const LOOKUP: &str =
        "SELECT id, body FROM message_rows WHERE cluster = ? AND namespace = ? AND id IN ? LIMIT 1 BY id";
    let mut wanted = BTreeMap::<_, BTreeSet<&String>>::new();
    for stored in spans {
        wanted.entry((&stored.cluster, &stored.namespace)).or_default().extend(stored.span.content.values().flatten());
    }
    let mut messages = BTreeMap::new();
    for ((cluster, namespace), ids) in wanted {
        for ids in Vec::from_iter(ids).chunks(IDS_PER_QUERY) {
            let found = database
                .store
                .query(LOOKUP)
                .bind(cluster)
                .bind(namespace)
                .bind(ids)
                .fetch_all::<(String, String)>()
                .await?;
            messages.extend(
                found.into_iter().map(|(id, body)| (id, serde_json::from_str(&body).unwrap_or(Value::String(body)))),
            );
        }
    }
    Ok(messages)
}

async fn rows<T: DeserializeOwned>(query: Query) -> Result<Vec<T>, QueryError> {
    let lines = query.fetch_bytes("JSONEachRow")?.collect().await?;
    Ok(serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()?)
}

#[derive(Deserialize)]
struct StoredSpan {
    cluster: String,
    namespace: String,
    #[serde(flatten)]
    span: TraceSpan,
    /// The maps of attributes, and the columns that stand for one.
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

const ATTRIBUTE_COLUMNS: [(&str, &str); 6] = [
    ("operation", attr::OPERATION),
    ("provider", attr::PROVIDER),
    ("request_model", attr::REQUEST_MODEL),
    ("response_model", attr::RESPONSE_MODEL),
    ("response_id", attr::RESPONSE_ID),
    ("conversation_id", attr::CONVERSATION_ID),
];

impl StoredSpan {
    fn into_span(mut self) -> TraceSpan {
        for (column, attribute) in ATTRIBUTE_COLUMNS {
            let value = self.rest.remove(column).filter(|value| value != "");
            self.span.attributes.extend(value.map(|value| (attribute.to_owned(), value)));
        }
        for value in self.rest.into_values() {
            if let Value::Object(map) = value {
                self.span.attributes.extend(map);
            }
        }
        self.span
    }
}
