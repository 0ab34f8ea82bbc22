//! No paid call to a provider passes unseen, whether or not its API is known.

use http::{HeaderValue, Method};
use serde_json::json;
use tracekeep_genai::{RequestHead, recognise};
use tracekeep_tests::{TestSidecar, Upstream, fetch_status, output};

use crate::agent::{CHAT, chat_request};

/// Each line is a method and a URL without its scheme.
const FREE_OPERATIONS: &str = include_str!("free_operations.txt");

#[tokio::test]
async fn every_operation_of_the_official_sdks_is_refused_under_a_spent_budget_or_known_to_be_free()
{
    let upstream = Upstream::standin();
    let spec = json!({"budgets": [{"name": "none", "limit": {"usd": 0}, "window": "Month"}]});
    let sidecar = TestSidecar::start(&upstream, &spec).await;
    let listed = output(&mut sidecar.python("operations.py")).await.unwrap();
    let operations: Vec<[String; 3]> = serde_json::from_str(&listed).unwrap();
    assert!(operations.len() > 500, "{}", operations.len());

    let client = sidecar.client();
    let mut passed = Vec::new();
    for [host, method, path] in operations {
        let method: Method = method.parse().unwrap();
        let url = format!("http://{host}{path}");
        let head = RequestHead::new(
            method.clone(),
            &url.parse().unwrap(),
            [].into_iter().collect(),
        )
        .unwrap();
        assert!(recognise(&head, b"{}").is_some(), "{url} is not traced");

        let response = client
            .request(method.clone(), url)
            .json(&json!({"model": "gpt-4o"}))
            .send()
            .await
            .unwrap();
        let is_refused = response.headers().contains_key("x-tracekeep-denied");
        if !is_refused && method != Method::GET && method != Method::DELETE {
            passed.push(format!("{method} {host}{path}\n"));
        }
    }
    assert_eq!(passed.concat(), FREE_OPERATIONS);
}

#[tokio::test]
async fn a_policy_adds_a_provider_whose_unknown_calls_are_findings() {
    let upstream = Upstream::standin();
    let provider = json!({"name": "in-house", "hosts": "tool.test", "apis": [{"paths": "/health", "format": "Free"}]});
    let sidecar = TestSidecar::start(&upstream, &json!({"providers": [provider]})).await;
    for (path, body) in [
        ("v1/chat/completions", chat_request("hello")),
        ("v1/charges", json!({})),
        ("health", json!({})),
    ] {
        fetch_status(
            sidecar
                .client()
                .post(format!("https://tool.test/{path}"))
                .json(&body),
        )
        .await;
    }

    let recorded = sidecar.stop().await;
    let mut calls = recorded.calls();
    calls.sort_by_key(|call| call["url.path"].to_string());
    let facts = calls
        .iter()
        .map(|call| json!([call["gen_ai.provider.name"], call["tracekeep.unreadable"]]));
    assert_eq!(
        json!(facts.collect::<Vec<_>>()),
        json!([
            ["in-house", null],
            ["in-house", "unknown_api"],
            ["in-house", null]
        ])
    );
}

#[tokio::test]
async fn a_user_has_one_pseudonym_in_utf_8_and_in_latin_1() {
    let upstream = Upstream::standin();
    let sidecar = TestSidecar::start(&upstream, &json!({})).await;
    for name in ["josé".as_bytes(), b"jos\xe9"] {
        let name = HeaderValue::from_bytes(name).unwrap();
        fetch_status(
            sidecar
                .client()
                .post(CHAT)
                .header("x-user-id", name)
                .json(&chat_request("hello")),
        )
        .await;
    }
    let users = sidecar.stop().await.call_attribute("tracekeep.user");
    assert!(users[0].is_string() && users[0] == users[1], "{users}");
}
