//! Splits text into words, so that case, spacing, punctuation and escaping make no difference.

/// A word and the space around it seldom take more than this.
const BYTES_PER_WORD: usize = 24;
/// A word is read this many bytes at a time, so that most words take no branch on their length.
const CHUNK_BYTES: usize = 8;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A run of ASCII letters and digits, or one letter of another script, since some have no spaces.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    pub(crate) hash: u64,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

struct Words<'a> {
    text: &'a str,
    at: usize,
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = Word> {
    Words { text, at: 0 }
}

/// Returns the hashes of up to `count` words from the start of the text.
pub(crate) fn first_words(text: &str, count: usize) -> Vec<u64> {
    let start = head(text, 4 * count * BYTES_PER_WORD);
    let mut hashes = Vec::with_capacity(count);
    hashes.extend(words(start).take(count).map(|word| word.hash));
    hashes
}

/// Returns the hashes of up to `count` words from the end of the text.
pub(crate) fn last_words(text: &str, count: usize) -> Vec<u64> {
    let mut hashes = Vec::with_capacity(2 * count);
    // Half of the bytes nearly always have enough words.
    for bytes in [count * BYTES_PER_WORD / 2, count * BYTES_PER_WORD] {
        let end = tail(text, bytes);
        // The cut may have gone through the first word.
        let is_cut = end.len() < text.len();
        hashes.clear();
        hashes.extend(words(end).skip(is_cut.into()).map(|word| word.hash));
        if hashes.len() >= count || !is_cut {
            break;
        }
    }
    hashes.drain(..hashes.len().saturating_sub(count));
    hashes
}

/// Returns at most the first `bytes` of the text.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Returns at most the last `bytes` of the text.
pub(crate) fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

impl Iterator for Words<'_> {
    type Item = Word;

    fn next(&mut self) -> Option<Word> {
        loop {
            let start = self.at;
            let byte = *self.text.as_bytes().get(start)?;
            let hash = if byte.is_ascii_alphanumeric() {
                Some(self.read_ascii_word())
            } else if byte == b'\\' {
                self.read_escape().and_then(letter_hash)
            } else if byte.is_ascii() {
                self.at += 1;
                None
            } else {
                let character = self.text[start..].chars().next()?;
                self.at += character.len_utf8();
                letter_hash(character)
            };
            if let Some(hash) = hash {
                let end = self.at;
                return Some(Word { hash, start, end });
            }
        }
    }
}

impl Words<'_> {
    fn read_ascii_word(&mut self) -> u64 {
        let mut hash = 0;
        loop {
            let chunk = first_chunk(&self.text.as_bytes()[self.at..]);
            let stops = !alphanumeric_bits(chunk) & in_each_byte(0x80);
            let length = stops.trailing_zeros() as usize / 8;
            let first_stop = stops & stops.wrapping_neg();
            // Digits already have the bit that makes a letter small.
            let lower_case = (chunk | in_each_byte(0x20)) & (first_stop >> 7).wrapping_sub(1);
            hash = mix(hash, lower_case);
            self.at += length;
            if length < CHUNK_BYTES {
                return hash;
            }
        }
    }

    /// Steps over a backslash and its escape, and returns the character if it is spelled `\uXXXX`.
    fn read_escape(&mut self) -> Option<char> {
        self.at += 1;
        let rest = &self.text[self.at..];
        if rest.starts_with(['n', 'r', 't']) {
            self.at += 1;
            return None;
        }
        let digits = rest.strip_prefix('u')?.get(..4)?;
        let code = u32::from_str_radix(digits, 16).ok()?;
        self.at += 1 + digits.len();
        char::from_u32(code)
    }
}

fn letter_hash(character: char) -> Option<u64> {
    character
        .is_alphanumeric()
        .then(|| mix(GOLDEN_RATIO, character.into()))
}

fn mix(hash: u64, bytes: u64) -> u64 {
    (hash ^ bytes).wrapping_mul(GOLDEN_RATIO).rotate_left(32)
}

/// Returns the first bytes as one number, with zeros for those that are missing.
fn first_chunk(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(chunk) => u64::from_le_bytes(*chunk),
        None => bytes
            .iter()
            .rfold(0, |chunk, byte| chunk << 8 | u64::from(*byte)),
    }
}

/// Sets the high bit of each byte that is an ASCII letter or digit. The other bits mean nothing.
fn alphanumeric_bits(chunk: u64) -> u64 {
    let within = |bytes: u64, first: u8, last: u8| {
        (bytes + in_each_byte(0x80 - first)) & !(bytes + in_each_byte(0x7F - last))
    };
    let low_bits = chunk & in_each_byte(0x7F);
    (within(low_bits, b'0', b'9') | within(low_bits | in_each_byte(0x20), b'a', b'z')) & !chunk
}

const fn in_each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; CHUNK_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_and_punctuation_leave_the_words_the_same() {
        let plain = first_words("Order A-1\nwas 退款 😀 \"late\".", 16);
        let escaped = r#"{'order': 'a 1\\nWAS \u9000\u6b3e \ud83d\ude00 \"late\"'}"#;
        assert_eq!(plain.len(), 7);
        assert_eq!(first_words(escaped, 16), plain);
    }

    #[test]
    fn words_are_the_runs_of_letters_and_digits_in_any_case() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..random.u8(..40))
                .map(|_| match random.u8(..8) {
                    0 => char::from(random.u8(..128)),
                    _ => random.alphanumeric(),
                })
                .filter(|character| *character != '\\')
                .collect();
            let runs = text.split(|character: char| !character.is_ascii_alphanumeric());
            let runs: Vec<_> = runs.filter(|run| !run.is_empty()).collect();

            let found: Vec<_> = words(&text)
                .map(|word| &text[word.start..word.end])
                .collect();
            assert_eq!(found, runs);
            let respelled = runs.join(", ").to_uppercase();
            assert_eq!(first_words(&text, 40), first_words(&respelled, 40));
        }
    }

    #[test]
    fn the_last_words_of_a_long_text_are_whole() {
        let text = "interminable ".repeat(100) + "the end";
        assert_eq!(last_words(&text, 3), first_words("interminable the end", 3));
    }
}
