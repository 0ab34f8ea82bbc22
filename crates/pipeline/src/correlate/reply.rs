//! Indexes a reply under each of the forms in which it may come back.

use std::time::{Duration, SystemTime};

use tracekeep_genai::{Format, Part, Reply};

use super::history::reply_hash;
use super::index::EntryLifetime::{UntilContinued, UntilForgotten};
use super::index::{EvidenceKey, GivenId, IndexEntry, is_random_id};
use super::step::{AwaitedTool, ChatStep, ReplyOutline, StepId};
use super::steps::StepTable;
use crate::content::json_digest;
use crate::text::{
    MAX_PHRASE_WORDS, Phrase, after_last, first_words, identifiers_in, last_words, longest_text,
    tail, values_of,
};
use crate::tool::{Expectation, RequestedTool, without_thinking};

/// For this long after a failure, the same request is a retry. SDKs follow a `retry-after` of up to
/// a minute or so.
pub(crate) const RETRY_WAIT: Duration = Duration::from_secs(90);
const MAX_ARGUMENT_VALUES: usize = 16;
pub(super) const MAX_MENTIONS: usize = 8;
/// A reply with fewer words is anyone's, unless it has a number in it.
const MIN_QUOTED_WORDS: usize = 6;
const MIN_QUOTED_WORDS_WITH_NUMBER: usize = 3;
/// A long reply is known by a phrase that stops this many words short of its end, since agents
/// strip closing tags and marks.
const CLOSING_WORDS: usize = 4;
/// An agent passes on only what follows this in a reply.
const ANSWER_LABEL: &str = "Answer:";

/// What came of a chat call.
pub(crate) struct CompletedCall<'a> {
    /// The parts of each of its replies.
    pub(crate) choices: &'a [&'a [Part]],
    pub(crate) tools: &'a [RequestedTool<'a>],
    /// The ids under which the provider may have stored the response and its items.
    pub(crate) stored_ids: &'a [String],
    pub(crate) may_be_retried: bool,
    /// True if the policy has a high-risk route, for which a workflow's calls are worth tracing.
    pub(crate) tracks_mentions: bool,
    pub(crate) ended: SystemTime,
}

pub(super) fn index_reply(id: StepId, call: &CompletedCall<'_>, steps: &mut StepTable) {
    let Some(step) = steps.get_mut(id) else {
        return;
    };
    let text = call.choices.first().map_or("", |parts| reply_text(parts));
    let mut hashes = call.choices.iter().map(|parts| reply_hash(parts.iter()));
    step.ended = Some(call.ended);
    step.reply = ReplyOutline {
        hash: hashes.next().unwrap_or_default(),
        first_words: first_words(text, MAX_PHRASE_WORDS),
        last_words: last_words(text, MAX_PHRASE_WORDS),
    };
    step.tools = call.tools.iter().map(awaited_tool).collect();
    if call.tracks_mentions {
        step.mentions
            .extend(identifiers_in(text).take(MAX_MENTIONS));
    }

    let mut entries = Vec::new();
    if call.may_be_retried {
        let key = EvidenceKey::Request(step.request);
        entries.push(IndexEntry::new(key, UntilContinued));
    }
    for stored in call.stored_ids {
        entries.push(IndexEntry::new(EvidenceKey::Id(stored), UntilForgotten));
    }
    if !call.choices.is_empty() {
        for reply in std::iter::once(step.reply.hash).chain(hashes) {
            add_resent_entries(step, reply, &mut entries);
        }
        add_altered_entries(step, call, text, &mut entries);
    }
    add_tool_entries(step, &mut entries);

    for entry in entries {
        steps.add_entry(id, entry);
    }
    steps.close(id, call.ended);
}

/// Takes the ids by which a later request may refer to the reply, if its API stores replies.
pub(crate) fn stored_ids(format: &Format, reply: &mut Reply) -> Vec<String> {
    let mut ids = std::mem::take(&mut reply.item_ids);
    if format.stores_responses {
        ids.extend(reply.id.clone());
    }
    ids
}

/// Returns the phrase by which a reply is known where it is quoted, if it is distinctive enough.
pub(crate) fn reply_phrase(text: &str) -> Option<Phrase> {
    let end = tail(text, 1024);
    let answer = after_last(end, ANSWER_LABEL);
    let mut words = last_words(answer, MAX_PHRASE_WORDS + CLOSING_WORDS);
    if words.len() == MAX_PHRASE_WORDS + CLOSING_WORDS {
        words.truncate(MAX_PHRASE_WORDS);
    }
    words.drain(..words.len().saturating_sub(MAX_PHRASE_WORDS));
    let has_number = answer.contains(|character: char| character.is_ascii_digit());
    let shortest = if has_number {
        MIN_QUOTED_WORDS_WITH_NUMBER
    } else {
        MIN_QUOTED_WORDS
    };
    Phrase::new(&words).filter(|_| words.len() >= shortest)
}

/// Returns the text of a reply, which is its last text part if it has several.
pub(super) fn reply_text(parts: &[Part]) -> &str {
    let text = parts.iter().rev().find_map(|part| match part {
        Part::Text { content } => Some(without_thinking(content)),
        _ => None,
    });
    text.unwrap_or_default()
}

fn awaited_tool(tool: &RequestedTool<'_>) -> AwaitedTool {
    AwaitedTool {
        span_id: tool.span_id,
        call_id: tool.call_id.to_owned(),
        name: tool.name.to_string(),
        expectation: tool.expectation,
        is_withheld: !tool.capture.content,
        arguments_digest: json_digest(&tool.arguments),
        arguments: values_of(&tool.arguments, MAX_ARGUMENT_VALUES),
        responses: Vec::new(),
        is_run: false,
    }
}

/// Adds the keys for a reply that comes back as it was.
fn add_resent_entries(step: &ChatStep, reply: u64, entries: &mut Vec<IndexEntry>) {
    let history = step.history.hash;
    let message = step.history.last_message;
    for key in [
        EvidenceKey::Reply { history, reply },
        EvidenceKey::ReplyAfter { message, reply },
    ] {
        entries.push(IndexEntry::new(key, UntilContinued));
    }
}

/// Adds the keys for a reply that comes back changed, in another history, or quoted.
fn add_altered_entries(
    step: &ChatStep,
    call: &CompletedCall<'_>,
    text: &str,
    entries: &mut Vec<IndexEntry>,
) {
    let has_native_calls = call.tools.iter().any(|tool| !tool.is_in_prose);
    let ending = if has_native_calls {
        Some(step.reply.hash)
    } else {
        step.reply.last_words.last().copied()
    };
    if let Some(ending) = ending {
        // A result in the user's role looks like a question, and may be dropped from the history.
        let mut questions = vec![step.history.last_question, step.origin.question];
        questions.dedup();
        for question in questions {
            let key = EvidenceKey::ReplyEnd { question, ending };
            entries.push(IndexEntry::new(key, UntilContinued));
        }
    }
    if let Some(&word) = step.reply.first_words.first() {
        let history = step.history.hash;
        let key = EvidenceKey::ReplyStart { history, word };
        entries.push(IndexEntry::new(key, UntilContinued));
    }

    let mut phrases = Vec::new();
    if !has_native_calls {
        phrases.extend(reply_phrase(text));
    }
    for tool in call.tools.iter().filter(|tool| !tool.is_in_prose) {
        if tool.expectation == Expectation::Answer {
            phrases.extend(reply_phrase(longest_text(&tool.arguments)));
        } else if is_random_id(tool.call_id) {
            phrases.extend(Phrase::new(&first_words(tool.call_id, MAX_PHRASE_WORDS)));
        }
    }
    for phrase in phrases {
        let key = EvidenceKey::QuotedReply;
        entries.push(IndexEntry::of_phrase(phrase, key, UntilForgotten));
    }
}

/// Adds the keys for the results of the step's tools, and for the calls that the tools make.
fn add_tool_entries(step: &ChatStep, entries: &mut Vec<IndexEntry>) {
    let mut keys = Vec::new();
    for tool in &step.tools {
        keys.push(EvidenceKey::Arguments(tool.arguments_digest));
        if is_random_id(&tool.call_id) {
            keys.push(EvidenceKey::Id(&tool.call_id));
        }
    }
    if !step.tools.is_empty() {
        keys.push(EvidenceKey::Question(step.history.last_question));
    }
    if step.is_waiting() {
        keys.push(EvidenceKey::BeforeLastMessage(
            step.history.hash_before_last,
        ));
        let ids = [
            Some(GivenId::Trace(step.turn.trace_id)),
            step.given_turn.map(GivenId::Turn),
            step.owner.conversation.map(GivenId::Conversation),
            step.owner.user.map(GivenId::User),
        ];
        keys.extend(ids.into_iter().flatten().map(EvidenceKey::Waiting));
    }
    entries.extend(
        keys.into_iter()
            .map(|key| IndexEntry::new(key, UntilContinued)),
    );

    let of_tools = step.tools.iter().flat_map(|tool| &tool.arguments);
    for value in of_tools.chain(&step.mentions) {
        let key = EvidenceKey::Value;
        entries.push(IndexEntry::of_phrase(value.phrase, key, UntilContinued));
    }
}
