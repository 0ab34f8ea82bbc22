//! One running pod in the index, and how its coverage is assessed.

use kube::api::ObjectMeta;
use tracekeep_policy::{Enrollment, Labels};
use tracekeep_protocol::coverage::{
    COOPERATIVE, CoverageState, NO_POLICY, observation, without_sidecar,
};

use super::policy::RenderedPolicy;
use super::sidecar::SidecarStatus;
use crate::names::{IMAGE_ANNOTATION, INJECTED_LABEL};
use crate::workload;

/// A sidecar may lag this long, as it does while it starts or finds another replica, before it is stale.
const GRACE_SECONDS: i64 = 20;
/// A sidecar reports before its pod runs, and another replica passes that on well within this time.
const FIRST_REPORT_SECONDS: i64 = 6;
const PROXY_MODE: &str = "proxy";
const MAX_NAMED_HOSTS: usize = 3;
pub(super) const NEVER_REPORTED: &str = "No sidecar has reported from it.";

/// A pod's coverage state, with its cause as a sentence. The greater of two is the worse.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodCoverage {
    pub(super) state: CoverageState,
    pub(super) cause: String,
}

impl PodCoverage {
    pub(super) fn new(state: CoverageState, cause: impl Into<String>) -> Self {
        Self {
            state,
            cause: cause.into(),
        }
    }

    /// Returns the coverage of a pod that has no sidecar, or `None` if it need not have one.
    pub(super) fn without_sidecar(
        enrollment: Enrollment,
        agent_sign: Option<&str>,
    ) -> Option<Self> {
        without_sidecar(enrollment, agent_sign).map(|(state, cause)| Self::new(state, cause))
    }
}

#[derive(Default)]
pub(super) struct PodEntry {
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) workload: String,
    sidecar_image: Option<String>,
    lagging_since: Option<i64>,
    /// A pod that ends while this is set was never governed, however briefly it ran.
    pub(super) is_first_report_overdue: bool,
    /// Whether the pod was meant to have a sidecar at the last survey, if there has been one.
    pub(super) enrollment: Option<Enrollment>,
    /// The result of the last survey. It is `None` for a pod that needs no sidecar or has only just started.
    pub(super) coverage: Option<PodCoverage>,
}

impl PodEntry {
    pub(super) fn set_metadata(&mut self, metadata: &ObjectMeta) {
        let annotations = metadata.annotations.as_ref();
        self.name = metadata.name.clone().unwrap_or_default();
        self.labels = metadata.labels.clone().unwrap_or_default();
        self.workload = workload::name(metadata);
        self.sidecar_image = annotations
            .and_then(|all| all.get(IMAGE_ANNOTATION))
            .cloned();
    }

    /// Returns the pod's capture mode, if its labels say that it has a sidecar.
    pub(super) fn capture_mode(&self) -> Option<&str> {
        self.labels.get(INJECTED_LABEL).map(String::as_str)
    }

    /// Returns whether nothing is known to make the pod's clients use its sidecar.
    pub(super) fn is_cooperative(&self) -> bool {
        self.capture_mode().is_none_or(|mode| mode == PROXY_MODE)
    }

    /// Assesses a pod that has a sidecar. `desired` and `desired_image` are what a new pod would get.
    /// Returns `None` while its first report may still be on its way.
    pub(super) fn assess(
        &mut self,
        status: Option<&SidecarStatus>,
        desired: &RenderedPolicy,
        desired_image: &str,
        now: i64,
    ) -> Option<PodCoverage> {
        let lag = lag_cause(status, desired, now);
        if lag.is_some() {
            self.lagging_since.get_or_insert(now);
        } else {
            self.lagging_since = None;
        }
        self.is_first_report_overdue =
            status.is_none() && self.has_lagged_for(FIRST_REPORT_SECONDS, now);
        let is_stale = self.has_lagged_for(GRACE_SECONDS, now);
        if status.is_none() && !is_stale {
            return None;
        }

        let mut findings = vec![PodCoverage::new(CoverageState::Governed, "")];
        if self.is_cooperative() {
            findings.push(PodCoverage::new(CoverageState::Cooperative, COOPERATIVE));
        }
        if let Some(gap) = status.and_then(observed_gap) {
            findings.push(gap);
        }
        if let Some(reason) = &desired.plain_relay_reason {
            let cause = format!("The emergency switch is on: {reason}");
            findings.push(PodCoverage::new(CoverageState::PlainRelay, cause));
        }
        if is_stale && let Some(cause) = lag {
            findings.push(PodCoverage::new(CoverageState::Stale, cause));
        }
        if let Some(image) = &self.sidecar_image
            && image != desired_image
        {
            findings.push(PodCoverage::new(
                CoverageState::OldSidecar,
                format!("It runs {image}."),
            ));
        }
        if !desired.has_policy {
            findings.push(PodCoverage::new(CoverageState::NoPolicy, NO_POLICY));
        }
        findings.into_iter().max()
    }

    fn has_lagged_for(&self, seconds: i64, now: i64) -> bool {
        self.lagging_since
            .is_some_and(|since| since + seconds <= now)
    }
}

/// Returns why a sidecar is behind, or `None` if it is up to date.
fn lag_cause(
    status: Option<&SidecarStatus>,
    desired: &RenderedPolicy,
    now: i64,
) -> Option<&'static str> {
    match status {
        None => Some(NEVER_REPORTED),
        Some(status) if status.is_silent(now) => Some("Its sidecar has fallen silent."),
        Some(status) if status.cannot_export => Some("Its sidecar cannot reach the store."),
        Some(status) if status.enforced != desired.versions => {
            Some("Its sidecar enforces an older policy.")
        }
        Some(_) => None,
    }
}

/// Returns the worst gap in capture that the sidecar itself has seen.
fn observed_gap(status: &SidecarStatus) -> Option<PodCoverage> {
    if let Some(hosts) = observed_hosts(status, observation::BYPASSED, observation::WEB) {
        let cause = format!("Connections to {hosts} went around the sidecar.");
        return Some(PodCoverage::new(CoverageState::Bypassed, cause));
    }

    let hosts = observed_hosts(status, observation::CA_REJECTED, "")?;
    let cause = format!("A client of {hosts} does not trust the pod's CA.");
    Some(PodCoverage::new(CoverageState::FailingTls, cause))
}

/// Lists the first few hosts that were observed with this kind and reason, if there are any.
fn observed_hosts(status: &SidecarStatus, kind: &'static str, reason: &str) -> Option<String> {
    let hosts: Vec<_> = status
        .observations_of(kind)
        .filter(|observation| observation.reason == reason)
        .take(MAX_NAMED_HOSTS)
        .map(|observation| observation.subject.as_str())
        .collect();
    (!hosts.is_empty()).then(|| hosts.join(", "))
}
