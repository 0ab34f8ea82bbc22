//! Scenarios for denials, gateways, and agents that nothing governs.

use serde_json::{Value, json};
use tracekeep_tests::{eventually, wait_until};

use crate::cluster::{
    agent_log, apply, audit, cluster_policy, create_namespace, get, kubectl, pod, row, run_job,
    wait_for_object,
};
use crate::compliance::lines;
use crate::installation::{Installation, WORLD};

async fn wait_for_finding(namespace: &str, expected: &str) {
    wait_until(expected, async || {
        let report = audit(&["-n", namespace]).await;
        let findings = lines(&report["findings"], &["kind", "message"]);
        findings.iter().any(|finding| finding.contains(expected))
    })
    .await;
}

pub(crate) async fn a_floors_allow_list_holds_in_both_capture_modes(installation: &Installation) {
    const DENIED: &str = "e2e-denied";
    create_namespace(
        DENIED,
        json!({"tracekeep.dev/inject": "enabled", "allow-list": "on"}),
    )
    .await;
    let routes = json!([
        {"name": "approved", "match": {"hosts": "api.openai.com", "models": "gpt-4o"}},
        {"name": "the-rest", "match": {"hosts": "*"}, "action": "Deny"},
    ]);
    let floor =
        json!({"namespaceSelector": {"matchLabels": {"allow-list": "on"}}, "routes": routes});
    apply(WORLD, cluster_policy("allow-list", &floor)).await;
    let loosening = json!({
        "apiVersion": "tracekeep.dev/v1alpha1",
        "kind": "TracePolicy",
        "metadata": {"name": "anything"},
        "spec": {"routes": [{"name": "all", "match": {"hosts": "*"}, "action": "Allow"}]},
    });
    apply(DENIED, loosening).await;

    for mode in ["redirect", "proxy"] {
        let template = installation.agent(&["/app/probe.py", "meet_denials"]);
        let mut manifest = pod(mode, &template);
        manifest["metadata"]["annotations"]["tracekeep.dev/capture"] = mode.into();
        apply(DENIED, manifest).await;
    }
    for mode in ["redirect", "proxy"] {
        let log = eventually("the agent's log", async || {
            Some(agent_log(DENIED, mode).await).filter(|log| !log.is_empty())
        })
        .await;
        assert!(log.starts_with("as expected"), "{mode}: {log}");
    }
    let has_acted =
        |floor: &Value| floor["status"]["coverage"]["routeActions"] == json!(["the-rest: deny"]);
    wait_for_object(WORLD, "clustertracepolicy/allow-list", has_acted).await;
    wait_for_finding(DENIED, "denied Steps that the route the-rest denied: 2.").await;

    kubectl("delete clustertracepolicy allow-list").await;
    kubectl(&format!("delete namespace {DENIED} --wait=false")).await;
}

pub(crate) async fn a_call_through_a_gateway_counts_once(installation: &Installation) {
    const CALLERS: &str = "e2e-callers";
    const PLATFORM: &str = "e2e-platform";
    for namespace in [CALLERS, PLATFORM] {
        create_namespace(
            namespace,
            json!({"tracekeep.dev/inject": "enabled", "gateway": "on"}),
        )
        .await;
    }
    let floor = json!({
        "namespaceSelector": {"matchLabels": {"gateway": "on"}},
        "routes": [{"name": "gateway", "match": {"hosts": "gateway.test"}, "gateway": {"namespace": PLATFORM, "workload": "gateway"}}],
        "budgets": [{"name": "six", "limit": {"calls": 6}, "window": "Month"}],
    });
    apply(WORLD, cluster_policy("gateway", &floor)).await;
    apply(
        PLATFORM,
        pod(
            "gateway",
            &installation.agent(&["/app/probe.py", "serve_gateway"]),
        ),
    )
    .await;
    wait_until("the gateway", async || {
        agent_log(PLATFORM, "gateway").await.contains("listening")
    })
    .await;

    let address = get(PLATFORM, "pod/gateway").await["status"]["podIP"].take();
    let mut caller = installation.agent(&[
        "/app/probe.py",
        "spend",
        "8",
        "6",
        "http://gateway.test:8000",
    ]);
    caller["spec"]["hostAliases"] = json!([{"ip": address, "hostnames": ["gateway.test"]}]);
    run_job(CALLERS, "eight", &caller).await;

    let counted = format!(
        "SELECT countIf(namespace = '{CALLERS}' AND input_tokens > 0), countIf(namespace = '{PLATFORM}'), \
         countIf(namespace = '{PLATFORM}' AND (is_call OR input_tokens > 0)) FROM spans WHERE operation = 'chat'"
    );
    wait_until("the spans", async || {
        row(&counted).await == json!([6, 6, 0])
    })
    .await;
    kubectl("delete clustertracepolicy gateway").await;
    kubectl(&format!(
        "delete namespace {CALLERS} {PLATFORM} --wait=false"
    ))
    .await;
}

pub(crate) async fn an_agent_in_an_unlabelled_namespace_is_in_the_audit(
    installation: &Installation,
) {
    const UNLABELLED: &str = "e2e-unlabelled";
    create_namespace(UNLABELLED, json!({})).await;
    apply(
        UNLABELLED,
        pod("shadow", &installation.agent(&["/app/probe.py", "idle"])),
    )
    .await;
    wait_for_finding(
        UNLABELLED,
        "It has the variable OPENAI_API_KEY, and nothing has opted it in.",
    )
    .await;
    kubectl(&format!("delete namespace {UNLABELLED} --wait=false")).await;
}
