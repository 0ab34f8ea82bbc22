//! Tells what a framework has written in the user's role from what the user has said.

use crate::text::{find_all, head};

/// Frameworks put these in front of a tool's result. They are in lower case.
const OBSERVATION_PREFIXES: [&str; 20] = [
    "<function_results",
    "<observation",
    "<tool_response",
    "<tool_result",
    "[tool result",
    "call id:",
    "code output:",
    "execution result",
    "exitcode:",
    "function result",
    "observation:",
    "observation 1:",
    "tool call result",
    "tool output",
    "tool response",
    "tool result",
    "tool_output",
    "tool_response",
    "tool_result",
    "validation feedback:",
];
/// A message that follows a tool's result and has one of these words speaks to the model about its
/// work, which a user seldom does.
const NOTE_WORDS: [&str; 10] = [
    "tool",
    "tools",
    "function",
    "final answer",
    "observation",
    "summary",
    "summarize",
    "next step",
    "continue",
    "system",
];
const SEARCHED_BYTES: usize = 1024;

/// Returns whether the text announces itself as the result of a tool.
pub(crate) fn is_observation(text: &str) -> bool {
    let text = text.trim_start();
    let has_prefix = OBSERVATION_PREFIXES
        .iter()
        .any(|prefix| starts_with_ignoring_case(text, prefix));
    // Some coding agents write `[read_file for 'a.txt'] Result:`.
    has_prefix || (text.starts_with('[') && head(text, 256).contains("] Result:"))
}

/// Returns the last result in a scratchpad, which is a prompt that grows by each call and its result.
/// Any other text is returned whole.
pub(crate) fn latest_observation(text: &str) -> &str {
    match find_all(text, "\nObservation:").last() {
        Some(start) if !is_observation(text) => &text[start + 1..],
        _ => text,
    }
}

/// Returns whether a message that comes straight after a tool's result is the framework's.
pub(crate) fn is_framework_note(text: &str) -> bool {
    let text = text.trim();
    if text.starts_with(['<', '[', '(', '{']) || is_observation(text) {
        return true;
    }
    let start = head(text, SEARCHED_BYTES).to_ascii_lowercase();
    NOTE_WORDS.iter().any(|word| has_word(&start, word))
}

pub(super) fn starts_with_ignoring_case(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    })
}
