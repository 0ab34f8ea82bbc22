//! Looks for classes of bytes a block at a time, with the vector instructions that every x86-64 and
//! arm64 processor has.

use std::ops::{Range, RangeInclusive};

use wide::u8x16;

const LANES: usize = 16;
/// A block has a bit in a `u64` for each byte. The larger it is, the fewer branches are mispredicted.
const BLOCK: usize = 64;

/// A set of bytes. It must not contain zero, which pads the last block of a text.
pub(crate) struct ByteClass<const N: usize>(pub(crate) [RangeInclusive<u8>; N]);

/// Goes forwards through the bytes of a text that are in a class, and classifies each block once.
pub(crate) struct ByteCursor<'a, const N: usize> {
    class: ByteClass<N>,
    bytes: &'a [u8],
    block_start: usize,
    mask: u64,
}

impl<const N: usize> ByteClass<N> {
    #[inline(always)]
    pub(crate) fn cursor(self, bytes: &[u8]) -> ByteCursor<'_, N> {
        ByteCursor {
            mask: self.mask(bytes),
            class: self,
            bytes,
            block_start: 0,
        }
    }

    /// Calls `on_run` with each unbroken run of at least `min_length` bytes of the class, which must
    /// be over sixteen.
    #[inline(always)]
    pub(crate) fn for_each_long_run(
        &self,
        bytes: &[u8],
        min_length: usize,
        mut on_run: impl FnMut(Range<usize>),
    ) {
        // Blocks overlap, so that sixteen bytes in a row lie whole in one of them.
        let mut offset = 0;
        while offset + min_length <= bytes.len() {
            let mask = self.mask(&bytes[offset..]);
            let sixteen_in_a_row = [1, 2, 4, 8]
                .iter()
                .fold(mask, |run, shift| run & run >> shift);
            if sixteen_in_a_row == 0 {
                offset += BLOCK - LANES;
                continue;
            }
            let start = offset + sixteen_in_a_row.trailing_zeros() as usize;
            offset = start + self.run_length(&bytes[start..]);
            if offset - start >= min_length {
                on_run(start..offset);
            }
        }
    }

    /// Calls `on_start` with the offset at which each run of bytes of the class starts.
    #[inline(always)]
    pub(crate) fn for_each_run_start(&self, bytes: &[u8], mut on_start: impl FnMut(usize)) {
        let mut carry = 0;
        for offset in (0..bytes.len()).step_by(BLOCK) {
            let mask = self.mask(&bytes[offset..]);
            let mut starts = mask & !(mask << 1 | carry);
            carry = mask >> (BLOCK - 1);
            while starts != 0 {
                on_start(offset + starts.trailing_zeros() as usize);
                starts &= starts - 1;
            }
        }
    }

    #[inline(always)]
    fn run_length(&self, bytes: &[u8]) -> usize {
        let mut length = 0;
        loop {
            let ones = self.mask(&bytes[length..]).trailing_ones() as usize;
            length += ones;
            if ones < BLOCK {
                return length;
            }
        }
    }

    /// Returns a bit for each byte of the first block, which is set if the byte is in the class.
    #[inline(always)]
    fn mask(&self, bytes: &[u8]) -> u64 {
        let block = match bytes.first_chunk() {
            Some(block) => block,
            None => &padded(bytes),
        };
        let (quarters, _) = block.as_chunks::<LANES>();
        let bits = |index: usize| self.lane_mask(quarters[index]) << (index * LANES);
        bits(0) | bits(1) | bits(2) | bits(3)
    }

    #[inline(always)]
    fn lane_mask(&self, lanes: [u8; LANES]) -> u64 {
        let lanes = u8x16::from_array(lanes);
        let mut any = u8x16::splat(0);
        for range in &self.0 {
            let first = u8x16::splat(*range.start());
            let last = u8x16::splat(*range.end());
            any |= lanes.max(first).min(last).simd_eq(lanes);
        }
        any.to_bitmask().into()
    }
}

impl<const N: usize> ByteCursor<'_, N> {
    /// Returns the offset of the first byte of the class at or after `from`, which must never fall.
    #[inline(always)]
    pub(crate) fn next_from(&mut self, from: usize) -> Option<usize> {
        let passed = from.saturating_sub(self.block_start);
        if passed < BLOCK {
            self.mask &= u64::MAX << passed;
        } else {
            self.mask = 0;
        }
        while self.mask == 0 {
            self.block_start = from.max(self.block_start + BLOCK);
            self.mask = self.class.mask(self.bytes.get(self.block_start..)?);
        }
        Some(self.block_start + self.mask.trailing_zeros() as usize)
    }
}

fn padded(bytes: &[u8]) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    block[..bytes.len()].copy_from_slice(bytes);
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_by_blocks_finds_what_a_scan_by_bytes_finds() {
        const CLASS: ByteClass<2> = ByteClass([b'0'..=b'9', 0xE2..=0xE2]);
        let is_in_class = |byte: &u8| CLASS.0.iter().any(|range| range.contains(byte));
        let mut random = fastrand::Rng::with_seed(1);

        for _ in 0..2000 {
            let mut bytes = Vec::new();
            for _ in 0..random.u8(..12) {
                let byte = b"/09:\xE2\xE3"[random.usize(..6)];
                bytes.extend(std::iter::repeat_n(byte, random.usize(..70)));
            }
            let mut cursor = CLASS.cursor(&bytes);
            let mut from = 0;
            while from <= bytes.len() {
                let expected = (from..bytes.len()).find(|at| is_in_class(&bytes[*at]));
                assert_eq!(cursor.next_from(from), expected);
                from = expected.unwrap_or(bytes.len()) + random.usize(1..100);
            }

            let expected: Vec<_> = bytes
                .split(|byte| !is_in_class(byte))
                .filter(|run| run.len() >= 17)
                .collect();
            let mut runs = Vec::new();
            CLASS.for_each_long_run(&bytes, 17, |run| runs.push(&bytes[run]));
            assert_eq!(runs, expected);

            let is_start =
                |at: &usize| is_in_class(&bytes[*at]) && (*at == 0 || !is_in_class(&bytes[at - 1]));
            let mut starts = Vec::new();
            CLASS.for_each_run_start(&bytes, |start| starts.push(start));
            assert_eq!(starts, Vec::from_iter((0..bytes.len()).filter(is_start)));
        }
    }
}
