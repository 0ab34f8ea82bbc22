//! Reads from a request's messages which earlier exchange it continues.
//!
//! A reply is filed under keys made from the request and the reply. An agent that goes on sends
//! both back, so the same keys can be made again from its next request.

use tracekeep_genai::{Message, Part, Role, Slot};

use super::documents::{Content, Held, digest};

/// Replies before the last may have been served here and the last by another replica.
const REPLIES_TRIED: usize = 3;
/// Shorter tool call ids, such as `call_0`, repeat between conversations.
const UNIQUE_ID_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct ReplyKeys {
    /// Holds if the agent sent the whole history back.
    pub(super) exact: u128,
    /// Holds even if it cut or rewrote the older part.
    pub(super) local: u128,
}

#[derive(Debug)]
pub(super) struct History {
    /// The replies in it, newest first, each with the number of questions that came after it.
    pub(super) replies: Vec<(ReplyKeys, u32)>,
    /// How many times the user has spoken.
    pub(super) questions: u32,
    /// Where the messages after the last reply start, in the content.
    pub(super) news_from: usize,
    end: Position,
}

/// A point between two messages.
#[derive(Clone, Copy, Debug)]
struct Position {
    scope: u128,
    all_before: u128,
    last_before: u128,
}

impl History {
    pub(super) fn of(content: &Content, given_conversation: Option<&str>) -> Self {
        let scope = digest(given_conversation);
        let mut end = Position { scope, all_before: scope, last_before: 0 };
        // System messages are left out, since many carry the time or other news.
        let messages = content.iter().enumerate().filter_map(|(at, (slot, held))| {
            held.message()
                .filter(|message| *slot == Slot::Input && message.role != Role::System)
                .map(|message| (at, &**held, message))
        });
        let messages: Vec<(usize, &Held, &Message)> = messages.collect();
        let from_model = |message: &Message| message.role == Role::Assistant;
        let (mut replies, mut questions, mut news_from) = (Vec::new(), 0, 0);
        for run in messages.chunk_by(|a, b| from_model(a.2) == from_model(b.2)) {
            if from_model(run[0].2) {
                replies.push((end, run, questions));
                news_from = run[run.len() - 1].0 + 1;
            } else if run.iter().any(|(.., message)| is_question(message)) {
                questions += 1;
            }
            for (_, held, _) in run {
                end = Position { scope, all_before: digest((end.all_before, held.digest)), last_before: held.digest };
            }
        }
        let newest = replies.into_iter().rev().take(REPLIES_TRIED).map(|(position, run, asked)| {
            (position.keys(run.iter().flat_map(|(.., message)| &message.parts)), questions - asked)
        });
        Self { replies: newest.collect(), questions, news_from, end }
    }

    pub(super) fn keys_of_reply(&self, reply: &[Part]) -> ReplyKeys {
        self.end.keys(reply.iter())
    }

    /// The same for two requests with the same messages.
    pub(super) fn key(&self) -> u128 {
        self.end.all_before
    }
}

fn is_question(message: &Message) -> bool {
    message.role == Role::User && !message.parts.iter().any(|part| matches!(part, Part::ToolCallResponse { .. }))
}

impl Position {
    /// Agents drop reasoning and trim text before they resend a reply, so only what survives counts.
    fn keys<'a>(self, reply: impl Iterator<Item = &'a Part>) -> ReplyKeys {
        let (mut text, mut ids, mut calls) = (String::new(), Vec::new(), Vec::new());
        for part in reply {
            match part {
                Part::Text { content } => text.push_str(content.trim()),
                Part::ToolCall { id, .. } if id.len() >= UNIQUE_ID_BYTES => ids.push(id),
                Part::ToolCall { name, arguments, .. } => calls.push((name, arguments)),
                _ => {}
            }
        }
        let mark = match (ids.first(), calls.is_empty()) {
            (Some(id), _) => digest(id),
            (None, false) => digest(calls),
            (None, true) => digest(text),
        };
        let neighbour = if ids.is_empty() { self.last_before } else { 0 };
        ReplyKeys { exact: digest((self.all_before, mark)), local: digest((self.scope, neighbour, mark)) }
    }
}
