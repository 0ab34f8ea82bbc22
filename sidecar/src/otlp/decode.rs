//! Decompresses and parses an OTLP export, within limits on the memory that it can take.

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde::de::DeserializeOwned;
use tracekeep_genai::{Decompressor, UnreadableReason, count_json_values};
use tracekeep_pipeline::ReceivedSpan;
use tracekeep_protocol::protobuf;

use super::error::{MAX_REQUEST_BYTES, ReceiveError};
use super::evaluation::{self, EvaluationEvent};
use super::{json, spans};

/// The most protobuf fields down to [`ITEM_DEPTH`]. An SDK allows 256 attributes and events on a span.
const MAX_ITEMS: usize = 300_000;
/// Spans' attributes and events lie this deep, and they take the most memory.
const ITEM_DEPTH: usize = 4;
/// The most values at any depth. A batch with dense JSON, or a thousand embeddings, comes near it.
const MAX_VALUES: usize = 1_600_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum OtlpSignal {
    Traces,
    Logs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OtlpEncoding {
    Protobuf,
    Json,
}

/// An export request as it came.
pub(super) struct EncodedExport {
    pub(super) signal: OtlpSignal,
    pub(super) encoding: OtlpEncoding,
    /// The compression's name, which is empty if there is none.
    pub(super) compression: String,
    pub(super) body: Bytes,
}

/// What we use of an export.
pub(super) struct DecodedExport {
    pub(super) spans: Vec<ReceivedSpan>,
    pub(super) evaluations: Vec<EvaluationEvent>,
}

impl EncodedExport {
    pub(super) fn decode(&self) -> Result<DecodedExport, ReceiveError> {
        match self.signal {
            OtlpSignal::Traces => {
                let request: ExportTraceServiceRequest = self.parse()?;
                Ok(DecodedExport {
                    evaluations: evaluation::on_spans(&request),
                    spans: spans::convert_all(request).ok_or(ReceiveError::Malformed)?,
                })
            }
            OtlpSignal::Logs => {
                let request: ExportLogsServiceRequest = self.parse()?;
                Ok(DecodedExport {
                    evaluations: evaluation::in_logs(request),
                    spans: Vec::new(),
                })
            }
        }
    }

    fn parse<T: Message + Default + DeserializeOwned>(&self) -> Result<T, ReceiveError> {
        let plain = Decompressor::new(&self.compression)
            .decompress_all(&self.body, MAX_REQUEST_BYTES)
            .map_err(|reason| match reason {
                UnreadableReason::TooLarge => ReceiveError::TooLarge,
                _ => ReceiveError::Malformed,
            })?;
        if !self.is_within_limits(&plain) {
            return Err(ReceiveError::TooLarge);
        }

        // A parser's error can quote the request, so it is not kept.
        let parsed = match self.encoding {
            OtlpEncoding::Json => json::parse(&plain),
            OtlpEncoding::Protobuf => T::decode(&*plain).ok(),
        };
        parsed.ok_or(ReceiveError::Malformed)
    }

    fn is_within_limits(&self, plain: &[u8]) -> bool {
        // Even in protobuf, most of the text is JSON that will be parsed later.
        if count_json_values(plain) > MAX_VALUES {
            return false;
        }
        match self.encoding {
            OtlpEncoding::Json => true,
            OtlpEncoding::Protobuf => {
                protobuf::has_at_most(MAX_ITEMS, ITEM_DEPTH, plain)
                    && protobuf::has_at_most(MAX_VALUES, protobuf::MAX_DEPTH, plain)
            }
        }
    }
}
