//! An unredacted document, with its hash and, once it is needed, its redacted form.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use tracekeep_genai::{ContentSlot, Document, Message, MessageRole, Part, canonical_json};
use tracekeep_protocol::drops::{DropReason, DroppedItem};
use tracekeep_redact::{KnownSnapshot, KnownValues, PersonalValue, Redacted};
use xxhash_rust::xxh3::Xxh3Default;

use super::held::{Held, Spillable, TextStore};
use super::redacted::RedactedDocument;
use crate::host::HostServices;
use crate::memory::{MemoryCharge, MemoryMeter};
use crate::policy::CompiledPolicy;

/// A string or a JSON value takes about this much memory beyond its own bytes.
const OVERHEAD_BYTES: usize = 72;
/// A document's entries in the cache and the eviction queue take about this much.
const INDEX_BYTES: usize = 96;

/// The text of one span.
pub(crate) type SpanDocuments = Vec<(ContentSlot, Rc<CachedDocument>)>;

/// A document that lives as long as some call or turn holds it. Its text may be on disk.
pub(crate) struct CachedDocument {
    /// The digest is the same for every JSON spelling of the document.
    pub(crate) digest: u128,
    pub(crate) text_bytes: usize,
    /// A document counts once in the metrics and the content budgets, however often it is redacted.
    is_counted: Cell<bool>,
    text: Rc<Held<DocumentText>>,
    _charge: MemoryCharge,
}

/// The part of a document that leaves memory when it is spilled.
pub(super) struct DocumentText {
    document: Document,
    redaction: RefCell<Option<CachedRedaction>>,
}

/// A document as it is redacted by itself. Many users may send the same one, such as a system prompt.
struct CachedRedaction {
    policy: Rc<CompiledPolicy>,
    /// This is what known values are masked in, so that the detectors need not run again.
    redacted: Redacted<Document>,
    result: Rc<RedactedDocument>,
    /// The personal values that the document shows.
    values: Vec<PersonalValue>,
    /// The latest conversation and version for which known values were looked for in the result,
    /// and the hash of those that were found.
    searched: Option<((u64, usize), Option<u64>)>,
    variant: Option<RedactionVariant>,
    _charge: MemoryCharge,
}

/// A document with known values masked too. It is used again only where the same ones are found.
struct RedactionVariant {
    matches_hash: u64,
    result: Rc<RedactedDocument>,
    _charge: MemoryCharge,
}

/// What one conversation knew at one time.
#[derive(Clone, Copy)]
pub(super) struct KnownVersion<'a> {
    pub(super) conversation: u64,
    pub(super) snapshot: KnownSnapshot<'a>,
}

/// A document of the call in hand, whose text is in memory for as long as this value lives.
#[derive(Clone)]
pub(crate) struct ParsedDocument {
    pub(crate) slot: ContentSlot,
    pub(crate) digest: u128,
    pub(crate) text_bytes: usize,
    memory_bytes: usize,
    text: Rc<DocumentText>,
}

/// As much of a span's text as could be redacted.
#[derive(Default)]
pub(crate) struct SpanRedaction {
    pub(crate) documents: Vec<(ContentSlot, Rc<RedactedDocument>)>,
    /// Why a document is missing, if one is.
    pub(crate) loss: Option<DropReason>,
}

impl ParsedDocument {
    pub(crate) fn new(slot: ContentSlot, document: Document) -> Self {
        let mut hasher = DocumentHasher::default();
        document.write_canonical(&mut |tag, bytes| hasher.add(tag, bytes));
        Self {
            slot,
            digest: hasher.hash.digest128(),
            text_bytes: hasher.text_bytes,
            memory_bytes: size_of::<DocumentText>() + hasher.memory_bytes,
            text: Rc::new(document.into()),
        }
    }

    pub(crate) fn document(&self) -> &Document {
        &self.text.document
    }

    pub(crate) fn role(&self) -> Option<MessageRole> {
        Some(self.document().message()?.role)
    }

    /// Returns whether this is a system prompt, in a field of its own or among the messages.
    pub(crate) fn is_instruction(&self) -> bool {
        self.slot == ContentSlot::System || self.role() == Some(MessageRole::System)
    }

    pub(crate) fn parts(&self) -> &[Part] {
        match self.document() {
            Document::Message(Message { parts, .. }) | Document::Parts(parts) => parts,
            Document::Json(_) => &[],
        }
    }

    /// Returns the text parts.
    pub(crate) fn texts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.parts().iter().filter_map(|part| match part {
            Part::Text { content } => Some(content.as_str()),
            _ => None,
        })
    }
}

impl CachedDocument {
    pub(super) fn new(parsed: &ParsedDocument, store: &TextStore, meter: &MemoryMeter) -> Self {
        Self {
            digest: parsed.digest,
            text_bytes: parsed.text_bytes,
            is_counted: Cell::new(false),
            text: Held::new(parsed.text.clone(), parsed.memory_bytes, store),
            _charge: meter.charge(size_of::<Self>() + size_of::<Held<()>>() + INDEX_BYTES),
        }
    }

    /// Returns the document of a request that has brought it again. If its text has left memory,
    /// parsing is cheaper than reading it back, and also mends a loss.
    pub(super) fn revive(
        &self,
        slot: ContentSlot,
        parse: impl FnOnce() -> Document,
    ) -> ParsedDocument {
        let text = self.text.resident().unwrap_or_else(|| {
            let text = Rc::new(DocumentText::from(parse()));
            self.text.restore(text.clone());
            text
        });
        self.with_text(slot, text)
    }

    /// Returns the document, from disk if need be, or the reason why it is lost.
    pub(crate) fn load(&self, slot: ContentSlot) -> Result<ParsedDocument, DropReason> {
        Ok(self.with_text(slot, self.text.load()?))
    }

    pub(crate) fn is_spilled(&self) -> bool {
        self.text.is_spilled()
    }

    fn with_text(&self, slot: ContentSlot, text: Rc<DocumentText>) -> ParsedDocument {
        ParsedDocument {
            slot,
            digest: self.digest,
            text_bytes: self.text_bytes,
            memory_bytes: self.text.memory_bytes(),
            text,
        }
    }

    /// Adds the personal values in the document to a conversation's.
    pub(super) fn teach(
        &self,
        known: &mut KnownValues,
        policy: &Rc<CompiledPolicy>,
        host: &HostServices,
    ) {
        if let Ok(text) = self.text.load()
            && let Ok(redaction) = self.redaction_of(&text, policy, host)
        {
            known.learn(&redaction.values);
        }
    }

    /// Returns the document as it is redacted, with the known values masked too.
    fn redacted(
        &self,
        known: KnownVersion<'_>,
        policy: &Rc<CompiledPolicy>,
        host: &HostServices,
    ) -> Result<Rc<RedactedDocument>, DropReason> {
        let text = self.text.load()?;
        let mut redaction = self.redaction_of(&text, policy, host)?;
        let result = match redaction.hash_matches(known, host)? {
            None => redaction.result.clone(),
            Some(matches_hash) => {
                let variant = redaction.variant.take();
                let variant = match variant.filter(|variant| variant.matches_hash == matches_hash) {
                    Some(variant) => variant,
                    None => self.mask_known(&redaction, known, matches_hash, host)?,
                };
                redaction.variant.insert(variant).result.clone()
            }
        };

        if self.is_counted.replace(true) {
            return Ok(result);
        }
        for (name, count) in result.findings().iter() {
            host.metrics.record_redactions(name, count);
        }
        result.mark_uncharged();
        Ok(result)
    }

    /// Redacts the document by itself, once for each policy while it stays in memory.
    fn redaction_of<'a>(
        &self,
        text: &'a DocumentText,
        policy: &Rc<CompiledPolicy>,
        host: &HostServices,
    ) -> Result<RefMut<'a, CachedRedaction>, DropReason> {
        let mut cached = text.redaction.borrow_mut();
        let current = cached
            .take()
            .filter(|cached| Rc::ptr_eq(&cached.policy, policy));
        let redaction = match current {
            Some(current) => current,
            None => {
                let (redacted, values) = guarded(host, || {
                    policy.redactor.redact_and_collect(text.document.clone())
                })?;
                let result = Rc::new(RedactedDocument::new(&redacted, self.text_bytes));
                let value_bytes: usize = values.iter().map(PersonalValue::memory_bytes).sum();
                let bytes = self.text.memory_bytes() + result.json().len() + value_bytes;
                CachedRedaction {
                    policy: policy.clone(),
                    values,
                    searched: None,
                    variant: None,
                    redacted,
                    _charge: self.text.store().charge(bytes),
                    result,
                }
            }
        };
        Ok(RefMut::map(cached, |cached| cached.insert(redaction)))
    }

    fn mask_known(
        &self,
        alone: &CachedRedaction,
        known: KnownVersion<'_>,
        matches_hash: u64,
        host: &HostServices,
    ) -> Result<RedactionVariant, DropReason> {
        let redacted = guarded(host, || {
            let redactor = &alone.policy.redactor;
            redactor.mask_known(alone.redacted.clone(), known.snapshot)
        })?;
        let result = Rc::new(RedactedDocument::new(&redacted, self.text_bytes));
        Ok(RedactionVariant {
            matches_hash,
            _charge: self.text.store().charge(result.json().len()),
            result,
        })
    }
}

impl CachedRedaction {
    /// Looks for known values in the result, unless nothing has been learnt since the last look.
    fn hash_matches(
        &mut self,
        known: KnownVersion<'_>,
        host: &HostServices,
    ) -> Result<Option<u64>, DropReason> {
        let version = (known.conversation, known.snapshot.version());
        if known.snapshot.version() == 0 {
            return Ok(None);
        }
        if let Some((searched, hash)) = self.searched
            && searched == version
        {
            return Ok(hash);
        }
        let json = str::from_utf8(self.result.json()).map_err(|_| DropReason::RedactionFailed)?;
        let hash = guarded(host, || known.snapshot.hash_matches(json))?;
        self.searched = Some((version, hash));
        Ok(hash)
    }
}

/// Runs a step of redaction. If it panics, the text is withheld.
fn guarded<T>(host: &HostServices, step: impl Fn() -> T) -> Result<T, DropReason> {
    let mut result = None;
    (host.panic_guard)(&mut || result = Some(step()));
    result.ok_or(DropReason::RedactionFailed)
}

impl From<Document> for DocumentText {
    fn from(document: Document) -> Self {
        Self {
            document,
            redaction: RefCell::default(),
        }
    }
}

/// A document's JSON does not say which variant it is, so a tag goes in front.
impl Spillable for DocumentText {
    const IS_EXPENDABLE: bool = false;

    fn encode(&self, block: &mut Vec<u8>) {
        block.push(match self.document {
            Document::Message(_) => b'm',
            Document::Parts(_) => b'p',
            Document::Json(_) => b'j',
        });
        serde_json::to_writer(block, &self.document).expect("a document has only string keys");
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let document = match bytes.split_first()? {
            (b'm', json) => serde_json::from_slice(json).map(Document::Message),
            (b'p', json) => serde_json::from_slice(json).map(Document::Parts),
            (_, json) => serde_json::from_slice(json).map(Document::Json),
        };
        Some(document.ok()?.into())
    }
}

/// Redacts a span's text. A document that is lost, or cannot be redacted, is counted and left out.
pub(super) fn redact_all(
    documents: &SpanDocuments,
    known: KnownVersion<'_>,
    policy: &Rc<CompiledPolicy>,
    host: &HostServices,
) -> SpanRedaction {
    let mut redaction = SpanRedaction::default();
    for (slot, document) in documents {
        match document.redacted(known, policy, host) {
            Ok(redacted) => redaction.documents.push((*slot, redacted)),
            Err(reason) => {
                host.metrics.record_drop(DroppedItem::Message, reason);
                redaction.loss = Some(reason);
            }
        }
    }
    redaction
}

/// Returns a hash that is the same for every spelling of the JSON value.
pub(crate) fn json_digest(value: &serde_json::Value) -> u128 {
    let mut hasher = DocumentHasher::default();
    canonical_json(value, &mut |tag, bytes| hasher.add(tag, bytes));
    hasher.hash.digest128()
}

/// Hashes a document and measures it in the same pass.
#[derive(Default)]
struct DocumentHasher {
    hash: Xxh3Default,
    memory_bytes: usize,
    text_bytes: usize,
}

impl DocumentHasher {
    fn add(&mut self, tag: u8, bytes: &[u8]) {
        let header = bytes.len() as u64 | u64::from(tag) << 56;
        self.hash.update(&header.to_be_bytes());
        self.hash.update(bytes);
        self.memory_bytes += bytes.len() + OVERHEAD_BYTES;
        if tag == b't' {
            self.text_bytes += bytes.len();
        }
    }
}
