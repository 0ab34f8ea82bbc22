//! The keys of the Secret that the operator writes and the store mounts.

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA: &str = "ca.crt";
/// The public key that verifies sidecars' credentials.
pub const CREDENTIAL_KEY: &str = "credential.pub";
