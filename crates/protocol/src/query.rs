//! The store's read API. Times are Unix microseconds and costs are billionths of a dollar.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// `GET` lists traces; with `/ID` added, it returns one [`Trace`].
pub const TRACES_PATH: &str = "/v1/traces";
/// `POST` an [`SqlQuery`].
pub const SQL_PATH: &str = "/v1/sql";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceFilter {
    /// How many seconds back to look.
    pub since: u64,
    pub namespace: Option<String>,
    pub kept_only: bool,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceList {
    /// The newest, up to the limit.
    pub traces: Vec<TraceSummary>,
    /// Over every trace that the filter matches.
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceSummary {
    pub trace_id: String,
    pub start: i64,
    pub end: i64,
    pub namespace: String,
    pub workload: String,
    /// Empty if only facts are held.
    pub keep_reason: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub traces: u64,
    /// HTTP exchanges.
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: u64,
    /// Calls that used tokens of a model with no known price, and so are missing from `cost`.
    pub unpriced_calls: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub summary: TraceSummary,
    /// In order of their start.
    pub spans: Vec<TraceSpan>,
    /// The redacted text, by the ids that the spans refer to.
    pub messages: BTreeMap<String, Value>,
    /// It has text, and the caller's role may not read it.
    pub is_withheld: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TraceSpan {
    pub span_id: String,
    /// Empty on a root.
    pub parent_span_id: String,
    pub name: String,
    pub start: i64,
    pub end: i64,
    pub outcome: String,
    pub route: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost: Option<u64>,
    /// Those that have no field above.
    #[serde(default)]
    pub attributes: BTreeMap<String, Value>,
    /// For each content attribute, the ids of its messages.
    pub content: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlQuery {
    pub sql: String,
    pub format: SqlFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlFormat {
    /// A line of column names and then a line for each row, each a JSON list of strings.
    Cells,
    /// A JSON object for each row.
    JsonLines,
}
