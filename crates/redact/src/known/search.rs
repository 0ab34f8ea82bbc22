//! Finds known values in a text, in any letter case and however their words are separated.

use std::hash::{BuildHasher, Hash, Hasher};

use super::key::{MAX_VALUE_BYTES, MIN_REGROUPED_BYTES, ValueKey, words};
use super::{KnownEntry, KnownSnapshot};
use crate::field::Date;
use crate::finding::{Detection, Detector};
use crate::fold::Folded;
use crate::scan::ByteClass;
use crate::script::{is_han, is_word_character};

/// The words of a value may have this much between them, as in `) 555` or `**, `.
const MAX_SEPARATOR_BYTES: usize = 4;

const ASCII_WORDS: ByteClass<3> = ByteClass([b'0'..=b'9', b'A'..=b'Z', b'a'..=b'z']);
/// The first bytes of the letters outside ASCII.
const LEADING_BYTES: ByteClass<1> = ByteClass([0xC3..=0xF4]);

impl KnownSnapshot<'_> {
    /// Returns a hash of the known values that may stand in the text, or `None` if none does. Two
    /// snapshots with the same hash mask the same parts of the text, and of any JSON string in it.
    pub fn hash_matches(self, text: &str) -> Option<u64> {
        let text = Folded::new(text).text;
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        let mut has_match = false;
        for start in self.candidates(&text) {
            if let Some(date) = self.date_around(&text, start) {
                date.range.hash(&mut hasher);
                has_match = true;
            }
            self.for_each_match_at(&text, start, |entry, end, _| {
                let facts = (entry.detector, entry.words, entry.is_ambiguous);
                (start, end, facts).hash(&mut hasher);
                has_match = true;
            });
        }
        has_match.then(|| hasher.finish())
    }

    /// Returns where the known values stand in a folded text, in order.
    pub(crate) fn find(self, text: &str) -> Vec<Detection> {
        let mut detections = Vec::<Detection>::new();
        for start in self.candidates(text) {
            let previous = detections.last_mut();
            if previous
                .as_ref()
                .is_some_and(|found| start < found.range.end)
            {
                continue;
            }
            let mut longest = None;
            self.for_each_match_at(text, start, |entry, end, words| {
                if entry.matches(&text[..start], &text[start..end], &text[end..], words) {
                    longest = Some(entry.detector.labelled_detection(start..end));
                }
            });
            let free_from = previous.as_ref().map_or(0, |found| found.range.end);
            let date = || {
                self.date_around(text, start)
                    .filter(|date| date.range.start >= free_from)
            };
            let Some(found) = longest.or_else(date) else {
                continue;
            };
            // A first and a last name that are known apart make one name.
            match previous {
                Some(previous)
                    if previous.detector == Detector::Person
                        && found.detector == Detector::Person
                        && &text[previous.range.end..start] == " " =>
                {
                    previous.range.end = found.range.end;
                }
                _ => detections.push(found),
            }
        }
        detections
    }

    /// Returns the offsets of the words that may start a known value, in order.
    fn candidates(self, text: &str) -> Vec<usize> {
        let mut starts = Vec::new();
        if self.version == 0 {
            return starts;
        }
        let bytes = text.as_bytes();
        let filter = &self.values.first_words;
        ASCII_WORDS.for_each_run_start(bytes, |start| {
            if filter.may_start_ascii(&bytes[start..]) {
                starts.push(start);
            }
        });
        if filter.has_non_ascii() {
            LEADING_BYTES.for_each_run_start(bytes, |start| {
                if filter.may_start_non_ascii(&text[start..]) {
                    starts.push(start);
                }
            });
            starts.sort();
        }
        starts
    }

    /// Returns the known birth date whose year is at this offset, however it is written.
    fn date_around(self, text: &str, year: usize) -> Option<Detection> {
        /// This is the length of "30th of September, ".
        const MAX_BYTES_BEFORE_YEAR: usize = 19;

        let bytes = text.as_bytes();
        if !matches!(
            bytes[year..],
            [b'1', b'9', b'0'..=b'9', b'0'..=b'9', ..] | [b'2', b'0', b'0'..=b'9', b'0'..=b'9', ..]
        ) {
            return None;
        }
        self.get(ValueKey::EMPTY.extended(&text[year..year + 4]))?;

        let starts_word = |start: &usize| {
            bytes[*start].is_ascii_alphanumeric()
                && !bytes[..*start]
                    .last()
                    .is_some_and(u8::is_ascii_alphanumeric)
        };
        let is_known = |form: String| {
            let entry = self.get(ValueKey::EMPTY.extended(&form)).flatten();
            entry.is_some_and(|entry| entry.detector == Detector::BirthDate)
        };
        let mut starts = (year.saturating_sub(MAX_BYTES_BEFORE_YEAR)..=year).filter(starts_word);
        starts.find_map(|start| {
            let date = Date::read(&text[start..]).filter(|date| start + date.length > year)?;
            let range = start..start + date.length;
            date.canonical_forms()
                .any(is_known)
                .then(|| Detector::BirthDate.labelled_detection(range))
        })
    }

    /// Calls `on_match` with each entry that has the letters and digits of the text from `start` on,
    /// the shortest first, and with its end and its count of words in the text.
    fn for_each_match_at(
        self,
        text: &str,
        start: usize,
        mut on_match: impl FnMut(KnownEntry, usize, usize),
    ) {
        if text[..start].ends_with(is_word_character) && !text[start..].starts_with(is_han) {
            return;
        }

        let mut key = ValueKey::EMPTY;
        let mut count = 0;
        let mut end = start;
        let mut misses = 0;
        for (skipped, word) in words(&text[start..]) {
            if skipped > MAX_SEPARATOR_BYTES || (count == 0 && skipped > 0) {
                break;
            }
            count += usize::from(count == 0 || skipped > 0);
            end += skipped + word.len();
            key = key.extended(word);

            let prefix = self.get(key);
            if let Some(Some(entry)) = prefix {
                on_match(entry, end, count);
            }
            // The value that is known as `miali` has no prefix at the capital in `MiaLi`.
            let is_inside_word =
                word.ends_with(is_word_character) && text[end..].starts_with(is_word_character);
            misses += usize::from(prefix.is_none());
            if (prefix.is_none() && (misses > 1 || !is_inside_word))
                || end - start >= MAX_VALUE_BYTES
            {
                break;
            }
        }
    }
}

impl KnownEntry {
    /// Returns whether a text with the entry's letters and digits is the value, given what is
    /// around it.
    fn matches(&self, before: &str, value: &str, after: &str, words: usize) -> bool {
        /// "May I" and "Will you" start questions.
        const SUBJECTS: [&str; 9] = [
            " I ", " you ", " we ", " it ", " the ", " this ", " that ", " my ", " there ",
        ];

        let is_number = value.ends_with(|c: char| c.is_ascii_digit());
        let is_long_number = is_number && value.len() >= MIN_REGROUPED_BYTES;
        // "There's a" is not Theresa, and 772.71 is not the postcode 77271.
        if words > usize::from(self.words) && !is_long_number {
            return false;
        }
        if is_number && !is_long_number && words == 1 && value.starts_with(char::is_numeric) {
            let is_in_figure =
                matches!(
                    before.as_bytes(),
                    [.., b'$'] | [.., b'0'..=b'9', b'.' | b',' | b'-' | b':']
                ) || matches!(after.as_bytes(), [b'.' | b',' | b':', b'0'..=b'9', ..]);
            return !is_in_figure && !after.starts_with(|c: char| c.is_ascii_alphabetic());
        }
        // Three capitals are more often a code, as MIA is an airport's.
        let is_code = value.len() <= 3 && value.bytes().all(|byte| byte.is_ascii_uppercase());
        if is_code {
            return false;
        }
        if !self.is_ambiguous {
            return true;
        }
        let is_date = matches!(after.as_bytes(), [b' ', b'0'..=b'9', ..]);
        let is_in_expression = matches!(before.as_bytes(), [.., b'a'..=b'z', b'.'])
            || matches!(after.as_bytes(), [b'(', ..] | [b'.', b'a'..=b'z', ..]);
        value.starts_with(char::is_uppercase)
            && !is_in_expression
            && !after.starts_with(is_word_character)
            && !is_date
            && !SUBJECTS.iter().any(|subject| after.starts_with(subject))
    }
}
