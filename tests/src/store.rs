//! A store with its real engine.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
use tracekeep_protocol::control::StoreAccess;

use crate::{Process, binary, output};

pub struct Store {
    pub process: Process,
    pub dir: TempDir,
    listen: String,
}

impl Store {
    pub async fn start() -> Self {
        Self::spawn(tempfile::tempdir().unwrap(), "127.0.0.1:0").await
    }

    /// On the same folder and port, once this one has been stopped or killed.
    pub async fn restart(self) -> Self {
        Self::spawn(self.dir, &self.listen).await
    }

    async fn spawn(dir: TempDir, listen: &str) -> Self {
        let mut command = binary("tracekeep-store");
        command.arg("--data-dir").arg(dir.path()).args(["--listen", listen, "--admin-listen=127.0.0.1:0"]);
        let mut process = Process::spawn(&mut command, dir.path().join("log"));
        Self { listen: process.logged("url").await.replace("https://", ""), process, dir }
    }

    /// A file with which a sidecar of this namespace can write, and what it holds.
    pub async fn credential(&self, namespace: &str) -> (PathBuf, StoreAccess) {
        let mut command = binary("tracekeep-store");
        command.args(["credential", "--workload=agent", "--namespace", namespace, "--data-dir"]).arg(self.dir.path());
        let (json, path) = (output(&mut command).await.unwrap(), self.dir.path().join(format!("{namespace}.json")));
        fs::write(&path, &json).unwrap();
        (path, serde_json::from_str(&json).unwrap())
    }

    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = binary("tracekeep");
        command.args(args).arg("--data-dir").arg(self.dir.path());
        command
    }

    /// The values of the first row.
    pub async fn row(&self, sql: &str) -> Value {
        let rows = output(&mut self.cli(&["sql", "--json", sql])).await.unwrap();
        let first: serde_json::Map<_, _> = serde_json::from_str(rows.lines().next().unwrap()).unwrap();
        first.into_values().collect()
    }
}
