//! Tool calls that are written between tags.

use super::{MAX_CALLS, ProseCall, leading_json, loose_arguments, named_call, split_name};
use crate::text::find_all;

/// The object that names the tool comes straight after one of these.
const BEFORE_OBJECT: [&str; 4] = [
    "<tool_call>",
    "<function_call>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
];
/// The tool's name comes straight after the first of each pair, and the call ends at the second.
const BEFORE_NAME: [(&str, &str); 7] = [
    ("<function=", "</function>"),
    ("<invoke name=\"", "</invoke>"),
    ("<tool_name>", "</use_mcp_tool>"),
    ("<tool_call>", "</tool_call>"),
    ("[TOOL_CALLS]", "[TOOL_CALLS]"),
    ("<next_tool_name>", "</next_tool_args>"),
    ("[[ ## next_tool_name ## ]]", "[[ ## completed"),
];

pub(super) fn calls(text: &str) -> Vec<ProseCall> {
    if memchr::memchr2(b'<', b'[', text.as_bytes()).is_none() {
        return Vec::new();
    }
    let mut calls = Vec::new();
    for opening in BEFORE_OBJECT {
        for start in find_all(text, opening).take(MAX_CALLS) {
            calls.extend(object_call(text, start, opening));
        }
    }
    for (opening, closing) in BEFORE_NAME {
        for start in find_all(text, opening).take(MAX_CALLS) {
            calls.extend(name_first_call(text, start, opening, closing));
        }
    }
    if calls.is_empty() {
        calls.extend(closing_element(text));
    }
    calls.sort_by_key(|call| call.start);
    calls
}

fn object_call(text: &str, start: usize, opening: &str) -> Option<ProseCall> {
    let json = leading_json(text[start + opening.len()..].trim_start())?;
    let (name, arguments) = named_call(json.get(0).unwrap_or(&json))?;
    Some(ProseCall {
        name,
        arguments,
        start,
        is_certain: true,
    })
}

fn name_first_call(text: &str, start: usize, opening: &str, closing: &str) -> Option<ProseCall> {
    let (name, rest) = split_name(text[start + opening.len()..].trim_start())?;
    let body = rest.split(closing).next()?;
    let arguments = body.find('{').map_or(body, |object| &body[object..]);
    Some(ProseCall {
        name: name.to_owned(),
        arguments: loose_arguments(arguments),
        start,
        is_certain: true,
    })
}

/// Reads a reply that ends in an element such as `<read_file><path>a.txt</path></read_file>`.
fn closing_element(text: &str) -> Option<ProseCall> {
    let (before, name) = text.trim_end().strip_suffix('>')?.rsplit_once("</")?;
    let is_snake_case = name.contains('_') && split_name(name)?.1.is_empty();
    let opening = format!("<{name}>");
    let start = before.rfind(&opening)?;
    let body = before[start + opening.len()..].trim();
    (is_snake_case && body.starts_with('<')).then(|| ProseCall {
        name: name.to_owned(),
        arguments: body.into(),
        start,
        is_certain: false,
    })
}
