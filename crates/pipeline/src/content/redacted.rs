//! A redacted document, in the form in which it is sent and stored.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use tracekeep_genai::{ContentSlot, Document};
use tracekeep_protocol::ingest::{MessageId, message_id};
use tracekeep_redact::{FindingCounts, Redacted};

#[derive(Debug)]
pub struct RedactedDocument {
    /// A document in which known values are then masked is never sent, and needs no id.
    id: OnceCell<MessageId>,
    json: Bytes,
    findings: FindingCounts,
    is_charged: Cell<bool>,
}

impl RedactedDocument {
    pub(super) fn new(document: &Redacted<Document>, text_bytes: usize) -> Self {
        let mut json = Vec::with_capacity(text_bytes + text_bytes / 16 + 128);
        serde_json::to_writer(&mut json, &**document).expect("a document has only string keys");
        Self {
            id: OnceCell::new(),
            json: json.into_boxed_slice().into(),
            findings: document.counts().clone(),
            is_charged: Cell::new(true),
        }
    }

    pub fn id(&self) -> &MessageId {
        self.id.get_or_init(|| message_id(&self.json))
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub(super) fn findings(&self) -> &FindingCounts {
        &self.findings
    }

    /// Has the document counted against the content budgets when it is next sent.
    pub(super) fn mark_uncharged(&self) {
        self.is_charged.set(false);
    }

    /// Returns the size of an uncharged document, and zero after that, since a message is stored
    /// once and so counts against a content budget once.
    pub(crate) fn take_uncharged_bytes(&self) -> usize {
        let was_charged = self.is_charged.replace(true);
        if was_charged { 0 } else { self.json.len() }
    }
}

/// Adds up how many values each detector or rule replaced.
pub(crate) fn count_findings(
    documents: &[(ContentSlot, Rc<RedactedDocument>)],
) -> BTreeMap<&str, u32> {
    let mut totals = BTreeMap::new();
    for (_, document) in documents {
        for (name, count) in document.findings.iter() {
            *totals.entry(name).or_default() += count;
        }
    }
    totals
}
