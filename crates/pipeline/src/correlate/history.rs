//! A request's messages as correlation reads them.

use std::ops::Range;

use tracekeep_genai::{ContentSlot, MessageRole, Part};
use xxhash_rust::xxh3::Xxh3Default;

use crate::content::{ParsedDocument, json_digest};
use crate::hash::short_hash;
use crate::tool::{is_observation, without_thinking};

pub(super) struct History<'a> {
    /// System messages are left out, since many carry the time or something else that changes.
    pub(super) messages: Vec<InputMessage<'a>>,
    pub(super) end: HistoryPosition,
}

pub(super) struct InputMessage<'a> {
    /// The message's index among the request's documents.
    pub(super) index: usize,
    pub(super) parsed: &'a ParsedDocument,
    pub(super) before: HistoryPosition,
    pub(super) is_from_model: bool,
    /// True if, taken by itself, it looks like something that the user has said.
    pub(super) is_question: bool,
}

/// A point between two messages. A reply is indexed under its request's end, and an agent that goes
/// on sends both back, so the same point is found again in the next request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HistoryPosition {
    pub(super) messages: usize,
    /// The hash of all of the messages before this point.
    pub(super) hash: u64,
    /// The same without the last of them.
    pub(super) hash_before_last: u64,
    pub(super) last_message: u128,
    pub(super) last_question: u128,
}

impl<'a> History<'a> {
    pub(super) fn new(documents: &'a [ParsedDocument]) -> Self {
        let mut messages = Vec::with_capacity(documents.len());
        let mut position = HistoryPosition::default();
        for (index, parsed) in documents.iter().enumerate() {
            let role = parsed.role();
            if parsed.slot != ContentSlot::Input || matches!(role, None | Some(MessageRole::System))
            {
                continue;
            }
            let mut message = InputMessage {
                index,
                parsed,
                before: position,
                is_from_model: role == Some(MessageRole::Assistant),
                is_question: false,
            };
            message.is_from_model |= message.referenced_item().is_some();
            message.is_question = role == Some(MessageRole::User)
                && !message.is_from_model
                && !message.has_results()
                && !is_observation(message.first_text());

            position.messages += 1;
            position.hash_before_last = position.hash;
            position.hash = short_hash((position.hash, parsed.digest));
            position.last_message = parsed.digest;
            if message.is_question {
                position.last_question = parsed.digest;
            }
            messages.push(message);
        }
        Self {
            messages,
            end: position,
        }
    }

    /// Returns the last messages in a row that the model wrote, before index `end`.
    pub(super) fn reply_before(&self, end: usize) -> Option<Range<usize>> {
        let earlier = &self.messages[..end];
        let last = earlier.iter().rposition(|message| message.is_from_model)?;
        let before = earlier[..last]
            .iter()
            .rposition(|message| !message.is_from_model);
        Some(before.map_or(0, |before| before + 1)..last + 1)
    }

    /// Returns the index of the first message after the last reply.
    pub(super) fn new_from(&self) -> usize {
        self.reply_before(self.messages.len())
            .map_or(0, |reply| reply.end)
    }

    pub(super) fn contains(&self, digest: u128) -> bool {
        self.messages
            .iter()
            .any(|message| message.parsed.digest == digest)
    }
}

/// Returns how many times the user speaks. Several messages in a row count once.
pub(super) fn count_questions(messages: &[InputMessage<'_>]) -> u32 {
    let runs = messages.chunk_by(|first, second| first.is_from_model == second.is_from_model);
    runs.filter(|run| run.iter().any(|message| message.is_question))
        .count() as u32
}

impl<'a> InputMessage<'a> {
    pub(super) fn first_text(&self) -> &'a str {
        self.parsed.texts().next().unwrap_or_default()
    }

    pub(super) fn has_results(&self) -> bool {
        self.results().next().is_some()
    }

    /// Returns the position and the id of each part that is a tool's result.
    pub(super) fn results(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let parts = self.parsed.parts().iter().enumerate();
        parts.filter_map(|(position, part)| match part {
            Part::ToolCallResponse { id, .. } => Some((position, id.as_str())),
            _ => None,
        })
    }

    /// Returns the id of the stored item that the message stands for.
    pub(super) fn referenced_item(&self) -> Option<&'a str> {
        match self.parsed.parts() {
            [Part::Other { content }] if content["type"] == "item_reference" => {
                content["id"].as_str()
            }
            _ => None,
        }
    }
}

/// Hashes a reply. Agents drop reasoning, trim text and invent ids before they resend one, so only
/// what survives that counts.
pub(super) fn reply_hash<'a>(parts: impl Iterator<Item = &'a Part>) -> u64 {
    let mut text = Xxh3Default::new();
    let mut calls = Vec::new();
    for part in parts {
        match part {
            Part::Text { content } => text.update(without_thinking(content).as_bytes()),
            Part::ToolCall {
                name, arguments, ..
            } => calls.push((name, json_digest(arguments))),
            _ => {}
        }
    }
    if calls.is_empty() {
        text.digest()
    } else {
        short_hash(calls)
    }
}
