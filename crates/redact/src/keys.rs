//! Compares keys however they are spelled.

/// A key in lower case and without separators, so that `card_holder` and `cardHolder` are equal. Its
/// bytes are stored last to first, since keys are compared by their endings.
#[derive(Clone, Debug, Hash)]
pub struct NormalizedKey(Vec<u8>);

/// The keys that lead to a value in JSON, outermost first. `None` matches any key.
pub(crate) type KeyPath = Vec<Option<NormalizedKey>>;

/// One of the JSON keys that lead to a value.
#[derive(Hash)]
pub(crate) struct PathSegment {
    pub(crate) written: String,
    pub(crate) key: NormalizedKey,
    /// The fields beside this one say that it holds secrets, as `kind: Secret` says of `data`.
    pub(crate) holds_secrets: bool,
}

impl NormalizedKey {
    /// Normalizes a key. Only the last part of `card[cvc]` or `card.cvc` counts.
    pub(crate) fn new(written: &str) -> Self {
        let letters = written
            .trim_end_matches(']')
            .bytes()
            .rev()
            .take_while(|byte| !matches!(byte, b'[' | b'.'))
            .filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        let mut key = Vec::with_capacity(written.len());
        key.extend(letters.map(|byte| byte.to_ascii_lowercase()));
        Self(key)
    }

    /// Normalizes a key that a schema lists. Returns `None` if it is empty or looks like a path.
    pub(crate) fn from_schema(written: &str) -> Option<Self> {
        let key = Self::new(written);
        let is_path = written.contains(['.', '[', ']', '*']);
        (!key.0.is_empty() && !is_path).then_some(key)
    }

    /// Returns whether this key, from a schema, matches one from a text. Chinese has no spaces, so a
    /// Chinese key also matches the end of a longer run.
    pub(crate) fn matches(&self, key: &Self) -> bool {
        key.0.starts_with(&self.0) && (key.0.len() == self.0.len() || !self.0.is_ascii())
    }

    pub(crate) fn is_listed_in(&self, listed: &[Self]) -> bool {
        listed.iter().any(|listed| listed.matches(self))
    }

    /// Returns whether more words in front of this key could make it one of the listed keys.
    pub(crate) fn is_ending_of_any(&self, listed: &[Self]) -> bool {
        !self.0.is_empty() && listed.iter().any(|listed| listed.0.starts_with(&self.0))
    }
}
