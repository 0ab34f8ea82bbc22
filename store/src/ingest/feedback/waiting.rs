//! Feedback that has overtaken the facts of its turn.

use std::collections::{BTreeSet, HashSet};

use prost::Message;
use sqlx::{AnyPool, query, query_as, query_scalar};
use tracekeep_protocol::feedback::Record;

use super::Given;
use crate::backend::{Backend, now};
use crate::error::Result;

/// How long feedback waits for its turn's facts, which may lie in a spool.
const WAIT_SECONDS: i64 = 7 * 86_400;
/// Its comment waits less: the turn may have been erased, and then nothing leads to it.
const COMMENT_WAIT_SECONDS: i64 = 3600;
/// From one namespace's sidecars, or through the API. Beyond it a sweep gives up the oldest.
const MAX_WAITING: i64 = 100_000;
/// For the replicas' clocks, and a transaction that takes its time.
const SLACK_SECONDS: i64 = 30;
const REREAD_SECONDS: i64 = 600;

/// At least the ids that feedback waits for, so that the state need not be asked about each span.
#[derive(Default)]
pub(in crate::ingest) struct Awaited {
    subjects: HashSet<String>,
    read_at: i64,
    read_whole_at: i64,
}

impl Awaited {
    pub(in crate::ingest) async fn among<'a>(
        &mut self,
        state: &AnyPool,
        arrived: impl Iterator<Item = &'a str>,
    ) -> Result<BTreeSet<&'a str>> {
        let now = now();
        if self.read_whole_at + REREAD_SECONDS < now {
            *self = Self { read_whole_at: now, ..Self::default() };
        }
        let added = query_scalar::<_, String>("SELECT subject FROM unplaced_feedback WHERE expires_at > $1");
        self.subjects.extend(added.bind(self.read_at + WAIT_SECONDS - SLACK_SECONDS).fetch_all(state).await?);
        self.read_at = now;
        Ok(arrived.filter(|id| self.subjects.contains(*id)).collect())
    }
}

impl Backend {
    pub(super) async fn add_waiting(&self, unplaced: &[Given]) -> Result<()> {
        const ADD: &str = "INSERT INTO unplaced_feedback VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        if unplaced.is_empty() {
            return Ok(());
        }
        let mut transaction = self.state.begin().await?;
        for given @ Given { record, scope, namespace } in unplaced {
            let facts = Record { comment: String::new(), ..record.clone() };
            let body = serde_json::to_string(&(hex::encode(facts.encode_to_vec()), scope))?;
            // Sealed, since the state's files keep what has been deleted, and a comment is text.
            let comment = self.master.wrap(record.comment.clone().into());
            let add = query(ADD).bind(record.id as i64).bind(given.subject()).bind(namespace).bind(body).bind(comment);
            add.bind(now() + WAIT_SECONDS).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(super) async fn waiting_for(&self, subject: &str) -> Result<Vec<Given>> {
        let rows = query_as("SELECT namespace, body, comment FROM unplaced_feedback WHERE subject = $1").bind(subject);
        let (rows, mut waiting): (Vec<(String, String, String)>, _) = (rows.fetch_all(&self.state).await?, Vec::new());
        for (namespace, body, sealed) in rows {
            let (facts, scope): (String, _) = serde_json::from_str(&body)?;
            let comment = if sealed.is_empty() { Vec::new() } else { self.master.unwrap(&sealed)? };
            let (comment, record) = (
                String::from_utf8_lossy(&comment).into_owned(),
                Record::decode(&*hex::decode(facts).unwrap_or_default()),
            );
            waiting.extend(record.map(|record| Given { record: Record { comment, ..record }, scope, namespace }));
        }
        Ok(waiting)
    }

    pub(super) async fn remove_waiting(&self, ids: BTreeSet<u64>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let mut transaction = self.state.begin().await?;
        for id in ids {
            query("DELETE FROM unplaced_feedback WHERE id = $1").bind(id as i64).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn expire_waiting_feedback(&self, cutoff: i64) -> Result<()> {
        const EXPIRE: &str = "DELETE FROM unplaced_feedback WHERE expires_at < $1 OR id IN (
            SELECT id FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY namespace ORDER BY expires_at DESC) AS nth FROM unplaced_feedback) AS ranked
            WHERE nth > $2)";
        query(EXPIRE).bind(cutoff).bind(MAX_WAITING).execute(&self.state).await?;
        let forget = query("UPDATE unplaced_feedback SET comment = '' WHERE comment != '' AND expires_at < $1");
        forget.bind(cutoff + WAIT_SECONDS - COMMENT_WAIT_SECONDS).execute(&self.state).await?;
        Ok(())
    }
}
