//! Holds batches against the erasures that were made while they lay in a spool.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracekeep_genai::attr;
use tracekeep_protocol::fact::Fact;
use tracekeep_protocol::ingest::{Batch, Owner};

use super::Job;
use crate::backend::{Backend, Place};
use crate::erasure::Tombstones;
use crate::error::Result;
use crate::holds::StoredHold;
use crate::state::records;

/// What has to be erased once the batches are written.
#[derive(Default)]
pub(super) struct Late {
    is_any: bool,
    /// Parts of erased turns that no tombstone leads to: a sub-agent need not name the user, or may know them by another id.
    nameless_parts: BTreeMap<Place, BTreeSet<String>>,
}

impl Late {
    /// Takes out the text that an erasure covers, unless a hold may want it. Facts stay, to be unlinked like any others.
    pub(super) async fn sift(backend: &Backend, tombstones: &Tombstones, jobs: &mut [Job]) -> Result<Self> {
        let mut late = Self::default();
        let Some(latest) = tombstones.latest() else { return Ok(late) };
        let steps: Vec<_> = jobs.iter().map(|job| steps_until(latest, &job.batch)).collect();
        let traces: BTreeSet<_> = steps.iter().flatten().map(|(trace_id, _)| trace_id).collect();
        if traces.is_empty() {
            return Ok(late);
        }
        let erased = erased_parts(backend, &Vec::from_iter(traces)).await?;
        let has_holds = !records::all::<StoredHold>(&backend.state).await?.is_empty();
        for (Job { sender, batch, .. }, steps) in jobs.iter_mut().zip(steps) {
            let place = (sender.cluster.clone(), sender.namespace.clone());
            let is_named = |Owner { user, conversation_id, started_at }: &Owner| {
                tombstones.matching((&place.0, &place.1), user, conversation_id, *started_at).is_some()
            };
            // Where the turn's user was known, another id is another person.
            let is_part = |trace_id: &String, owner: &Owner| {
                erased.get(trace_id).is_some_and(|others| {
                    (owner.user.is_empty() || !others.contains(&place))
                        && others.iter().any(|other| tombstones.may_join([other, &place], owner.started_at))
                })
            };
            for (trace_id, owner) in steps {
                if is_named(&owner) {
                    late.is_any = true;
                } else if is_part(&trace_id, &owner) {
                    late.nameless_parts.entry(place.clone()).or_default().insert(trace_id);
                }
            }
            let stays = |trace_id: &[u8], owner: &Owner| {
                has_holds || !(is_named(owner) || is_part(&hex::encode(trace_id), owner))
            };
            batch.contents.retain(|it| stays(&it.trace_id, &it.owner));
            batch.sealed.retain(|it| stays(&it.trace_id, &it.owner));
        }
        Ok(late)
    }

    pub(super) async fn erase(self, backend: &Backend) -> Result<()> {
        for (place, traces) in &self.nameless_parts {
            backend.erase_rest_of(traces.clone(), place).await?;
        }
        if self.is_any || !self.nameless_parts.is_empty() {
            backend.has_late_arrivals.notify_one();
        }
        Ok(())
    }
}

/// The trace and the owner of each fact and text whose step began by `until`.
fn steps_until(until: i64, batch: &Batch) -> Vec<(String, Owner)> {
    let facts = batch.facts.iter().filter_map(|encoded| Fact::decode(encoded).ok());
    let facts = facts.filter(|fact| fact.started_at <= until).map(|fact| {
        let [user, conversation_id] = [attr::USER, attr::CONVERSATION_ID].map(|key| fact.text(key).to_owned());
        (hex::encode(fact.trace_id), Owner { user, conversation_id, started_at: fact.started_at })
    });
    let contents = batch.contents.iter().map(|it| (&it.trace_id, &it.owner));
    let texts = contents.chain(batch.sealed.iter().map(|it| (&it.trace_id, &it.owner)));
    let texts = texts.filter(|(_, owner)| owner.started_at <= until);
    facts.chain(texts.map(|(trace_id, owner)| (hex::encode(trace_id), owner.clone()))).collect()
}

/// Where each of the traces has spans that have been unlinked.
async fn erased_parts(backend: &Backend, traces: &[&String]) -> Result<HashMap<String, Vec<Place>>> {
    const LOOKUP: &str =
        "SELECT DISTINCT trace_id, cluster, namespace FROM span_rows WHERE is_erased AND trace_id IN ?";
    let mut erased = HashMap::<_, Vec<_>>::new();
    for (trace_id, cluster, namespace) in
        backend.database.fetch::<(String, String, String)>(|db| db.query(LOOKUP).bind(traces)).await?
    {
        erased.entry(trace_id).or_default().push((cluster, namespace));
    }
    Ok(erased)
}
