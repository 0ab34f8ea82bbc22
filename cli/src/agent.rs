//! The agent as a child process, pointed at its sidecar by its environment.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use rustix::termios::tcgetpgrp;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tracekeep_protocol::pod::{BUNDLE_FILE, NO_PROXY_VARIABLES, NODE_PROXY_VARIABLE, PROXY_VARIABLES, TRUST_VARIABLES};
use tracekeep_service::files::{self, Readers};

const OTLP_VARIABLE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Passes signals on, and returns the agent's exit code.
pub(crate) async fn run(
    command: &[OsString],
    proxy: SocketAddr,
    otlp: SocketAddr,
    state_dir: &Path,
) -> Result<ExitCode> {
    let (mut terminate, mut hang_up, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?);
    let mut agent = prepare(command, proxy, otlp, state_dir)?
        .spawn()
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let pid = agent.id().and_then(|id| Pid::from_raw(id as i32)).context("the agent has no process id")?;
    let status = loop {
        let signal = tokio::select! {
            status = agent.wait() => break status?,
            _ = terminate.recv() => Some(Signal::TERM),
            _ = hang_up.recv() => Some(Signal::HUP),
            // A terminal has sent its Ctrl-C to the agent already, and a second would cut its clean-up short.
            _ = interrupt.recv() => (!in_foreground()).then_some(Signal::INT),
        };
        signal.map(|signal| kill_process(pid, signal));
    };
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

fn in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

fn prepare(command: &[OsString], proxy: SocketAddr, otlp: SocketAddr, state_dir: &Path) -> Result<Command> {
    let (bundle, preload) = (state_dir.join(BUNDLE_FILE), state_dir.join("node-proxy.cjs"));
    files::write(&preload, include_str!("node-proxy.cjs"), Readers::Owner)?;
    let quoted = preload.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    let mut agent = Command::new(&command[0]);
    agent.args(&command[1..]).env(NODE_PROXY_VARIABLE, "1");
    agent.env("NODE_OPTIONS", format!("--require \"{quoted}\" {}", env::var("NODE_OPTIONS").unwrap_or_default()));
    agent
        .envs(PROXY_VARIABLES.map(|name| (name, format!("http://{proxy}"))))
        .envs(TRUST_VARIABLES.map(|name| (name, &bundle)));
    // A model on this machine is traced too; the sidecar honours the exceptions upstream.
    NO_PROXY_VARIABLES.iter().for_each(|name| _ = agent.env_remove(name));
    if env::var_os(OTLP_VARIABLE).is_none() {
        agent.env(OTLP_VARIABLE, format!("http://{otlp}"));
    }
    Ok(agent)
}
