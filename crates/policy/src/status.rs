//! What the operator reports on a TracePolicy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far the policy is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TracePolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// How many running pods with a sidecar the policy selects.
    pub selected_pods: u32,
    /// How many of them have confirmed that they enforce this generation.
    pub enforcing_pods: u32,
    /// How full its fullest budget is, such as 82%.
    pub budget_used: Option<String>,
    /// Each budget's current window.
    pub budgets: Vec<BudgetStatus>,
    /// Accepted says whether the policy is valid; Enforced, whether every selected pod enforces it.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Spend against limit. Of a budget that is split, the part that has spent most.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    /// The budget's name.
    pub name: String,
    /// What has been spent in this window.
    pub spent: String,
    /// The limit and its window.
    pub limit: String,
    /// The one as a share of the other.
    pub percent: u32,
    /// Whether some call did not fit.
    pub exceeded: bool,
    /// The user, model or workload that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
    /// When the window ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<String>,
}

/// A standard Kubernetes condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Accepted or Enforced.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// The cause, as one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The generation that this condition describes.
    pub observed_generation: i64,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}
