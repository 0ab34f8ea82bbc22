//! A standalone sidecar in front of an [`Upstream`].

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use http::Version;
use reqwest::{Client, ClientBuilder, Proxy};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tracekeep_protocol::pod::{NO_PROXY_VARIABLES, PROXY_VARIABLES, TRUST_VARIABLES};
use tracekeep_service::tls::Roots;

use crate::process::{Process, binary, files_under, repository};
use crate::spans::{ExportedSpan, parse_spans};
use crate::upstream::{Upstream, read_head};
use crate::wait::{PATIENCE, wait_until};

pub struct TestSidecar {
    pub process: Process,
    pub address: SocketAddr,
    pub dir: TempDir,
    command: Command,
}

/// What a sidecar left in its folder when it stopped.
pub struct SidecarOutput {
    pub spans: Vec<ExportedSpan>,
    /// The contents of every file (spans, log and state), joined.
    pub written: String,
}

impl SidecarOutput {
    /// Returns the spans of HTTP exchanges.
    pub fn calls(&self) -> Vec<&ExportedSpan> {
        self.spans.iter().filter(|span| span.is_call()).collect()
    }

    /// Returns a JSON array with each call's value of one attribute.
    pub fn call_attribute(&self, key: &str) -> Value {
        self.calls().iter().map(|call| call[key].clone()).collect()
    }
}

/// Writes a `TracePolicy` to policy.yaml in `dir`, and returns that path.
pub fn policy_file(dir: &Path, spec: &Value) -> PathBuf {
    let manifest = json!({
        "apiVersion": "tracekeep.dev/v1alpha1",
        "kind": "TracePolicy",
        "metadata": {"name": "test"},
        "spec": spec,
    });
    let path = dir.join("policy.yaml");
    fs::write(&path, manifest.to_string()).unwrap();
    path
}

impl TestSidecar {
    /// Starts a sidecar that writes its spans to a file.
    pub async fn start(upstream: &Upstream, spec: &Value) -> Self {
        Self::start_with(upstream, spec, &["--otlp-file=spans.jsonl"]).await
    }

    /// Starts a sidecar that reaches every host through `upstream`.
    pub async fn start_with(upstream: &Upstream, spec: &Value, args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("upstream-ca.pem"), &upstream.ca).unwrap();
        let proxy = format!("--upstream-proxy=http://user:secret@{}", upstream.proxy);
        let args = [&[&*proxy, "--upstream-ca=upstream-ca.pem"], args].concat();
        Self::launch(dir, spec, &args).await
    }

    /// Starts a sidecar with only `args` and the addresses to listen on. If `spec` is null, the
    /// sidecar uses the policy.yaml that is already in `dir`.
    pub async fn launch(dir: TempDir, spec: &Value, args: &[&str]) -> Self {
        Self::launch_command(binary("tracekeep-sidecar"), dir, spec, args).await
    }

    /// Does the same as [`Self::launch`], with the build of the sidecar that `command` runs.
    pub async fn launch_command(
        mut command: Command,
        dir: TempDir,
        spec: &Value,
        args: &[&str],
    ) -> Self {
        if !spec.is_null() {
            policy_file(dir.path(), spec);
        }
        command
            .current_dir(dir.path())
            .arg("--policy=policy.yaml")
            .args(args);
        command.args([
            "--listen=127.0.0.1:0",
            "--admin-listen=127.0.0.1:0",
            "--state-dir=state",
        ]);
        Self::spawn(command, dir).await
    }

    async fn spawn(mut command: Command, dir: TempDir) -> Self {
        let mut process = Process::spawn(&mut command, dir.path().join("log"));
        Self {
            address: process.wait_for_log_field("address").await.parse().unwrap(),
            process,
            dir,
            command,
        }
    }

    /// Waits until the sidecar has fetched its namespace's key from the store.
    pub async fn wait_for_key(&self) {
        let key = self.dir.path().join("state/key.json");
        wait_until("the key", async || key.exists()).await;
    }

    /// Kills the sidecar, and starts another on the same state.
    pub async fn crash_and_restart(mut self) -> Self {
        self.process.signal(Signal::KILL).await;
        Self::spawn(self.command, self.dir).await
    }

    pub async fn stop_and_restart(mut self) -> Self {
        self.process.terminate().await;
        Self::spawn(self.command, self.dir).await
    }

    /// Stops the sidecar, and starts another that also has this environment variable.
    pub async fn restart_with_env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self.stop_and_restart().await
    }

    /// Reads a file in the sidecar's folder.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.path().join(file)).unwrap()
    }

    /// Returns an HTTP/1.1 client that trusts what an injected agent trusts.
    pub fn client(&self) -> Client {
        self.client_trusting(&self.read("state/bundle.pem"), Version::HTTP_11)
            .build()
            .unwrap()
    }

    /// Returns a client of the proxy that trusts only `pem`, and offers HTTP up to `version`.
    pub fn client_trusting(&self, pem: &str, version: Version) -> ClientBuilder {
        let mut tls = Roots::from_pem(pem).unwrap().client_config();
        if version < Version::HTTP_2 {
            tls.alpn_protocols.retain(|name| name != b"h2");
        }
        let proxy = Proxy::all(format!("http://{}", self.address)).unwrap();
        Client::builder()
            .tls_backend_preconfigured(tls)
            .proxy(proxy)
            .timeout(PATIENCE)
    }

    /// Returns a command that runs a script in `tests/sdks` with the variables of an injected agent.
    pub fn python(&self, script: &str) -> Command {
        let mut python = Command::new("python");
        python
            .arg(repository().join("tests/sdks").join(script))
            .env_remove("OPENAI_BASE_URL")
            .env_remove("ANTHROPIC_BASE_URL")
            .envs(PROXY_VARIABLES.map(|name| (name, format!("http://{}", self.address))))
            .envs(NO_PROXY_VARIABLES.map(|name| (name, "")))
            .envs(TRUST_VARIABLES.map(|name| (name, self.dir.path().join("state/ca.pem"))));
        python
    }

    /// Opens a tunnel. Returns it with the head of the response to its `CONNECT`.
    pub async fn connect(&self, target: &str) -> (TcpStream, String) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let request = format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let head = read_head(&mut stream).await;
        (stream, head)
    }

    pub async fn stop(mut self) -> SidecarOutput {
        self.process.terminate().await;
        let read =
            |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let written = files_under(self.dir.path())
            .iter()
            .map(|path| read(path))
            .collect();
        SidecarOutput {
            spans: parse_spans(&read(&self.dir.path().join("spans.jsonl"))),
            written,
        }
    }
}
