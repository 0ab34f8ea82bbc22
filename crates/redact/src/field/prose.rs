//! Finds the fields in sentences: "my date of birth is …", "passport no. …", "微信号是…".

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::clause::{is_one_time_code, label_before_remark, names_birthplace, speaks_of_birth};
use super::date::{Date, month_number};
use super::pair::quoted;
use super::{LabelledValue, MAX_VALUE_BYTES, Record};
use crate::finding::{Detection, Detector};
use crate::label::{Label, TrailingLabel};
use crate::scan::ByteClass;

const DIGITS: ByteClass<1> = ByteClass([b'0'..=b'9']);
const MAX_CONNECTORS: usize = 3;
/// In Chinese, these follow a birth date.
const BIRTH_ENDINGS: [&str; 4] = ["出生", "生的", "生人", "生,"];
/// The most letters before the first digit of a document's number, as in a British licence's.
const MAX_PREFIX_BYTES: usize = 12;

/// What comes right before a value that need not have a digit.
static INTRODUCERS: LazyLock<[Finder<'_>; 3]> =
    LazyLock::new(|| [" is ", "是", "微信"].map(Finder::new));

pub(super) fn find(text: &str, detections: &mut Vec<Detection>) {
    let introducers = if text.is_ascii() {
        &INTRODUCERS[..1]
    } else {
        &INTRODUCERS[..]
    };
    for introducer in introducers {
        for start in introducer.find_iter(text.as_bytes()) {
            detections.extend(find_after_introducer(
                text,
                start..start + introducer.needle().len(),
            ));
        }
    }

    let bytes = text.as_bytes();
    let mut offset = 0;
    let mut digits = DIGITS.cursor(bytes);
    while let Some(digit) = digits.next_from(offset) {
        let found = find_around_digit(text, digit)
            .or_else(|| find_corrected_date(text, digit, detections.last()?))
            .or_else(|| find_date_before_birth(text, digit));
        detections.extend(found);
        let is_in_number =
            |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'/');
        offset = digit + bytes[digit..].iter().take_while(is_in_number).count();
    }
}

fn find_after_introducer(text: &str, introducer: std::ops::Range<usize>) -> Option<Detection> {
    let mut start = introducer.end;
    let label = if &text[introducer.clone()] == "微信" {
        let rest = text[start..]
            .strip_prefix(['号', '號'])
            .unwrap_or(&text[start..]);
        start = text.len() - rest.len();
        Label::Handle
    } else {
        Label::of_key(&text[..introducer.start])?
    };
    // A number is found from its digits, and "the customer is …" is seldom followed by a name.
    let is_of_words = matches!(
        label,
        Label::PersonName | Label::Name | Label::Street | Label::Address | Label::Handle
    );
    if !is_of_words {
        return None;
    }

    let marks = text.as_bytes()[start..].iter().take(4);
    start += marks
        .take_while(|byte| matches!(byte, b' ' | b'*' | b'`'))
        .count();
    let field = match quoted(text, start) {
        Some(value) => LabelledValue::delimited(label, text, value),
        None => LabelledValue::open_ended(label, text, start),
    };
    field.judge(text, Record::default)
}

fn find_around_digit(text: &str, digit: usize) -> Option<Detection> {
    let start = value_start(text, digit);
    let before = &text[..start];
    // These are amounts, or values that have a key.
    if let [.., b'$' | b'=' | b':' | b'_'] | [.., b':', b' '] | [.., b':', b' ', b'"'] =
        before.as_bytes()
    {
        return None;
    }

    let judge = |label| LabelledValue::open_ended(label, text, start).judge(text, Record::default);
    let mut rest = before;
    let mut nearest_connector = None;
    for _ in 0..=MAX_CONNECTORS {
        rest = without_marks(rest);
        // A label on the line above must be all of that line, as on a form.
        let is_on_line_above = text[rest.len()..start].contains('\n');
        if is_on_line_above {
            let label = TrailingLabel::of(rest.trim_end_matches(':'))?;
            let is_whole_line = label.start == 0 || rest[..label.start].ends_with(['\n', '*', '"']);
            let is_numbered_item = matches!(text.as_bytes()[digit..], [_, b'.', b' ', ..]);
            return judge(label.label)
                .filter(|_| is_whole_line && label.label.is_personal() && !is_numbered_item);
        }
        if let Some(label) = Label::of_key(rest).filter(|_| !rest.ends_with(char::is_numeric)) {
            if introduces_number(label, rest, nearest_connector) {
                return judge(label);
            }
            break;
        }
        let Some(connector) = trailing_connector(rest) else {
            break;
        };
        nearest_connector = nearest_connector.or(Some(connector));
        rest = &rest[..rest.len() - connector.len()];
    }

    let value = &text[start..text.floor_char_boundary(start + MAX_VALUE_BYTES)];
    let is_stated = matches!(
        nearest_connector,
        Some("is" | "was" | "be" | "to" | "as" | "是" | "为")
    );
    let is_dated = nearest_connector == Some("on");
    if (is_stated || is_dated)
        && let Some(date) = Date::read(value)
        && ((is_stated && speaks_of_birth(rest)) || (is_dated && names_birthplace(rest)))
    {
        return Some(Detector::BirthDate.labelled_detection(start..start + date.length));
    }
    if is_one_time_code(rest, value) {
        return judge(Label::SecurityCode);
    }
    is_stated.then(|| judge(label_before_remark(rest)?))?
}

/// Finds the second date in "change my birth date from … to …".
fn find_corrected_date(text: &str, digit: usize, previous: &Detection) -> Option<Detection> {
    if previous.detector != Detector::BirthDate {
        return None;
    }
    let start = value_start(text, digit);
    if text.get(previous.range.end..start)? != " to " {
        return None;
    }
    let date = Date::read(&text[start..])?;
    Some(Detector::BirthDate.labelled_detection(start..start + date.length))
}

/// Finds "1988年3月4日出生".
fn find_date_before_birth(text: &str, digit: usize) -> Option<Detection> {
    text[digit..].get("1988".len()..)?.strip_prefix('年')?;
    let end = digit + Date::read(&text[digit..])?.length;
    let is_birth = BIRTH_ENDINGS
        .iter()
        .any(|ending| text[end..].starts_with(ending));
    is_birth.then(|| Detector::BirthDate.labelled_detection(digit..end))
}

/// Returns where the value with this digit starts: at the letters or the month in front of it.
fn value_start(text: &str, digit: usize) -> usize {
    let bytes = text.as_bytes();
    let letters_before = |end: usize| {
        let before = bytes[..end].iter().rev().take(MAX_PREFIX_BYTES);
        end - before.take_while(|byte| byte.is_ascii_alphabetic()).count()
    };
    match bytes[..digit] {
        [.., b'a'..=b'z' | b'A'..=b'Z'] => letters_before(digit),
        [.., b'A'..=b'Z', b'-'] => letters_before(digit - 1),
        [.., b'a'..=b'z' | b'A'..=b'Z', b' '] => {
            let start = letters_before(digit - 1);
            month_number(&text[start..digit - 1]).map_or(digit, |_| start)
        }
        _ => digit,
    }
}

fn introduces_number(label: Label, before: &str, connector: Option<&str>) -> bool {
    // The full stop of "no. 123" ends no sentence, but that of "Enter your PIN. 100 times …" does.
    let is_new_sentence = label != Label::BirthDate
        && before.ends_with('.')
        && !matches!(
            before.as_bytes(),
            [.., b' ', b'n' | b'N', b'o' | b'O', b'.']
        );
    match label {
        _ if is_new_sentence => false,
        // "Pin 13 to 100" and "an account of 100000" give none, while "born on" does.
        Label::BirthDate => true,
        // This is the option that makes a command quiet.
        Label::Handle if before.ends_with(" -qq") => false,
        // Their own detectors read the words in front of them.
        Label::Phone => false,
        Label::Ssn => before.ends_with("social"),
        Label::Street | Label::Address => matches!(connector, Some("to" | "as" | "be" | "为")),
        _ => {
            label.is_personal()
                && !matches!(connector, Some("on" | "of" | "from" | "the" | "," | "于"))
        }
    }
}

/// Takes off the spaces, line breaks, quotes and emphasis in front of a value.
fn without_marks(text: &str) -> &str {
    let marks = text.bytes().rev().take(6);
    &text[..text.len()
        - marks
            .take_while(|byte| {
                matches!(
                    byte,
                    b' ' | b'\n' | b'*' | b'`' | b'"' | b'\'' | b'(' | b'#'
                )
            })
            .count()]
}

/// Returns the last word of the text, if it is one that may stand between a label and its number.
fn trailing_connector(text: &str) -> Option<&str> {
    const MAX_CONNECTOR_BYTES: usize = 8;

    let last_bytes = text.bytes().rev().take(MAX_CONNECTOR_BYTES + 1);
    let letters = last_bytes
        .take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'\'')
        .count();
    let word = match letters {
        0 => &text[text.char_indices().next_back()?.0..],
        _ => &text[text.len() - letters..],
    };
    let is_connector = matches!(
        word,
        "is" | "was"
            | "are"
            | "be"
            | "should"
            | "would"
            | "to"
            | "as"
            | "on"
            | "of"
            | "from"
            | "the"
            | "it's"
            | "its"
            | "now"
            | "actually"
            | "-"
            | ","
            | "是"
            | "为"
            | "為"
            | "于"
            | "就"
    );
    // A state or a country may come before a document's number.
    let is_region = letters == 2 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    (is_connector || is_region).then_some(word)
}
