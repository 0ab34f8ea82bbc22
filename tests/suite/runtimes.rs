//! Unmodified agents in each common runtime are traced under `tracekeep run`, and keep the CAs, the
//! proxy and the options that they had.

mod pod_setup;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::process::Command;
use tracekeep_protocol::pod::TRUST_VARIABLES;
use tracekeep_tests::{Upstream, binary, output, parse_spans, repository};

use crate::agent::CHAT;

/// The sidecar passes TLS to this host through, so the agent itself must trust the company's CA.
const NOT_INTERCEPTED: &str = "https://other.test/v1/chat/completions";
const PLAIN_CHAT: &str = "http://tool.test/v1/chat/completions";
const CA_FILE: &str = "company.pem";
const JAVA_CLIENTS: [&str; 2] = ["HttpURLConnection", "java.net.http"];

/// A machine on which every server has a certificate from the company's CA, and is behind its proxy.
struct CompanyMachine {
    upstream: Upstream,
    dir: TempDir,
}

impl CompanyMachine {
    fn new() -> Self {
        let machine = Self {
            upstream: Upstream::standin(),
            // The space tests how paths are quoted in options.
            dir: TempDir::with_prefix("company machine").unwrap(),
        };
        fs::write(machine.path(CA_FILE), &machine.upstream.ca).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Returns `tracekeep run` with the company's proxy, and no variable that names a CA.
    fn run(&self, program: &str) -> Command {
        let mut command = binary("tracekeep");
        for name in TRUST_VARIABLES {
            command.env_remove(name);
        }
        command
            .current_dir(&self.dir)
            .env("HTTPS_PROXY", format!("http://{}", self.upstream.proxy))
            .args(["run", "--otlp-file=spans.jsonl", "--", program]);
        command
    }

    /// Asserts that each client reaches every URL, and that its two model calls are traced.
    /// Returns the agent's output.
    async fn assert_traced(&self, agent: &mut Command, clients: &[&str]) -> String {
        let urls = [CHAT, PLAIN_CHAT, NOT_INTERCEPTED];
        let printed = output(agent.args(urls)).await.unwrap();
        for client in clients {
            let successes = printed.matches(&format!("{client} 200\n")).count();
            assert_eq!(successes, urls.len(), "{client}: {printed}");
        }

        let spans = parse_spans(&fs::read_to_string(self.path("spans.jsonl")).unwrap());
        for host in ["api.openai.com", "tool.test"] {
            let calls = spans
                .iter()
                .filter(|span| span.is_call() && span["server.address"] == host);
            assert_eq!(calls.count(), clients.len(), "{host}");
        }
        printed
    }

    async fn create_java_trust_store(&self, name: &str, format: &str, password: &str) {
        let mut keytool = Command::new("keytool");
        keytool
            .current_dir(&self.dir)
            .args([
                "-importcert",
                "-noprompt",
                "-file",
                CA_FILE,
                "-keystore",
                name,
            ])
            .args(["-storetype", format, "-storepass", password]);
        output(&mut keytool).await.unwrap();
    }
}

fn source(name: &str) -> PathBuf {
    repository().join("tests/runtimes").join(name)
}

fn write_file(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

#[tokio::test]
async fn java_with_its_default_trust_store() {
    let machine = CompanyMachine::new();
    let mut java = machine.run("java");
    java.env("SSL_CERT_FILE", CA_FILE).arg(source("Agent.java"));
    machine.assert_traced(&mut java, &JAVA_CLIENTS).await;
}

#[tokio::test]
async fn java_with_a_jks_trust_store_among_its_tool_options() {
    let machine = CompanyMachine::new();
    machine
        .create_java_trust_store("own.jks", "JKS", "unknown")
        .await;
    let options = "-Djavax.net.ssl.trustStore=own.jks -Djavax.net.ssl.trustStoreType=JKS \
                   -Dagent.setting=kept";
    let mut java = machine.run("java");
    java.env("JAVA_TOOL_OPTIONS", options)
        .arg(source("Agent.java"));

    let printed = machine.assert_traced(&mut java, &JAVA_CLIENTS).await;
    assert!(printed.contains("setting kept"), "{printed}");
}

#[tokio::test]
async fn java_with_an_encrypted_trust_store_and_a_proxy_on_its_command_line() {
    let machine = CompanyMachine::new();
    machine
        .create_java_trust_store("own.p12", "PKCS12", "s3cret!")
        .await;
    let mut java = machine.run("java");
    java.env_remove("HTTPS_PROXY")
        .arg("-Djavax.net.ssl.trustStore=own.p12")
        .arg("-Djavax.net.ssl.trustStorePassword=s3cret!")
        .arg("-Dhttps.proxyHost=127.0.0.1")
        .arg(format!(
            "-Dhttps.proxyPort={}",
            machine.upstream.proxy.port()
        ))
        .arg(source("Agent.java"));
    machine.assert_traced(&mut java, &JAVA_CLIENTS).await;
}

#[tokio::test]
async fn python_pinned_to_a_certifi_that_has_the_companys_ca() {
    let machine = CompanyMachine::new();
    let certifi = "def where(): return __file__.replace('__init__.py', 'cacert.pem')";
    write_file(&machine.path("packages/certifi/__init__.py"), certifi);
    write_file(
        &machine.path("packages/certifi/cacert.pem"),
        &machine.upstream.ca,
    );
    let own_hook = "import os; os.environ['SET_BY_SITECUSTOMIZE'] = 'kept'";
    write_file(&machine.path("packages/sitecustomize.py"), own_hook);

    let mut python = machine.run("python");
    python
        .env("PYTHONPATH", machine.path("packages"))
        .arg(source("agent.py"));
    let printed = machine
        .assert_traced(&mut python, &["httpx", "requests", "aiohttp"])
        .await;
    assert!(printed.contains("setting kept"), "{printed}");
}

#[tokio::test]
async fn python_with_no_sitecustomize_of_its_own_starts_as_usual() {
    let machine = CompanyMachine::new();
    let script = "import sys; print(sys.path, 'ssl' in sys.modules); import ssl";
    let without = Command::new("python")
        .args(["-c", script])
        .output()
        .await
        .unwrap();
    let with = machine
        .run("python")
        .args(["-c", script])
        .output()
        .await
        .unwrap();

    assert_eq!(with.stdout, without.stdout);
    assert!(!String::from_utf8_lossy(&with.stderr).contains("sitecustomize"));
}

#[tokio::test]
async fn node_with_its_own_options() {
    let machine = CompanyMachine::new();
    let mut node = machine.run("node");
    node.env("NODE_EXTRA_CA_CERTS", CA_FILE)
        .env("NODE_OPTIONS", "--title=kept")
        .arg(source("agent.mjs"));
    let printed = machine
        .assert_traced(&mut node, &["fetch", "request", "Agent"])
        .await;
    assert!(printed.contains("setting kept"), "{printed}");
}

#[tokio::test]
async fn go_with_a_folder_of_cas() {
    let machine = CompanyMachine::new();
    write_file(&machine.path("cas/company.crt"), &machine.upstream.ca);
    let mut build = Command::new("go");
    build
        .current_dir(&machine.dir)
        .arg("build")
        .arg(source("agent.go"));
    output(&mut build).await.unwrap();

    let mut agent = machine.run("./agent");
    agent.env("SSL_CERT_DIR", "cas");
    machine.assert_traced(&mut agent, &["net/http"]).await;
}

#[tokio::test]
async fn ruby() {
    let machine = CompanyMachine::new();
    let mut ruby = machine.run("ruby");
    ruby.env("SSL_CERT_FILE", CA_FILE).arg(source("agent.rb"));
    machine.assert_traced(&mut ruby, &["Net::HTTP"]).await;
}

#[tokio::test]
#[ignore = "Debian has no .NET; this needs the SDK, version 10 or later"]
async fn dotnet() {
    let machine = CompanyMachine::new();
    fs::copy(source("Agent.cs"), machine.path("Agent.cs")).unwrap();
    let mut build = Command::new("dotnet");
    // With these properties and an empty package source, the build needs no network.
    build
        .current_dir(&machine.dir)
        .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
        .env("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "1")
        .args([
            "build",
            "Agent.cs",
            "--output=built",
            "--source=.",
            "--disable-build-servers",
        ])
        .args([
            "-p:PublishAot=false",
            "-p:UseAppHost=false",
            "-p:NuGetAudit=false",
        ]);
    output(&mut build).await.unwrap();

    let mut dotnet = machine.run("dotnet");
    dotnet.env("SSL_CERT_FILE", CA_FILE).arg("built/Agent.dll");
    machine.assert_traced(&mut dotnet, &["HttpClient"]).await;
}

/// The official MCP clients start a server over stdio in this way.
#[tokio::test]
async fn a_child_that_is_given_only_a_path_is_traced_too() {
    let from_python = "import os, subprocess, sys
subprocess.run(sys.argv[1:], env={'PATH': os.environ['PATH']}, check=True)";
    let from_node = "const [program, ...rest] = process.argv.slice(1);
require('child_process').spawn(program, rest, {env: {PATH: process.env.PATH}, stdio: 'inherit'})";
    let in_node = "fetch(process.argv[1], {method: 'POST', body: '{}'})";
    let in_python = "import httpx, sys; httpx.post(sys.argv[1], json={})";
    for command in [
        ["python", "-c", from_python, "node", "-e", in_node],
        ["node", "-e", from_node, "python", "-c", in_python],
    ] {
        let machine = CompanyMachine::new();
        let mut parent = machine.run(command[0]);
        output(
            parent
                .env("SSL_CERT_FILE", CA_FILE)
                .args(&command[1..])
                .arg(CHAT),
        )
        .await
        .unwrap();
        let spans = parse_spans(&fs::read_to_string(machine.path("spans.jsonl")).unwrap());
        assert_eq!(
            spans.iter().filter(|span| span.is_call()).count(),
            1,
            "{}",
            command[0]
        );
    }
}
