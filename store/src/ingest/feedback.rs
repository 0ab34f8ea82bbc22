//! Joins feedback to its turn. Whichever of the two comes second makes the row.

mod rows;

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;
use sqlx::{query, query_as};
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::feedback::Record;

use self::rows::{CommentRow, FeedbackRow, Step};
use super::rows::CauseRow;
use crate::backend::{Backend, now};
use crate::error::Result;

/// How long feedback waits for its turn's facts, which may lie in a spool.
const WAIT_SECONDS: i64 = 7 * 86_400;
/// Its comment waits less: the turn may have been erased, and then nothing leads to it.
const COMMENT_WAIT_SECONDS: i64 = 3600;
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
    /// `arrived` is the trace and response ids of the facts that have just been written. Returns whether any is left waiting.
    pub(crate) async fn place_feedback(&self, new: Vec<Given>, arrived: impl Iterator<Item = &str>) -> Result<bool> {
        let unplaced = self.write_placed(new).await?;
        // It is on record as waiting before its turn is looked for again, so that facts which land meanwhile find it.
        if !unplaced.is_empty() {
            let mut transaction = self.state.begin().await?;
            for given in &unplaced {
                // Sealed, since the state's files keep what has been deleted, and a comment is text.
                let (facts, comment) =
                    (Record { comment: String::new(), ..given.record.clone() }, &given.record.comment);
                let (body, comment) = (
                    (hex::encode(facts.encode_to_vec()), &given.scope, &given.namespace),
                    self.master.wrap(comment.clone().into()),
                );
                let insert = query("INSERT INTO unplaced_feedback VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING");
                let insert =
                    insert.bind(given.record.id as i64).bind(given.subject()).bind(serde_json::to_string(&body)?);
                insert.bind(comment).bind(now() + WAIT_SECONDS).execute(&mut *transaction).await?;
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
        let left = self.write_placed(due).await?;
        left.iter().for_each(|given| _ = placed.remove(&given.record.id));
        if !placed.is_empty() {
            let mut transaction = self.state.begin().await?;
            for id in placed {
                query("DELETE FROM unplaced_feedback WHERE id = $1").bind(id as i64).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(!left.is_empty())
    }

    async fn waiting_feedback(&self, id: i64) -> Result<Option<Given>> {
        let row = query_as::<_, (String, String)>("SELECT body, comment FROM unplaced_feedback WHERE id = $1").bind(id);
        let Some((body, sealed)) = row.fetch_optional(&self.state).await? else { return Ok(None) };
        let (facts, scope, namespace): (String, _, _) = serde_json::from_str(&body)?;
        let comment = if sealed.is_empty() { Vec::new() } else { self.master.unwrap(&sealed)? };
        let (comment, record) =
            (String::from_utf8_lossy(&comment).into_owned(), Record::decode(&*hex::decode(facts).unwrap_or_default()));
        Ok(record.ok().map(|record| Given { record: Record { comment, ..record }, scope, namespace }))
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
        // An embedding's text is left out for its size; what was secret in it is in the turn's other steps too.
        const ROUTES: &str = "SELECT DISTINCT trace_id, toString(policy_hash), toString(route) FROM span_rows
            WHERE trace_id IN ? AND operation != 'embeddings'";
        let commented = || placed.iter().filter(|(record, step)| !record.comment.is_empty() && !step.is_erased);
        let traces = Vec::from_iter(commented().map(|(_, step)| &step.trace_id));
        if traces.is_empty() {
            return Ok(Vec::new());
        }
        let routes = self.database.fetch::<(String, String, String)>(|db| db.query(ROUTES).bind(&traces)).await?;
        let hashes = routes.iter().map(|(_, hash, _)| &**hash).chain(commented().map(|(_, step)| &*step.policy_hash));
        let mut policies = HashMap::<_, EffectivePolicy>::new();
        for (hash, rules) in self.rules(&Vec::from_iter(BTreeSet::from_iter(hashes)), &Scope::default()).await? {
            policies.insert(hash, serde_json::from_value(rules)?);
        }
        policies.retain(|_, policy| !policy.policies().is_empty());
        let mut turns = HashMap::<_, Vec<_>>::new();
        for (trace_id, hash, route) in &routes {
            turns.entry(trace_id).or_default().extend(policies.get(hash).map(|policy| policy.treatment_on(route)));
        }
        let mut redactors = HashMap::new();
        let row = |(record, step): &(Record, &Step)| {
            let policy = policies.get(&step.policy_hash)?;
            let redactor = redactors.entry((step.policy_hash.clone(), step.namespace.clone())).or_insert_with(|| {
                let key = self.master.pseudonyms(&step.namespace);
                policy.redactor(move |value| key.pseudonym(value))
            });
            CommentRow::new(record, step, turns.get(&step.trace_id)?, redactor)
        };
        Ok(commented().filter_map(row).collect())
    }

    pub(crate) async fn expire_waiting_feedback(&self, cutoff: i64) -> Result<()> {
        query("DELETE FROM unplaced_feedback WHERE expires_at < $1").bind(cutoff).execute(&self.state).await?;
        let forget = query("UPDATE unplaced_feedback SET comment = '' WHERE comment != '' AND expires_at < $1");
        forget.bind(cutoff + WAIT_SECONDS - COMMENT_WAIT_SECONDS).execute(&self.state).await?;
        Ok(())
    }
}
