//! What each destination's client has to do, and how it can fail.

use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;

use super::spool::MergedBatch;
use crate::metrics::ExportDestination;

pub(super) trait Exporter {
    const DESTINATION: ExportDestination;
    /// Batches that have piled up are sent together, up to this size.
    const MAX_MERGED_BYTES: u64 = 1 << 20;

    fn export(
        &mut self,
        batch: MergedBatch,
    ) -> impl Future<Output = Result<(), DeliveryError>> + Send;
}

/// Why a batch was not delivered. The cause is logged, so it must not quote the batch.
#[derive(Debug)]
pub(super) enum DeliveryError {
    /// The same batch is worth sending again.
    Unavailable(anyhow::Error),
    /// The destination has asked for the same batch after this long.
    Throttled(anyhow::Error, Duration),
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
    pub(super) fn from_status(status: StatusCode, explanation: Option<&str>) -> Self {
        let error = match explanation {
            Some(text) => anyhow!("it answered {status}: {}", text.escape_debug()),
            None => anyhow!("it answered {status}"),
        };
        match status {
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Self::Rejected(error),
            _ => Self::Unavailable(error),
        }
    }
}
