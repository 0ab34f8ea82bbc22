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
    pub listen: String,
    args: Vec<String>,
}

impl Store {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(args: &[&str]) -> Self {
        Self::spawn(tempfile::tempdir().unwrap(), "127.0.0.1:0", args.iter().map(|arg| (*arg).to_owned()).collect())
            .await
    }

    /// Another with the same arguments, and the keys that a cluster's replicas would all mount.
    pub async fn replica(&self) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("store")).unwrap();
        for key in ["store/authority.pem", "store/credential.key"] {
            fs::copy(self.dir.path().join(key), dir.path().join(key)).unwrap();
        }
        Self::spawn(dir, "127.0.0.1:0", self.args.clone()).await
    }

    /// On the same folder and port, once this one has been stopped or killed.
    pub async fn restart(self) -> Self {
        Self::spawn(self.dir, &self.listen, self.args).await
    }

    async fn spawn(dir: TempDir, listen: &str, args: Vec<String>) -> Self {
        let mut command = binary("tracekeep-store");
        command.arg("--data-dir").arg(dir.path()).args(["--listen", listen, "--admin-listen=127.0.0.1:0"]);
        let mut process = Process::spawn(command.args(&args), dir.path().join("log"));
        Self { listen: process.logged("url").await.replace("https://", ""), process, dir, args }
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
