//! Assesses the coverage of a namespace's pods, and sums it up by workload.

use std::collections::BTreeMap;

use tracekeep_policy::Enrollment;
use tracekeep_protocol::coverage::{CoverageInterval, CoverageState};

use super::namespace::NamespaceIndex;
use super::pod::{NEVER_REPORTED, PodCoverage, PodEntry};
use super::state::IndexState;

/// Updates the coverage of each pod of a namespace, and returns whether any has changed.
pub(super) fn assess_pods(
    state: &mut IndexState,
    namespace: &str,
    sidecar_image: &str,
    now: i64,
) -> bool {
    let Some(entry) = state.namespaces.get_mut(namespace) else {
        return false;
    };
    // A pod that ended before it ever ran is in no watch event, so its report has to expire.
    entry
        .sidecars
        .retain(|uid, record| entry.pods.contains_key(uid) || !record.status.is_silent(now));

    // The pods are taken out while they are assessed, since that needs the rest of the state.
    let mut pods = std::mem::take(&mut entry.pods);
    let mut has_changed = false;
    for (uid, pod) in &mut pods {
        let enrollment = state.enrollment(namespace, &pod.labels);
        // A pod whose label has kept the webhook away may only be posing as one with a sidecar.
        let has_sidecar = enrollment != Enrollment::OptedOut
            && (pod.capture_mode().is_some() || state.sidecar_status(namespace, uid).is_some());
        let coverage = if has_sidecar {
            let desired = state.render(namespace, &pod.labels);
            pod.assess(
                state.sidecar_status(namespace, uid),
                &desired,
                sidecar_image,
                now,
            )
        } else {
            let agent_sign = state.agent_signs.get(uid).map(String::as_str);
            PodCoverage::without_sidecar(enrollment, agent_sign)
        };

        if !has_sidecar && pod.enrollment != Some(enrollment) {
            tracing::debug!(
                namespace,
                pod = pod.name,
                ?enrollment,
                "a pod runs with no sidecar"
            );
        }
        pod.enrollment = Some(enrollment);

        if pod.coverage != coverage {
            pod.coverage = coverage;
            has_changed = true;
            log_coverage(namespace, pod);
        }
    }
    state.namespace_mut(namespace).pods = pods;
    has_changed
}

fn log_coverage(namespace: &str, pod: &PodEntry) {
    if let Some(PodCoverage { state, cause }) = &pod.coverage {
        tracing::debug!(
            namespace,
            pod = pod.name,
            state = state.name(),
            cause,
            "a pod's coverage changed"
        );
    }
}

/// Returns an interval of no length for each state that some pods of a workload are in. A pod that
/// ended without reporting counts in this survey only.
pub(super) fn take_intervals(
    entry: &mut NamespaceIndex,
    namespace: &str,
    now: i64,
) -> Vec<CoverageInterval> {
    let mut intervals = BTreeMap::new();
    let mut count_pod = |workload: &str, coverage: &PodCoverage, capture_mode: Option<&str>| {
        let key = (workload.to_owned(), coverage.state);
        let interval = intervals.entry(key).or_insert_with(|| CoverageInterval {
            namespace: namespace.to_owned(),
            workload: workload.to_owned(),
            state: coverage.state,
            cause: coverage.cause.clone(),
            capture: capture_mode.unwrap_or_default().to_owned(),
            pods: 0,
            since: now,
            until: now,
        });
        interval.pods += 1;
    };

    for pod in entry.pods.values() {
        if let Some(coverage) = &pod.coverage {
            count_pod(&pod.workload, coverage, pod.capture_mode());
        }
    }
    for workload in std::mem::take(&mut entry.ended_unreported) {
        count_pod(
            &workload,
            &PodCoverage::new(CoverageState::Stale, NEVER_REPORTED),
            None,
        );
    }
    intervals.into_values().collect()
}
