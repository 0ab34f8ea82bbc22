//! Finds and replaces personal data in text. No I/O.
//!
//! Only a [`Redactor`] can make a [`Redacted`] value, and the sidecar's exporters accept nothing
//! else, so text cannot leave a pod unscanned by mistake.

mod detect;
mod finding;
mod fold;
mod keys;
mod redactor;
mod schema;

pub use finding::{Counts, Finding, Kind};
pub use keys::is_credential_parameter;
pub use redactor::{Redacted, Redactor, Scrub, Scrubber};
pub use schema::Schema;
