//! Empties a spool into its destination, oldest batch first, until each is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracekeep_protocol::drops::DropReason;
use tracekeep_service::Backoff;

use super::exporter::{DeliveryError, Exporter};
use super::spool::{MergedBatch, Spool, SpoolEntry, SpoolReadError};
use crate::metrics::{ExportDestination, SidecarMetrics};

/// In its last attempts, the sender gives up after this long without getting a batch through.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// Retries stay frequent enough to find a destination that comes back during shutdown.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// A destination that asks for a longer pause is tried again after this long.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// A batch that cannot be read is passed over for this long, so that it does not hold up the rest.
const READ_RETRY_DELAY: Duration = Duration::from_secs(1);

struct SpoolSender<E> {
    spool: Arc<Spool>,
    exporter: E,
    metrics: Arc<SidecarMetrics>,
    backoff: Backoff,
    /// After merged batches are rejected, this many must go one by one to find the one at fault.
    batches_to_isolate: usize,
    skipped: Option<SkippedBatches>,
    /// Whether the oldest batch was unreadable at the last attempt, and the log has said so.
    is_read_failing: bool,
    /// This is signalled at each delivery.
    progress: watch::Sender<()>,
}

/// The oldest batches, which are passed over because they could not be read.
#[derive(Clone, Copy)]
struct SkippedBatches {
    /// The number that follows theirs.
    end: u64,
    retry_at: Instant,
}

/// What came of reading some batches.
#[derive(Default)]
struct ReadBatches {
    /// The batches that are in `merged`.
    entries: Vec<SpoolEntry>,
    merged: MergedBatch,
    /// The last of the unreadable batches that came before them.
    unreadable: Option<UnreadableBatch>,
}

struct UnreadableBatch {
    entry: SpoolEntry,
    error: SpoolReadError,
}

/// Returns when the spool is closed and empty, or when the destination stays down after
/// `last_attempts`.
pub(super) async fn run<E: Exporter>(
    spool: Arc<Spool>,
    exporter: E,
    metrics: Arc<SidecarMetrics>,
    last_attempts: CancellationToken,
) {
    let (progress, mut progressed) = watch::channel(());
    let mut sender = SpoolSender {
        spool: spool.clone(),
        exporter,
        metrics,
        backoff: Backoff::up_to(MAX_RETRY_DELAY),
        batches_to_isolate: 0,
        skipped: None,
        is_read_failing: false,
        progress,
    };
    let stalled = async {
        last_attempts.cancelled().await;
        loop {
            let waited = timeout(SHUTDOWN_TIMEOUT, progressed.changed()).await;
            if waited.is_err() {
                break;
            }
        }
    };

    tokio::select! {
        () = sender.send_all() => {}
        () = stalled => tracing::warn!(
            destination = E::DESTINATION.name(),
            batches = spool.len(),
            "exiting with batches left in the spool"
        ),
    }
    spool.persist();
}

impl<E: Exporter> SpoolSender<E> {
    async fn send_all(&mut self) {
        while let Some(wanted) = self.wait_for_batches().await {
            let spool = self.spool.clone();
            let reading = spawn_blocking(move || read_merged(&spool, wanted));
            let read = match reading.await {
                Ok(read) => read,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_cancelled) => return,
            };

            match &read.unreadable {
                Some(unreadable) => self.on_unreadable(unreadable),
                None if self.skipped.is_none() => self.is_read_failing = false,
                None => {}
            }
            if !read.entries.is_empty() {
                self.send(&read.entries, read.merged).await;
            }
        }
    }

    /// Returns the batches to send next, or `None` once the spool is closed and empty.
    async fn wait_for_batches(&mut self) -> Option<Vec<SpoolEntry>> {
        let max_bytes = match self.batches_to_isolate {
            0 => E::MAX_MERGED_BYTES,
            _ => 0,
        };
        if let Some(SkippedBatches { end, retry_at }) = self.skipped {
            let later = self.spool.wait_for_oldest(end, max_bytes);
            if let Ok(Some(entries)) = timeout_at(retry_at, later).await {
                return Some(entries);
            }
            sleep_until(retry_at).await;
            self.skipped = None;
        }
        self.spool.wait_for_oldest(0, max_bytes).await
    }

    async fn send(&mut self, entries: &[SpoolEntry], batch: MergedBatch) {
        let payload_bytes: usize = batch.payloads.iter().map(|payload| payload.len()).sum();
        let bytes = payload_bytes + batch.messages.bytes();
        let exported = self.exporter.export(batch).await;
        if E::DESTINATION == ExportDestination::Store {
            let observations = &self.metrics.observations;
            match exported {
                Err(DeliveryError::Unavailable(_)) => observations.record_store_unreachable(),
                _ => observations.record_store_reachable(),
            }
        }

        match exported {
            Ok(()) => self.on_delivered(entries, bytes),
            Err(DeliveryError::Rejected(error)) => self.on_rejected(entries, &error),
            Err(DeliveryError::Unavailable(error)) => {
                self.on_unavailable(&error);
                self.backoff.wait().await;
            }
            Err(DeliveryError::Throttled(error, delay)) => {
                self.on_unavailable(&error);
                tokio::join!(self.backoff.wait(), sleep(delay.min(MAX_THROTTLE)));
            }
        }
    }

    fn on_delivered(&mut self, entries: &[SpoolEntry], bytes: usize) {
        let destination = E::DESTINATION.name();
        let batches = entries.len();
        tracing::debug!(destination, batches, bytes, "exported");
        if !self.backoff.is_fresh() {
            tracing::info!(destination, "export works again");
        }

        for &entry in entries {
            self.spool.remove(entry);
        }
        self.metrics.record_export(E::DESTINATION, batches);
        self.batches_to_isolate = self.batches_to_isolate.saturating_sub(1);
        self.backoff.reset();
        self.progress.send_replace(());
    }

    fn on_rejected(&mut self, entries: &[SpoolEntry], error: &anyhow::Error) {
        let destination = E::DESTINATION.name();
        if let [entry] = *entries {
            tracing::warn!(destination, "a batch was rejected and is lost: {error:#}");
            self.spool.discard(entry, DropReason::Rejected);
            self.batches_to_isolate = self.batches_to_isolate.saturating_sub(1);
        } else {
            tracing::debug!(destination, "sending merged batches one by one: {error:#}");
            self.batches_to_isolate = entries.len();
        }
    }

    fn on_unreadable(&mut self, UnreadableBatch { entry, error }: &UnreadableBatch) {
        let destination = E::DESTINATION.name();
        if !self.is_read_failing {
            tracing::warn!(destination, %error, "cannot read a spooled batch; keeping it for later");
        }
        self.is_read_failing = true;
        self.metrics.record_export_failure(E::DESTINATION);

        let retry_at = match self.skipped {
            Some(earlier) => earlier.retry_at,
            None => Instant::now() + READ_RETRY_DELAY,
        };
        self.skipped = Some(SkippedBatches {
            end: entry.number + 1,
            retry_at,
        });
    }

    fn on_unavailable(&self, error: &anyhow::Error) {
        let destination = E::DESTINATION.name();
        if self.backoff.is_fresh() {
            tracing::warn!(
                destination,
                "cannot export; spooling until it works again: {error:#}"
            );
        } else {
            tracing::debug!(destination, "still cannot export: {error:#}");
        }
        self.metrics.record_export_failure(E::DESTINATION);
    }
}

/// Reads the first run of readable batches into one. Only those proven damaged are discarded.
fn read_merged(spool: &Spool, wanted: Vec<SpoolEntry>) -> ReadBatches {
    let mut read = ReadBatches::default();
    for entry in wanted {
        match spool.read(entry, &mut read.merged) {
            Ok(()) => read.entries.push(entry),
            Err(SpoolReadError::Damaged) => {
                tracing::debug!(?entry, "a spooled batch is damaged or gone");
                spool.discard(entry, DropReason::Damaged);
            }
            Err(error) if read.entries.is_empty() => {
                read.unreadable = Some(UnreadableBatch { entry, error });
            }
            Err(_) => break,
        }
    }
    read
}
