//! The two proxies, and what the kernel says that they used.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Command;
use tracekeep_tests::{Process, Sidecar, Store, eventually};

use crate::load::{self, Plan};
use crate::mock::OUTPUT_TOKENS;

#[derive(Clone)]
pub(crate) struct Measured {
    pub(crate) cpu_per_call: Duration,
    pub(crate) peak_bytes: u64,
}

/// User and system time, over all of a process's threads.
fn cpu_time(process: &Process) -> Result<Duration> {
    let stat =
        fs::read_to_string(format!("/proc/{}/stat", process.id())).context("the benchmark needs Linux's /proc")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32)
}

fn measured(process: &Process, since: Duration, calls: u32) -> Result<Measured> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    Ok(Measured { cpu_per_call: (cpu_time(process)? - since) / calls, peak_bytes: peak.unwrap_or(0) << 10 })
}

pub(crate) struct Nginx {
    process: Process,
    address: SocketAddr,
    upstream: SocketAddr,
    _dir: TempDir,
}

impl Nginx {
    /// One process, with upstream keep-alive, no buffering of replies, requests in memory and no log.
    pub(crate) async fn start(upstream: SocketAddr) -> Result<Self> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders)
            .chain([Path::new("/usr/sbin").to_owned()])
            .map(|folder| folder.join("nginx"));
        let program = candidates
            .find(|path| path.is_file())
            .context("the benchmark needs nginx; on Debian, install nginx-light")?;
        let (dir, address) = (tempfile::tempdir()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?);
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
               access_log off; keepalive_requests 100000000; client_max_body_size 0; client_body_buffer_size 4m; {temporary}
               upstream model {{ server {upstream}; keepalive 64; keepalive_requests 100000000; }}
               server {{
                 listen {address};
                 location / {{ proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffering off; }}
               }}
             }}"
        );
        fs::write(dir.path().join("nginx.conf"), config)?;
        let process = Process::spawn(
            Command::new(program).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()),
            dir.path().join("log"),
        );
        eventually("nginx", async || TcpStream::connect(address).await.ok()).await;
        Ok(Self { process, address, upstream, _dir: dir })
    }

    pub(crate) async fn measure(&self, plan: &Plan) -> Result<Measured> {
        let before = cpu_time(&self.process)?;
        let calls = load::run(plan, self.address, self.upstream).await?;
        measured(&self.process, before, calls)
    }

    pub(crate) async fn stop(mut self) {
        self.process.terminate().await;
    }
}

/// A new sidecar, exporting to a new store. Its time counts until the store has every span.
pub(crate) async fn measure_sidecar(upstream: SocketAddr, spec: &Value, plan: &Plan) -> Result<Measured> {
    let store = Store::start().await;
    let access = format!("--store={}", store.credential("bench").await.0.display());
    // The store shares the cores, so the spool must be able to hold a whole run.
    let mut sidecar = Sidecar::launch(tempfile::tempdir()?, spec, &[&access, "--spool-mib=8192"]).await;
    let warm_up =
        load::run(&Plan { length: Duration::from_millis(100), seed: 0, ..*plan }, sidecar.address, upstream).await?;
    drained(&mut sidecar).await;

    let before = cpu_time(&sidecar.process)?;
    let calls = load::run(plan, sidecar.address, upstream).await?;
    drained(&mut sidecar).await;
    let measured = measured(&sidecar.process, before, calls)?;

    let all = u64::from(warm_up + calls);
    let stored = store.row("SELECT count(), sum(output_tokens), countIf(strings['tracekeep.unreadable'] != '') FROM spans WHERE is_call").await;
    ensure!(
        stored == json!([all, all * OUTPUT_TOKENS, 0]),
        "of {all} calls, the store has (calls, tokens, unread) {stored}"
    );
    Ok(measured)
}

/// Waits until the spool has stayed empty for longer than the sidecar takes to flush into it.
async fn drained(sidecar: &mut Sidecar) {
    let mut empty_polls = 0;
    while empty_polls < 5 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let empty = sidecar.process.admin("/metrics").await.contains("spool_bytes{destination=\"store\"} 0\n");
        empty_polls = if empty { empty_polls + 1 } else { 0 };
    }
}
