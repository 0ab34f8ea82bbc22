//! Describes a recording that comes in many pieces by its type, size and hash.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde_json::{Value, json};

use crate::Part;

#[derive(Default)]
pub(super) struct Recording {
    mime_type: String,
    hasher: blake3::Hasher,
}

impl Recording {
    pub(super) fn push(&mut self, mime_type: &str, base64: &str) {
        // Google's SDKs write the alphabet for URLs.
        let bytes = STANDARD.decode(base64).or_else(|_| URL_SAFE.decode(base64));
        self.hasher.update(&bytes.unwrap_or_default());
        if self.mime_type.is_empty() {
            mime_type.clone_into(&mut self.mime_type);
        }
    }

    /// Returns the description, as the JSON of a [`Part`], and starts a new recording.
    pub(super) fn take(&mut self) -> Option<Value> {
        let Self { mime_type, hasher } = std::mem::take(self);
        (hasher.count() > 0).then(|| json!(Part::from_hasher(&mime_type, &hasher)))
    }
}
