//! The manual's commands and queries, run as they are written.

use std::fs;

use tokio::process::Command;
use tracekeep_tests::{Store, Upstream, binary, output, repository};

use super::{cli, keep_for};
use crate::manual::{blocks, pages};

/// These take a cluster or a back end, show a choice, or do not end. The other tests of the manual check their options.
const NOT_RUN: [&str; 8] = [
    "explain checkout-7d9f",
    "explain POD",
    "--otlp-endpoint",
    "tracekeep web",
    "tracekeep demo",
    "[--full",
    "--store store.json",
    "your_agent",
];
const SHOWN_TRACE: &str = "27d8956131413a73";
const SHOWN_HASH: &str = "9c1e5b7a02d4f3e8";
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: checkout}, spec: {template: {metadata: {labels: {app: checkout, tracekeep.dev/inject: enabled}}}}}";
const AGENT: &str = r#"
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}]}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["MODEL"], body, {"content-type": "application/json", "x-user-id": "lee"}))
"#;

#[tokio::test]
async fn every_command_and_query_succeeds() {
    let (upstream, store, dir) = (Upstream::standin(), Store::start().await, tempfile::tempdir().unwrap());
    let (examples, here) = (repository().join("examples"), |name: &str| dir.path().join(name));
    std::os::unix::fs::symlink(store.home.dir.path(), here(".tracekeep")).unwrap();
    fs::create_dir(here("deploy")).unwrap();
    for (from, to) in [
        ("checkout/policy.yaml", "policy.yaml"),
        ("checkout/policy.yaml", "deploy/policy.yaml"),
        ("schema.yaml", "schema.yaml"),
    ] {
        fs::copy(examples.join(from), here(to)).unwrap();
    }
    for (name, text) in [("agent.py", AGENT), ("transcript.txt", "hello"), ("deploy/checkout.yaml", DEPLOYMENT)] {
        fs::write(here(name), text).unwrap();
    }
    tracekeep_tests::policy_file(store.home.dir.path(), &keep_for("1h"));
    let run = async |line: &str, token: Option<&str>| {
        let mut shell = Command::new("bash");
        shell.current_dir(&dir).env("MODEL", format!("http://{}/v1/chat/completions", upstream.plain));
        // Exit code 3 is a gate's verdict, and no fault of the command.
        shell
            .envs(token.map(|token| ("TRACEKEEP_TOKEN", token)))
            .arg("-c")
            .arg(format!("{line}\ncode=$?; exit $((code == 3 ? 0 : code))"));
        binary("tracekeep").as_std().get_envs().for_each(|(name, _)| _ = shell.env_remove(name));
        output(&mut shell).await.unwrap_or_else(|error| panic!("{line}: {error}"))
    };
    for version in ["2.4.0", "2.5.0"] {
        run(
            &format!("tracekeep run --policy .tracekeep/policy.yaml --agent-version {version} -- python agent.py"),
            None,
        )
        .await;
    }
    let call = store.row("SELECT trace_id, policy_hash FROM spans WHERE is_call").await;
    let (asker, mut ran) = (store.token("asker --role=investigator").await, 0);
    let approver = store.token("approver --role=auditor").await;

    for (_, page) in pages() {
        for query in blocks(&page, "sql") {
            store.rows(query).await;
        }
        let commands = blocks(&page, "sh").flat_map(str::lines).filter(|line| line.starts_with("tracekeep "));
        for line in commands.filter(|line| !NOT_RUN.iter().any(|mark| line.contains(mark))) {
            let mut line =
                line.replace(SHOWN_TRACE, call[0].as_str().unwrap()).replace(SHOWN_HASH, call[1].as_str().unwrap());
            if line.contains("REQUEST") {
                line = line.replace("REQUEST", cli(&store, "reveal list").await[0]["id"].as_str().unwrap());
            }
            let token = if line.contains("reveal approve") { &approver } else { &asker };
            run(&line, line.contains(" reveal ").then_some(token)).await;
            ran += 1;
        }
    }
    assert!(ran >= 30, "{ran}");
}
