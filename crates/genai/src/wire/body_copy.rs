//! Keeps a bounded, decompressed copy of a request's body.

use super::bounded_json::BoundedJson;
use super::grpc::GrpcDecoder;
use crate::{Decompressor, RequestHead, UnreadableReason, recognise_grpc};

/// No provider accepts more text than this. [`BoundedJson`] says what happens beyond it.
const MAX_REQUEST_BYTES: usize = 32 << 20;

pub struct BodyCopy {
    decompressor: Decompressor,
    grpc: Option<GrpcDecoder>,
    json: BoundedJson,
    size: usize,
    unreadable: Option<UnreadableReason>,
}

impl BodyCopy {
    pub fn new(head: &RequestHead) -> Self {
        Self::with_limit(head, MAX_REQUEST_BYTES)
    }

    /// Makes a copy that leaves out long strings and lists of numbers once it has `limit` bytes.
    pub fn with_limit(head: &RequestHead, limit: usize) -> Self {
        let mut json = BoundedJson::new(limit);
        json.reserve(head.header("content-length").parse().unwrap_or(0));
        let method = recognise_grpc(head).and_then(|format| format.grpc.as_ref());
        Self {
            grpc: method
                .map(|method| GrpcDecoder::new(method.request, head.header("grpc-encoding"))),
            decompressor: Decompressor::new(head.header("content-encoding")),
            json,
            size: 0,
            unreadable: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.unreadable.is_some() {
            self.size += bytes.len();
            return;
        }
        let copy = |plain: &[u8]| {
            self.size += plain.len();
            self.json.push(plain);
        };
        let pushed = match &mut self.grpc {
            Some(decoder) => decoder.push(bytes, copy),
            None => self.decompressor.push(bytes, copy),
        };
        if let Err(reason) = pushed {
            self.unreadable = Some(reason);
            self.size += bytes.len();
        }
    }

    /// Frees the copy. Only the body's size is followed from here on.
    pub fn abandon(&mut self, reason: UnreadableReason) {
        self.json = BoundedJson::new(0);
        self.grpc = None;
        self.unreadable = Some(reason);
    }

    pub fn is_abandoned(&self) -> bool {
        self.unreadable.is_some()
    }

    /// Returns how many bytes the copy holds.
    pub fn memory_bytes(&self) -> usize {
        self.json.bytes().len() + self.grpc.as_ref().map_or(0, GrpcDecoder::memory_bytes)
    }

    /// Returns the size of the whole body, decompressed.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn finish(self) -> (Vec<u8>, Option<UnreadableReason>) {
        let unreadable = self.unreadable.or(self.json.loss());
        (self.json.into_bytes(), unreadable)
    }
}
