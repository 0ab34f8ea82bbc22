//! Finds the tool calls that a model has written into its text, because its agent does not use the
//! API's own tool calls.

mod code;
mod markup;

use serde_json::Value;

use crate::text::{find_all, find_first, head};

/// A reply with more calls than this is a listing, and the rest of them are left out.
const MAX_CALLS: usize = 32;
const MAX_NAME_BYTES: usize = 128;
/// An object that calls a tool has the tool's name under one of these keys.
const NAME_KEYS: [&str; 7] = [
    "tool",
    "tool_name",
    "next_tool_name",
    "action",
    "function",
    "command",
    "name",
];
const ARGUMENT_KEYS: [&str; 9] = [
    "arguments",
    "args",
    "parameters",
    "params",
    "action_input",
    "tool_input",
    "tool_args",
    "next_tool_args",
    "input",
];

#[derive(Debug, PartialEq)]
pub(crate) struct ProseCall {
    pub(crate) name: String,
    pub(crate) arguments: Value,
    /// Where in the text the call begins.
    pub(crate) start: usize,
    /// False if the text may as well be an example, or an answer that is meant for the user.
    pub(crate) is_certain: bool,
}

/// Returns the calls in the first notation that has any. `stops_for_result` says that the agent is
/// known to look for calls in the text.
pub(crate) fn find_prose_calls(text: &str, stops_for_result: bool) -> Vec<ProseCall> {
    let mut calls = markup::calls(text);
    if calls.is_empty() {
        calls = react_calls(text, stops_for_result);
    }
    if calls.is_empty() {
        calls = json_calls(text, stops_for_result);
    }
    if calls.is_empty() {
        calls = code::calls(text, stops_for_result);
    }
    calls.truncate(MAX_CALLS);
    calls
}

/// Returns a reply without the reasoning that some models put in front, and that agents drop.
pub(crate) fn without_thinking(text: &str) -> &str {
    let text = text.trim();
    for (opening, closing) in [("<think>", "</think>"), ("<thinking>", "</thinking>")] {
        // Some chat templates write the opening tag themselves.
        let may_think = text.starts_with(opening) || opening == "<think>";
        if may_think && let Some(start) = find_first(text, closing) {
            return text[start + closing.len()..].trim_start();
        }
    }
    text
}

/// Reads `Action: NAME` with `Action Input: …`, `Action: NAME[…]`, or `Action:` with an object.
fn react_calls(text: &str, stops_for_result: bool) -> Vec<ProseCall> {
    // A reply that explains the notation begins in plain words, and goes on after the call.
    let is_step = stops_for_result
        || ["Thought", "Action"]
            .iter()
            .any(|label| text.trim_start_matches(['*', '`', '\n']).starts_with(label));
    let label = "Action:";
    let calls = find_all(text, label).take(MAX_CALLS).filter_map(|start| {
        let line_start = text[..start].trim_end_matches([' ', '*', '#']);
        if !line_start.is_empty() && !line_start.ends_with('\n') {
            return None;
        }
        let rest = text[start + label.len()..].trim_start_matches(['*', ' ', '\n', '\r']);
        let (name, arguments) = react_call(rest)?;
        Some(ProseCall {
            name,
            arguments,
            start,
            is_certain: is_step
                || !(rest.contains("Observation") || rest.trim_end().contains("\n\n")),
        })
    });
    calls.collect()
}

fn react_call(action: &str) -> Option<(String, Value)> {
    if let Some(object) = leading_json(without_fence(action)) {
        return named_call(&object);
    }
    let (name, rest) = split_name(action.trim_start_matches('`'))?;
    let rest = rest.trim_start_matches('`');
    if rest.starts_with(['[', '(']) {
        let line = rest.lines().next()?;
        return Some((name.to_owned(), line.trim_end().into()));
    }
    let input = rest.trim_start_matches(['*', ' ', '\n', '\r']);
    let input = input.strip_prefix("Action Input:")?.trim_start_matches('*');
    let input = input.split("\nObservation").next()?;
    Some((name.to_owned(), loose_arguments(input)))
}

/// Reads a reply that is, or ends in, an object or a list of objects that name a tool.
fn json_calls(text: &str, stops_for_result: bool) -> Vec<ProseCall> {
    let start = if text.trim_start().starts_with(['{', '[']) {
        Some(0)
    } else {
        find_first(text, "```json")
    };
    let Some(start) = start else {
        return Vec::new();
    };
    let Some(json) = leading_json(without_fence(&text[start..])) else {
        return Vec::new();
    };
    let listed = json.get("tool_calls").unwrap_or(&json).as_array();
    let objects = listed.map_or(std::slice::from_ref(&json), Vec::as_slice);
    let calls = objects.iter().filter_map(named_call);
    let calls = calls.map(|(name, arguments)| ProseCall {
        name,
        arguments,
        start,
        is_certain: stops_for_result,
    });
    calls.collect()
}

/// Reads an object such as `{"name": "search", "arguments": {…}}`.
fn named_call(object: &Value) -> Option<(String, Value)> {
    let name = NAME_KEYS.iter().find_map(|key| object.get(key)?.as_str());
    let arguments = ARGUMENT_KEYS.iter().find_map(|key| object.get(key));
    let (Some(name), Some(arguments)) = (name, arguments) else {
        let mut inner = NAME_KEYS.iter().filter_map(|key| object.get(key));
        return inner.find_map(named_call);
    };
    let name = name.replace("Final Answer", "final_answer");
    let is_name = split_name(&name).is_some_and(|(_, rest)| rest.is_empty());
    is_name.then(|| (name, arguments.clone()))
}

/// Returns the text as JSON if it is that, and otherwise as it stands.
fn loose_arguments(text: &str) -> Value {
    leading_json(without_fence(text)).unwrap_or_else(|| text.trim().into())
}

/// Reads the object or list that the text begins with, whatever follows it.
fn leading_json(text: &str) -> Option<Value> {
    if !text.starts_with(['{', '[']) {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    values.next()?.ok()
}

fn without_fence(text: &str) -> &str {
    let text = text.trim_start();
    let fenced = text.strip_prefix("```json").or(text.strip_prefix("```"));
    fenced.unwrap_or(text).trim_start()
}

/// Splits a tool's name from the start of a text.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let is_in_name = |character: char| character.is_alphanumeric() || "_-.".contains(character);
    let length = head(text, MAX_NAME_BYTES)
        .find(|character| !is_in_name(character))
        .or((text.len() <= MAX_NAME_BYTES).then_some(text.len()))?;
    (length > 0).then(|| text.split_at(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str, is_certain: bool) -> Vec<String> {
        let calls = find_prose_calls(text, false).into_iter();
        calls
            .filter(|call| call.is_certain == is_certain)
            .map(|call| call.name)
            .collect()
    }

    #[test]
    fn a_call_is_found_in_each_notation() {
        for text in [
            "Thought: I must.\nAction: refund\nAction Input: {\"order\": \"A-1\"}",
            "**Action:** `refund`\n**Action Input:** A-1",
            "Action: refund[A-1]",
            "Action:\n```\n{\"action\": \"refund\", \"action_input\": \"A-1\"}\n```",
            "<tool_call>\n{\"name\": \"refund\", \"arguments\": {\"order\": \"A-1\"}}\n</tool_call>",
            "<function=refund>\n<parameter=order>A-1</parameter>\n</function>",
            "<invoke name=\"refund\"><parameter name=\"order\">A-1</parameter></invoke>",
            "<use_mcp_tool><tool_name>refund</tool_name><arguments>A-1</arguments></use_mcp_tool>",
            "[[ ## next_tool_name ## ]]\nrefund\n\n[[ ## next_tool_args ## ]]\n{\"order\": \"A-1\"}",
            "Thought: now.\n<code>\ndef twice(x): return 2 * x\nprint(refund('A-1', twice(len(a))))\n",
            "[refund(order='A-1')]",
            "[TOOL_CALLS]refund[ARGS]{\"order\": \"A-1\"}",
            "```tool_code\nprint(default_api.refund(order='A-1'))\n```",
        ] {
            assert_eq!(names(text, true), ["refund"], "{text}");
            let arguments = find_prose_calls(text, false)[0].arguments.to_string();
            assert!(arguments.contains("A-1"), "{text}");
        }
    }

    #[test]
    fn what_may_be_an_example_is_not_certain() {
        for text in [
            "Call it so:\n```python\nrefund(order='A-1')\n```",
            "```js\nawait tools.refund('A-1')\n```",
            "It works so:\nAction: refund\nAction Input: A-1\nObservation: done",
            r#"{"tool": "refund", "args": {"order": "A-1"}}"#,
        ] {
            assert_eq!(names(text, false), ["refund"], "{text}");
        }
    }

    #[test]
    fn an_ordinary_answer_has_no_calls() {
        for text in [
            "Action: please restart your router.",
            "Your next Action: refund\nAction Input: none",
            "Use <code>refund()</code> for that.",
            r#"{"name": "Kim", "age": 40}"#,
            "Thought: I know.\nFinal Answer: It has shipped.",
        ] {
            assert_eq!(find_prose_calls(text, false), [], "{text}");
        }
    }
}
