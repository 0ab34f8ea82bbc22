//! Reads traces, through the same views and row filters as a caller's own SQL. Every value from a
//! caller is bound, never spliced into the SQL.

use std::collections::{BTreeMap, BTreeSet};

use clickhouse::query::Query;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracekeep_genai::attr;
use tracekeep_protocol::access::{Permission, Scope};
use tracekeep_protocol::query::{Totals, Trace, TraceFilter, TraceList, TraceSpan, TraceSummary};

use crate::backend::Backend;
use crate::database::Database;
use crate::database::access::Reader;
use crate::error::{Error, Result, require};
use crate::tokens::Caller;

const MAX_TRACES: u32 = 10_000;
/// A trace with more is refused rather than shown in part.
const MAX_SPANS: usize = 100_000;
const TRACE_ID_DIGITS: usize = 32;

/// One row for each trace, of the spans that pass `{filter}`.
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
               toUInt64(sum(ifNull(cost_usd, 0)) * 1000000000) AS cost,
               countIf(input_tokens IS NOT NULL AND cost_usd IS NULL) AS unpriced_calls
        FROM spans WHERE {filter} GROUP BY trace_id
    ) AS facts
    LEFT JOIN (SELECT trace_id, argMax(keep_reason, revision) AS reason FROM kept_spans WHERE {filter} GROUP BY trace_id) AS kept USING trace_id";

const SPANS: &str = "
    SELECT span_id, parent_span_id, name, toUnixTimestamp64Micro(start_time) AS start, start + duration_us AS end,
           outcome, route, input_tokens, output_tokens, toUInt64(cost_usd * 1000000000) AS cost, content, cluster, namespace,
           operation, provider, request_model, response_model, response_id, conversation_id, user_key,
           strings, string_lists, integers, floats, booleans
    FROM (SELECT * FROM spans WHERE trace_id = ?) AS facts
    LEFT JOIN (SELECT cluster, namespace, span_id, content FROM span_messages WHERE trace_id = ?) AS kept USING (cluster, namespace, span_id)
    ORDER BY start, end DESC LIMIT ?";

pub(crate) async fn traces(database: &Database, scope: &Scope, filter: &TraceFilter) -> Result<TraceList> {
    let summaries = SUMMARIES.replace("{filter}", "start_time > now() - toIntervalSecond(?) AND (? OR namespace = ?)")
        + if filter.kept_only { " WHERE reason != ''" } else { "" };
    // Any longer would reach back before 1970, where `DateTime` wraps around.
    let (since, namespace) = (filter.since.min(50 * 365 * 86_400), filter.namespace.as_deref());
    let query = |sql: String| {
        let bind = |query: Query| query.bind(since).bind(namespace.is_none()).bind(namespace.unwrap_or_default());
        bind(bind(database.reading(Reader::Facts, scope).query(&sql)))
    };
    let newest = query(format!("{summaries} ORDER BY start DESC LIMIT {}", filter.limit.min(MAX_TRACES)));
    let sums = ["traces", "calls", "input_tokens", "output_tokens", "cost", "unpriced_calls"]
        .map(|name| format!("sum({name}) AS {name}"));
    let totals = query(format!("SELECT {} FROM ({summaries})", sums.join(", ")));
    let (traces, mut totals) = tokio::try_join!(rows::<TraceSummary>(newest), rows::<Totals>(totals))?;
    Ok(TraceList { traces, totals: totals.pop().unwrap_or_default() })
}

/// With its text if the caller may read that, which is logged first. `id` may be the start of an id.
pub(crate) async fn trace(backend: &Backend, caller: &Caller, id: &str) -> Result<Trace> {
    let id = complete(&backend.database, &caller.scope, id).await?;
    let query = |sql: &str| backend.database.reading(Reader::Text, &caller.scope).query(sql).bind(&id).bind(&id);
    let (summary, spans) = (query(&SUMMARIES.replace("{filter}", "trace_id = ?")), query(SPANS).bind(MAX_SPANS + 1));
    let (mut summary, mut spans) = tokio::try_join!(rows::<TraceSummary>(summary), rows::<StoredSpan>(spans))?;
    require(spans.len() <= MAX_SPANS, || {
        Error::Invalid(format!("the trace has more than {MAX_SPANS} spans; read it with SQL"))
    })?;
    let summary = summary.pop().ok_or_else(|| not_found(&id))?;
    let has_text = spans.iter().any(|stored| !stored.span.content.is_empty());
    let is_withheld = has_text && !caller.role.may(Permission::ReadText);
    let mut messages = BTreeMap::new();
    if is_withheld {
        spans.iter_mut().for_each(|stored| stored.span.content.clear());
    } else if has_text {
        backend.log(&caller.name, "text_read", &json!({"trace_id": id})).await?;
        messages = self::messages(backend, &spans).await?;
    }
    Ok(Trace { summary, messages, is_withheld, spans: spans.into_iter().map(StoredSpan::into_span).collect() })
}

fn not_found(start: &str) -> Error {
    Error::NotFound(format!("no trace has an id that starts with {start}; it may have expired"))
}

/// The one trace id that starts so. A whole id is not looked up.
pub(crate) async fn complete(database: &Database, scope: &Scope, written: &str) -> Result<String> {
    let start = written.trim().replace('-', "").to_ascii_lowercase();
    let is_id = (1..=TRACE_ID_DIGITS).contains(&start.len()) && start.bytes().all(|digit| digit.is_ascii_hexdigit());
    require(is_id, || Error::invalid("a trace id is up to 32 hexadecimal digits"))?;
    if start.len() == TRACE_ID_DIGITS {
        return Ok(start);
    }
    let lookup = database
        .reading(Reader::Facts, scope)
        .query("SELECT DISTINCT trace_id FROM spans WHERE startsWith(trace_id, ?) LIMIT 2");
    match &lookup.bind(&start).fetch_all::<String>().await?[..] {
        [only] => Ok(only.clone()),
        [] => Err(not_found(&start)),
        _ => Err(Error::Invalid(format!("several traces have an id that starts with {start}; give more digits"))),
    }
}

/// Only those that the spans refer to, each from its own span's namespace.
async fn messages(backend: &Backend, spans: &[StoredSpan]) -> Result<BTreeMap<String, Value>> {
    const LOOKUP: &str = "SELECT id, body, object FROM message_rows WHERE cluster = ? AND namespace = ? AND id IN ? ORDER BY expires_at DESC LIMIT 1 BY id";
    let mut wanted = BTreeMap::<_, BTreeSet<&String>>::new();
    for stored in spans {
        wanted.entry((&stored.cluster, &stored.namespace)).or_default().extend(stored.span.content.values().flatten());
    }
    let mut messages = BTreeMap::new();
    for ((cluster, namespace), ids) in wanted.into_iter().filter(|(_, ids)| !ids.is_empty()) {
        let lookup =
            |db: &clickhouse::Client| db.query(LOOKUP).bind(cluster).bind(namespace).bind(Vec::from_iter(&ids));
        for (id, body, object) in backend.database.fetch::<(String, String, String)>(lookup).await? {
            let whole = if object.is_empty() { None } else { backend.objects.get(&object).await? };
            messages.insert(
                id,
                serde_json::from_slice(whole.as_deref().unwrap_or(body.as_bytes())).unwrap_or(Value::String(body)),
            );
        }
    }
    Ok(messages)
}

pub(crate) async fn rows<T: DeserializeOwned>(query: Query) -> Result<Vec<T>> {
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

const ATTRIBUTE_COLUMNS: [(&str, &str); 7] = [
    ("operation", attr::OPERATION),
    ("provider", attr::PROVIDER),
    ("request_model", attr::REQUEST_MODEL),
    ("response_model", attr::RESPONSE_MODEL),
    ("response_id", attr::RESPONSE_ID),
    ("conversation_id", attr::CONVERSATION_ID),
    ("user_key", attr::USER),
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
