//! The store, on its real engine.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;
use opentelemetry_proto::tonic::trace::v1::Span;
use rustix::process::Signal;
use serde_json::{Value, json};
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::ingest::{self, Ack, Batch, Content, Fact, Message, Reference, message_id};
use tracekeep_service::tls::private_client;
use tracekeep_tests::{Process, Sidecar, Store, Upstream, binary, eventually, files_under, output};

use crate::agent::{keep_all, payment, payments_policy, question, say, step, turn};

async fn sidecar(upstream: &Upstream, store: &Store, spec: &Value) -> Sidecar {
    Sidecar::start_with(upstream, spec, &["--store", store.credential("shop").await.0.to_str().unwrap()]).await
}

/// One kept span with one message.
fn batch(span: u8, body: &'static str) -> Batch {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let (trace_id, span_id, id, expires_at) =
        (vec![7; 16], vec![span; 8], message_id(body.as_bytes()), now.as_secs() as u32 + 3600);
    let start_time_unix_nano = now.as_nanos() as u64;
    Batch {
        run: 1,
        sequence: span.into(),
        facts: vec![Fact {
            span: Span {
                trace_id: trace_id.clone(),
                span_id: span_id.clone(),
                start_time_unix_nano,
                ..Span::default()
            },
            expires_at,
        }],
        contents: vec![Content {
            trace_id,
            span_id,
            keep_reason: "error".into(),
            expires_at,
            messages_expire_at: u32::MAX - 86_400,
            references: vec![Reference { attribute: "gen_ai.input.messages".into(), ids: id.into() }],
            ..Content::default()
        }],
        messages: vec![Message { id: id.to_vec().into(), body: body.into() }],
        ..Batch::default()
    }
}

async fn send(access: &StoreAccess, batch: &Batch) -> Result<Ack, StatusCode> {
    let request = private_client(&access.ca).unwrap().build().unwrap().post(format!("{}{}", access.url, ingest::PATH));
    let response = request.bearer_auth(&access.token).body(batch.compress().unwrap()).send().await.unwrap();
    Ok(response.error_for_status().map_err(|error| error.status().unwrap())?.json().await.unwrap())
}

#[tokio::test]
async fn a_batch_counts_once_and_a_reference_never_outruns_its_message() {
    let store = Store::start().await;
    let ((_, shop), (_, bank)) = (store.credential("shop").await, store.credential("bank").await);
    let (first, mut bare) = (batch(1, "\"hello\""), batch(3, "\"hello\""));
    bare.messages.clear();
    let missing = Ok(Ack { missing: vec![message_id(b"\"hello\"")] });

    assert_eq!(send(&shop, &bare).await, missing);
    assert_eq!(store.row("SELECT count() FROM spans").await, json!([0]));
    for batch in [&first, &first, &bare] {
        assert_eq!(send(&shop, batch).await, Ok(Ack::default()));
    }
    assert_eq!(send(&bank, &bare).await, missing, "one namespace must not reach another's messages");
    assert_eq!(store.row("SELECT count(), groupUniqArray(namespace) FROM spans").await, json!([2, ["shop"]]));
    assert_eq!(store.row("SELECT missing_batches, closed FROM sidecar_runs").await, json!([1, false]));

    let mut forged = batch(4, "\"other\"");
    forged.messages[0].body = "\"not what the id says\"".into();
    assert_eq!(send(&shop, &forged).await, Err(StatusCode::BAD_REQUEST));
}

#[tokio::test]
async fn only_a_credential_writes_and_only_the_token_reads_and_sql_cannot_write() {
    let (mut store, stranger) = tokio::join!(Store::start(), Store::start());
    let (credential_file, writer) = store.credential("shop").await;
    for token in [String::new(), store.reader().await.token, stranger.credential("shop").await.1.token] {
        assert_eq!(send(&StoreAccess { token, ..writer.clone() }, &batch(1, "1")).await, Err(StatusCode::UNAUTHORIZED));
    }
    for read in [&["traces"][..], &["trace", "07"], &["sql", "SELECT 1"]] {
        let refusal = output(store.cli(read).arg("--store").arg(&credential_file)).await.unwrap_err();
        assert!(refusal.contains("may not read"), "{refusal}");
    }
    let outside = format!("SELECT * FROM file('{}')", credential_file.display());
    for sql in ["DROP VIEW spans", "INSERT INTO span_rows (name) VALUES ('a')", "SELECT * FROM message_rows", &outside]
    {
        assert!(output(&mut store.cli(&["sql", sql])).await.unwrap_err().contains("Not enough privileges"), "{sql}");
    }
    let listed = output(&mut store.cli(&["traces", "--namespace", "' OR 1=1 --?"])).await;
    assert_eq!(listed.unwrap(), "No traces in the last 7d.\n");
    store.process.counted(r#"tracekeep_store_batches_total{result="unauthorized"}"#).await;
    assert_eq!(store.process.admin("/readyz").await, "ready\n");
}

#[tokio::test]
async fn each_message_is_sent_and_stored_once() {
    let (upstream, mut store) = (Upstream::standin(), Store::start().await);
    // The second sidecar knows nothing of what the first sent.
    for _ in 0..2 {
        let (sidecar, mut request) = (sidecar(&upstream, &store, &keep_all()).await, question("question 0"));
        for number in 1..=10 {
            turn(&sidecar.client(), &mut request).await;
            say(&mut request, json!({"role": "user", "content": format!("question {number}")}));
        }
        sidecar.stop().await;
    }
    // The system prompt, the tools, ten questions and the one answer.
    assert!(store.process.admin("/metrics").await.contains("tracekeep_store_rows_total{table=\"messages\"} 13\n"));
    assert_eq!(store.row("SELECT max(length(content['gen_ai.input.messages'])) FROM kept_spans").await, json!([20]));
    assert_eq!(
        store.row("SELECT count(), sum(missing_batches), min(closed) FROM sidecar_runs").await,
        json!([2, 0, true])
    );
}

#[tokio::test]
async fn an_auditor_can_ask_which_agents_send_cards_to_which_provider() {
    let (upstream, store) = (Upstream::standin(), Store::start().await);
    let scan_only = json!({"sampling": {"percent": 0}, "redaction": {"scanEveryCall": true}});
    for spec in [keep_all(), scan_only] {
        let sidecar = sidecar(&upstream, &store, &spec).await;
        step(&sidecar.client(), &mut payment("A-1")).await;
        step(&sidecar.client(), &mut question("no card here")).await;
        sidecar.stop().await;
    }
    let of_every_call = "SELECT provider, count() FROM spans WHERE integers['tracekeep.findings.card'] > 0 GROUP BY 1";
    assert_eq!(store.row(of_every_call).await, json!(["openai", 1]));
    let asked = "SELECT provider, count() FROM spans JOIN kept_spans USING (trace_id, span_id)
        WHERE findings['card'] > 0 AND provider != '' GROUP BY provider";
    assert_eq!(store.row(asked).await, json!(["openai", 1]));
}

#[tokio::test]
async fn text_and_facts_expire_separately_and_a_route_can_extend_its_whole_turn() {
    let (upstream, store) = (Upstream::standin(), Store::start().await);
    let mut spec = payments_policy();
    (spec["sampling"]["percent"], spec["retention"]) = (json!(100), json!({"redacted": "2s", "facts": "1h"}));
    spec["routes"][0]["retention"] = json!({"redacted": "1h", "facts": "2s"});
    let sidecar = sidecar(&upstream, &store, &spec).await;
    turn(&sidecar.client(), &mut question("soon forgotten")).await;
    turn(&sidecar.client(), &mut payment("A-1")).await;
    sidecar.stop().await;

    let counts = "SELECT (SELECT count() FROM kept_spans), (SELECT count() FROM spans), (SELECT countIf(cost_usd > 0) FROM spans)";
    eventually("expiry", async || (store.row(counts).await == json!([5, 6, 3])).then_some(())).await;
    let texts = "SELECT countIf(body LIKE '%soon forgotten%'), countIf(body LIKE '%You run a shop%'), countIf(body LIKE '%receipt to%') FROM messages";
    assert_eq!(store.row(texts).await, json!([0, 1, 1]));
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_when_the_store_is_killed() {
    let (upstream, mut store) = (Upstream::standin(), Store::start().await);
    let mut sidecar = sidecar(&upstream, &store, &payments_policy()).await;
    turn(&sidecar.client(), &mut payment("A-1")).await;
    sidecar.process.counted(r#"tracekeep_sidecar_exported_batches_total{destination="store"}"#).await;
    store.process.signal(Signal::KILL).await;
    turn(&sidecar.client(), &mut payment("A-2")).await;
    sidecar.process.counted(r#"tracekeep_sidecar_export_failures_total{destination="store"}"#).await;
    let spooled = files_under(&sidecar.dir.path().join("state/spool"))
        .iter()
        .flat_map(|file| fs::read(file).unwrap())
        .collect::<Vec<_>>();
    assert!(!spooled.is_empty() && !String::from_utf8_lossy(&spooled).contains("buyer@"));

    let store = store.restart().await;
    sidecar.stop().await;
    assert_eq!(store.row("SELECT count(), (SELECT count() FROM kept_spans) FROM spans").await, json!([10, 10]));
}

#[tokio::test]
async fn a_sidecar_resends_the_messages_that_the_store_has_lost() {
    let (upstream, mut store) = (Upstream::standin(), Store::start().await);
    let sidecar = sidecar(&upstream, &store, &keep_all()).await;
    turn(&sidecar.client(), &mut question("hi")).await;
    eventually("the first turn", async || {
        (store.row("SELECT count() FROM kept_spans").await == json!([2])).then_some(())
    })
    .await;
    store.process.terminate().await;
    fs::remove_dir_all(store.dir.path().join("store/engine")).unwrap();
    let store = store.restart().await;
    turn(&sidecar.client(), &mut question("hi")).await;
    sidecar.stop().await;
    assert_eq!(store.row("SELECT count() FROM messages").await, json!([4]));
}

#[tokio::test]
async fn data_from_a_newer_release_is_refused() {
    let mut store = Store::start().await;
    store.process.terminate().await;
    // The engine alone, with its passwords taken off, plays the newer release.
    let engine_dir = store.dir.path().join("store/engine");
    let users = fs::read_to_string(engine_dir.join("users.xml")).unwrap();
    fs::write(engine_dir.join("users.xml"), users.replace("password_sha256_hex", "password")).unwrap();
    let between = |text: &str, tag: &str| text.split_once(tag).unwrap().1.split_once('<').unwrap().0.to_owned();
    let port = between(&fs::read_to_string(engine_dir.join("config.xml")).unwrap(), "<http_port>");
    let library = output(binary("tracekeep-store").arg("fetch-engine")).await.unwrap();
    let mut engine = Process::spawn(
        binary("tracekeep-store").args(["engine", library.trim()]).current_dir(&engine_dir),
        engine_dir.join("log"),
    );
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let insert = || {
        client
            .post(format!("http://127.0.0.1:{port}"))
            .basic_auth("store", Some(between(&users, "<password_sha256_hex>")))
    };
    let response = eventually("the engine", async || {
        insert().body("INSERT INTO tracekeep.migrations (version) SELECT 999").send().await.ok()
    })
    .await;
    response.error_for_status().unwrap();
    engine.signal(Signal::KILL).await;

    assert!(output(&mut store.cli(&["traces"])).await.unwrap_err().contains("schema version 999"));
}
