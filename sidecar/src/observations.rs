//! What the auditor must hear of, counted for the operator and for the store.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tokio::sync::Notify;
use tracekeep_protocol::coverage::Observation;

/// Beyond this many, subjects are counted together.
const MAX_ENTRIES: usize = 1000;

type Key = (&'static str, String, String);

#[derive(Debug, Default)]
pub(crate) struct Observations {
    counts: Mutex<BTreeMap<Key, Count>>,
    /// Wakes at the first of each.
    pub(crate) is_novel: Notify,
}

#[derive(Debug, Default)]
struct Count {
    total: u64,
    taken: u64,
}

impl Observations {
    pub(crate) fn note(&self, kind: &'static str, subject: &str, reason: &str) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut key = (kind, subject.to_owned(), reason.to_owned());
        if counts.len() >= MAX_ENTRIES && !counts.contains_key(&key) {
            key.1 = "other".to_owned();
        }
        let count = counts.entry(key).or_default();
        count.total += 1;
        if count.total == 1 {
            self.is_novel.notify_one();
        }
    }

    /// Since the sidecar started.
    pub(crate) fn totals(&self) -> Vec<Observation> {
        self.list(|count| count.total)
    }

    /// Since this was last called.
    pub(crate) fn take_new(&self) -> Vec<Observation> {
        self.list(|count| count.total - std::mem::replace(&mut count.taken, count.total))
    }

    fn list(&self, mut of: impl FnMut(&mut Count) -> u64) -> Vec<Observation> {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let counted = counts.iter_mut().map(|(key, count)| (key, of(count))).filter(|(_, count)| *count > 0);
        counted
            .map(|((kind, subject, reason), count)| Observation {
                kind: (*kind).into(),
                subject: subject.clone(),
                reason: reason.clone(),
                count,
            })
            .collect()
    }
}
