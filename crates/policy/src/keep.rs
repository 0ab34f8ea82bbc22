//! Why a turn keeps its text.

/// Ordered from the weakest reason to the strongest; a turn records its strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KeepReason {
    Sampled,
    Slow,
    Aborted,
    Refused,
    Truncated,
    Timeout,
    Error,
    HighRisk,
}

impl KeepReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::Slow => "slow",
            Self::Aborted => "aborted",
            Self::Refused => "refused",
            Self::Truncated => "truncated",
            Self::Timeout => "timeout",
            Self::Error => "error",
            Self::HighRisk => "high_risk",
        }
    }
}

/// Decides from the trace id alone, so that every pod that sees the trace agrees. W3C Trace Context
/// promises randomness only in the id's last seven bytes.
pub(crate) fn is_sampled(trace_id: &[u8; 16], percent: f64) -> bool {
    const VALUES: u128 = 1 << 56;
    u128::from_be_bytes(*trace_id) % VALUES < (percent / 100.0 * VALUES as f64) as u128
}
