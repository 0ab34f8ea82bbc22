//! Joins feedback to its turn. Whichever of the two comes second makes the row.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as, query_scalar};
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::feedback::Record;

use super::rows::CauseRow;
use crate::backend::{Backend, now};
use crate::error::Result;

/// How long feedback waits for its turn's facts, which may lie in a spool.
const WAIT_SECONDS: i64 = 7 * 86_400;
/// The run of no sidecar. Even the one that passed feedback on has yet to act on it.
const NO_RUN: u64 = 0;

#[derive(Serialize, Deserialize)]
pub(crate) struct Given {
    record: String,
    /// Where its turn may be.
    scope: Scope,
    /// Self-hosted models repeat their ids, so a turn of this namespace is preferred.
    namespace: String,
}

#[derive(clickhouse::Row, Deserialize)]
struct Step {
    cluster: String,
    namespace: String,
    trace_id: String,
    span_id: String,
    response_id: String,
    start_time: i64,
    expires_at: u32,
}

#[derive(clickhouse::Row, Serialize)]
struct FeedbackRow {
    cluster: String,
    namespace: String,
    trace_id: String,
    span_id: String,
    id: u64,
    given_at: i64,
    kind: String,
    name: String,
    score: Option<f64>,
    label: String,
    expires_at: u32,
}

impl Given {
    pub(crate) fn new(record: &Record, scope: Scope, namespace: &str) -> Self {
        Self { record: STANDARD.encode(record.encode_to_vec()), scope, namespace: namespace.to_owned() }
    }

    fn record(&self) -> Record {
        STANDARD.decode(&self.record).ok().and_then(|bytes| Record::decode(&*bytes).ok()).unwrap_or_default()
    }

    fn step<'a>(&self, record: &Record, steps: &'a [Step]) -> Option<&'a Step> {
        let visible = steps.iter().filter(|step| self.scope.contains(&step.cluster, &step.namespace));
        if record.response_id.is_empty() {
            return visible.filter(|step| step.trace_id == record.trace_id).min_by_key(|step| step.start_time);
        }
        let replies = visible.filter(|step| step.response_id == record.response_id);
        replies
            .max_by_key(|step| (step.namespace == self.namespace, step.start_time <= record.given_at, step.start_time))
    }
}

impl Backend {
    /// `arrived` is the trace and response ids of the facts that have just been written.
    pub(crate) async fn place_feedback(&self, new: Vec<Given>, arrived: impl Iterator<Item = &str>) -> Result<()> {
        let mut due = Vec::new();
        // It is on record as waiting before its turn is looked for, so that facts which land meanwhile find it.
        if !new.is_empty() {
            let mut transaction = self.state.begin().await?;
            for given in new {
                let record = given.record();
                let insert = query("INSERT INTO unplaced_feedback VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING")
                    .bind(record.id as i64);
                let insert =
                    insert.bind(record.trace_id.clone() + &record.response_id).bind(serde_json::to_string(&given)?);
                insert.bind(now() + WAIT_SECONDS).execute(&mut *transaction).await?;
                due.push((record, given));
            }
            transaction.commit().await?;
        }
        let waiting: Vec<(i64, String)> =
            query_as("SELECT id, subject FROM unplaced_feedback").fetch_all(&self.state).await?;
        let arrived: HashSet<_> = if waiting.len() > due.len() { arrived.collect() } else { HashSet::new() };
        for (id, _) in waiting.iter().filter(|(_, subject)| arrived.contains(&**subject)) {
            let body = query_scalar::<_, String>("SELECT body FROM unplaced_feedback WHERE id = $1")
                .bind(id)
                .fetch_optional(&self.state)
                .await?;
            let given = body.map(|body| serde_json::from_str::<Given>(&body)).transpose()?;
            due.extend(given.map(|given| (given.record(), given)));
        }
        if due.is_empty() { Ok(()) } else { self.write_placed(due).await }
    }

    async fn write_placed(&self, due: Vec<(Record, Given)>) -> Result<()> {
        const STEPS: &str = "SELECT ?fields FROM span_rows WHERE trace_id IN ? OR response_id IN ?";
        let ids = |of: fn(&Record) -> &String| {
            due.iter().map(|(record, _)| of(record)).filter(|id| !id.is_empty()).collect::<Vec<_>>()
        };
        let (traces, responses) = (ids(|record| &record.trace_id), ids(|record| &record.response_id));
        let steps = self.database.fetch::<Step>(|db| db.query(STEPS).bind(&traces).bind(&responses)).await?;
        let (mut rows, mut causes) = (Vec::new(), Vec::new());
        for (record, given) in due {
            let Some(Step { cluster, namespace, trace_id, span_id, expires_at, .. }) = given.step(&record, &steps)
            else {
                continue;
            };
            causes.extend(record.cause().map(|cause| CauseRow::new(trace_id.clone(), NO_RUN, &cause)));
            let span_id = if record.response_id.is_empty() { String::new() } else { span_id.clone() };
            let Record { id, given_at, kind, name, score, label, .. } = record;
            let (cluster, namespace, trace_id) = (cluster.clone(), namespace.clone(), trace_id.clone());
            rows.push(FeedbackRow {
                cluster,
                namespace,
                trace_id,
                span_id,
                id,
                given_at,
                kind,
                name,
                score,
                label,
                expires_at: *expires_at,
            });
        }
        let db = &self.database;
        tokio::try_join!(
            db.insert("feedback_rows", &rows, |row| &row.trace_id),
            db.insert("cause_rows", &causes, |row| &row.trace_id)
        )?;
        let mut transaction = self.state.begin().await?;
        for row in rows {
            query("DELETE FROM unplaced_feedback WHERE id = $1").bind(row.id as i64).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
