//! Input past limits of docs/limits.md, under a cap on memory. The rig's patience is the cap on time.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::{get, post};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tracekeep_protocol::budget::{LeaseId, Sync};
use tracekeep_protocol::credential::{Identity, Issuer};
use tracekeep_protocol::fact::Fact;
use tracekeep_protocol::ingest::{self, Batch, MAX_BATCH_BYTES};
use tracekeep_protocol::query::{Question, TraceSearch};
use tracekeep_service::bind;
use tracekeep_tests::{PATIENCE, Process, Sidecar, Store, binary, output, read_head};

/// What the chart gives a sidecar.
const CAP_KIB: u64 = 384 << 10;

fn assert_within_the_cap(process: &Process) {
    let peak = process.memory("VmHWM");
    assert!(peak < CAP_KIB, "{peak} KiB");
}

/// A gigabyte of spaces in 60 KB.
fn bomb() -> Vec<u8> {
    zstd::bulk::compress(&[b' '; 1 << 20], 1).unwrap().repeat(1 << 10)
}

fn without_end(first: &'static str) -> reqwest::Body {
    reqwest::Body::wrap_stream(stream::iter([std::io::Result::Ok(first)]).chain(stream::pending()))
}

/// It answers a chat with the request itself, as that arrives, so each input is tried in both directions.
fn start_mirror() -> SocketAddr {
    let mirror = async |request: Request| {
        let encoding = request.headers().get(CONTENT_ENCODING).cloned();
        (axum::response::AppendHeaders(encoding.map(|name| (CONTENT_ENCODING, name))), request.into_body())
    };
    let flood =
        async || Body::from_stream(stream::repeat_with(|| std::io::Result::Ok(Bytes::from_static(&[b' '; 1 << 16]))));
    let listener = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let (address, routes) = (
        listener.local_addr().unwrap(),
        Router::new().route("/v1/chat/completions", post(mirror)).route("/flood", get(flood)),
    );
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

async fn start_sidecar() -> Sidecar {
    let budget = json!({"name": "daily", "limit": {"tokens": 1_000_000_000}, "window": "Day"});
    let spec = json!({"sampling": {"percent": 100}, "budgets": [budget]});
    Sidecar::launch(tempfile::tempdir().unwrap(), &spec, &["--otlp-file=spans.jsonl", "--otlp-listen=127.0.0.1:0"])
        .await
}

#[tokio::test]
async fn the_sidecar_relays_what_is_too_much_to_read_and_says_so() {
    let (url, sidecar) = (format!("http://{}/v1/chat/completions", start_mirror()), start_sidecar().await);
    let chat = |messages: &str| format!(r#"{{"model":"m","messages":[{messages}]}}"#).into_bytes();
    let said = |content: &str| chat(&format!(r#"{{"role":"user","content":{content}}}"#));
    let cases = [
        ("identity", said(&format!("\"{}\"", "word ".repeat(7 << 20))), json!("too_large")),
        ("identity", said(&format!("[{}0]", "0,".repeat(3 << 20))), json!("too_large")),
        ("identity", chat(&["{}"; 200_000].join(",")), json!("too_large")),
        ("identity", said(&["[", "]"].map(|mark| mark.repeat(200_000)).concat()), json!("malformed")),
        ("zstd", bomb(), json!("too_large")),
        // Below the limits, and made to be slow to redact.
        ("identity", said(&format!("\"{}\"", "eyJ-AKIAABCDEFGHIJKLMNOP-".repeat(20_000))), Value::Null),
        ("identity", said(&format!(r#"[{{"{}":"{}"}}]"#, "k".repeat(400_000), "1.2.3.4 ".repeat(20_000))), Value::Null),
    ];
    for (encoding, body, _) in &cases {
        let response = sidecar.client().post(&url).header(CONTENT_ENCODING, *encoding).body(body.clone()).send().await;
        assert!(response.unwrap().bytes().await.unwrap() == body);
    }
    let count = async || (sidecar.read("spans.jsonl").matches("\"url.path\"").count() == cases.len()).then_some(());
    tracekeep_tests::eventually("the spans", count).await;
    assert_within_the_cap(&sidecar.process);
    let finished = sidecar.stop().await;
    let mut marks: Vec<_> = finished.calls().iter().map(|call| call["tracekeep.unreadable"].to_string()).collect();
    let mut expected = cases.map(|(.., mark)| mark.to_string());
    marks.sort();
    expected.sort();
    assert_eq!(marks, expected);
}

#[tokio::test]
async fn the_sidecar_refuses_exports_heads_and_tunnels_that_are_too_large_or_too_deep() {
    let mut sidecar = start_sidecar().await;
    let (url, client) = (
        format!("http://{}/v1/traces", sidecar.process.logged("otlp").await),
        Client::builder().no_proxy().build().unwrap(),
    );
    let empty_items = format!(r#"{{"resourceSpans":[{}{{}}]}}"#, "{},".repeat(4 << 20));
    for (kind, encoding, body, status) in [
        ("application/x-protobuf", "zstd", bomb(), 413),
        ("application/x-protobuf", "identity", b"\x0a\0".repeat(8 << 20), 413),
        ("application/json", "identity", empty_items.into(), 413),
        ("application/json", "identity", b"[".repeat(100_000), 400),
    ] {
        let request = client.post(&url).header(CONTENT_TYPE, kind).header(CONTENT_ENCODING, encoding).body(body);
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    let mut client = TcpStream::connect(sidecar.address).await.unwrap();
    client
        .write_all(format!("GET http://a.test/ HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(1025)).as_bytes())
        .await
        .unwrap();
    assert!(read_head(&mut client).await.contains(" 431 "));
    let ((mut tunnel, mut answer), mut depth) = (sidecar.connect("api.openai.com:443").await, 0);
    while answer.contains(" 200 ") && depth < 100 {
        tunnel.write_all(b"CONNECT api.openai.com:443 HTTP/1.1\r\nhost: api.openai.com\r\n\r\n").await.unwrap();
        (answer, depth) = (read_head(&mut tunnel).await, depth + 1);
    }
    assert!(depth == 8 && answer.contains(" 508 "), "{answer}");
    assert_within_the_cap(&sidecar.process);
}

#[tokio::test]
async fn clients_that_stall_hold_up_no_other_and_a_two_way_stream_is_not_held_back() {
    let (server, sidecar) = (start_mirror(), start_sidecar().await);
    let (url, mut stalled) = (format!("http://{server}/v1/chat/completions"), Vec::new());
    let half_a_body = format!("POST {url} HTTP/1.1\r\ncontent-length: 30000000\r\n\r\n{{\"model\":");
    for said in ["POST htt", &half_a_body, &format!("GET http://{server}/flood HTTP/1.1\r\n\r\n")].repeat(50) {
        let mut client = TcpStream::connect(sidecar.address).await.unwrap();
        client.write_all(said.as_bytes()).await.unwrap();
        stalled.push(client);
    }
    let two_way = sidecar.client().post(&url).header(CONTENT_TYPE, "application/vnd.amazon.eventstream");
    let mut response = two_way.body(without_end("hello")).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "hello");
    let asked = json!({"model": "m", "messages": []});
    assert_eq!(sidecar.client().post(&url).json(&asked).send().await.unwrap().json::<Value>().await.unwrap(), asked);
    assert_within_the_cap(&sidecar.process);

    drop((stalled, response));
    let aborted = async || (sidecar.read("spans.jsonl").matches("\"aborted\"").count() >= 2 * 51).then_some(());
    tracekeep_tests::eventually("the spans of those who left", aborted).await;
}

#[tokio::test]
async fn the_store_refuses_what_is_too_large_and_a_stalled_sender_holds_up_no_other() {
    let mut store = Store::start().await;
    let ([shop, bank], root) =
        ([store.credential("shop").await.1.token, store.credential("bank").await.1.token], store.root().token);
    let stalled = tokio::spawn(store.request(Method::POST, ingest::PATH, &bank).body(without_end("half")).send());
    let packed = |plain: &[u8]| zstd::bulk::compress(plain, 1).unwrap();
    let many_values = format!(r#"{{"dimension":"tool","rows":[{}{{}}]}}"#, "{},".repeat(8 << 20));
    let (spaces, json) = (|limit: usize| vec![b' '; limit + 1], |value: Value| value.to_string().into_bytes());
    let condition = json!({"field": "model", "op": "=", "value": "m"});
    let many_leases = json!(Sync { forget: vec![LeaseId { line: 0, starts: 0 }; 1001], ..Sync::default() });
    let issuer = Issuer::for_cluster(&store.token("eu --role=cluster --cluster=eu").await);
    let operator = issuer.issue(Identity::operator("eu"), SystemTime::now() + 10 * PATIENCE);
    let span = |id: u64| Fact { span_id: id.to_be_bytes(), expires_at: u32::MAX, ..Fact::default() }.encode();
    let long_trace = Batch { facts: (0..=100_000).map(span).collect(), ..Batch::default() };
    for (path, token, body, status, cause) in [
        (ingest::PATH, &shop, packed(&vec![0; MAX_BATCH_BYTES + 1]), 413, "larger than 96 MiB"),
        (ingest::PATH, &shop, packed(&b"\x2a\0".repeat(16 << 20)), 413, "items"),
        (ingest::PATH, &shop, bomb(), 400, "zstd"),
        (ingest::PATH, &shop, packed(b"\x22\x01\0"), 400, "facts cannot be read"),
        (ingest::PATH, &shop, packed(b"\x42\x03\x2a\x01\0"), 400, "control character"),
        (ingest::PATH, &shop, Batch::default().compress().unwrap(), 200, "missing"),
        ("/v1/dimensions", &root, many_values.into(), 413, "values"),
        ("/v1/sql", &root, b"[".repeat(100_000), 422, "JSON"),
        ("/v1/sql", &root, spaces(2 << 20), 413, "limit"),
        (
            "/v1/sql",
            &root,
            json(json!({"sql": "SELECT groupArray(repeat('x', 999)) FROM numbers(9e6)", "format": "json_lines"})),
            400,
            "memory",
        ),
        ("/v1/feedback", &root, spaces(64 << 10), 413, "limit"),
        ("/v1/leases", &shop, spaces(4 << 20), 413, "limit"),
        ("/v1/leases", &shop, json(many_leases), 400, "at most 1000"),
        ("/v1/fleet", &operator, spaces(64 << 20), 413, "limit"),
        (TraceSearch::PATH, &root, json(json!({"limit": 10_001})), 400, "10000"),
        (TraceSearch::PATH, &root, json(json!({"filter": {"where": vec![condition; 33]}})), 400, "32 conditions"),
        (ingest::PATH, &shop, long_trace.compress().unwrap(), 200, "missing"),
    ] {
        let request = store.request(Method::POST, path, token).header(CONTENT_TYPE, "application/json").body(body);
        let response = request.timeout(PATIENCE / 3).send().await.unwrap();
        let answer = (response.status().as_u16(), response.text().await.unwrap());
        assert!(answer.0 == status && answer.1.contains(cause), "{cause}: {answer:?}");
    }
    assert!(output(&mut store.cli(&["trace", "00"])).await.unwrap_err().contains("more than 100000 spans"));
    assert_within_the_cap(&store.process);
    store.process.terminate().await;
    assert!(!stalled.await.unwrap().is_ok_and(|answer| answer.status().is_success()));
}

#[tokio::test]
async fn the_cli_refuses_input_that_has_no_end() {
    let commands = [
        "load tool /dev/zero --dry-run",
        "run --policy /dev/zero true",
        "redact",
        "replay /dev/zero -- true",
        "traces --store /dev/zero",
    ];
    for args in commands {
        let mut capped = Command::new("prlimit");
        capped
            .arg(format!("--data={}", 2_u64 << 30))
            .arg(binary("tracekeep").as_std().get_program())
            .args(args.split(' '));
        let dir = tempfile::tempdir().unwrap();
        let refusal =
            output(capped.current_dir(&dir).stdin(Stdio::from(std::fs::File::open("/dev/zero").unwrap()))).await;
        assert!(refusal.as_ref().is_err_and(|text| text.contains(" MiB")), "{args}: {refusal:?}");
    }
}
