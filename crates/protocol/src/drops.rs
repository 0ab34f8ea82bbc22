//! The labels under which a sidecar counts what it loses, in its metrics and for the auditor.

/// What was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DroppedItem {
    Call,
    /// The text of one message.
    Message,
    /// The text of a turn that fell into the random sample, or a batch of such text.
    Sample,
    /// A batch with the text of high-risk or anomalous turns.
    Evidence,
    /// A batch of facts.
    Facts,
    /// The text of one span of a turn that was not yet kept.
    HeldText,
    /// The text of a turn that had ended, and could still have been recalled.
    HeldTurn,
    /// A turn that was ended before its time.
    LiveTurn,
    /// The text of a turn that the store asked for.
    RecalledTurn,
    RawText,
    /// The text of a span that was too large for an OTLP destination.
    OtlpText,
    /// A span that an OTLP destination refused, out of a batch that it took.
    OtlpSpan,
    /// A JSON-RPC response that came on an event stream.
    RpcResponse,
    /// An export of the agent's own spans.
    ReportedBatch,
    /// An evaluation result that the agent sent over OTLP.
    Evaluation,
    /// The receipt of a call through a gateway, which may then be counted twice.
    Receipt,
}

/// Why it was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DropReason {
    ContentBudget,
    Damaged,
    DiskError,
    HoldExpired,
    Invalid,
    Memory,
    NoKey,
    NoLongerHeld,
    NoStore,
    Overloaded,
    Panicked,
    RedactionFailed,
    Rejected,
    SealingFailed,
    SpoolFull,
    TooLarge,
    TurnTooLong,
    Unmatched,
    Unreachable,
    Unreadable,
}

impl DroppedItem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Message => "message",
            Self::Sample => "sample",
            Self::Evidence => "evidence",
            Self::Facts => "facts",
            Self::HeldText => "held_text",
            Self::HeldTurn => "held_turn",
            Self::LiveTurn => "live_turn",
            Self::RecalledTurn => "recalled_turn",
            Self::RawText => "raw_text",
            Self::OtlpText => "otlp_text",
            Self::OtlpSpan => "otlp_span",
            Self::RpcResponse => "answer",
            Self::ReportedBatch => "reported_batch",
            Self::Evaluation => "evaluation",
            Self::Receipt => "receipt",
        }
    }
}

impl DropReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::ContentBudget => "content_budget",
            Self::Damaged => "damaged",
            Self::DiskError => "disk_error",
            Self::HoldExpired => "hold_expired",
            Self::Invalid => "invalid",
            Self::Memory => "memory",
            Self::NoKey => "no_key",
            Self::NoLongerHeld => "no_longer_held",
            Self::NoStore => "no_store",
            Self::Overloaded => "overloaded",
            Self::Panicked => "panicked",
            Self::RedactionFailed => "redaction_failed",
            Self::Rejected => "rejected",
            Self::SealingFailed => "sealing_failed",
            Self::SpoolFull => "spool_full",
            Self::TooLarge => "too_large",
            Self::TurnTooLong => "turn_too_long",
            Self::Unmatched => "unmatched",
            Self::Unreachable => "unreachable",
            Self::Unreadable => "unreadable",
        }
    }
}
