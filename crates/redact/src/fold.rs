//! Undoes the spellings that would hide an identifier from the detectors: JSON escapes,
//! percent-encoding, full-width forms, typographic punctuation and colour codes.

use std::borrow::Cow;
use std::ops::Range;

use crate::scan::ByteClass;

/// The bytes that can start a spelling to undo. Those outside ASCII lead the UTF-8 forms of the
/// characters that [`ascii_equivalent`] knows.
const ESCAPE_STARTS: ByteClass<6> = ByteClass([
    b'\\'..=b'\\',
    b'%'..=b'%',
    0x1B..=0x1B,
    0xC2..=0xC2,
    0xE2..=0xE3,
    0xEF..=0xEF,
]);

/// A text in plain spelling, with the way back to offsets in the original.
pub(crate) struct Folded<'a> {
    pub(crate) text: Cow<'a, str>,
    anchors: Vec<OffsetAnchor>,
}

/// The offset just past a decoded character, in each of the two texts.
struct OffsetAnchor {
    folded: usize,
    original: usize,
}

/// A character, and how many bytes spelled it in the original text.
struct DecodedChar {
    plain: char,
    length: usize,
}

impl<'a> Folded<'a> {
    /// Folds the text. A text with nothing to undo is borrowed, not copied.
    pub(crate) fn new(original: &'a str) -> Self {
        let mut text = String::new();
        let mut anchors = Vec::new();
        let mut copied = 0;
        let mut offset = 0;
        let mut escapes = ESCAPE_STARTS.cursor(original.as_bytes());
        while let Some(escape) = escapes.next_from(offset) {
            offset = escape;
            let Some(decoded) = decode_first_char(&original[offset..]) else {
                offset += 1;
                continue;
            };
            text.reserve(original.len() - copied);
            text.push_str(&original[copied..offset]);
            text.push(decoded.plain);
            offset += decoded.length;
            copied = offset;
            anchors.push(OffsetAnchor {
                folded: text.len(),
                original: offset,
            });
        }

        let text = if anchors.is_empty() {
            Cow::Borrowed(original)
        } else {
            text.push_str(&original[copied..]);
            Cow::Owned(text)
        };
        Self { text, anchors }
    }

    /// Returns the range of the original text that a range of the folded text came from.
    pub(crate) fn original_range(&self, range: &Range<usize>) -> Range<usize> {
        self.original_offset(range.start)..self.original_offset(range.end)
    }

    /// Returns how many bytes of the original spelled the byte at `offset`. The more deeply a
    /// delimiter was escaped, the longer its spelling is.
    pub(crate) fn spelling_length(&self, offset: usize) -> usize {
        self.original_range(&(offset..offset + 1)).len()
    }

    fn original_offset(&self, offset: usize) -> usize {
        let passed = self
            .anchors
            .partition_point(|anchor| anchor.folded <= offset);
        match self.anchors[..passed].last() {
            Some(anchor) => anchor.original + offset - anchor.folded,
            None => offset,
        }
    }
}

impl DecodedChar {
    fn new(plain: char, length: usize) -> Self {
        Self { plain, length }
    }
}

/// Returns `None` if the text's first character stands for itself.
fn decode_first_char(text: &str) -> Option<DecodedChar> {
    match text.chars().next()? {
        '\\' => Some(decode_colour_code(text).unwrap_or_else(|| decode_json_escape(text))),
        '\u{1B}' => decode_colour_code(text),
        '%' => decode_percent_escape(text),
        wide => Some(DecodedChar::new(ascii_equivalent(wide)?, wide.len_utf8())),
    }
}

/// Reads a terminal's `ESC[32m` as a space, since its last letter would join the word after it.
fn decode_colour_code(text: &str) -> Option<DecodedChar> {
    let escape = text.trim_start_matches('\\');
    let code = ["\u{1B}[", "u001b[", "u001B["]
        .iter()
        .find_map(|start| escape.strip_prefix(start))?;
    let rest = code
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
        .strip_prefix('m')?;
    Some(DecodedChar::new(' ', text.len() - rest.len()))
}

/// JSON inside a string doubles its backslashes at each level, so a whole run starts one escape.
fn decode_json_escape(text: &str) -> DecodedChar {
    let rest = text.trim_start_matches('\\');
    let slashes = text.len() - rest.len();
    match rest.bytes().next() {
        Some(b'n' | b'r' | b'f') => DecodedChar::new('\n', slashes + 1),
        Some(b't') => DecodedChar::new('\t', slashes + 1),
        Some(literal @ (b'"' | b'/')) => DecodedChar::new(char::from(literal), slashes + 1),
        Some(b'u') if let Some(code) = rest.get(1..5).and_then(parse_hex) => {
            let spelled = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            DecodedChar::new(ascii_equivalent(spelled).unwrap_or(spelled), slashes + 5)
        }
        _ => DecodedChar::new('\\', slashes),
    }
}

fn decode_percent_escape(text: &str) -> Option<DecodedChar> {
    // A URL inside a URL is encoded twice, so that `%40` becomes `%2540`.
    let encoded_twice = text
        .strip_prefix("%25")
        .and_then(|rest| parse_hex(rest.get(..2)?));
    let (code, length) = match encoded_twice {
        Some(code) => (code, 5),
        None => (parse_hex(text.get(1..3)?)?, 3),
    };

    let plain = char::from_u32(code)
        .filter(char::is_ascii)
        .unwrap_or(char::REPLACEMENT_CHARACTER);
    // No encoder escapes a letter or a digit, so such a text is more likely "50%41…" than an escape.
    (!plain.is_ascii_alphanumeric()).then_some(DecodedChar::new(plain, length))
}

fn parse_hex(digits: &str) -> Option<u32> {
    digits
        .chars()
        .try_fold(0, |code, digit| Some(code * 16 + digit.to_digit(16)?))
}

/// Returns the ASCII form of a full-width character, or of a typographic space, quote or dash.
pub(crate) fn ascii_equivalent(wide: char) -> Option<char> {
    match wide {
        '\u{FF01}'..='\u{FF5E}' => char::from_u32(u32::from(wide) - 0xFEE0),
        '\u{A0}' | '\u{2007}'..='\u{200A}' | '\u{202F}' | '\u{3000}' => Some(' '),
        '\u{201C}' | '\u{201D}' => Some('"'),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        _ => None,
    }
}
