//! TracePolicy: its types, how a manifest is checked, and how several policies merge into the one
//! that governs a pod. No I/O.

mod duration;
mod effective;
mod glob;
mod keep;
mod manifest;
mod problem;
mod route;
mod selector;
mod shape;
mod spec;
mod status;

pub use duration::Period;
pub use effective::{EffectivePolicy, Policy, Treatment};
pub use keep::KeepReason;
pub use manifest::{API_VERSION, GROUP, KIND, MAX_FILE_BYTES, VERSION, check_manifest, read_policies, schema_of};
pub use problem::{Problem, Problems};
pub use route::{Call, Content, Risk, Route};
pub use selector::{Labels, Selector};
pub use spec::TracePolicySpec;
pub use status::{Condition, TracePolicyStatus};
