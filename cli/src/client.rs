//! Requests to a store's read API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, RequestBuilder, Response};
use tokio::sync::watch;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_service::{files, tls};
use tracekeep_store::DataDir;

use crate::local_store::with_store;

const CONNECT_ATTEMPTS: usize = 20;

/// Which store to read.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// The folder that `tracekeep run` wrote to
    #[arg(long, value_name = "DIR", env = "TRACEKEEP_DATA_DIR", default_value = ".tracekeep")]
    data_dir: PathBuf,
    /// Read the store that this JSON file describes instead: {"url", "ca", "token"}
    #[arg(long, value_name = "FILE", env = "TRACEKEEP_STORE")]
    store: Option<PathBuf>,
}

impl Source {
    /// Sends the request that `build` makes from a client and the store's URL, and lets `read` have the answer.
    pub(crate) async fn request<T>(
        &self,
        build: impl Fn(&Client, &str) -> RequestBuilder,
        read: impl AsyncFnOnce(Response) -> Result<T>,
    ) -> Result<T> {
        if let Some(path) = &self.store {
            let access = serde_json::from_str(&files::read(path)?)
                .with_context(|| format!("{} does not describe a store", path.display()))?;
            return read(checked(send(&access, &build).await?).await?).await;
        }
        let data = DataDir::new(&self.data_dir);
        ensure!(
            data.path().is_dir(),
            "{} holds no store; give the --data-dir that `tracekeep run` wrote to",
            self.data_dir.display()
        );
        with_store(&data, DataDir::reader_access, async |access| {
            read(checked(send_local(access, &build).await?).await?).await
        })
        .await
    }
}

async fn send(access: &StoreAccess, build: &impl Fn(&Client, &str) -> RequestBuilder) -> Result<Response> {
    let client = tls::private_client(&access.ca)?.connect_timeout(Duration::from_secs(10)).build()?;
    build(&client, &access.url)
        .bearer_auth(&access.token)
        .send()
        .await
        .with_context(|| format!("cannot reach the store at {}", access.url))
}

/// The process whose store we use may end at any moment, and then another address comes.
async fn send_local(
    mut access: watch::Receiver<Option<StoreAccess>>,
    build: &impl Fn(&Client, &str) -> RequestBuilder,
) -> Result<Response> {
    let mut attempts = 0;
    loop {
        let current = access.wait_for(Option::is_some).await?.clone().expect("it was waited for");
        attempts += 1;
        match send(&current, build).await {
            Err(_) if attempts < CONNECT_ATTEMPTS && access.changed().await.is_ok() => {}
            sent => return sent,
        }
    }
}

async fn checked(response: Response) -> Result<Response> {
    if !response.status().is_success() {
        bail!("{}", response.text().await?.trim());
    }
    Ok(response)
}
