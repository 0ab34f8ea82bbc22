//! Recognises a reply that the agent has sent back in the model's role.

use std::ops::Range;

use tracekeep_genai::Part;

use super::super::history::{HistoryPosition, InputMessage, reply_hash};
use super::super::index::EvidenceKey;
use super::super::reply::reply_text;
use super::super::steps::{FoundStep, StepTable};
use super::choice::choose;
use super::{ChatRequest, Evidence, Predecessor};
use crate::text::{MAX_PHRASE_WORDS, first_words, head, last_words};

/// This much of a changed reply is searched for the phrase of the original.
const SEARCHED_BYTES: usize = 16 << 10;

/// Returns the step that gave the messages in `reply`.
pub(super) fn find<'a>(
    request: &ChatRequest<'_>,
    reply: Range<usize>,
    steps: &'a StepTable,
) -> Option<Predecessor<'a>> {
    let messages = &request.history.messages[reply.clone()];
    let before = messages[0].before;
    let parts = || messages.iter().flat_map(|message| message.parsed.parts());
    let under = |key| {
        let candidates = steps.find(key, request.owner());
        choose(request, candidates.map(|found| (found, ()))).map(|(found, ())| found)
    };

    let history = before.hash;
    let hash = reply_hash(parts());
    let mut items = messages
        .iter()
        .rev()
        .filter_map(InputMessage::referenced_item);
    let altered = || {
        let mut latest_first = messages.iter().rev();
        latest_first.find_map(|message| find_altered(request, message, before, steps))
    };
    let found = items
        .find_map(|id| under(EvidenceKey::Id(id)))
        .or_else(|| {
            under(EvidenceKey::Reply {
                history,
                reply: hash,
            })
        })
        .or_else(|| {
            under(EvidenceKey::ContinuedReply {
                history,
                reply: hash,
            })
        })
        .or_else(|| {
            let message = before.last_message;
            under(EvidenceKey::ReplyAfter {
                message,
                reply: hash,
            })
        })
        .or_else(altered)?;

    let has_text_only = parts().all(|part| matches!(part, Part::Text { .. }));
    Some(Predecessor {
        found,
        evidence: Evidence::Resent {
            is_flattened: has_text_only,
            is_cut: before.messages < found.step.history.messages,
        },
        later_from: reply.end,
    })
}

/// Finds a reply to the same question that ends as the message does, or one to the same history that
/// begins so.
fn find_altered<'a>(
    request: &ChatRequest<'_>,
    message: &InputMessage<'_>,
    before: HistoryPosition,
    steps: &'a StepTable,
) -> Option<FoundStep<'a>> {
    let owner = request.owner();
    let question = before.last_question;
    let parts = message.parsed.parts();
    if parts
        .iter()
        .any(|part| matches!(part, Part::ToolCall { .. }))
    {
        let ending = reply_hash(parts.iter());
        let candidates = steps.find(EvidenceKey::ReplyEnd { question, ending }, owner);
        return Some(choose(request, candidates.map(|found| (found, ())))?.0);
    }

    let text = reply_text(parts);
    let last = last_words(text, MAX_PHRASE_WORDS);
    let first = first_words(message.first_text(), MAX_PHRASE_WORDS);
    let ending = *last.last()?;
    let ending_alike = steps
        .find(EvidenceKey::ReplyEnd { question, ending }, owner)
        .filter(|found| agree(found.step.reply.last_words.iter().rev(), last.iter().rev()));
    let history = before.hash;
    let word = *first.first()?;
    let beginning_alike = steps
        .find(EvidenceKey::ReplyStart { history, word }, owner)
        .filter(|found| agree(found.step.reply.first_words.iter(), first.iter()));

    let mut candidates = ending_alike.chain(beginning_alike).peekable();
    candidates.peek()?;

    // Replies that begin alike often differ only further on, such as in a tool's arguments.
    let mut quoted = Vec::new();
    steps.phrases().scan(head(text, SEARCHED_BYTES), |hit| {
        let key = EvidenceKey::QuotedReply(hit.hash);
        quoted.extend(steps.find(key, owner).map(|found| found.id));
    });
    let candidates = candidates.map(|found| (found, quoted.contains(&found.id)));
    Some(choose(request, candidates)?.0)
}

/// Returns whether the words are the same as far as the shorter run goes.
fn agree<'a>(ours: impl Iterator<Item = &'a u64>, theirs: impl Iterator<Item = &'a u64>) -> bool {
    ours.zip(theirs).all(|(ours, theirs)| ours == theirs)
}
