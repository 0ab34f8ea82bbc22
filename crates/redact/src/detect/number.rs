//! Finds groups of digits that may form one number, and asks each numeric detector about them.

use std::ops::Range;

use super::{card, phone, position};
use crate::{Finding, Kind};

/// The shortest phone number and the longest card number.
const DIGITS: std::ops::RangeInclusive<usize> = 7..=19;
/// `+33 (0)1 84 17 61 18` has seven.
const MAX_GROUPS: usize = 8;

/// Consecutive groups of digits, such as `415-555-0123`, in their surrounding text.
pub(super) struct Number<'a> {
    text: &'a [u8],
    groups: &'a [Range<usize>],
    /// The digits alone, in ASCII.
    pub(super) digits: &'a [u8],
    /// The JSON key that the text stands under, or empty.
    pub(super) key: &'a str,
}

impl Number<'_> {
    pub(super) fn range(&self) -> Range<usize> {
        self.groups[0].start..self.groups[self.groups.len() - 1].end
    }

    pub(super) fn before(&self) -> &[u8] {
        &self.text[..self.range().start]
    }

    pub(super) fn after(&self) -> &[u8] {
        &self.text[self.range().end..]
    }

    pub(super) fn lengths(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        self.groups.iter().map(Range::len)
    }

    pub(super) fn grouped_as(&self, lengths: &[usize]) -> bool {
        self.lengths().eq(lengths.iter().copied())
    }

    pub(super) fn separators(&self) -> impl Iterator<Item = &[u8]> {
        self.groups.windows(2).map(|pair| &self.text[pair[0].end..pair[1].start])
    }

    /// Whether more digits stand a space away, as in a table of figures.
    pub(super) fn in_a_row(&self) -> bool {
        matches!(self.before(), [.., b'0'..=b'9', b' ']) || matches!(self.after(), [b' ', b'0'..=b'9', ..])
    }

    /// Whether a letter touches it, as inside a hash or an id.
    pub(super) fn in_a_word(&self) -> bool {
        [self.before().last(), self.after().first()].into_iter().flatten().any(u8::is_ascii_alphabetic)
    }
}

pub(super) fn find(text: &[u8], key: &str, found: &mut Vec<Finding>) {
    let mut at = 0;
    while let Some(skipped) = position(&text[at..], |byte| byte.is_ascii_digit()) {
        let (groups, count) = groups_from(text, at + skipped);
        let groups = &groups[..count];
        let finding = (1..=count).rev().find_map(|count| classify(text, &groups[..count], key));
        at = finding.as_ref().map_or(groups[0].end, |finding| finding.range.end);
        found.extend(finding);
    }
}

fn groups_from(text: &[u8], mut start: usize) -> ([Range<usize>; MAX_GROUPS], usize) {
    let mut groups = [const { 0..0 }; MAX_GROUPS];
    for count in 1..=MAX_GROUPS {
        let end = start + text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        groups[count - 1] = start..end;
        start = match text[end..] {
            [b' ' | b'-' | b'.' | b'(' | b')', b'0'..=b'9', ..] => end + 1,
            [b')', b' ' | b'-' | b'.', b'0'..=b'9', ..] | [b' ' | b'-', b'(', b'0'..=b'9', ..] => end + 2,
            [b' ', b'-', b' ', b'0'..=b'9', ..] => end + 3,
            _ => return (groups, count),
        };
    }
    (groups, MAX_GROUPS)
}

fn classify(text: &[u8], groups: &[Range<usize>], key: &str) -> Option<Finding> {
    let count: usize = groups.iter().map(Range::len).sum();
    if !DIGITS.contains(&count) {
        return None;
    }
    let mut digits = [0; *DIGITS.end()];
    for (slot, at) in digits.iter_mut().zip(groups.iter().cloned().flatten()) {
        *slot = text[at];
    }
    let number = Number { text, groups, digits: &digits[..count], key };
    // Only a space ends a number: `1.4111111111111111` is a decimal, not a 1 and a card.
    let joined_before = matches!(number.before(), [.., b'0'..=b'9', b'.' | b'-']);
    if joined_before || matches!(number.after(), [b'.' | b'-', b'0'..=b'9', ..]) {
        return None;
    }
    let international = number.before().ends_with(b"+").then(|| phone::locate(&number)).flatten();
    if international.is_none() && card::matches(&number) {
        return Some(Finding { kind: Kind::Card, range: number.range() });
    }
    international.or_else(|| phone::locate(&number)).map(|range| Finding { kind: Kind::Phone, range })
}
