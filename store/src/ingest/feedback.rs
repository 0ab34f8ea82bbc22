//! Joins feedback to its turn. Whichever of the two comes second makes the row.

mod rows;

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;
use sqlx::{query, query_as, query_scalar};
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::feedback::Record;

use self::rows::{CommentRow, FeedbackRow, Step};
use super::rows::CauseRow;
use crate::backend::{Backend, now};
use crate::error::Result;

/// How long feedback waits for its turn's facts, which may lie in a spool.
const WAIT_SECONDS: i64 = 7 * 86_400;
/// The run of no sidecar. Even the one that passed feedback on has yet to act on it.
const NO_RUN: u64 = 0;

pub(crate) struct Given {
    pub(crate) record: Record,
    /// Where its turn may be.
    pub(crate) scope: Scope,
    /// Self-hosted models repeat their ids, so a turn of this namespace is preferred.
    pub(crate) namespace: String,
}

impl Given {
    fn subject(&self) -> &str {
        if self.record.response_id.is_empty() { &self.record.trace_id } else { &self.record.response_id }
    }

    /// `steps` are those that have its subject.
    fn step<'a>(&self, steps: &[&'a Step]) -> Option<&'a Step> {
        let (record, steps) = (&self.record, steps.iter().copied());
        let visible = steps.filter(|step| self.scope.contains(&step.cluster, &step.namespace));
        if record.response_id.is_empty() {
            return visible.min_by_key(|step| (step.span_id != record.span_id, step.start_time));
        }
        visible
            .max_by_key(|step| (step.namespace == self.namespace, step.start_time <= record.given_at, step.start_time))
    }
}

impl Backend {
    /// `arrived` is the trace and response ids of the facts that have just been written.
    pub(crate) async fn place_feedback(&self, new: Vec<Given>, arrived: impl Iterator<Item = &str>) -> Result<()> {
        let unplaced = self.write_placed(new).await?;
        // It is on record as waiting before its turn is looked for again, so that facts which land meanwhile find it.
        if !unplaced.is_empty() {
            let mut transaction = self.state.begin().await?;
            for given in &unplaced {
                // Sealed, since the state's files keep what has been deleted, and a comment is text.
                let body = (self.master.wrap(given.record.encode_to_vec()), &given.scope, &given.namespace);
                let insert = query("INSERT INTO unplaced_feedback VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
                let insert =
                    insert.bind(given.record.id as i64).bind(given.subject()).bind(serde_json::to_string(&body)?);
                insert.bind(now() + WAIT_SECONDS).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        let waiting: Vec<(i64, String)> =
            query_as("SELECT id, subject FROM unplaced_feedback").fetch_all(&self.state).await?;
        let arrived: HashSet<_> = if waiting.len() > unplaced.len() { arrived.collect() } else { HashSet::new() };
        let mut due = unplaced;
        for (id, _) in waiting.iter().filter(|(_, subject)| arrived.contains(&**subject)) {
            due.extend(self.waiting_feedback(*id).await?);
        }
        let mut placed: BTreeSet<_> = due.iter().map(|given| given.record.id).collect();
        self.write_placed(due).await?.iter().for_each(|given| _ = placed.remove(&given.record.id));
        if !placed.is_empty() {
            let mut transaction = self.state.begin().await?;
            for id in placed {
                query("DELETE FROM unplaced_feedback WHERE id = $1").bind(id as i64).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    async fn waiting_feedback(&self, id: i64) -> Result<Option<Given>> {
        let body = query_scalar::<_, String>("SELECT body FROM unplaced_feedback WHERE id = $1").bind(id);
        let Some(body) = body.fetch_optional(&self.state).await? else { return Ok(None) };
        let (sealed, scope, namespace): (String, _, _) = serde_json::from_str(&body)?;
        Ok(Record::decode(&*self.master.unwrap(&sealed)?).ok().map(|record| Given { record, scope, namespace }))
    }

    /// Gives back what has no turn yet.
    async fn write_placed(&self, due: Vec<Given>) -> Result<Vec<Given>> {
        const STEPS: &str =
            "SELECT ?fields FROM span_rows WHERE trace_id IN ? OR reported_trace_id IN ? OR response_id IN ?";
        if due.is_empty() {
            return Ok(due);
        }
        let ids = |of: fn(&Record) -> &String| {
            due.iter().map(|given| of(&given.record)).filter(|id| !id.is_empty()).collect::<Vec<_>>()
        };
        let (traces, responses) = (ids(|record| &record.trace_id), ids(|record| &record.response_id));
        let steps =
            self.database.fetch::<Step>(|db| db.query(STEPS).bind(&traces).bind(&traces).bind(&responses)).await?;
        let mut by_subject = HashMap::<&str, Vec<_>>::new();
        for step in &steps {
            for id in [&step.trace_id, &step.reported_trace_id, &step.response_id] {
                by_subject.entry(id).or_default().push(step);
            }
        }
        let (mut placed, mut unplaced) = (Vec::new(), Vec::new());
        for given in due {
            match by_subject.get(given.subject()).and_then(|steps| given.step(steps)) {
                Some(step) => placed.push((given.record, step)),
                None => unplaced.push(given),
            }
        }
        let rows: Vec<_> = placed.iter().map(|(record, step)| FeedbackRow::new(record, step)).collect();
        let cause =
            |(record, step): &(Record, &Step)| Some(CauseRow::new(step.trace_id.clone(), NO_RUN, &record.cause()?));
        let (causes, comments) = (Vec::from_iter(placed.iter().filter_map(cause)), self.comments(&placed).await?);
        tokio::try_join!(
            self.database.insert("feedback_rows", &rows, |row| &row.trace_id),
            self.database.insert("comment_rows", &comments, |row| &row.trace_id),
            self.database.insert("cause_rows", &causes, |row| &row.trace_id)
        )?;
        Ok(unplaced)
    }

    /// Each under the policy of its turn, which whoever wrote it may not have had.
    async fn comments(&self, placed: &[(Record, &Step)]) -> Result<Vec<CommentRow>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (record, step) in placed.iter().filter(|(record, step)| !record.comment.is_empty() && !step.is_erased) {
            groups.entry((&*step.policy_hash, &step.cluster, &step.namespace)).or_default().push((record, *step));
        }
        let mut rows = Vec::new();
        for ((hash, cluster, namespace), group) in groups {
            let Some((_, rules)) = self.rules(&[hash], &Scope::of(cluster, namespace)).await?.pop() else { continue };
            let (policy, key) = (serde_json::from_value::<EffectivePolicy>(rules)?, self.master.pseudonyms(namespace));
            let redactor = policy.redactor(move |value| key.pseudonym(value));
            rows.extend(
                group.into_iter().filter_map(|(record, step)| CommentRow::new(record, step, &policy, &redactor)),
            );
        }
        Ok(rows)
    }
}
