//! Leads from each kind of evidence to the steps that it may point to.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use tracekeep_model::TraceId;

use super::context::{CallContext, GivenOwner};
use super::step::StepId;
use crate::hash::{FastMap, short_hash};
use crate::text::{Phrase, PhraseFilter};

/// A lookup returns this many steps of the caller's own, and as many of anyone's. Evidence that
/// more steps share could not single one out.
const MAX_STEPS_PER_LOOKUP: usize = 64;

#[derive(Clone, Copy, Hash)]
pub(super) enum EvidenceKey<'a> {
    /// A reply after its whole history.
    Reply { history: u64, reply: u64 },
    /// The same, once some request has gone on from it.
    ContinuedReply { history: u64, reply: u64 },
    /// A reply after only the message before it, for a history that was cut or rewritten.
    ReplyAfter { message: u128, reply: u64 },
    /// The first word of a reply, for one that has something added or its end cut off.
    ReplyStart { history: u64, word: u64 },
    /// The last word of a reply or the hash of its calls, for a history without the steps between.
    ReplyEnd { question: u128, ending: u64 },
    /// The phrase by which a reply is known where it is quoted.
    QuotedReply(u64),
    /// The id of a stored response or item, or of a tool call.
    Id(&'a str),
    /// A request that failed.
    Request(u64),
    /// The last question of a step that has asked for tools.
    Question(u128),
    /// The history of such a step without its last message, which the agent may add to.
    BeforeLastMessage(u64),
    /// The phrase of a value that a tool's calls may have.
    Value(u64),
    /// The digest of a tool's arguments.
    Arguments(u128),
    /// Any step that has this id.
    Latest(GivenId),
    /// A step that has this id, and is waiting for a tool.
    Waiting(GivenId),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum GivenId {
    Trace(TraceId),
    Turn(u64),
    Conversation(u64),
    User(u64),
}

/// How long an entry stays in the index.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EntryLifetime {
    UntilContinued,
    UntilForgotten,
}

/// One key of one step. The step's record keeps it, so that it can be removed again.
pub(super) struct IndexEntry {
    key: u64,
    phrase: Option<Phrase>,
    pub(super) lifetime: EntryLifetime,
}

#[derive(Default)]
pub(super) struct EvidenceIndex {
    steps: FastMap<u64, KeySteps>,
    phrases: PhraseFilter,
}

/// The hash of a step's given ids, and the step. With that order, users who all say the same do not
/// crowd each other out of a lookup.
type ScopedStep = (u64, StepId);

/// The steps under one key. Nearly every key has only one, which needs no allocation.
enum KeySteps {
    One(ScopedStep),
    Many(BTreeSet<ScopedStep>),
}

impl IndexEntry {
    pub(super) fn new(key: EvidenceKey<'_>, lifetime: EntryLifetime) -> Self {
        Self {
            key: short_hash(key),
            phrase: None,
            lifetime,
        }
    }

    /// Makes an entry that [`EvidenceIndex::phrases`] finds in a text.
    pub(super) fn of_phrase(
        phrase: Phrase,
        key: fn(u64) -> EvidenceKey<'static>,
        lifetime: EntryLifetime,
    ) -> Self {
        Self {
            phrase: Some(phrase),
            ..Self::new(key(phrase.hash), lifetime)
        }
    }
}

impl EvidenceIndex {
    pub(super) fn insert(&mut self, entry: &IndexEntry, given: GivenOwner, step: StepId) {
        let scoped = (short_hash(given), step);
        self.steps
            .entry(entry.key)
            .and_modify(|steps| steps.insert(scoped))
            .or_insert(KeySteps::One(scoped));
        if let Some(phrase) = entry.phrase {
            self.phrases.insert(phrase);
        }
    }

    pub(super) fn remove(&mut self, entry: &IndexEntry, given: GivenOwner, step: StepId) {
        if let Entry::Occupied(mut steps) = self.steps.entry(entry.key) {
            let is_emptied = steps.get_mut().remove((short_hash(given), step));
            if is_emptied {
                steps.remove();
            }
        }
        if let Some(phrase) = entry.phrase {
            self.phrases.remove(phrase);
        }
    }

    /// Returns the latest steps that have the caller's very ids, and then some of the others.
    pub(super) fn get(
        &self,
        key: EvidenceKey<'_>,
        given: GivenOwner,
    ) -> impl Iterator<Item = StepId> + use<'_> {
        let (one, many) = match self.steps.get(&short_hash(key)) {
            None => (None, None),
            Some(KeySteps::One((_, step))) => (Some(*step), None),
            Some(KeySteps::Many(steps)) => (None, Some(own_first(steps, short_hash(given)))),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(super) fn phrases(&self) -> &PhraseFilter {
        &self.phrases
    }
}

impl KeySteps {
    fn insert(&mut self, step: ScopedStep) {
        match self {
            Self::One(first) => *self = Self::Many(BTreeSet::from([*first, step])),
            Self::Many(steps) => {
                steps.insert(step);
            }
        }
    }

    /// Returns true if no step is left, and the key is to be removed.
    fn remove(&mut self, step: ScopedStep) -> bool {
        match self {
            Self::One(only) => *only == step,
            Self::Many(steps) => {
                steps.remove(&step);
                steps.is_empty()
            }
        }
    }
}

fn own_first(steps: &BTreeSet<ScopedStep>, scope: u64) -> impl Iterator<Item = StepId> {
    let own = steps.range((scope, 0)..=(scope, StepId::MAX));
    let before = steps.range(..(scope, 0));
    let after = steps.range((scope, StepId::MAX)..);
    let others = before.chain(after).rev().take(MAX_STEPS_PER_LOOKUP);
    own.rev()
        .take(MAX_STEPS_PER_LOOKUP)
        .chain(others)
        .map(|(_, step)| *step)
}

/// Returns the ids that a call has, from the narrowest to the widest.
pub(super) fn given_ids(context: &CallContext) -> impl Iterator<Item = GivenId> + use<> {
    let ids = [
        context.parent.map(|(trace_id, _)| GivenId::Trace(trace_id)),
        context.turn.map(GivenId::Turn),
        context.owner.conversation.map(GivenId::Conversation),
        context.owner.user.map(GivenId::User),
    ];
    ids.into_iter().flatten()
}

/// Returns whether an id is long and random enough to be nobody else's. Many are not: some models
/// give `call_0` or `functions.search:0`, and where an API has no ids the tool's name stands in.
pub(super) fn is_random_id(id: &str) -> bool {
    const MIN_RANDOM_BYTES: usize = 8;
    let mut runs = id.split(|character: char| !character.is_ascii_alphanumeric());
    runs.any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= MIN_RANDOM_BYTES && digits > 0
    }) && !id.contains(':')
}
