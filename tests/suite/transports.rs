//! The official SDKs get the same turns, tokens and refusals over WebSocket and gRPC as over HTTP.

use std::fs;

use serde_json::{Value, json};
use tracekeep_tests::{SidecarOutput, TestSidecar, Upstream, output};

const SESSIONS: [&str; 3] = ["responses", "realtime", "live"];
const GRPC_CLIENTS: [&str; 3] = ["vertex", "gemini", "xai"];

/// Returns what the script printed, and what the sidecar recorded.
async fn run(client: &str, spec: &Value) -> (Value, SidecarOutput) {
    let upstream = Upstream::standin();
    let sidecar = TestSidecar::start(&upstream, spec).await;
    let identity = tempfile::NamedTempFile::new().unwrap();
    fs::write(&identity, &upstream.identity).unwrap();
    let script = if SESSIONS.contains(&client) {
        "sessions.py"
    } else {
        "grpc_calls.py"
    };
    let printed = output(sidecar.python(script).arg(identity.path()).arg(client))
        .await
        .unwrap();
    let mut recorded = sidecar.stop().await;
    // The opening of a session has a span of its own.
    recorded
        .spans
        .retain(|span| span["http.response.status_code"] != 101);
    (serde_json::from_str(&printed).unwrap(), recorded)
}

fn last_result(printed: &Value) -> &str {
    printed["got"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()
        .as_str()
        .unwrap()
}

fn assert_one_turn_with_a_tool(client: &str, recorded: &SidecarOutput) {
    let calls = recorded.calls();
    let calls: Vec<_> = calls
        .iter()
        .filter(|call| !call["gen_ai.usage.input_tokens"].is_null())
        .collect();
    let outcomes: Vec<_> = calls
        .iter()
        .map(|call| &call["tracekeep.outcome"])
        .collect();
    assert_eq!(
        outcomes,
        ["tool_call", "ok"],
        "{client}: {:#?}",
        recorded.spans
    );
    for call in &calls {
        assert_eq!(call["gen_ai.usage.input_tokens"], 100, "{client}");
        assert_eq!(call["gen_ai.usage.output_tokens"], 20, "{client}");
        assert!(call["tracekeep.cost.usd"].is_f64(), "{call:?}");
    }
    assert!(
        calls[0]["gen_ai.input.messages"]
            .to_string()
            .contains("order A-17"),
        "{client}"
    );
    assert!(
        calls[1]["gen_ai.output.messages"]
            .to_string()
            .contains("Paid."),
        "{client}"
    );

    let tool = recorded
        .spans
        .iter()
        .find(|span| span["gen_ai.tool.name"] == "charge_card")
        .unwrap();
    assert_eq!(tool["tracekeep.outcome"], "ok", "{client}");
    assert!(
        calls.iter().all(|call| call.trace == tool.trace),
        "{client}"
    );
}

#[tokio::test]
async fn each_response_of_a_session_is_a_call() {
    for client in SESSIONS {
        let (printed, recorded) = run(client, &json!({"sampling": {"percent": 100}})).await;
        assert_eq!(
            printed,
            json!({"got": ["function_call", "message"], "asked": 2})
        );
        assert_one_turn_with_a_tool(client, &recorded);
        assert_eq!(recorded.calls().len(), 2, "{client}");
        let answer = recorded.calls()[1]["gen_ai.output.messages"].to_string();
        assert_eq!(
            answer.contains(r#""size":4800"#),
            client != "responses",
            "{answer}"
        );
    }
}

#[tokio::test]
async fn grpc_calls_are_read_with_their_status() {
    // A route that denies some tool makes the sidecar hold each reply, which must keep its trailers.
    let unused = json!([{"name": "no-mail", "match": {"tools": "send_mail"}, "action": "Deny"}]);
    for (client, routes) in GRPC_CLIENTS.into_iter().zip([json!([]), unused, json!([])]) {
        let (printed, recorded) = run(
            client,
            &json!({"routes": routes, "sampling": {"percent": 100}}),
        )
        .await;
        assert_eq!(
            printed["got"],
            json!(["charge_card", "Paid.", "RESOURCE_EXHAUSTED: Too many."])
        );
        assert_one_turn_with_a_tool(client, &recorded);
        assert!(
            recorded
                .call_attribute("error.type")
                .as_array()
                .unwrap()
                .contains(&json!("RESOURCE_EXHAUSTED"))
        );
    }
}

#[tokio::test]
async fn a_budget_admits_the_calls_one_by_one() {
    let spec = json!({"budgets": [{"name": "one", "limit": {"calls": 1}, "window": "Month"}]});
    for client in SESSIONS.into_iter().chain(GRPC_CLIENTS) {
        let (printed, recorded) = run(client, &spec).await;
        assert_eq!(printed["asked"], 1, "{client}: {printed}");
        let refusal = last_result(&printed);
        assert!(
            refusal == "budget_exceeded" || refusal.contains("the budget one"),
            "{client}: {refusal}"
        );
        assert_eq!(
            recorded.call_attribute("tracekeep.outcome"),
            json!(["tool_call", "denied"]),
            "{client}"
        );
    }
}

#[tokio::test]
async fn a_denied_tool_never_reaches_the_agent() {
    let spec = json!({"routes": [{"name": "no-cards", "match": {"tools": "charge_card"}, "action": "Deny"}]});
    for client in ["responses", "realtime", "live", "xai"] {
        let (printed, recorded) = run(client, &spec).await;
        let refusal = printed["got"][0].as_str().unwrap();
        assert!(
            refusal == "tool_denied" || refusal.contains("charge_card, which"),
            "{client}: {refusal}"
        );
        assert_eq!(recorded.calls()[0]["error.type"], "tool_denied", "{client}");
    }
}

#[tokio::test]
async fn a_denied_model_is_never_asked() {
    let spec = json!({"routes": [{"name": "no-models", "match": {"models": ["gpt-*", "gemini-*", "grok-*"]}, "action": "Deny"}]});
    for client in SESSIONS.into_iter().chain(GRPC_CLIENTS) {
        let (printed, recorded) = run(client, &spec).await;
        assert_eq!(printed["asked"], 0, "{client}: {printed}");
        assert_eq!(
            recorded.calls()[0]["error.type"],
            "route_denied",
            "{client}"
        );
    }
}
