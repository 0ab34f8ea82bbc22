//! Empties a spool into its destination, oldest batch first, until each is acknowledged.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracekeep_service::Backoff;

use super::spool::Spool;

/// At shutdown, how long to go on without getting a batch through.
const PATIENCE: Duration = Duration::from_secs(10);
/// Short enough that a destination which comes back during shutdown is still found.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub(crate) trait Destination {
    fn deliver(&mut self, batch: Bytes) -> impl Future<Output = Result<(), DeliveryError>> + Send;
}

#[derive(Debug)]
pub(crate) enum DeliveryError {
    /// Worth trying again.
    Unavailable(anyhow::Error),
    /// This batch will never be accepted, and must not hold up the rest.
    Rejected(anyhow::Error),
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self::Unavailable(error.into())
    }
}

impl DeliveryError {
    pub(super) fn rejected(error: impl Into<anyhow::Error>) -> Self {
        Self::Rejected(error.into())
    }

    /// Only a status that blames the batch itself rejects it. A wrong token or URL can be put right.
    pub(super) async fn check(response: reqwest::Response) -> Result<reqwest::Response, Self> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text: String = response.text().await.unwrap_or_default().chars().take(200).collect();
        let error = anyhow::anyhow!("it answered {status}: {}", text.trim().escape_debug());
        Err(if matches!(status.as_u16(), 400 | 413 | 422) { Self::Rejected(error) } else { Self::Unavailable(error) })
    }
}

/// Returns when the spool is closed and empty, or, after `finishing`, when the destination stays down.
pub(crate) async fn send_all(spool: &Spool, mut destination: impl Destination, finishing: &CancellationToken) {
    let name = spool.destination;
    let (progress, mut progressed) = watch::channel(());
    let sending = async {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        while let Some(entry) = spool.oldest().await {
            let Ok(batch) = spool.read(entry).await else {
                spool.remove(entry, Some("damaged"));
                continue;
            };
            match destination.deliver(batch).await {
                Ok(()) => {
                    spool.remove(entry, None);
                    spool.metrics.exported.get_or_create(&[("destination", name)]).inc();
                    backoff.reset();
                    progress.send_replace(());
                }
                Err(DeliveryError::Rejected(error)) => {
                    tracing::warn!(destination = name, "a batch was rejected and is lost: {error:#}");
                    spool.remove(entry, Some("rejected"));
                }
                Err(DeliveryError::Unavailable(error)) => {
                    if backoff.is_fresh() {
                        tracing::warn!(destination = name, "cannot export; spooling until it works again: {error:#}");
                    }
                    spool.metrics.export_failures.get_or_create(&[("destination", name)]).inc();
                    backoff.wait().await;
                }
            }
        }
    };
    let stalled = async {
        finishing.cancelled().await;
        while tokio::time::timeout(PATIENCE, progressed.changed()).await.is_ok() {}
    };
    tokio::select! {
        () = sending => {}
        () = stalled => tracing::warn!(destination = name, batches = spool.len(), "exiting with batches left in the spool"),
    }
}
