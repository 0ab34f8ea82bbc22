//! Builds the compliance report from manifests alone. It says which workloads would be governed,
//! and how, if the manifests were applied.

use std::path::PathBuf;

use serde_json::{Value, json};
use tracekeep_policy::{Enrollment, Policy, Risk, missing_schemas};
use tracekeep_protocol::coverage::{COOPERATIVE, CoverageState, NO_POLICY, without_sidecar};
use tracekeep_protocol::report::Severity::{Error, Info, Warning};
use tracekeep_protocol::report::{Report, ReportFinding, ReportRow, ReportSection, Severity, row};

use crate::manifests::{Manifests, Workload};

const COVERAGE_NOTE: &str = "How each workload would stand. \
    A namespace whose manifest is not here is taken to have no labels.";
/// The coverage table has a column for each of these settings.
const COVERAGE_SETTINGS: [&str; 4] = [
    "sampling.percent",
    "retention.raw",
    "retention.redacted",
    "retention.facts",
];

struct PredictedCoverage<'a> {
    workload: &'a Workload,
    state: CoverageState,
    cause: String,
}

pub(super) fn report(manifests: &Manifests, paths: &[PathBuf]) -> Report {
    let coverage: Vec<_> = manifests
        .workloads
        .iter()
        .filter_map(|workload| predict_coverage(manifests, workload))
        .collect();

    let mut findings: Vec<_> = coverage.iter().filter_map(gap_finding).collect();
    findings.extend(manifest_findings(manifests));
    for policy in manifests.policies() {
        findings.extend(policy_findings(manifests, policy));
    }
    findings.sort();

    let coverage_rows = coverage
        .iter()
        .map(|predicted| coverage_row(manifests, predicted));
    let sections = vec![
        ReportSection::new(
            ["coverage", "Coverage", COVERAGE_NOTE],
            coverage_rows.collect(),
        ),
        ReportSection::new(
            ["high_risk", "High-risk routes", ""],
            manifests.policies().flat_map(high_risk_rows).collect(),
        ),
        ReportSection::new(
            ["budgets", "Budgets", ""],
            manifests.policies().flat_map(budget_rows).collect(),
        ),
    ];
    let paths: Vec<_> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    Report {
        about: row(json!({"manifests": paths})),
        findings,
        sections,
    }
}

/// Returns `None` for a workload that has no sidecar and is not expected to have one.
fn predict_coverage<'a>(
    manifests: &Manifests,
    workload: &'a Workload,
) -> Option<PredictedCoverage<'a>> {
    let policy = manifests.policy_for(workload);
    let enrollment = manifests.with_pod_labels(workload, |pod| {
        Enrollment::of(pod, policy.policies().iter())
    });
    let (state, cause) = if !matches!(enrollment, Enrollment::Required | Enrollment::OptedIn) {
        without_sidecar(enrollment, workload.agent_sign.as_deref())?
    } else if let Some(reason) = policy.plain_relay() {
        (
            CoverageState::PlainRelay,
            format!("The emergency switch is on: {reason}"),
        )
    } else if policy.policies().is_empty() {
        (CoverageState::NoPolicy, NO_POLICY.to_owned())
    } else if manifests.may_get_proxy_mode(workload) {
        (CoverageState::Cooperative, COOPERATIVE.to_owned())
    } else {
        (CoverageState::Governed, String::new())
    };
    Some(PredictedCoverage {
        workload,
        state,
        cause,
    })
}

fn finding(severity: Severity, kind: &str, subject: &str, message: &str) -> ReportFinding {
    ReportFinding {
        subject: subject.into(),
        message: message.into(),
        ..ReportFinding::new(severity, kind)
    }
}

fn gap_finding(predicted: &PredictedCoverage<'_>) -> Option<ReportFinding> {
    let PredictedCoverage {
        workload,
        state,
        cause,
    } = predicted;
    // The manifests do not say whether the cluster has the CNI plugin, so this fails no gate.
    let severity = match state {
        CoverageState::Cooperative => Info,
        _ => state.severity()?,
    };
    Some(ReportFinding {
        namespace: workload.namespace.clone(),
        fix: state.fix().to_owned(),
        ..finding(severity, state.name(), &workload.name, cause)
    })
}

fn manifest_findings(manifests: &Manifests) -> Vec<ReportFinding> {
    let mut findings = Vec::new();
    for invalid in &manifests.invalid {
        findings.push(finding(Error, "invalid", &invalid.file, &invalid.message));
    }
    for missing in missing_schemas(&manifests.resources) {
        findings.push(finding(
            Error,
            "missing_schema",
            &missing.manifest,
            &missing.message,
        ));
    }
    if manifests.policies().next().is_none() {
        findings.push(finding(
            Error,
            "no_data",
            "",
            "These files hold no valid policy.",
        ));
    }
    findings
}

fn policy_findings(manifests: &Manifests, policy: &Policy) -> Vec<ReportFinding> {
    let policy_finding = |severity, kind, message: &str| ReportFinding {
        namespace: policy.namespace.clone(),
        ..finding(severity, kind, &policy.title(), message)
    };
    let governs =
        |policy: &Policy, workload| manifests.with_pod_labels(workload, |pod| policy.governs(pod));
    let selected: Vec<_> = manifests
        .workloads
        .iter()
        .filter(|workload| governs(policy, workload))
        .collect();

    let mut findings = Vec::new();
    if !policy.is_cluster_wide() {
        let namespace_labels = manifests.namespace_labels(&policy.namespace);
        let floors = manifests.policies().filter(|floor| {
            floor.is_floor_for(policy, &namespace_labels)
                || (floor.is_cluster_wide()
                    && selected.iter().any(|workload| governs(floor, workload)))
        });
        for conflict in policy.conflicts_with_floors(floors) {
            findings.push(policy_finding(Warning, "overridden", &conflict));
        }
    }
    if selected.is_empty() {
        // Policies are often kept apart from the workloads, so this matters only if some are here.
        let has_workloads = manifests
            .workloads
            .iter()
            .any(|workload| workload.namespace == policy.namespace);
        let severity = if has_workloads { Warning } else { Info };
        findings.push(policy_finding(
            severity,
            "selects_nothing",
            "It selects no workload in these files.",
        ));
    }
    findings
}

fn coverage_row(manifests: &Manifests, predicted: &PredictedCoverage<'_>) -> ReportRow {
    let effective = manifests.policy_for(predicted.workload);
    let policy_names: Vec<_> = effective
        .policies()
        .iter()
        .map(|policy| &policy.name)
        .collect();
    let mut fields = row(json!({
        "namespace": predicted.workload.namespace,
        "workload": predicted.workload.name,
        "state": predicted.state,
        "policies": policy_names,
    }));
    let is_governed = !predicted.state.is_gap();
    for setting in effective.explain() {
        if COVERAGE_SETTINGS.contains(&&*setting.name) {
            let value = if is_governed {
                setting.value.into()
            } else {
                Value::Null
            };
            fields.insert(setting.name, value);
        }
    }
    fields
}

fn high_risk_rows(policy: &Policy) -> Vec<ReportRow> {
    let route_row = |route: Value, matcher: &str| {
        row(json!({
            "namespace": policy.namespace,
            "policy": policy.name,
            "route": route,
            "match": matcher,
        }))
    };
    let mut rows = Vec::new();
    for route in &policy.spec.routes {
        if route.risk == Some(Risk::High) {
            rows.push(route_row(
                json!(route.name),
                &json!(route.matcher).to_string(),
            ));
        }
    }
    for preset in &policy.spec.high_risk {
        rows.push(route_row(json!(preset), "a preset"));
    }
    rows
}

fn budget_rows(policy: &Policy) -> impl Iterator<Item = ReportRow> {
    policy.spec.budgets.iter().map(|budget| {
        let amount = budget.limit.unit().show(budget.limit.amount());
        row(json!({
            "namespace": policy.namespace,
            "policy": policy.name,
            "budget": budget.name,
            "limit": format!("{amount} per {}", budget.window.name()),
            "per": budget.per,
            "blocks": budget.blocks(),
        }))
    })
}
