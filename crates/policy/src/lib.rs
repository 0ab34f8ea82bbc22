//! TracePolicy: its types, how a manifest is checked, and how several policies merge into the one
//! that governs a pod. No I/O.

mod context;
mod duration;
mod effective;
mod glob;
mod keep;
mod manifest;
mod prices;
mod problem;
mod route;
mod selector;
mod shape;
mod spec;
mod status;

pub use context::{Field, Location};
pub use duration::Period;
pub use effective::{EffectivePolicy, Policy, Treatment};
pub use keep::KeepReason;
pub use manifest::{
    API_VERSION, GROUP, KIND, MAX_FILE_BYTES, Manifest, PRICE_LIST_KIND, VERSION, check_manifest, check_policy,
    check_price_list, read_manifests, schema_of,
};
pub use prices::{PriceList, PriceListSpec, TokenPrices};
pub use problem::{Problem, Problems};
pub use route::{Call, Content, Risk, Route};
pub use selector::{Labels, Selector};
pub use spec::TracePolicySpec;
pub use status::{Condition, TracePolicyStatus};
