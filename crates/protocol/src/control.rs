//! The stream between a sidecar and the operator: one HTTP/2 request, with lines of JSON both ways.

use serde::{Deserialize, Serialize};
use tracekeep_policy::EffectivePolicy;

pub const PATH: &str = "/v1/control";
/// The audience of the pod-bound token with which a sidecar opens the stream.
pub const AUDIENCE: &str = "tracekeep.dev";
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Operator to sidecar: at once, at every change, and before the credential runs out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// Rises along one stream.
    pub serial: u64,
    pub policy: EffectivePolicy,
    pub store: Option<StoreAccess>,
}

/// Sidecar to operator, once it enforces an update.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub serial: u64,
}

/// All that a client needs to reach a store.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreAccess {
    pub url: String,
    /// The CA of the store's certificate, as PEM.
    pub ca: String,
    pub token: String,
}

impl std::fmt::Debug for StoreAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoreAccess").field("url", &self.url).finish_non_exhaustive()
    }
}

/// One message as a line of the stream.
pub fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("control messages have only string keys") + "\n"
}
