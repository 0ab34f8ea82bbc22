//! The values that a conversation has shown to be personal, so that they are masked wherever else
//! they stand in it.

mod answer;
mod filter;
mod key;
mod search;
mod spellings;

use std::collections::HashMap;

pub use self::answer::Question;
use self::filter::{FirstWordFilter, WordHead};
use self::key::ValueKey;
use self::spellings::KnownSpelling;
use crate::finding::{Detection, Detector};

/// A conversation learns no more spellings than this. A value that is not learnt is still masked
/// where it was found.
const MAX_SPELLINGS: usize = 50_000;
/// A number has a prefix for each digit, so these are bounded too. They take some 7 MB.
const MAX_PREFIXES: usize = 225_000;

/// A value that a text has shown to be personal. It has no `Debug`, so that it cannot be logged.
pub struct PersonalValue {
    pub(crate) detector: Detector,
    pub(crate) text: Box<str>,
    evidence: ValueEvidence,
}

/// What showed a value to be personal, from the least sure to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ValueEvidence {
    /// Its form did, in source code, where a word that looks like a name is often a type's.
    FormInCode,
    Form,
    Label,
    /// The question before it did, so that it is masked nowhere unless it is learnt.
    Question,
}

/// What one conversation has shown. It has no `Debug`, so that it cannot be logged.
#[derive(Default)]
pub struct KnownValues {
    /// Each key, and its start up to each place where a text may split it. A search stops as soon
    /// as no key starts as the text does.
    prefixes: HashMap<ValueKey, KeyPrefix, foldhash::fast::RandomState>,
    first_words: FirstWordFilter,
    spellings: usize,
}

/// The values that were known at one time. A text that is redacted with the same snapshot always
/// gives the same result, whatever has been learnt since.
#[derive(Clone, Copy)]
pub struct KnownSnapshot<'a> {
    values: &'a KnownValues,
    version: usize,
}

/// The start of one or more keys, or a whole one.
struct KeyPrefix {
    /// How many entries came before the first with this prefix.
    position: u32,
    entry: Option<KnownEntry>,
}

#[derive(Clone, Copy)]
struct KnownEntry {
    detector: Detector,
    /// How many words the value was written in.
    words: u8,
    /// True if the value is also an ordinary word, as the name Will is.
    is_ambiguous: bool,
    /// How many entries came before this one.
    position: u32,
}

impl PersonalValue {
    /// Returns `None` for the types whose form gives them away wherever they stand.
    pub(crate) fn of(detection: &Detection, text: &str) -> Option<Self> {
        let is_worth_learning = detection.detector.is_personal()
            || matches!(
                detection.detector,
                Detector::Phone | Detector::Ssn | Detector::Credential
            );
        let before = &text[..detection.range.start];
        let text = &text[detection.range.clone()];
        (is_worth_learning && text.len() <= key::MAX_VALUE_BYTES).then(|| Self {
            detector: detection.detector,
            text: text.into(),
            evidence: if detection.is_labelled {
                ValueEvidence::Label
            } else if tracekeep_ner::ends_in_code(before) {
                ValueEvidence::FormInCode
            } else {
                ValueEvidence::Form
            },
        })
    }

    fn is_labelled(&self) -> bool {
        self.evidence >= ValueEvidence::Label
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }
}

impl KnownValues {
    /// Learns the values of one text, which must be in the order in which they were found.
    pub fn learn(&mut self, values: &[PersonalValue]) {
        let mut previous = None;
        for value in values {
            if self.spellings >= MAX_SPELLINGS || self.prefixes.len() >= MAX_PREFIXES {
                return;
            }
            spellings::for_each(value, previous, &mut |spelling| {
                self.insert(value.detector, spelling);
            });
            if value.is_labelled() {
                previous = Some(value);
            }
        }
    }

    /// Returns a number that rises whenever something is learnt, and is zero until then.
    pub fn version(&self) -> usize {
        self.spellings
    }

    /// Returns the values that were known when [`Self::version`] returned `version`.
    pub fn snapshot(&self, version: usize) -> KnownSnapshot<'_> {
        KnownSnapshot {
            values: self,
            version,
        }
    }

    pub(crate) fn latest(&self) -> KnownSnapshot<'_> {
        self.snapshot(self.version())
    }

    pub fn memory_bytes(&self) -> usize {
        self.first_words.memory_bytes()
            + self.prefixes.capacity() * size_of::<(ValueKey, KeyPrefix)>()
    }

    fn insert(&mut self, detector: Detector, spelling: KnownSpelling<'_>) {
        let mut whole = ValueKey::EMPTY;
        let mut words = 0_u8;
        let mut is_number = false;
        for (skipped, word) in key::words(spelling.text) {
            whole = whole.extended(word);
            words = words.saturating_add(u8::from(words == 0 || skipped > 0));
            is_number = word.ends_with(|c: char| c.is_ascii_digit());
        }
        let prefix = self.prefixes.get(&whole);
        if words == 0 || prefix.is_some_and(|prefix| prefix.entry.is_some()) {
            return;
        }

        let mut prefix = (ValueKey::EMPTY, WordHead::default());
        for (_, word) in key::words(spelling.text) {
            if is_number {
                // A number may be grouped in any way.
                for character in word.split_inclusive(|_| true) {
                    prefix = self.insert_prefix(prefix, character);
                }
            } else {
                prefix = self.insert_prefix(prefix, word);
            }
        }
        if let Some(prefix) = self.prefixes.get_mut(&whole) {
            prefix.entry = Some(KnownEntry {
                detector,
                words,
                is_ambiguous: spelling.is_ambiguous,
                position: self.spellings as u32,
            });
        }
        self.spellings += 1;
    }

    /// Adds the prefix that is a shorter one and some letters, and returns it.
    fn insert_prefix(
        &mut self,
        shorter: (ValueKey, WordHead),
        letters: &str,
    ) -> (ValueKey, WordHead) {
        let key = shorter.0.extended(letters);
        let head = shorter.1.extended(letters);
        self.prefixes.entry(key).or_insert_with(|| {
            if head != shorter.1 {
                self.first_words.insert(head);
            }
            KeyPrefix {
                position: self.spellings as u32,
                entry: None,
            }
        });
        (key, head)
    }
}

impl KnownSnapshot<'_> {
    pub fn version(self) -> usize {
        self.version
    }

    /// Returns `None` if no key starts so, and else the entry that has just this key, if any does.
    fn get(self, key: ValueKey) -> Option<Option<KnownEntry>> {
        let was_known = |position: u32| (position as usize) < self.version;
        let prefix = self.values.prefixes.get(&key)?;
        was_known(prefix.position).then(|| prefix.entry.filter(|entry| was_known(entry.position)))
    }
}
