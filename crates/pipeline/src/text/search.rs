//! Searches for a mark with vector instructions, which `str::find` does not use for a string.

use memchr::memmem;

/// Returns the offset of each occurrence of the mark.
pub(crate) fn find_all<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = usize> {
    memmem::find_iter(text.as_bytes(), mark)
}

pub(crate) fn find_first(text: &str, mark: &str) -> Option<usize> {
    memmem::find(text.as_bytes(), mark.as_bytes())
}

/// Returns what follows the last occurrence of the mark, or else the whole text.
pub(crate) fn after_last<'a>(text: &'a str, mark: &str) -> &'a str {
    let last = find_all(text, mark).last();
    last.map_or(text, |start| &text[start + mark.len()..])
}
