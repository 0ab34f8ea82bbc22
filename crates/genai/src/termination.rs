//! Says how an HTTP exchange ended.

use crate::DenialReason;
use crate::billing::CONNECTION_CLOSED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    Complete,
    /// The agent closed the connection first.
    Aborted,
    /// The connection to the server failed. The label is the `error.type`.
    Broken(&'static str),
    /// The sidecar denied the call.
    Denied(DenialReason),
}

impl Termination {
    /// This is the only break that can come after the server has had the request.
    pub const CLOSED: Self = Self::Broken(CONNECTION_CLOSED);

    /// Returns true if the server's response came to its end, whether or not the agent got it.
    pub(crate) fn has_whole_response(self) -> bool {
        matches!(self, Self::Complete | Self::Denied(DenialReason::Tool))
    }
}
