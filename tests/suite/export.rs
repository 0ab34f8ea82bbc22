//! Spans reach every destination, through outages and crashes.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::{Value, json};
use tokio::process::Command;
use tracekeep_tests::{
    ExportedSpan, Process, TestSidecar, Upstream, fetch_json, parse_spans, repository, wait_until,
};

use crate::agent::{CHAT, chat_request, payment_request, payments_policy, run_turn};

/// An OTLP/HTTP endpoint that needs a key, and answers with a status that the test sets.
pub(crate) struct Collector {
    server: Upstream,
    pub(crate) status: Arc<AtomicU16>,
    received: Arc<Mutex<String>>,
}

impl Collector {
    pub(crate) fn start(status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let received = Arc::<Mutex<String>>::default();
        let current_status = status.clone();
        let lines = received.clone();
        let export = async move |headers: HeaderMap, body: Bytes| {
            let status = if headers.get("x-key").is_some_and(|key| key == "a b") {
                current_status.load(Relaxed)
            } else {
                401
            };
            if status == 200 {
                let request = ExportTraceServiceRequest::decode(body).unwrap();
                *lines.lock().unwrap() += &format!("{}\n", json!(request));
            }
            StatusCode::from_u16(status).unwrap()
        };
        Self {
            server: Upstream::start(Router::new().route("/v1/traces", post(export))),
            status,
            received,
        }
    }

    /// Returns the options with which a sidecar exports to this collector.
    pub(crate) fn sidecar_args(&self) -> [String; 2] {
        let endpoint = format!("--otlp-endpoint=http://{}", self.server.plain);
        [endpoint, "--otlp-headers=x-key=a%20b".to_owned()]
    }

    async fn start_sidecar(&self, upstream: &Upstream, extra_args: &[&str]) -> TestSidecar {
        let [endpoint, headers] = self.sidecar_args();
        let args = [&[&*endpoint, &headers], extra_args].concat();
        TestSidecar::start_with(upstream, &payments_policy(), &args).await
    }

    pub(crate) fn spans(&self) -> Vec<ExportedSpan> {
        parse_spans(&self.received.lock().unwrap())
    }
}

#[tokio::test]
async fn a_dead_destination_blocks_no_other_and_gets_its_spans_once_after_a_crash() {
    let upstream = Upstream::standin();
    let collector = Collector::start(503);
    let mut sidecar = collector
        .start_sidecar(&upstream, &["--otlp-file=spans.jsonl"])
        .await;
    run_turn(&sidecar.client(), &mut payment_request("A-1")).await;
    wait_until("the file", async || {
        sidecar.read("spans.jsonl").contains("invoke_agent")
    })
    .await;
    sidecar
        .process
        .wait_for_metric(r#"tracekeep_sidecar_export_failures_total{destination="otlp"}"#)
        .await;

    let ca = sidecar.read("state/ca.pem");
    let sidecar = sidecar.crash_and_restart().await;
    assert_eq!(sidecar.read("state/ca.pem"), ca);

    collector.status.store(200, Relaxed);
    sidecar.stop().await;
    let spans = collector.spans();
    assert_eq!(spans.len(), 5);
    assert!(spans.iter().any(|span| span.mentions("receipt to [EMAIL]")));
}

#[tokio::test]
async fn a_rejected_batch_is_counted_and_does_not_block_the_rest() {
    let upstream = Upstream::standin();
    let collector = Collector::start(400);
    let mut sidecar = collector
        .start_sidecar(&upstream, &["--otlp-kept-only"])
        .await;
    let mut truncated = chat_request("first");
    truncated["max_tokens"] = json!(1);
    fetch_json(sidecar.client().post(CHAT).json(&truncated)).await;
    sidecar
        .process
        .wait_for_metric(r#"tracekeep_sidecar_dropped_total{what="evidence",reason="rejected"}"#)
        .await;
    collector.status.store(200, Relaxed);
    run_turn(&sidecar.client(), &mut chat_request("ordinary")).await;
    run_turn(&sidecar.client(), &mut payment_request("A-1")).await;
    sidecar.stop().await;
    let spans = collector.spans();
    let high_risk = spans
        .iter()
        .filter(|span| span["tracekeep.keep.reason"] == "high_risk");
    assert_eq!(high_risk.count(), 5);

    for span in &spans {
        assert!(!span["tracekeep.keep.reason"].is_null(), "{span:?}");
    }
}

#[tokio::test]
async fn messages_can_go_as_json_strings() {
    let upstream = Upstream::standin();
    let collector = Collector::start(200);
    let sidecar = collector
        .start_sidecar(&upstream, &["--otlp-json-strings"])
        .await;
    run_turn(&sidecar.client(), &mut payment_request("A-1")).await;
    sidecar.stop().await;
    let chat = collector
        .spans()
        .into_iter()
        .find(|span| span["gen_ai.operation.name"] == "chat")
        .unwrap();
    let messages =
        |name: &str| serde_json::from_str::<Value>(chat[name].as_str().unwrap()).unwrap();
    assert_eq!(
        messages("gen_ai.input.messages")[0]["parts"][0]["content"],
        "You run a shop."
    );
    assert_eq!(
        messages("gen_ai.output.messages")[0]["finish_reason"],
        chat["gen_ai.response.finish_reasons"][0]
    );
}

#[tokio::test]
async fn a_real_grpc_server_accepts_the_export_after_first_being_unavailable() {
    let upstream = Upstream::standin();
    let dir = tempfile::tempdir().unwrap();
    let mut collector = Process::spawn(
        Command::new("python").arg(repository().join("tests/sdks/grpc_collector.py")),
        dir.path().join("log"),
    );
    let endpoint = format!(
        "--otlp-endpoint=http://127.0.0.1:{}",
        collector.wait_for_log_field("port").await
    );
    let sidecar = TestSidecar::start_with(
        &upstream,
        &payments_policy(),
        &[&endpoint, "--otlp-protocol=grpc"],
    )
    .await;
    run_turn(&sidecar.client(), &mut payment_request("A-1")).await;
    sidecar.stop().await;
    let spans = parse_spans(collector.log().split_once('\n').unwrap().1);
    assert_eq!(spans.len(), 5);
    assert!(
        spans
            .iter()
            .any(|span| span["gen_ai.tool.call.arguments"]["card"] == "[CARD]")
    );
}

#[tokio::test]
async fn only_a_span_that_a_back_end_would_refuse_goes_without_its_text() {
    let upstream = Upstream::standin();
    let mut sidecar = TestSidecar::start(&upstream, &json!({"sampling": {"percent": 100}})).await;
    for mib in [2, 5] {
        let mut request = chat_request("hello");
        request["messages"][0]["content"] = "so long ".repeat(mib << 17).into();
        fetch_json(sidecar.client().post(CHAT).json(&request)).await;
    }
    let dropped = r#"tracekeep_sidecar_dropped_total{what="otlp_text",reason="too_large"}"#;
    sidecar.process.wait_for_metric(dropped).await;

    let output = sidecar.stop().await;
    let calls = output.calls();
    let has_text: Vec<_> = calls.iter().map(|call| call.mentions("so long")).collect();
    assert_eq!(has_text, [true, false]);
    let reasons = output.call_attribute("tracekeep.keep.reason");
    assert_eq!(reasons, json!(["costly", "costly"]));
}

#[tokio::test]
async fn a_request_in_version_1_of_the_spool_is_exported() {
    let span = json!({"traceId": "ab".repeat(16), "spanId": "cd".repeat(8), "name": "from 0.1.0"});
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]});
    let request: ExportTraceServiceRequest = serde_json::from_value(request).unwrap();
    let payload = request.encode_to_vec();
    let checksum = crc32fast::hash(&payload).to_be_bytes();
    let dir = tempfile::tempdir().unwrap();
    let spool = dir.path().join("state/spool/file");
    std::fs::create_dir_all(&spool).unwrap();
    let file = [&b"TKS1"[..], &checksum, &payload].concat();
    std::fs::write(spool.join("000000000000.evidence"), file).unwrap();

    let mut sidecar = TestSidecar::launch(dir, &json!({}), &["--otlp-file=spans.jsonl"]).await;
    sidecar.process.terminate().await;
    assert!(sidecar.read("spans.jsonl").contains("from 0.1.0"));
}

#[tokio::test]
async fn a_server_error_is_not_retried_and_rejected_spans_are_counted() {
    let attempts = Arc::new(AtomicU16::new(0));
    let counted = attempts.clone();
    let export = async move || {
        let partial_success = Some(ExportTracePartialSuccess {
            rejected_spans: 2,
            error_message: "too old".into(),
        });
        let body = ExportTraceServiceResponse { partial_success }.encode_to_vec();
        let status = match counted.fetch_add(1, Relaxed) {
            0 => StatusCode::TOO_MANY_REQUESTS,
            1 => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::OK,
        };
        (
            status,
            [
                ("retry-after", "1"),
                ("content-type", "application/x-protobuf"),
            ],
            body,
        )
    };
    let collector = Upstream::start(Router::new().route("/v1/traces", post(export)));
    let upstream = Upstream::standin();
    let endpoint = format!("--otlp-endpoint=http://{}", collector.plain);
    let mut sidecar = TestSidecar::start_with(&upstream, &payments_policy(), &[&endpoint]).await;

    run_turn(&sidecar.client(), &mut payment_request("A-1")).await;
    let dropped = |what: &str| {
        format!(r#"tracekeep_sidecar_dropped_total{{what="{what}",reason="rejected"}}"#)
    };
    sidecar.process.wait_for_metric(&dropped("evidence")).await;
    run_turn(&sidecar.client(), &mut payment_request("A-2")).await;
    sidecar.process.wait_for_metric(&dropped("otlp_span")).await;
}
