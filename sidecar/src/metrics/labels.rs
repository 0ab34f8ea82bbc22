//! The values of the metrics' labels that no other crate defines.

use tracekeep_genai::DenialReason;
use tracekeep_protocol::coverage::{CoverageState, observation};

/// Where spans are exported to. Its name is also that of its spool's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExportDestination {
    Store,
    Otlp,
    File,
}

impl ExportDestination {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Otlp => "otlp",
            Self::File => "file",
        }
    }
}

/// Why a connection is passed through unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassthroughReason {
    /// The server is not a known provider, and the policy does not name it.
    NoRoute,
    /// The same, but its name is like those of model servers.
    LikelyModel,
    NotHttp,
    /// The agent's client does not trust the pod's CA.
    CaRejected,
    /// The server asks for a client certificate.
    ClientCertificate,
    /// The policy has turned tracing off.
    PlainRelay,
}

impl PassthroughReason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NoRoute => observation::NO_ROUTE,
            Self::LikelyModel => observation::LIKELY_MODEL,
            Self::NotHttp => "not_http",
            Self::CaRejected => observation::CA_REJECTED,
            Self::ClientCertificate => observation::CLIENT_CERTIFICATE,
            Self::PlainRelay => CoverageState::PlainRelay.name(),
        }
    }
}

/// What became of a call that did not fit a budget or a rate limit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BudgetDecision {
    Denied(DenialReason),
    /// The call went ahead, because the budget only warns.
    Warned,
    /// The call went ahead, although the budget could not be checked.
    AllowedUnchecked,
}

impl BudgetDecision {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Denied(reason) => reason.name(),
            Self::Warned => "warned",
            Self::AllowedUnchecked => "allowed_unchecked",
        }
    }
}
