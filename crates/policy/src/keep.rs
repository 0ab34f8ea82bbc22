//! Why a turn keeps its text.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::Sampling;

const DEFAULT_SLOWER_THAN: Duration = Duration::from_secs(120);
const DEFAULT_COSTLIER_THAN_USD: f64 = 1.0;
const DEFAULT_REPEATED_TOOL_CALLS: u32 = 3;

// From the weakest reason to the strongest; a turn records its strongest. A policy can name only the anomalies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeepReason {
    #[serde(skip)]
    Sampled,
    Slow,
    Costly,
    Aborted,
    Loop,
    Unparseable,
    Refused,
    Truncated,
    ToolFailure,
    Timeout,
    Error,
    #[serde(skip)]
    HighRisk,
}

/// What one step, and its turn so far, show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// How the step fell short, by its outcome.
    pub shortfall: Option<KeepReason>,
    /// Whether structured output or a tool's arguments failed to parse.
    pub unparseable: bool,
    pub took: Duration,
    pub turn_cost_usd: f64,
    /// The most times that the turn has asked for one tool with the same arguments.
    pub tool_repeats: u32,
}

impl Signs {
    /// The strongest anomaly under one policy's settings.
    pub(crate) fn anomaly(&self, sampling: &Sampling) -> Option<KeepReason> {
        let slower_than = sampling.slower_than.map_or(DEFAULT_SLOWER_THAN, |limit| limit.0);
        let costlier_than = sampling.costlier_than_usd.map_or(DEFAULT_COSTLIER_THAN_USD, |limit| limit.0);
        let repeats = sampling.repeated_tool_calls.unwrap_or(DEFAULT_REPEATED_TOOL_CALLS);
        let anomalies = [
            self.shortfall,
            self.unparseable.then_some(KeepReason::Unparseable),
            (self.tool_repeats >= repeats).then_some(KeepReason::Loop),
            (self.turn_cost_usd > costlier_than).then_some(KeepReason::Costly),
            (self.took > slower_than).then_some(KeepReason::Slow),
        ];
        anomalies.into_iter().flatten().filter(|anomaly| !sampling.ignore.contains(anomaly)).max()
    }
}

impl KeepReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::Slow => "slow",
            Self::Costly => "costly",
            Self::Aborted => "aborted",
            Self::Loop => "loop",
            Self::Unparseable => "unparseable",
            Self::ToolFailure => "tool_failure",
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
