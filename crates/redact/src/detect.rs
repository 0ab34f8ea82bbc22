//! The built-in detectors. Each reads folded text and takes time linear in its length.

mod card;
mod email;
mod number;
mod phone;

use crate::Finding;

/// Adds every identifier in `text`. `key` is the JSON key that the text stands under, or empty.
pub(crate) fn built_in(text: &str, key: &str, found: &mut Vec<Finding>) {
    email::find(text, found);
    number::find(text.as_bytes(), key, found);
}

/// Like `Iterator::position`, but tests whole blocks without branching so that it is vectorised.
pub(crate) fn position(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> Option<usize> {
    const BLOCK: usize = 32;
    let (blocks, _) = bytes.as_chunks::<BLOCK>();
    let clear = blocks.iter().take_while(|block| !block.iter().fold(false, |any, &byte| any | wanted(byte))).count();
    let start = clear * BLOCK;
    bytes[start..].iter().position(|&byte| wanted(byte)).map(|at| start + at)
}
