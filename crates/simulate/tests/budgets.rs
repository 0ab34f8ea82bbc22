//! A simulation charges budgets for failed calls as the sidecar does.

use std::time::{Duration, UNIX_EPOCH};

use tracekeep_model::{Attributes, Operation, Outcome, Span, SpanKind, Text};
use tracekeep_policy::{EffectivePolicy, read_manifests};
use tracekeep_protocol::credential::Identity;
use tracekeep_simulate::{Proposal, SimulatedSpan, Simulation};

const ONE_CALL_A_DAY: &str = "
apiVersion: tracekeep.dev/v1alpha1
kind: TracePolicy
metadata: {name: checkout}
spec:
  budgets: [{name: daily, limit: {calls: 1}, window: Day}]
";

/// Returns a chat call that failed before any status came.
fn broken_call(number: u8, error_type: &'static str, policy: &EffectivePolicy) -> SimulatedSpan {
    let start = UNIX_EPOCH + Duration::from_secs(1_800_000_000 + u64::from(number) * 10);
    let attributes = Attributes {
        operation: Some(Operation::Chat),
        outcome: Some(Outcome::Error),
        error_type: Some(error_type.into()),
        http_method: Some("POST".into()),
        server_address: Some("api.openai.com".into()),
        request_model: Some("gpt-4o".into()),
        policy_hash: Some(Text::trusted(policy.hash())),
        ..Attributes::default()
    };
    SimulatedSpan {
        span: Span {
            trace_id: [number; 16],
            id: [number; 8],
            parent: None,
            name: String::new(),
            kind: SpanKind::Client,
            start,
            end: start + Duration::from_secs(1),
            attributes,
        },
        sender: Identity {
            cluster: "main".into(),
            namespace: "shop".into(),
            workload: "checkout".into(),
            pod: "checkout-0".into(),
        },
        keep_reason: None,
    }
}

#[test]
fn a_call_is_charged_if_its_connection_closed_but_not_if_it_never_opened() {
    for (error_type, denied) in [("connection_closed", Some(2)), ("connection_refused", None)] {
        let in_force = EffectivePolicy::default();
        let proposal = Proposal::new(read_manifests(ONE_CALL_A_DAY).unwrap(), [in_force.clone()]);
        let mut simulation = Simulation::new(proposal);
        for number in 1..=3 {
            simulation.add_span(&broken_call(number, error_type, &in_force));
        }

        let result = simulation.finish(Duration::from_secs(60));
        assert_eq!(result.calls, 3, "{error_type}");
        assert_eq!(
            result.proposed.denied.get("daily").copied(),
            denied,
            "{error_type}"
        );
    }
}

#[test]
fn a_route_denies_a_call_before_any_budget_counts_it() {
    let in_force = EffectivePolicy::default();
    let manifest = format!(
        "{ONE_CALL_A_DAY}  routes: [{{name: old, match: {{models: gpt-4o}}, action: Deny}}]"
    );
    let proposal = Proposal::new(read_manifests(&manifest).unwrap(), [in_force.clone()]);
    let mut simulation = Simulation::new(proposal);
    for number in 1..=3 {
        simulation.add_span(&broken_call(number, "connection_closed", &in_force));
    }
    let denied = simulation.finish(Duration::from_secs(60)).proposed.denied;
    assert_eq!(Vec::from_iter(denied), [("old".to_owned(), 3)]);
}
