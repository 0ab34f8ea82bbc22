//! A store with its real engine.

use std::fs;
use std::path::PathBuf;

use serde_json::{Map, Value};
use tempfile::TempDir;
use tokio::process::Command;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::query::{SQL_PATH, SqlFormat, SqlQuery};
use tracekeep_service::tls::private_client;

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

    pub async fn reader(&self) -> StoreAccess {
        let printed = output(binary("tracekeep-store").args(["access", "--data-dir"]).arg(self.dir.path())).await;
        serde_json::from_str(&printed.unwrap()).unwrap()
    }

    /// The values of the first row.
    pub async fn row(&self, sql: &str) -> Value {
        let StoreAccess { url, ca, token } = self.reader().await;
        let request = private_client(&ca).unwrap().build().unwrap().post(url + SQL_PATH).bearer_auth(token);
        let response = request.json(&SqlQuery { sql: sql.into(), format: SqlFormat::JsonLines }).send().await;
        first_row(&response.unwrap().text().await.unwrap())
    }
}

/// The values of the first of several JSON objects, one a line.
pub fn first_row(lines: &str) -> Value {
    let first = serde_json::from_str::<Map<_, _>>(lines.lines().next().unwrap_or_default());
    first.unwrap_or_else(|_| panic!("no rows: {lines}")).into_values().collect()
}
