//! Splits a value into words, and hashes them into the key under which it is known.

use crate::script::is_word_character;

/// No longer value is learnt, so that a search from one word reads no more than this.
pub(super) const MAX_VALUE_BYTES: usize = 160;
/// A number of this many digits is the same however it is grouped.
pub(super) const MIN_REGROUPED_BYTES: usize = 7;

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// A hash of some letters and digits in lower case, however they are split into words.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ValueKey(u64);

impl ValueKey {
    pub(super) const EMPTY: Self = Self(FNV_OFFSET);

    /// Returns the key with more letters or digits at its end.
    pub(super) fn extended(self, word: &str) -> Self {
        let add = |hash: u64, c: char| (hash ^ u64::from(c)).wrapping_mul(FNV_PRIME);
        if word.is_ascii() {
            let letters = word.bytes().map(|byte| byte.to_ascii_lowercase().into());
            Self(letters.fold(self.0, add))
        } else {
            Self(word.chars().flat_map(char::to_lowercase).fold(self.0, add))
        }
    }
}

/// Returns each word of a value, and how many bytes come before it.
pub(super) fn words(value: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = value;
    std::iter::from_fn(move || {
        let (skipped, word) = next_word(rest)?;
        rest = &rest[skipped + word.len()..];
        Some((skipped, word))
    })
}

/// Returns the next run of letters or of digits, and how many bytes come before it. A value may end
/// at each, as in `rossi5980`, `MiaLi` and after any Chinese character.
fn next_word(text: &str) -> Option<(usize, &str)> {
    let text = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    let skipped = text.find(char::is_alphanumeric)?;
    let rest = &text[skipped..];

    // Most words are a letter and then small letters, which need no decoding.
    let mut length = rest.chars().next()?.len_utf8();
    if rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
        length += rest[1..].bytes().take_while(u8::is_ascii_lowercase).count();
    }
    let mut previous = rest[..length].chars().next_back()?;
    for c in rest[length..].chars() {
        let goes_on = is_word_character(c)
            && is_word_character(previous)
            && c.is_numeric() == previous.is_numeric()
            && !(c.is_uppercase() && previous.is_lowercase());
        if !goes_on {
            break;
        }
        length += c.len_utf8();
        previous = c;
    }
    Some((skipped, &rest[..length]))
}
