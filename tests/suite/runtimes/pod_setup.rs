//! The init step and the preloaded library do their work as in a pod, with a folder for an image.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use tracekeep_protocol::inspection::{
    EDITS_FILE, EDITS_VARIABLE, INSPECTOR_FILE, PRELOAD_VARIABLE, container_dir, preload_list,
};
use tracekeep_tests::{TestSidecar, Upstream, direct_client, fetch_status, output, repository};

use super::{CA_FILE, CompanyMachine, NOT_INTERCEPTED, source, write_file};
use crate::agent::{CHAT, chat_request};

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("pod-programs");
    let script = repository().join("packaging/pod-programs.sh");
    let status = std::process::Command::new(script).arg(&dir).status();
    assert!(status.unwrap().success());
    dir
});

/// A sidecar, and an image that is empty but for what a test puts in it.
struct SimulatedPod {
    sidecar: TestSidecar,
    image: TempDir,
}

impl SimulatedPod {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let trust = format!("--trust-dir={}", dir.path().join("state").display());
        let programs = format!("--programs-dir={}", PROGRAMS.display());
        let args = ["--setup-dir=.", &trust, &programs];
        Self {
            sidecar: TestSidecar::launch(dir, &json!({}), &args).await,
            image: tempfile::tempdir().unwrap(),
        }
    }

    fn trust_dir(&self) -> PathBuf {
        self.sidecar.dir.path().join("state")
    }

    /// Runs the init step with the image as its root. Returns what it printed.
    async fn inspect(&mut self, container: &str, lifetime: &str, env: &[(&str, &str)]) -> String {
        let root = self.image.path();
        fs::copy(self.trust_dir().join(INSPECTOR_FILE), root.join("step")).unwrap();
        fs::write(root.join("token"), self.sidecar.read("token")).unwrap();
        let admin = self.sidecar.process.wait_for_log_field("admin").await;

        let mut step = Command::new("/usr/bin/unshare");
        step.env_clear()
            .envs(env.iter().copied())
            .args(["--map-root-user", "--root"])
            .arg(root)
            .args(["/step", &admin, "/token", container, lifetime]);
        let finished = step.output().await.unwrap();
        assert!(finished.status.success(), "{finished:?}");
        String::from_utf8([finished.stdout, finished.stderr].concat()).unwrap()
    }

    /// Returns a command with the variables that the webhook adds to load the library.
    fn command(&self, container: &str, program: PathBuf) -> Command {
        let trust_dir = self.trust_dir();
        let mut command = Command::new(program);
        command
            .env_clear()
            .env(PRELOAD_VARIABLE, preload_list(&trust_dir, container))
            .env(
                EDITS_VARIABLE,
                container_dir(&trust_dir, container).join(EDITS_FILE),
            );
        command
    }

    /// Writes a shell script and runs it as a container's entry point.
    async fn run_script(&self, container: &str, lines: &str, args: &[&str]) -> String {
        let script = self.image.path().join("entrypoint");
        // A child that another test forks could keep a file that we write open, which fails its exec.
        let mut write = Command::new("sh");
        write.args(["-c", "echo \"$1\" >\"$0\""]).arg(&script);
        output(write.arg(format!("#!/bin/sh -e\n{lines}")))
            .await
            .unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        output(self.command(container, script).args(args))
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn the_images_ca_and_proxy_serve_the_sidecar_and_outlast_its_restart() {
    let upstream = Upstream::standin();
    let proxy = format!("http://{}", upstream.proxy);
    for place in [
        "etc/ssl/certs/company.pem",
        "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "srv/app/.venv/lib/python3.12/site-packages/certifi/cacert.pem",
    ] {
        let mut pod = SimulatedPod::start().await;
        write_file(&pod.image.path().join(place), &upstream.ca);
        // The proxy of an init container that has ended must not stay in force.
        pod.inspect("migrate", "init", &[("HTTP_PROXY", "http://127.0.0.1:1")])
            .await;
        pod.inspect("agent", "long-running", &[("HTTPS_PROXY", &proxy)])
            .await;

        let assert_reaches_the_model = async |sidecar: &TestSidecar| {
            assert!(
                sidecar.read("state/bundle.pem").contains(&upstream.ca),
                "{place}"
            );
            let call = sidecar.client().post(CHAT).json(&chat_request("Hello"));
            assert_eq!(fetch_status(call).await, 200);
        };
        assert_reaches_the_model(&pod.sidecar).await;
        assert_reaches_the_model(&pod.sidecar.crash_and_restart().await).await;
    }
}

#[tokio::test]
async fn a_program_keeps_its_arguments_variables_and_preloaded_library_under_glibc_and_musl() {
    for compiler in ["cc", "musl-gcc"] {
        let mut pod = SimulatedPod::start().await;
        let dir = pod.sidecar.dir.path().to_owned();
        fs::write(dir.join("own.c"), "int preloaded(void) { return 0; }").unwrap();
        let mut library = Command::new(compiler);
        library
            .current_dir(&dir)
            .args(["-shared", "-fPIC", "-nostdlib", "-o", "own.so", "own.c"]);
        output(&mut library).await.unwrap();
        // The program needs the function, and names no library that has it.
        fs::write(dir.join("exports"), "{ preloaded; };").unwrap();
        let mut program = Command::new(compiler);
        program
            .current_dir(&dir)
            .arg("-Wl,-z,now,--unresolved-symbols=ignore-all,--dynamic-list=exports")
            .args(["-o", "program"])
            .arg(source("print_start.c"));
        output(&mut program).await.unwrap();

        let own = dir.join("own.so").display().to_string();
        pod.inspect("agent", "long-running", &[("LD_PRELOAD", &own)])
            .await;
        let mut agent = pod.command("agent", dir.join("program"));
        agent
            .arg0("renamed")
            .args(["", "two words"])
            .env("PYTHONPATH", "/app")
            .env("NODE_OPTIONS", "--max-old-space-size=99");
        let printed = output(&mut agent).await.unwrap();

        let hooks = container_dir(&pod.trust_dir(), "agent");
        let hooks = hooks.display();
        let expected = format!(
            "argument [renamed]\nargument []\nargument [two words]\n\
             PYTHONPATH={hooks}/python:/app\n\
             NODE_OPTIONS=--require \"{hooks}/node-proxy.cjs\" --max-old-space-size=99\n\
             TRACEKEEP_PROXY=http://{}\n\
             LD_PRELOAD={own}\n",
            pod.sidecar.address
        );
        assert_eq!(printed, expected, "{compiler}");
    }
}

#[tokio::test]
async fn a_script_runs_once_under_its_own_name_and_keeps_what_the_sidecar_cannot_take_over() {
    let mut pod = SimulatedPod::start().await;
    let own = [
        ("HTTPS_PROXY", "socks5://127.0.0.1:1"),
        ("SSL_CERT_FILE", "/written/later.pem"),
    ];
    pod.inspect("agent", "long-running", &own).await;

    let lines = "read -r name </proc/self/comm\n\
                 echo \"$name|$*|$HTTPS_PROXY|$SSL_CERT_FILE|${LD_PRELOAD-unset}|${NODE_OPTIONS-unset}\"";
    assert_eq!(
        pod.run_script("agent", lines, &["a", "b"]).await,
        "entrypoint|a b|socks5://127.0.0.1:1|/written/later.pem|unset|unset\n"
    );
    let log = pod.sidecar.process.log();
    assert!(
        log.contains("SSL_CERT_FILE names a file that has no certificates"),
        "{log}"
    );
    assert!(log.contains("so the container keeps it"), "{log}");
}

#[tokio::test]
async fn a_ca_variable_gains_the_pods_ca_and_no_other() {
    let mut pod = SimulatedPod::start().await;
    let [private, public] = [Upstream::standin().ca, Upstream::standin().ca];
    write_file(&pod.image.path().join("pki/private.pem"), &private);
    write_file(&pod.image.path().join("etc/ssl/certs/public.pem"), &public);
    let own = [("SSL_CERT_FILE", "/pki/private.pem")];
    pod.inspect("agent", "long-running", &own).await;

    let expected = private + &pod.sidecar.read("state/ca.pem");
    for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"] {
        let lines = format!("/bin/cat \"${variable}\"");
        let trusted = pod.run_script("agent", &lines, &[]).await;
        assert_eq!(trusted, expected, "{variable}");
    }
}

#[tokio::test]
async fn a_jvm_keeps_a_trust_store_that_only_its_start_script_knows_of() {
    let machine = CompanyMachine::new();
    let proxy = format!("http://{}", machine.upstream.proxy);
    let mut pod = SimulatedPod::start().await;
    write_file(
        &pod.image.path().join("etc/ssl/cert.pem"),
        &machine.upstream.ca,
    );
    write_file(&pod.image.path().join("opt/java/lib/security/cacerts"), "");
    pod.inspect("agent", "long-running", &[("HTTPS_PROXY", &proxy)])
        .await;

    let lines = format!(
        "cd \"$1\"; PATH=$2; shift 2\n\
         keytool -importcert -noprompt -file {CA_FILE} -keystore late.p12 -storepass secret\n\
         exec java -Djavax.net.ssl.trustStore=late.p12 -Djavax.net.ssl.trustStorePassword=secret \"$@\""
    );
    let agent = source("Agent.java");
    let args = [
        machine.dir.path().to_str().unwrap(),
        &std::env::var("PATH").unwrap(),
        agent.to_str().unwrap(),
        CHAT,
        NOT_INTERCEPTED,
    ];
    let printed = pod.run_script("agent", &lines, &args).await;
    assert_eq!(printed.matches(" 200\n").count(), 4, "{printed}");

    // What the agent can read does not let it say what the sidecar trusts.
    let admin = pod.sidecar.process.wait_for_log_field("admin").await;
    let report = direct_client()
        .post(format!("http://{admin}/inspections"))
        .bearer_auth(pod.sidecar.read("state/jvm-token"));
    assert_eq!(fetch_status(report).await, 401);
}

#[tokio::test]
async fn a_refused_report_stops_neither_the_step_nor_the_container() {
    let mut pod = SimulatedPod::start().await;
    let printed = pod.inspect("../agent", "long-running", &[]).await;
    assert!(printed.contains("422"), "{printed}");
    assert_eq!(
        pod.run_script("agent", "echo started", &[]).await,
        "started\n"
    );

    let admin = pod.sidecar.process.wait_for_log_field("admin").await;
    let guess = direct_client()
        .post(format!("http://{admin}/inspections"))
        .bearer_auth("guess");
    assert_eq!(fetch_status(guess).await, 401);
}

#[tokio::test]
async fn a_trust_store_that_cannot_be_read_is_left_in_place() {
    let mut pod = SimulatedPod::start().await;
    write_file(&pod.image.path().join("own.bcfks"), "another format");
    let options = [("JAVA_OPTS", "-Djavax.net.ssl.trustStore=/own.bcfks")];
    pod.inspect("agent", "long-running", &options).await;

    let printed = pod
        .run_script("agent", "echo $JAVA_TOOL_OPTIONS $_JAVA_OPTIONS", &[])
        .await;
    assert!(printed.contains("-Dhttps.proxyHost=127.0.0.1"), "{printed}");
    assert!(!printed.contains("trustStore"), "{printed}");
    assert!(
        pod.sidecar
            .process
            .log()
            .contains("cannot read a Java trust store")
    );
}
