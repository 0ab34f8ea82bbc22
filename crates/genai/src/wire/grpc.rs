//! Splits a gRPC body into its messages, and reads the status that ends it.

use http::{HeaderMap, StatusCode};

use super::protobuf;
use crate::head::percent_decode;
use crate::{Decompressor, ProviderError, UnreadableReason};

/// A message starts with a flag that says whether it is compressed, and then its length.
const PREFIX_BYTES: usize = 5;
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The names of the failure codes, from 1, each with the HTTP status that Google's APIs give for it.
const FAILURES: [(&str, u16); 16] = [
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

pub(super) struct GrpcDecoder {
    type_name: &'static str,
    encoding: String,
    pending: Vec<u8>,
    failure: Option<UnreadableReason>,
}

impl GrpcDecoder {
    pub(super) fn new(type_name: &'static str, encoding: &str) -> Self {
        Self {
            type_name,
            encoding: encoding.to_owned(),
            pending: Vec::new(),
            failure: None,
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.pending.len()
    }

    /// Hands `emit` each whole message, as JSON.
    pub(super) fn push(
        &mut self,
        bytes: &[u8],
        emit: impl FnMut(&[u8]),
    ) -> Result<(), UnreadableReason> {
        if self.failure.is_none() {
            let mut pending = std::mem::take(&mut self.pending);
            pending.extend_from_slice(bytes);
            match self.decode(&pending, emit) {
                Ok(0) => self.pending = pending,
                Ok(consumed) => self.pending = pending[consumed..].to_vec(),
                Err(reason) => self.failure = Some(reason),
            }
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn decode(&self, bytes: &[u8], mut emit: impl FnMut(&[u8])) -> Result<usize, UnreadableReason> {
        let mut rest = bytes;
        while let Some(([is_compressed, length @ ..], after)) =
            rest.split_first_chunk::<PREFIX_BYTES>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_MESSAGE_BYTES {
                return Err(UnreadableReason::TooLarge);
            }
            let Some((message, next)) = after.split_at_checked(length) else {
                break;
            };
            let encoding = if *is_compressed == 0 {
                ""
            } else {
                &self.encoding
            };
            let message = Decompressor::new(encoding).decompress_all(message, MAX_MESSAGE_BYTES)?;
            emit(
                protobuf::to_json(self.type_name, &message)?
                    .to_string()
                    .as_bytes(),
            );
            rest = next;
        }
        Ok(bytes.len() - rest.len())
    }
}

/// Returns the failure that a gRPC call's headers or trailers state, with the HTTP status that matches it.
pub fn grpc_failure(headers: &HeaderMap) -> Option<(StatusCode, ProviderError)> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let index = text("grpc-status")?.parse::<usize>().ok()?.checked_sub(1)?;
    let (name, status) = FAILURES.get(index).unwrap_or(&FAILURES[1]);
    let error = ProviderError {
        message: text("grpc-message").map(percent_decode),
        ..ProviderError::of_kind(name)
    };
    Some((StatusCode::from_u16(*status).ok()?, error))
}
