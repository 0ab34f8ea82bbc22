//! Lists the reasons why a body cannot be read.

/// Says why a body could not be read in full. The body was relayed all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{}", self.name())]
pub enum UnreadableReason {
    TooLarge,
    Malformed,
    BadCompression,
    /// The sidecar had no memory to spare for a copy.
    Overloaded,
    /// The decoder panicked, which is a bug in Tracekeep.
    Panicked,
    /// The call may have cost something, in an API that no decoder knows.
    UnknownApi,
}

impl UnreadableReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::Malformed => "malformed",
            Self::BadCompression => "bad_compression",
            Self::Overloaded => "overloaded",
            Self::Panicked => "panicked",
            Self::UnknownApi => "unknown_api",
        }
    }
}
