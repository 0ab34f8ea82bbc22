//! Makes a stream's request ask for token usage.

use tracekeep_genai::with_usage_option;

use crate::panics::catch_panic;
use crate::queue::BodyBuffer;

/// Edits a whole body so that it asks for usage. Returns its new length, or `None` if it is unchanged.
pub(super) fn ask_for_usage(buffer: &mut BodyBuffer) -> Option<usize> {
    let mut whole = Vec::with_capacity(buffer.len());
    buffer.read(|bytes| whole.extend_from_slice(bytes)).ok()?;
    let edited = catch_panic(|| with_usage_option(&whole))??;

    *buffer = buffer.empty_like();
    buffer.push(&edited);
    Some(edited.len())
}
