//! Our kinds of manifest: their types, how one is checked, and how several policies merge into the
//! one that governs a pod. No I/O.

mod budget;
mod context;
mod date;
mod duration;
mod effective;
mod floor;
mod glob;
mod intake;
mod keep;
mod manifest;
mod policy;
mod preset;
mod prices;
mod problem;
mod redaction;
mod retention;
mod route;
mod selector;
mod shape;
mod spec;
mod status;

pub use budget::{Action, Budget, Interval, Per, RateLimit, Unit, WhenUnavailable, Window};
pub use context::{Field, Location};
pub use date::{DateOrder, read_lone_time, read_time};
pub use duration::Period;
pub use effective::{EffectivePolicy, Overridden, Setting, Treatment};
pub use floor::{Floor, PlainRelay};
pub use intake::{INJECT_LABEL, Intake, PodLabels};
pub use keep::{KeepReason, Signs};
pub use manifest::{
    API_VERSION, CLUSTER_KIND, ClusterWide, GROUP, KIND, MAX_FILE_BYTES, Manifest, PRICE_LIST_KIND, SCHEMA_KIND,
    VERSION, check_manifest, check_policy, cluster_policy_schema, missing_schemas, read_documents, read_manifests,
    schema_of,
};
pub use policy::Policy;
pub use prices::{PriceList, PriceListSpec, TokenPrices};
pub use problem::{Problem, Problems, suggest};
pub use redaction::{BUILT_IN_SCHEMAS, RedactionSchema, RedactionSchemaSpec};
pub use retention::Lifetimes;
pub use route::{Call, Content, Match, Risk, Route};
pub use selector::{Labels, Selector};
pub use spec::TracePolicySpec;
pub use status::{BudgetStatus, Condition, Coverage, Gap, LastGood, TracePolicyStatus};
