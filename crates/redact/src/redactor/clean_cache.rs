//! Remembers the short texts in which nothing was found. The same keys, model names and statuses
//! come with every call, and starting every detector costs far more than such a text's bytes do.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::keys::PathSegment;
use crate::personal::TextContext;

const SLOTS: usize = 1024;
/// A text is remembered if it and the keys that lead to it have no more bytes than this.
const MAX_BYTES: usize = 128;

/// A direct-mapped cache of hashes. It holds no text, and no answer but that a text is clean.
pub(super) struct CleanCache {
    hasher: foldhash::quality::RandomState,
    slots: Box<[AtomicU64; SLOTS]>,
}

/// The hash of everything that decides what is found in a text.
#[derive(Clone, Copy)]
pub(super) struct TextKey(u64);

impl Default for CleanCache {
    fn default() -> Self {
        Self {
            hasher: foldhash::quality::RandomState::default(),
            slots: Box::new([const { AtomicU64::new(0) }; SLOTS]),
        }
    }
}

impl CleanCache {
    /// Returns `None` if the text is too long to remember.
    pub(super) fn key(
        &self,
        path: &[PathSegment],
        context: TextContext,
        text: &str,
    ) -> Option<TextKey> {
        let key_bytes: usize = path.iter().map(|segment| segment.written.len()).sum();
        // An empty slot is zero, which no key is.
        (key_bytes + text.len() <= MAX_BYTES)
            .then(|| TextKey(self.hasher.hash_one((path, context, text)).max(1)))
    }

    pub(super) fn contains(&self, key: TextKey) -> bool {
        self.slot(key).load(Relaxed) == key.0
    }

    pub(super) fn insert(&self, key: TextKey) {
        self.slot(key).store(key.0, Relaxed);
    }

    fn slot(&self, key: TextKey) -> &AtomicU64 {
        &self.slots[key.0 as usize % SLOTS]
    }
}
