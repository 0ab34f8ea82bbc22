//! Writes one batch.

use std::collections::{HashMap, HashSet};

use tracekeep_protocol::credential::Identity;
use tracekeep_protocol::ingest::{Ack, Batch, MessageId};

use crate::database::Database;
use crate::metrics::Metrics;
use crate::rows::{Hindsight, InvalidBatch, Rows, SpanRow};

/// Keeps a query under ClickHouse's limit of 256 KiB.
pub(crate) const IDS_PER_QUERY: usize = 4000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum IngestError {
    #[error(transparent)]
    Invalid(#[from] InvalidBatch),
    #[error(transparent)]
    Database(#[from] clickhouse::error::Error),
}

pub(crate) async fn write(
    database: &Database,
    metrics: &Metrics,
    sender: &Identity,
    batch: Batch,
) -> Result<Ack, IngestError> {
    let wanted = not_yet_stored(database, sender, batch.needs()).await?;
    let mut rows = Rows::new(sender, batch, wanted)?;
    if !rows.missing.is_empty() {
        return Ok(Ack { missing: rows.missing });
    }
    // Two pods may report one response at the same moment.
    let has_background = rows.spans.iter().any(|span| span.background().is_some());
    let _alone = if has_background { Some(database.background_turn.lock().await) } else { None };
    drop_counted_responses(database, sender, &mut rows.spans).await?;
    // Messages go in before what refers to them, and the batch is recorded only when it is whole.
    let text = async {
        database.insert("message_rows", &rows.messages).await?;
        database.insert("kept_span_rows", &rows.kept_spans).await
    };
    tokio::try_join!(text, database.insert("span_rows", &rows.spans), write_hindsight(database, &rows.hindsight))?;
    database.insert("batch_rows", &[rows.batch]).await?;
    for (table, count) in
        [("spans", rows.spans.len()), ("kept_spans", rows.kept_spans.len()), ("messages", rows.messages.len())]
    {
        metrics.rows.get_or_create(&[("table", table)]).inc_by(count as u64);
    }
    Ok(Ack::default())
}

pub(crate) async fn write_hindsight(database: &Database, rows: &Hindsight) -> clickhouse::error::Result<()> {
    tokio::try_join!(database.insert("feedback_rows", &rows.feedback), database.insert("cause_rows", &rows.causes))?;
    Ok(())
}

async fn drop_counted_responses(
    database: &Database,
    sender: &Identity,
    spans: &mut Vec<SpanRow>,
) -> clickhouse::error::Result<()> {
    const LOOKUP: &str = "SELECT span_id FROM span_rows WHERE cluster = ? AND namespace = ? AND span_id IN ?
        AND start_time > fromUnixTimestamp64Micro(?) - INTERVAL 1 HOUR";
    let background: Vec<_> = spans.iter().filter_map(SpanRow::background).collect();
    let mut counted = HashSet::new();
    for some in background.chunks(IDS_PER_QUERY) {
        let (ids, starts): (Vec<_>, Vec<_>) = some.iter().copied().unzip();
        let query = database
            .store
            .query(LOOKUP)
            .bind(&sender.cluster)
            .bind(&sender.namespace)
            .bind(ids)
            .bind(starts.into_iter().min());
        counted.extend(query.fetch_all::<String>().await?);
    }
    spans.retain(|span| span.background().is_none_or(|(id, _)| !counted.contains(id)));
    Ok(())
}

/// Those of `needs` that the sender's namespace has no copy of, or none that lives long enough.
async fn not_yet_stored(
    database: &Database,
    sender: &Identity,
    mut needs: HashMap<MessageId, u32>,
) -> clickhouse::error::Result<HashMap<MessageId, u32>> {
    const LOOKUP: &str =
        "SELECT id, max(expires_at) FROM message_rows WHERE cluster = ? AND namespace = ? AND id IN ? GROUP BY id";
    let ids: Vec<_> = needs.keys().map(hex::encode).collect();
    for ids in ids.chunks(IDS_PER_QUERY) {
        let query = database.store.query(LOOKUP).bind(&sender.cluster).bind(&sender.namespace).bind(ids);
        for (hex_id, until) in query.fetch_all::<(String, u32)>().await? {
            let mut id = MessageId::default();
            if hex::decode_to_slice(hex_id, &mut id).is_ok() && needs.get(&id) <= Some(&until) {
                needs.remove(&id);
            }
        }
    }
    Ok(needs)
}
