//! The keys of the Secret that the operator writes and the store mounts.

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA: &str = "ca.crt";
/// From which the store derives its own keys. It is made once, and never replaced.
pub const MASTER_KEY: &str = "master.key";
/// With which Prometheus reads the store's metrics.
pub const METRICS_TOKEN: &str = "metrics.token";
/// The public keys that may sign this cluster's credentials, one a line.
pub const CREDENTIAL_KEYS: &str = "credential.pub";
