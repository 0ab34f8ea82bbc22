//! What is known of a word out of context. `training/english` builds the tables, which are read in
//! place, so that all the processes of one image share their pages.

use xxhash_rust::xxh3::xxh3_64;

/// A hash table with linear probing. A slot holds a fingerprint, flags and a score, or is zero.
static LEXICON: &[u8] = include_bytes!("lexicon.bin");
const FINGERPRINT_SHIFT: u32 = 11;
const FLAGS_SHIFT: u32 = 6;
const LOWEST_SCORE: i32 = -32;

/// The signed weights of hashed runs of bytes, in eighths of a score's step.
static SPELLING: &[u8; 1 << SPELLING_BITS] = include_bytes!("spelling.bin");
const SPELLING_BITS: u32 = 17;
const LONGEST_RUN: usize = 5;
/// Spelling alone is never as sure as a source that has the word.
const HIGHEST_SPELLING_SCORE: i32 = 12;

/// The golden ratio, which spreads a key's bits over the top of a product.
pub(super) const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// A word with this score is a name nearly wherever it is capitalised.
pub(super) const SURE: i32 = 10;
/// Below this score, only a cue or a neighbouring name can make a word part of a name.
const PLAUSIBLE_SCORE: i32 = -10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Flag {
    Given = 1,
    Surname = 2,
    /// The word is an ordinary one in lower case.
    Common = 4,
    Place = 8,
    /// The word is a name and nothing else, even in lower case.
    LowerCaseName = 16,
    /// No source has the word, so its score comes from its spelling.
    Unknown = 32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    /// The score that the word is part of a person's name, where it is capitalised.
    pub(super) score: i32,
    flags: u32,
}

impl Entry {
    /// Looks up a word in lower case.
    pub(super) fn find(word: &[u8]) -> Option<Self> {
        let (slots, _) = LEXICON.as_chunks::<4>();
        let digest = xxh3_64(word);
        let fingerprint = (digest as u32 & u32::MAX >> FINGERPRINT_SHIFT).max(1);
        let mut index = (((digest >> 32) * slots.len() as u64) >> 32) as usize;
        loop {
            let slot = u32::from_le_bytes(slots[index]);
            if slot >> FINGERPRINT_SHIFT == fingerprint {
                return Some(Self {
                    score: (slot % (1 << FLAGS_SHIFT)) as i32 + LOWEST_SCORE,
                    flags: (slot % (1 << FINGERPRINT_SHIFT)) >> FLAGS_SHIFT,
                });
            }
            if slot == 0 {
                return None;
            }
            index = if index + 1 < slots.len() {
                index + 1
            } else {
                0
            };
        }
    }

    /// Looks up a word in lower case. One that no source has is judged by its parts or its spelling.
    pub(super) fn of(word: &[u8]) -> Self {
        Self::find_or(word, Self::from_spelling)
    }

    /// Does as [`Self::of`], but gives no score and no flag for what no source has.
    pub(super) fn of_listed(word: &[u8]) -> Self {
        Self::find_or(word, |_| Self::default())
    }

    fn find_or(word: &[u8], guess: impl Fn(&[u8]) -> Self) -> Self {
        if let Some(entry) = Self::find(word) {
            return entry;
        }
        if !word.contains(&b'-') {
            return guess(word);
        }
        let parts = word.split(|byte| *byte == b'-');
        parts
            .map(|part| Self::find(part).unwrap_or_else(|| guess(part)))
            .reduce(Self::joined)
            .unwrap_or_default()
    }

    pub(super) fn has(self, flag: Flag) -> bool {
        self.flags & flag as u32 != 0
    }

    pub(super) fn is_listed_name(self) -> bool {
        self.has(Flag::Given) || self.has(Flag::Surname)
    }

    pub(super) fn is_ordinary(self) -> bool {
        self.has(Flag::Common) && !self.is_listed_name()
    }

    pub(super) fn is_plausible(self) -> bool {
        self.score >= PLAUSIBLE_SCORE
    }

    /// Returns the entry of two words that a hyphen joins.
    fn joined(self, other: Self) -> Self {
        let either = Flag::Common as u32 | Flag::Unknown as u32;
        Self {
            score: if self.is_ordinary() || other.is_ordinary() {
                self.score.min(other.score)
            } else {
                self.score.midpoint(other.score)
            },
            flags: (self.flags & other.flags) | ((self.flags | other.flags) & either),
        }
    }

    fn from_spelling(word: &[u8]) -> Self {
        let mut recent = u64::from(b'^');
        let mut sum = 0;
        for (index, byte) in word.iter().chain(b"$").enumerate() {
            recent = recent << 8 | u64::from(*byte);
            for length in 2..=LONGEST_RUN.min(index + 2) {
                let run = recent & ((1 << (8 * length)) - 1);
                let bucket = run.wrapping_mul(MULTIPLIER) >> (64 - SPELLING_BITS);
                sum += i32::from(SPELLING[bucket as usize].cast_signed());
            }
        }
        Self {
            score: (sum / 8).clamp(LOWEST_SCORE, HIGHEST_SPELLING_SCORE),
            flags: Flag::Unknown as u32,
        }
    }
}
