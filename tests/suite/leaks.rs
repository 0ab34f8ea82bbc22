//! A secret in any string, key or header of any format reaches nothing that leaves the sidecar.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::Router;
use serde_json::{Value, json};
use tracekeep_tests::{Sidecar, Store, Upstream, eventually, files_under};

use crate::agent::keep_all;

/// Each has a part that survives any encoding, and would show if only the rest were masked.
const SECRETS: [(&str, &str); 6] = [
    ("planted.name@example.org", "planted"),
    ("4012888888881881", "40128888"),
    ("078-05-1120", "05-1120"),
    ("GB82WEST12345698765432", "12345698"),
    ("198.51.100.77", "51.100"),
    ("sk-planted0123456789abcdefghij", "planted"),
];

/// Each has a URL, a request, and a reply or the events of one.
fn exchanges() -> Vec<Value> {
    serde_saphyr::from_str(include_str!("leaks.yaml")).unwrap()
}

/// Every copy of `value` with the secret added to one string, or as one more field.
fn plantings(value: &Value, secret: &str) -> Vec<Value> {
    let inside = |place: &dyn Fn(&mut Value) -> &mut Value, inner: &Value| {
        let with = |planted| {
            let mut copy = value.clone();
            *place(&mut copy) = planted;
            copy
        };
        plantings(inner, secret).into_iter().map(with).collect::<Vec<_>>()
    };
    match value {
        Value::String(text) => vec![json!(format!("{text} {secret}"))],
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| inside(&|copy| &mut copy[at], item)).collect()
        }
        Value::Object(fields) => {
            let mut wider = value.clone();
            wider[secret] = json!(secret);
            fields.iter().flat_map(|(key, field)| inside(&|copy| &mut copy[key], field)).chain([wider]).collect()
        }
        _ => vec![json!(secret)],
    }
}

fn reply(exchange: &Value) -> ([(&'static str, &'static str); 1], String) {
    match exchange["events"].as_array() {
        Some(events) => {
            ([("content-type", "text/event-stream")], events.iter().map(|event| format!("data: {event}\n\n")).collect())
        }
        None => ([("content-type", "application/json")], exchange["reply"].to_string()),
    }
}

#[tokio::test]
async fn a_secret_in_any_position_of_any_format_leaves_no_trace() {
    let (current, store) = (Arc::<Mutex<Value>>::default(), Store::start().await);
    let answered = current.clone();
    let upstream = Upstream::start(Router::new().fallback(async move |_: String| reply(&answered.lock().unwrap())));
    let destination = format!("--store={}", store.credential("shop").await.0.display());
    let mut sidecar = Sidecar::start_with(&upstream, &keep_all(), &[&destination, "--otlp-file=spans.jsonl"]).await;
    let (client, mut random, mut calls) = (sidecar.client(), fastrand::Rng::with_seed(4), 0);
    for mut exchange in exchanges() {
        let url = exchange.as_object_mut().unwrap().remove("url").unwrap();
        for position in 0..plantings(&exchange, "").len() {
            let (secret, _) = SECRETS[random.usize(..SECRETS.len())];
            let planted = plantings(&exchange, secret).swap_remove(position);
            let mut request =
                client.post(format!("http://{}?q={secret}", url.as_str().unwrap())).json(&planted["request"]);
            for header in
                ["x-user-id", "x-session-id", "x-channel", "x-prompt-version", "mcp-protocol-version", "a2a-version"]
            {
                request = request.header(header, if random.u8(..4) == 0 { secret } else { "" });
            }
            *current.lock().unwrap() = planted;
            request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
            calls += 1;
        }
    }
    let stored_all = async || (store.row("SELECT countIf(is_call) FROM spans").await[0] == calls).then_some(());
    eventually("the last call", stored_all).await;
    let metrics = sidecar.process.admin("/metrics").await;
    let finished = sidecar.stop().await;
    assert_eq!(finished.calls().len(), calls);
    assert!(finished.written.matches("[IBAN]").count() > calls / 20, "the text was not kept");

    // The store's files are compressed, so its tables are read too.
    let mut stored = String::new();
    for table in ["spans", "kept_spans", "messages"] {
        stored += &store.row(&format!("SELECT groupArray(toString(tuple(*))) FROM {table}")).await.to_string();
    }
    stored.extend(
        files_under(store.dir.path())
            .iter()
            .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()),
    );
    for (place, text) in [("the sidecar's files", finished.written), ("its metrics", metrics), ("the store", stored)] {
        let around =
            |at: usize| &text[text.floor_char_boundary(at.saturating_sub(150))..text.ceil_char_boundary(at + 30)];
        let leaks: Vec<_> = SECRETS.iter().filter_map(|(_, part)| text.find(part)).map(around).collect();
        assert!(leaks.is_empty(), "in {place}: {leaks:#?}");
    }
}
