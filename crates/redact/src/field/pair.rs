//! Finds the fields that are written as `key: value` or `key=value`: in JSON, YAML, forms, logs,
//! source code and Markdown lists.

use std::ops::Range;

use super::{LabelledValue, MAX_VALUE_BYTES, Record, names_a_thing};
use crate::finding::Detection;
use crate::fold::Folded;
use crate::label::Label;

/// How far from a field the rest of its record is looked for. The bound keeps the time linear.
const RECORD_REACH_BYTES: usize = 200;
/// How far back the start of an object's list is looked for.
const LIST_REACH_BYTES: usize = 600;
const MAX_LIST_ITEMS: usize = 64;
/// Languages and databases print a date as the call that would make it.
const DATE_WRAPPERS: [&str; 7] = [
    "datetime.date(",
    "datetime.datetime(",
    "date(",
    "datetime(",
    "Timestamp(",
    "ISODate(",
    "new Date(",
];

pub(super) fn find(folded: &Folded<'_>, detections: &mut Vec<Detection>) {
    let text = &*folded.text;
    for separator in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        let Some(label) = label_at(text, separator) else {
            continue;
        };
        let is_context_only = matches!(
            label,
            Label::Thing | Label::ThingAttribute | Label::PersonAttribute | Label::Descriptor
        );
        if is_context_only {
            continue;
        }

        let record = || record_around(text, separator);
        let start = value_start(text, separator);
        if text[start..].starts_with('[') {
            for item in list_items(text, start) {
                detections.extend(LabelledValue::delimited(label, text, item).judge(text, record));
            }
        } else if text[start..].starts_with(['\n', '\r']) {
            for item in bullet_starts(text, start) {
                detections.extend(field_at(label, text, item).judge(text, record));
            }
        } else if is_in_query(text, separator) {
            let value = start..end_of_parameter(folded, start);
            detections.extend(LabelledValue::delimited(label, text, value).judge(text, record));
        } else {
            detections.extend(field_at(label, text, start).judge(text, record));
        }
    }
}

/// Returns whether what looks like a person's name is in the value of a key such as `brand`.
pub(crate) fn is_name_of_a_thing(text: &str, name: &Range<usize>) -> bool {
    let offset = name.start;
    let from = offset.saturating_sub(RECORD_REACH_BYTES);
    let before = &text.as_bytes()[from..offset];
    let Some(distance) = memchr::memrchr2(b':', b'=', before) else {
        return false;
    };
    if memchr::memchr2(b'\n', b',', &before[distance..]).is_some() {
        return false;
    }
    let separator = from + distance;
    let Some(label @ (Label::Thing | Label::Name)) = label_at(text, separator) else {
        return false;
    };
    let start = value_start(text, separator);
    let value = match quoted(text, start) {
        Some(value) => value,
        // Without quotes, `Task: call Mia` has more in it than a name.
        None if start == offset && !text[name.end..].starts_with(' ') => name.clone(),
        None => return false,
    };
    value.contains(&offset) && names_a_thing(&text[value], label, record_around(text, separator))
}

fn label_at(text: &str, separator: usize) -> Option<Label> {
    let before = &text[..separator];
    // A time, a port or a comparison has no key.
    match before.as_bytes() {
        [.., b'0'..=b'9', b'0'..=b'9'] | [.., b':' | b'=' | b'!' | b'<' | b'>'] => None,
        [.., b'"' | b'\'', b'S' | b'N', b'"' | b'\''] => Some(Label::Value),
        _ if before.ends_with("$date\"") => Some(Label::Value),
        _ => Label::of_key(before),
    }
}

/// Skips the separator, and what may stand between it and the value: `=>`, `==`, `:** ` or `#`.
fn value_start(text: &str, separator: usize) -> usize {
    let is_skipped =
        |byte: &&u8| matches!(byte, b':' | b'=' | b'>' | b' ' | b'\t' | b'*' | b'#' | b'`');
    let after = text.as_bytes()[separator..].iter().take(RECORD_REACH_BYTES);
    separator + after.take_while(is_skipped).count()
}

fn field_at(label: Label, text: &str, start: usize) -> LabelledValue {
    let wrapper = DATE_WRAPPERS
        .iter()
        .find(|wrapper| label == Label::BirthDate && text[start..].starts_with(**wrapper));
    let start = start + wrapper.map_or(0, |wrapper| wrapper.len());
    match quoted(text, start) {
        Some(value) => LabelledValue::delimited(label, text, value),
        None => LabelledValue::open_ended(label, text, start),
    }
}

/// Returns what is inside the quotes that open at `start`, if any do.
pub(super) fn quoted(text: &str, start: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let quote = *bytes
        .get(start)
        .filter(|byte| matches!(byte, b'"' | b'\''))?;
    let limit = text.floor_char_boundary(start + MAX_VALUE_BYTES);
    // The apostrophe in `'O'Brien'` closes nothing.
    let is_closing = |offset: &usize| {
        bytes[*offset] == quote && !bytes.get(offset + 1).is_some_and(u8::is_ascii_alphabetic)
    };
    Some(start + 1..(start + 1..limit).find(is_closing).unwrap_or(limit))
}

fn is_in_query(text: &str, separator: usize) -> bool {
    let is_in_key =
        |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'[' | b']');
    let mut before = text.as_bytes()[..separator]
        .iter()
        .rev()
        .take(RECORD_REACH_BYTES);
    text[separator..].starts_with('=')
        && matches!(before.find(|b| !is_in_key(b)), Some(b'?' | b'&'))
}

/// A space that was spelled `%20` is part of a parameter's value.
fn end_of_parameter(folded: &Folded<'_>, start: usize) -> usize {
    let text = &*folded.text;
    let limit = text.floor_char_boundary(start + MAX_VALUE_BYTES);
    let is_end = |offset: &usize| match text.as_bytes()[*offset] {
        b'&' | b'"' | b'\n' => true,
        b' ' => folded.spelling_length(*offset) == 1,
        _ => false,
    };
    (start..limit).find(is_end).unwrap_or(limit)
}

/// Returns the quoted items of the list that opens at `start`.
fn list_items(text: &str, start: usize) -> Vec<Range<usize>> {
    let mut items = Vec::new();
    let mut offset = start + 1;
    while items.len() < MAX_LIST_ITEMS
        && let Some(rest) = text.get(offset..)
        && let Some(item) = quoted(text, text.len() - skip_blanks(rest, b", \r\n").len())
    {
        offset = item.end + 1;
        items.push(item);
    }
    items
}

/// Returns where each item starts, in a YAML or Markdown list on the lines after `start`.
fn bullet_starts(text: &str, start: usize) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut rest = &text[start..];
    while starts.len() < MAX_LIST_ITEMS {
        let line = skip_blanks(rest, b" \r\n");
        let numbered = skip_blanks(line, b"0123456789").strip_prefix(". ");
        let Some(item) = numbered
            .or(line.strip_prefix("- "))
            .or(line.strip_prefix("* "))
        else {
            break;
        };
        let item = skip_blanks(item, b" *");
        starts.push(text.len() - item.len());
        let Some(line_length) = item.bytes().take(MAX_VALUE_BYTES).position(|b| b == b'\n') else {
            break;
        };
        rest = &item[line_length..];
        if rest.starts_with("\n\n") {
            break;
        }
    }
    starts
}

fn skip_blanks<'a>(text: &'a str, blanks: &[u8]) -> &'a str {
    let leading = text.bytes().take(RECORD_REACH_BYTES);
    &text[leading.take_while(|byte| blanks.contains(byte)).count()..]
}

/// Reads the keys near a field, as far as the braces or the block of lines around it.
fn record_around(text: &str, separator: usize) -> Record {
    let bytes = text.as_bytes();
    let mut record = Record::default();
    let indent = indent_at(bytes, separator);

    let mut depth = 0;
    for offset in (separator.saturating_sub(RECORD_REACH_BYTES)..separator).rev() {
        match bytes[offset] {
            b'}' => depth += 1,
            b'{' if depth > 0 => depth -= 1,
            b'{' => {
                record.parent = label_of_object(text, offset);
                break;
            }
            b':' if depth == 0
                && opens_block(bytes, offset)
                && indent_at(bytes, offset) < indent =>
            {
                record.parent = label_at(text, offset);
                break;
            }
            b':' | b'=' if depth == 0 => add_field(&mut record, text, offset),
            b'\n' if bytes[offset + 1] == b'\n' => break,
            _ => {}
        }
    }

    let mut depth = 0;
    for offset in separator + 1..bytes.len().min(separator + RECORD_REACH_BYTES) {
        match bytes[offset] {
            b'{' => depth += 1,
            b'}' if depth > 0 => depth -= 1,
            b'}' => break,
            b':' | b'=' if depth == 0 => add_field(&mut record, text, offset),
            b'\n' if bytes[offset - 1] == b'\n' => break,
            _ => {}
        }
    }
    record
}

/// Returns the label of the key that holds the object which opens here, or the list that it is in.
fn label_of_object(text: &str, open: usize) -> Option<Label> {
    let from = text.ceil_char_boundary(open.saturating_sub(LIST_REACH_BYTES));
    let mut before = text[from..open].trim_ascii_end();
    if before.ends_with("},") {
        let mut depth = 0;
        let list = before.bytes().rposition(|byte| {
            depth +=
                i32::from(matches!(byte, b'}' | b']')) - i32::from(matches!(byte, b'{' | b'['));
            depth < 0
        })?;
        before = &before[..=list];
    }
    let key = before.trim_end_matches([' ', '\n', '\r', '[']);
    key.strip_suffix([':', '=']).and_then(Label::of_key)
}

fn add_field(record: &mut Record, text: &str, separator: usize) {
    if let Some(label) = label_at(text, separator) {
        record.add_field(label, || {
            quoted(text, value_start(text, separator)).map_or("", |value| &text[value])
        });
    }
}

fn opens_block(bytes: &[u8], separator: usize) -> bool {
    matches!(bytes.get(separator + 1), Some(b'\n' | b'\r'))
}

/// Returns how deeply the line at this offset is indented. A list's dash counts as indentation.
fn indent_at(bytes: &[u8], offset: usize) -> usize {
    let before = &bytes[offset.saturating_sub(RECORD_REACH_BYTES)..offset];
    let line = before
        .rsplit(|byte| *byte == b'\n')
        .next()
        .unwrap_or(before);
    line.iter()
        .take_while(|byte| matches!(byte, b' ' | b'\t' | b'-'))
        .count()
}
