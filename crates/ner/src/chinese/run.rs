//! Splits a text into its runs of Han characters.

use std::ops::Range;

use wide::u8x16;

use super::lexicon::Hanzi;

/// Every character of a run takes this many bytes in UTF-8.
const WIDTH: usize = 3;
/// Text with no punctuation is cut at this many characters, to bound the memory that reading it takes.
const LONGEST_RUN: usize = 4096;
/// Few runs are longer, so a buffer of this size seldom has to grow.
pub(super) const USUAL_RUN: usize = 32;
const LANES: usize = 16;

/// Han characters with nothing between them, and their place in the text.
pub(super) struct HanRun<'a> {
    text: &'a str,
    start: usize,
    pub(super) characters: &'a [Hanzi],
}

impl HanRun<'_> {
    pub(super) fn before(&self) -> &str {
        &self.text[..self.start]
    }

    pub(super) fn after(&self) -> &str {
        &self.text[self.start + self.characters.len() * WIDTH..]
    }

    /// Returns the run's characters, and the Han ones among this many on each side, in no order.
    pub(super) fn with_neighbours(&self, reach: usize) -> impl Iterator<Item = Hanzi> {
        let before = self.before().chars().rev().take(reach);
        let beside = before.chain(self.after().chars().take(reach));
        beside
            .filter_map(Hanzi::new)
            .chain(self.characters.iter().copied())
    }

    /// Returns where some of the run's characters are in the text.
    pub(super) fn byte_range(&self, characters: Range<usize>) -> Range<usize> {
        self.start + characters.start * WIDTH..self.start + characters.end * WIDTH
    }
}

pub(super) fn for_each(text: &str, mut on_run: impl FnMut(&HanRun<'_>)) {
    let mut characters = Vec::new();
    let mut start = 0;
    while let Some(skipped) = first_lead_byte(&text.as_bytes()[start..]) {
        start += skipped;
        characters.clear();
        characters.reserve(USUAL_RUN);
        let encoded = text.as_bytes()[start..].as_chunks::<WIDTH>().0;
        let run = encoded.iter().take(LONGEST_RUN);
        characters.extend(run.map_while(|&bytes| Hanzi::from_utf8(bytes)));
        if !characters.is_empty() {
            on_run(&HanRun {
                text,
                start,
                characters: &characters,
            });
        }
        start += characters.len().max(1) * WIDTH;
    }
}

/// Returns the offset of the first byte that could start a Han character.
fn first_lead_byte(bytes: &[u8]) -> Option<usize> {
    let is_lead = |byte: &u8| (0xE4..=0xE9).contains(byte);
    let has_lead = |block: &[u8; LANES]| {
        let lanes = u8x16::from_array(*block);
        let clamped = lanes.max(u8x16::splat(0xE4)).min(u8x16::splat(0xE9));
        clamped.simd_eq(lanes).to_bitmask() != 0
    };
    let blocks = bytes.as_chunks::<LANES>().0;
    let skipped = LANES * blocks.iter().take_while(|block| !has_lead(block)).count();
    Some(skipped + bytes[skipped..].iter().position(is_lead)?)
}
