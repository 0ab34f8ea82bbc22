//! `tracekeep-operator`: injects sidecars, streams policy to them, and reports how far it is in force.
//!
//! Watches feed an in-memory [`index`]. The webhooks and the streams read it, and [`status`] writes
//! back what it says.

mod budgets;
mod control;
mod crd;
mod events;
mod index;
mod inject;
mod keys;
mod metrics;
mod status;
mod store;
mod watch;
mod webhook;
mod workload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tracekeep_policy::{CLUSTER_KIND, KIND, PRICE_LIST_KIND, SCHEMA_KIND};
use tracekeep_service::admin::{self, Readiness};
use tracekeep_service::{Supervisor, bind, exit_code, files, init_logging, serve, stop_on_signal, tls};

use crate::index::Index;
use crate::keys::Keys;
use crate::metrics::Metrics;
use crate::store::Store;

/// Injects Tracekeep's sidecar into agent pods and streams TracePolicies to them.
#[derive(Parser)]
#[command(name = "tracekeep-operator", version)]
struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run in a cluster, as the Helm chart sets it up
    Serve {
        /// The settings, as JSON
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Where the webhooks and the policy streams are served, with TLS
        #[arg(long, value_name = "ADDR", default_value = "[::]:8443")]
        listen: SocketAddr,
        /// Where /healthz, /readyz and /metrics are served
        #[arg(long, value_name = "ADDR", default_value = "[::]:8080")]
        admin_listen: SocketAddr,
    },
    /// Print the CustomResourceDefinitions
    Crd,
}

/// Written by the chart.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    /// This cluster's name in the store.
    cluster: String,
    namespace: String,
    /// The name of the operator's Service, its Secret and its webhook configuration.
    operator: String,
    /// The name of the store's Service and Secret, if there is a store.
    store: Option<String>,
    sidecar: inject::Settings,
}

impl Config {
    fn host_of(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }
}

/// What the handlers and tasks share.
struct Operator {
    config: Config,
    client: kube::Client,
    keys: Keys,
    store: Option<Store>,
    index: Index,
    metrics: Metrics,
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Args::parse().command;
    init_logging(tracing::Level::INFO);
    exit_code(match command {
        Command::Crd => crd::yaml().map(|yaml| print!("{yaml}")),
        Command::Serve { config, listen, admin_listen } => run(&config, listen, admin_listen).await,
    })
}

async fn run(config: &std::path::Path, listen: SocketAddr, admin_listen: SocketAddr) -> Result<()> {
    let stop = stop_on_signal()?;
    let config: Config =
        serde_json::from_str(&files::read(config)?).with_context(|| format!("cannot read {}", config.display()))?;
    let client = kube::Client::try_default().await.context("cannot find the API server")?;
    let (keys, issuer) = Keys::establish(&client, &config).await?;
    let tls = tls::server_config(&keys.certificate_for(&[config.host_of(&config.operator)])?)?;
    let ((metrics, registry), readiness) = (Metrics::new(), Readiness::default());
    let store_url = config.store.as_ref().map(|store| format!("https://{}", config.host_of(store)));
    let store = store_url.map(|url| Store::new(url, keys.ca(), &config.cluster, issuer)).transpose()?;
    let operator = Arc::new(Operator { config, client, keys, store, index: Index::default(), metrics });

    let mut tasks = Supervisor::new(stop.clone());
    tasks.spawn_graceful(
        "the admin port",
        serve(bind(admin_listen)?, None, admin::router(registry, readiness.clone(), None), stop.clone()),
    );
    tasks.spawn("the watch on policies", watch::policies(operator.clone(), KIND));
    tasks.spawn("the watch on cluster policies", watch::policies(operator.clone(), CLUSTER_KIND));
    tasks.spawn("the watch on namespaces", watch::namespaces(operator.clone()));
    tasks.spawn("the budgets' spend", budgets::follow(operator.clone()));
    tasks.spawn("the watch on price lists", watch::cluster_wide(operator.clone(), PRICE_LIST_KIND));
    tasks.spawn("the watch on redaction schemas", watch::cluster_wide(operator.clone(), SCHEMA_KIND));
    tasks.spawn("the watch on pods", watch::pods(operator.clone()));
    tasks.spawn("the webhooks' CA bundle", keys::keep_bundle_current(operator.clone()));
    tasks.spawn("the status writer", status::write_changes(operator.clone()));
    tasks.spawn_graceful("the server", async move {
        // Until every policy is known, a pod would be given too few.
        if stop.run_until_cancelled(operator.index.synced()).await.is_none() {
            return Ok(());
        }
        let router = webhook::router(operator.clone()).merge(control::router(operator, stop.clone()));
        let listener = bind(listen)?;
        readiness.set(true);
        tracing::info!(%listen, "serving");
        serve(listener, Some(tls), router, stop).await
    });
    tasks.wait().await
}
