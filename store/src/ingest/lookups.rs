//! What writing a group of batches needs to ask the database.

use std::collections::{BTreeSet, HashSet};

use tracekeep_protocol::ingest::{MessageId, Owner};

use super::Job;
use super::rows::{SpanRow, StoredMessages, owner_of};
use crate::backend::Backend;
use crate::database::HELD;
use crate::erasure::Tombstones;
use crate::error::Result;
use crate::holds::StoredHold;
use crate::state::records;

/// Text that an erasure covers is never written, unless a hold may want it. Facts are, and must then
/// be unlinked like any others. Returns whether there are any.
pub(super) async fn drop_erased_text(backend: &Backend, tombstones: &Tombstones, jobs: &mut [Job]) -> Result<bool> {
    if tombstones.is_empty() {
        return Ok(false);
    }
    let has_holds = !records::all::<StoredHold>(&backend.state).await?.is_empty();
    // Another pod's part of an erased turn need not name the user, or may know them by another id.
    let batches = || jobs.iter().map(|job| &job.batch);
    let kept = batches().flat_map(|it| &it.contents).map(|it| &it.trace_id);
    let traces: BTreeSet<_> =
        kept.chain(batches().flat_map(|it| &it.sealed).map(|it| &it.trace_id)).map(hex::encode).collect();
    let lookup = format!("SELECT DISTINCT trace_id FROM span_rows WHERE is_erased AND trace_id IN ? AND NOT {HELD}");
    let mut erased_traces = Vec::new();
    if !traces.is_empty() {
        erased_traces = backend.database.fetch::<String>(|db| db.query(&lookup).bind(Vec::from_iter(&traces))).await?;
    }

    let mut is_any_covered = false;
    for Job { sender, batch, .. } in jobs {
        let mut is_covered = |Owner { user, conversation_id, started_at }: &Owner| {
            let is_covered =
                tombstones.matching((&sender.cluster, &sender.namespace), user, conversation_id, *started_at).is_some();
            is_any_covered |= is_covered;
            is_covered
        };
        batch.facts.iter().for_each(|fact| _ = is_covered(&owner_of(&fact.span)));
        let mut stays = |trace_id: &[u8], owner: &Owner| {
            (!is_covered(owner) || has_holds) && !erased_traces.contains(&hex::encode(trace_id))
        };
        batch.contents.retain(|it| stays(&it.trace_id, &it.owner));
        batch.sealed.retain(|it| stays(&it.trace_id, &it.owner));
    }
    Ok(is_any_covered)
}

/// Until when each namespace has each message that the jobs refer to.
pub(super) async fn stored_messages(backend: &Backend, jobs: &[Job]) -> Result<StoredMessages> {
    const LOOKUP: &str = "SELECT cluster, namespace, id, max(expires_at) FROM message_rows WHERE id IN ? GROUP BY cluster, namespace, id";
    let ids: Vec<_> = jobs.iter().flat_map(|job| job.batch.needs().into_keys()).map(hex::encode).collect();
    let mut stored = StoredMessages::new();
    if !ids.is_empty() {
        for (cluster, namespace, digits, until) in
            backend.database.fetch::<(String, String, String, u32)>(|db| db.query(LOOKUP).bind(&ids)).await?
        {
            let mut id = MessageId::default();
            if hex::decode_to_slice(digits, &mut id).is_ok() {
                let known = stored.entry((cluster, namespace)).or_default().entry(id).or_default();
                *known = until.max(*known);
            }
        }
    }
    Ok(stored)
}

/// Every pod that fetches a background response gives its span the same id, but in a trace of its own.
pub(super) async fn drop_counted_responses(backend: &Backend, spans: &mut Vec<SpanRow>) -> Result<()> {
    const LOOKUP: &str = "SELECT cluster, namespace, span_id FROM span_rows
        WHERE span_id IN ? AND start_time > fromUnixTimestamp64Micro(?) - INTERVAL 1 HOUR";
    let (ids, starts): (Vec<_>, Vec<_>) =
        spans.iter().filter(|span| span.is_background()).map(|span| (&span.span_id, span.start_time)).unzip();
    let Some(earliest) = starts.into_iter().min() else { return Ok(()) };
    let counted =
        backend.database.fetch::<(String, String, String)>(|db| db.query(LOOKUP).bind(&ids).bind(earliest)).await?;
    let mut counted: HashSet<_> = counted.into_iter().collect();
    spans.retain(|span| {
        !span.is_background() || counted.insert((span.cluster.clone(), span.namespace.clone(), span.span_id.clone()))
    });
    Ok(())
}

/// A sub-agent in another pod starts a conversation of its own. Its spans are written again with the
/// session of the trace's root: the first conversation that was given an id, or else the first.
pub(super) async fn align_sessions(backend: &Backend, spans: &[SpanRow]) -> Result<()> {
    const NEAR: &str = "trace_id IN ? AND start_time BETWEEN fromUnixTimestamp64Micro(?) - INTERVAL 1 DAY AND fromUnixTimestamp64Micro(?) + INTERVAL 1 DAY";
    let shared = || spans.iter().filter(|span| span.may_be_shared());
    let Some((first, last)) =
        shared().map(|span| span.start_time).min().zip(shared().map(|span| span.start_time).max())
    else {
        return Ok(());
    };
    let traces = Vec::from_iter(shared().map(|span| &span.trace_id).collect::<BTreeSet<_>>());
    let divided = format!(
        "SELECT trace_id FROM span_rows WHERE {NEAR} GROUP BY trace_id HAVING min(session_id) != max(session_id)"
    );
    let divided =
        backend.database.fetch::<String>(|db| db.query(&divided).bind(&traces).bind(first).bind(last)).await?;
    if divided.is_empty() {
        return Ok(());
    }
    let rewrite = format!(
        "INSERT INTO span_rows SELECT * EXCEPT root REPLACE root AS session_id FROM (
            SELECT *, argMin(conversation_id, (conversation_id = '', NOT (is_erased OR mapContains(strings, 'gen_ai.conversation.id')), start_time))
                      OVER (PARTITION BY trace_id) AS root
            FROM span_rows FINAL WHERE {NEAR}
        ) AS s WHERE s.session_id != root"
    );
    Ok(backend.database.execute(|db| db.query(&rewrite).bind(&divided).bind(first).bind(last)).await?)
}
