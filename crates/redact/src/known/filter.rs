//! Rules out most of a text's words before any is looked up among the known values.

use crate::script::is_han;

/// A word is known to the filter by this many of its first bytes.
const HEAD_BYTES: usize = 8;
/// With this many bits for each head, one word in sixty-four passes by chance.
const BITS_PER_HEAD: usize = 64;
const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// A Bloom filter of the words that a known value may start with. It grows with their number.
#[derive(Default)]
pub(super) struct FirstWordFilter {
    heads: Vec<WordHead>,
    bits: Vec<u64>,
    has_non_ascii: bool,
}

/// The first bytes of a word, in which the case of ASCII letters makes no difference.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct WordHead(u64);

impl WordHead {
    /// Returns the head with more letters at its end, as far as they fit.
    pub(super) fn extended(self, letters: &str) -> Self {
        let used = HEAD_BYTES - self.0.leading_zeros() as usize / 8;
        let mut head = self.0;
        for (index, letter) in (used..HEAD_BYTES).zip(letters.bytes()) {
            head |= u64::from(letter.to_ascii_lowercase()) << (8 * index);
        }
        Self(head)
    }

    /// Reads the head of a text's first word, with no branch on its length. Returns `None` unless
    /// that is a letter and then small letters, unlike `MiaLi`, `rossi5980` and `José`.
    #[inline]
    fn of_plain_word(text: &[u8]) -> Option<Self> {
        let in_each_byte = |byte: u8| u64::from_le_bytes([byte; HEAD_BYTES]);
        let high_bits = in_each_byte(0x80);

        // The first letter is made small, and then the high bit is set in each byte that is not.
        let window: &[u8; HEAD_BYTES + 1] = text.first_chunk()?;
        let bytes = u64::from_le_bytes(*window.first_chunk()?) | 0x20;
        let low_bits = bytes & !high_bits;
        let is_before_a = !(low_bits + in_each_byte(0x80 - b'a'));
        let is_after_z = low_bits + in_each_byte(0x7F - b'z');
        let stops = (is_before_a | is_after_z | bytes) & high_bits;

        let length = stops.trailing_zeros() as usize / 8;
        let goes_on = (length < HEAD_BYTES) & GOES_ON[usize::from(window[length])];
        let first_stop = stops & stops.wrapping_neg();
        let word_bits = (first_stop >> 7).wrapping_sub(1);
        (!goes_on).then_some(Self(bytes & word_bits))
    }
}

/// Says which bytes may be part of a word.
const GOES_ON: [bool; 256] = {
    let mut table = [true; 256];
    let mut byte = 0_u8;
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric();
        byte += 1;
    }
    table
};

impl FirstWordFilter {
    pub(super) fn insert(&mut self, head: WordHead) {
        let [first, ..] = head.0.to_le_bytes();
        // A number is no plain word, so it is looked up in any case.
        if first.is_ascii_digit() {
            return;
        }
        self.has_non_ascii |= !first.is_ascii();
        self.heads.push(head);

        let mut unset = self.heads.len() - 1;
        let needed = (self.heads.len() * BITS_PER_HEAD).div_ceil(64);
        if needed > self.bits.len() {
            self.bits = vec![0; needed.next_power_of_two().max(64)];
            unset = 0;
        }
        for head in &self.heads[unset..] {
            let bit = self.bit(*head);
            self.bits[bit / 64] |= 1 << (bit % 64);
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&*self.bits) + self.heads.capacity() * size_of::<WordHead>()
    }

    pub(super) fn has_non_ascii(&self) -> bool {
        self.has_non_ascii
    }

    /// Returns false if no known value starts with the ASCII word at the text's start.
    #[inline]
    pub(super) fn may_start_ascii(&self, text: &[u8]) -> bool {
        WordHead::of_plain_word(text).is_none_or(|head| self.contains(head))
    }

    /// Does the same for a word in another script.
    #[inline]
    pub(super) fn may_start_non_ascii(&self, text: &str) -> bool {
        match text.chars().next() {
            Some(c) if is_han(c) => {
                self.contains(WordHead::default().extended(&text[..c.len_utf8()]))
            }
            _ => true,
        }
    }

    #[inline]
    fn contains(&self, head: WordHead) -> bool {
        let bit = self.bit(head);
        self.bits
            .get(bit / 64)
            .is_some_and(|bits| bits >> (bit % 64) & 1 == 1)
    }

    #[inline]
    fn bit(&self, head: WordHead) -> usize {
        let hash = head.0.wrapping_mul(MULTIPLIER) >> 32;
        ((hash * (self.bits.len() * 64) as u64) >> 32) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_is_read_at_once_has_the_head_that_it_has_letter_by_letter() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut word = random.alphabetic().to_string();
            word.extend((0..random.u8(..12)).map(|_| random.lowercase()));
            let stop = char::from(random.u8(..128));
            let text = format!("{word}{stop}{}", "z ".repeat(5));
            if stop.is_ascii_lowercase() {
                continue;
            }

            let is_plain = word.len() >= HEAD_BYTES || !stop.is_ascii_alphanumeric();
            let expected = is_plain.then(|| WordHead::default().extended(&word).0);
            let head = WordHead::of_plain_word(text.as_bytes());
            assert_eq!(head.map(|head| head.0), expected, "{text:?}");
        }
    }
}
