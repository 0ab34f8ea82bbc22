//! Walks the digits of a text once, and tries each numeric detector on them.

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};

use super::number::{Number, NumberContext};
use super::{card, iban, ip, national_id, phone};
use crate::finding::{Detection, Detector};
use crate::scan::ByteClass;

const DIGITS: ByteClass<1> = ByteClass([b'0'..=b'9']);
/// A number has from as many digits as the shortest phone number to as many as the longest card.
const DIGIT_COUNTS: RangeInclusive<usize> = 7..=19;
/// A phone number such as `+33 (0)1 84 17 61 18` has seven groups.
const MAX_GROUPS: usize = 8;
/// These join the numbers of a list, in prose or in JSON. A bare comma would join a CSV file's columns.
const LIST_LINKS: [&str; 8] = [", ", " or ", " and ", " / ", "、", "或", "\", \"", "\",\""];

pub(super) fn find(text: &str, key: &str, detections: &mut Vec<Detection>) {
    let bytes = text.as_bytes();
    national_id::mrz::find(bytes, detections);

    let mut offset = 0;
    let mut digits = DIGITS.cursor(bytes);
    while let Some(digit) = digits.next_from(offset) {
        let mut buffer = [const { 0..0 }; MAX_GROUPS];
        let groups = read_groups(bytes, digit, &mut buffer);
        let next_in_list = || continue_phone_list(text, detections.last()?, groups);
        match detect(text, groups, key).or_else(next_in_list) {
            Some(detection) => {
                offset = detection.range.end;
                detections.push(detection);
            }
            None => offset = groups[0].end,
        }
    }
}

/// A label covers a whole list, so a number that is joined to a phone number and is as long is one too.
fn continue_phone_list(
    text: &str,
    previous: &Detection,
    groups: &[Range<usize>],
) -> Option<Detection> {
    let range = groups[0].start..groups[groups.len() - 1].end;
    let link = text.get(previous.range.end..range.start)?;
    let is_next = previous.detector == Detector::Phone
        && previous.range.len() == range.len()
        && LIST_LINKS.contains(&link)
        && !text[range.end..].starts_with(|c: char| c.is_ascii_alphanumeric());
    is_next.then(|| Detector::Phone.detection(range))
}

/// Reads the groups of digits from `start`, for as long as separators join them.
fn read_groups<'a>(
    text: &[u8],
    mut start: usize,
    buffer: &'a mut [Range<usize>; MAX_GROUPS],
) -> &'a [Range<usize>] {
    for index in 0..MAX_GROUPS {
        let digits = text[start..].iter().take_while(|c| c.is_ascii_digit());
        let end = start + digits.count();
        buffer[index] = start..end;

        let separator_length = match text[end..] {
            [b' ' | b'-' | b'.' | b'(' | b')', b'0'..=b'9', ..] => 1,
            // Germany and its neighbours put a slash after an area code: `030/1234567`.
            [b'/', b'0'..=b'9', ..] if index == 0 && text[start] == b'0' && end - start > 2 => 1,
            [b')', b' ' | b'-' | b'.', b'0'..=b'9', ..] | [b' ' | b'-', b'(', b'0'..=b'9', ..] => 2,
            [b' ', b'-', b' ', b'0'..=b'9', ..] => 3,
            _ => return &buffer[..=index],
        };
        start = end + separator_length;
    }
    buffer
}

/// Returns the identifier that starts at the first group, preferring the one with the most groups.
fn detect(text: &str, groups: &[Range<usize>], key: &str) -> Option<Detection> {
    let start = groups[0].start;
    if let Some(range) = iban::locate(text.as_bytes(), start) {
        return Some(Detector::Iban.detection(range));
    }
    if let Some(range) = ip::locate_v4(text, start, key) {
        return Some(Detector::Ip.detection(range));
    }
    if let Some(range) = national_id::document::locate(text, start, key) {
        return Some(Detector::Document.detection(range));
    }
    let context = OnceCell::new();
    (1..=groups.len())
        .rev()
        .find_map(|count| detect_in_groups(text, &groups[..count], key, &context))
}

fn detect_in_groups(
    text: &str,
    groups: &[Range<usize>],
    key: &str,
    context: &OnceCell<NumberContext>,
) -> Option<Detection> {
    let count: usize = groups.iter().map(Range::len).sum();
    if !DIGIT_COUNTS.contains(&count) {
        return None;
    }

    let mut digits = [0; *DIGIT_COUNTS.end()];
    for (digit, offset) in digits.iter_mut().zip(groups.iter().cloned().flatten()) {
        *digit = text.as_bytes()[offset];
    }
    classify(&Number {
        text,
        groups,
        digits: &digits[..count],
        key,
        context,
    })
}

fn classify(number: &Number<'_>) -> Option<Detection> {
    // Only a space ends a number: `1.4111111111111111` is a decimal, not a 1 and a card.
    let is_fragment = matches!(number.before(), [.., b'0'..=b'9', b'.' | b'-'])
        || (matches!(number.after(), [b'.' | b'-', b'0'..=b'9', ..])
            && !number.has_zero_fraction());
    if is_fragment {
        return None;
    }

    // A plus sign outweighs a checksum, which a phone number may pass by chance.
    if number.before().ends_with(b"+")
        && let Some(range) = phone::locate(number)
    {
        return Some(Detector::Phone.detection(range));
    }
    if let Some(range) = national_id::locate_china_id(number) {
        return Some(Detector::ChinaId.detection(range));
    }
    if card::is_card(number) {
        return Some(Detector::Card.detection(number.range()));
    }
    if national_id::is_ssn(number) {
        return Some(Detector::Ssn.detection(number.range()));
    }
    phone::locate(number).map(|range| Detector::Phone.detection(range))
}
