//! Reproduces a turn. No I/O.
//!
//! A [`Bundle`] is made from a stored trace. A [`Player`] answers an agent's requests out of one, and
//! notes each [`Difference`] between what the agent asks now and what it asked then.

mod bundle;
mod difference;
mod live;
mod player;
mod recorded;
mod request;
mod wire;

pub use bundle::{Bundle, BundleError, Tier};
pub use difference::Difference;
pub use live::{Resend, Unsendable};
pub use player::{Played, Player};
pub use recorded::{Answer, Recorded};
pub use request::Request;
