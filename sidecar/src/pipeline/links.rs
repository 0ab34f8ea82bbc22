//! Remembers where each recent exchange belongs, so that the request which continues it can be placed.

use std::cell::Cell;
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::rc::Rc;

use lru::LruCache;
use tracekeep_genai::{Caller, SpanId, TraceId};

use super::documents::digest;
use super::history::{History, ReplyKeys};

/// Two keys for each reply; about 4 MB when full. A conversation that has been forgotten starts anew.
const MAX_KEYS: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
/// How many users can stand at the very same point of the very same conversation.
const MAX_TWINS: usize = 256;

#[derive(Debug)]
pub(super) struct Conversation {
    pub(super) id: String,
    pub(super) given: bool,
}

/// One turn of a conversation.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) trace_id: TraceId,
    /// Our `invoke_agent` span. A trace that the agent began has a root of its own.
    pub(super) root: Option<SpanId>,
    /// With the turn's number in it, counted from 1.
    pub(super) conversation: Option<(Rc<Conversation>, u32)>,
}

/// The exchange that a request continues.
pub(super) struct Earlier {
    pub(super) place: Place,
    /// How many times the user has spoken since. None means that the turn goes on.
    pub(super) questions: u32,
}

struct Filed {
    place: Place,
    continued: Cell<bool>,
}

pub(super) struct Links {
    /// Two users who both say "hi" may get the same reply, so a key can hold several exchanges.
    filed: LruCache<u128, VecDeque<Rc<Filed>>>,
}

impl Links {
    pub(super) fn new() -> Self {
        Self { filed: LruCache::sparse(MAX_KEYS) }
    }

    pub(super) fn file_reply(&mut self, keys: ReplyKeys, place: &Place) {
        self.file(&[keys.exact, keys.local], place);
    }

    pub(super) fn file_failure(&mut self, history: &History, place: &Place) {
        self.file(&[retry_key(history)], place);
    }

    pub(super) fn find(&mut self, history: &History, caller: &Caller) -> Option<Earlier> {
        // A first attempt at an opening is more likely another user than a retry.
        let may_be_retry = !history.replies.is_empty() || caller.retries != Some(0);
        if let Some(place) = may_be_retry.then(|| self.claim(retry_key(history))).flatten() {
            return Some(Earlier { place, questions: 0 });
        }
        history.replies.iter().enumerate().find_map(|(age, &(keys, questions))| {
            let unclaimed = self.claim(keys.exact).or_else(|| self.claim(keys.local));
            // Going on twice from one reply is a regenerated answer or an edited question.
            let again = || Some(self.filed.get(&keys.exact).filter(|_| age == 0)?.back()?.place.clone());
            Some(Earlier { place: unclaimed.or_else(again)?, questions })
        })
    }

    fn file(&mut self, keys: &[u128], place: &Place) {
        let filed = Rc::new(Filed { place: place.clone(), continued: Cell::new(false) });
        for &key in keys {
            let twins = self.filed.get_or_insert_mut(key, || VecDeque::with_capacity(1));
            if twins.len() >= MAX_TWINS || twins.front().is_some_and(|first| first.continued.get()) {
                twins.pop_front();
            }
            twins.push_back(filed.clone());
        }
    }

    /// Each exchange is continued once, the longest waiting first.
    fn claim(&mut self, key: u128) -> Option<Place> {
        let filed = self.filed.get(&key)?.iter().find(|filed| !filed.continued.get())?;
        filed.continued.set(true);
        Some(filed.place.clone())
    }
}

fn retry_key(history: &History) -> u128 {
    digest(("retry", history.key()))
}
