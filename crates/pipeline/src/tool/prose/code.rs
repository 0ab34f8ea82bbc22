//! Tool calls that are written as a program for the agent to run.

use serde_json::json;

use super::{MAX_CALLS, ProseCall};
use crate::text::{find_first, head};

/// The name of the step for a program that calls no tool.
const INTERPRETER: &str = "code_interpreter";
/// Only an agent that runs code asks for these, each with its closing mark.
const RUNNABLE_BLOCKS: [(&str, &str); 4] = [
    ("```tool_code", "```"),
    ("<execute>", "</execute>"),
    ("<execute_ipython>", "</execute_ipython>"),
    ("<execute_python>", "</execute_python>"),
];
/// These are also how a model shows code to the user.
const OTHER_BLOCKS: [(&str, &str); 6] = [
    ("<code>\n", "</code>"),
    ("```py", "```"),
    ("```js\n", "```"),
    ("```javascript", "```"),
    ("```ts", "```"),
    ("```typescript", "```"),
];
/// Tools may be called as methods of these objects.
const TOOL_OBJECTS: [&str; 3] = ["default_api.", "functions.", "tools."];
const MAX_CODE_BYTES: usize = 16 << 10;
/// Python's keywords and built-in functions, which a bracket may follow without being a tool.
const NOT_TOOLS: &str = "abs all and any assert await bool bytes callable chr dict dir divmod elif \
    else enumerate eval except exec filter float for format frozenset getattr hasattr hash hex id \
    if function switch catch require import in input int is isinstance iter lambda len list map max min next not open or ord pow \
    print raise range repr return reversed round set setattr slice sorted str sum super tuple type \
    vars while with yield zip";

pub(super) fn calls(text: &str, stops_for_result: bool) -> Vec<ProseCall> {
    if memchr::memchr3(b'`', b'<', b'[', text.as_bytes()).is_none() {
        return Vec::new();
    }
    let runnable = find_block(text, &RUNNABLE_BLOCKS).or_else(|| bare_list(text));
    let Some((start, code)) = runnable.or_else(|| find_block(text, &OTHER_BLOCKS)) else {
        return Vec::new();
    };
    let is_certain = runnable.is_some() || stops_for_result || text[..start].contains("Thought:");
    let mut names = called_names(code);
    if names.is_empty() {
        names.push(INTERPRETER);
    }
    // An argument may be a variable, so each call has the whole program as its arguments.
    let calls = names.into_iter().map(|name| ProseCall {
        name: name.to_owned(),
        arguments: json!({ "code": code }),
        start,
        is_certain,
    });
    calls.collect()
}

/// Reads a reply that is nothing but a list of calls, such as `[search(query='tea')]`.
fn bare_list(text: &str) -> Option<(usize, &str)> {
    let calls = text.trim_end().strip_prefix('[')?.strip_suffix(']')?;
    let is_call = calls.trim_start_matches(is_in_name).starts_with('(') && calls.ends_with(')');
    is_call.then(|| (0, head(calls, MAX_CODE_BYTES)))
}

/// Returns where the first such block begins, and its code. A stop sequence may have cut its end off.
fn find_block<'a>(text: &'a str, marks: &[(&str, &str)]) -> Option<(usize, &'a str)> {
    marks.iter().find_map(|(opening, closing)| {
        let start = find_first(text, opening)?;
        let mut body = &text[start + opening.len()..];
        if opening.starts_with("```") && !opening.ends_with('\n') {
            body = body.split_once('\n')?.1;
        }
        let code = body.split(closing).next()?.trim();
        Some((start, head(code, MAX_CODE_BYTES)))
    })
}

/// Returns the functions that the code calls, and does not itself define or import.
fn called_names(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut own = Vec::new();
    for bracket in brackets_outside_literals(code) {
        let before = code[..bracket].trim_end_matches(is_in_name);
        let name = &code[before.len()..bracket];
        let is_method =
            before.ends_with('.') && !TOOL_OBJECTS.iter().any(|object| before.ends_with(object));
        let is_function = name.starts_with(|first: char| first.is_ascii_lowercase());
        if !is_function || is_method || names.contains(&name) || own.contains(&name) {
            continue;
        }
        if before.ends_with("def ") || is_built_in_or_imported(name, code) {
            own.push(name);
        } else {
            names.push(name);
        }
        if names.len() + own.len() > 4 * MAX_CALLS {
            break;
        }
    }
    names
}

/// Returns the position of each `(` that is not in a comment or a plain string.
fn brackets_outside_literals(code: &str) -> Vec<usize> {
    let mut brackets = Vec::new();
    let mut closing = None;
    let mut previous = b' ';
    // A formatted string may call functions between braces.
    let mut is_formatted = false;
    let mut is_in_braces = false;
    for (position, byte) in code.bytes().enumerate() {
        match (closing, byte) {
            (None, b'#') => closing = Some(b'\n'),
            (None, b'"' | b'\'') => {
                closing = Some(byte);
                is_formatted = previous == b'f';
            }
            (Some(end), _) if byte == end && previous != b'\\' => {
                closing = None;
                is_formatted = false;
                is_in_braces = false;
            }
            (Some(_), b'{' | b'}') => is_in_braces = is_formatted && byte == b'{',
            (_, b'(') if closing.is_none() || is_in_braces => brackets.push(position),
            _ => {}
        }
        previous = byte;
    }
    brackets
}

fn is_built_in_or_imported(name: &str, code: &str) -> bool {
    let imports = code.lines().filter_map(|line| line.split_once("import "));
    let imported = imports.flat_map(|(_, names)| names.split(|character| !is_in_name(character)));
    NOT_TOOLS
        .split_whitespace()
        .chain(imported)
        .any(|known| known == name)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
