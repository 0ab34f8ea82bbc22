//! Starts and stops a store.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_service::admin::{self, Readiness};
use tracekeep_service::files::DirLock;
use tracekeep_service::{Supervisor, bind, serve, tls};

use crate::api::{Api, IngestRoom};
use crate::engine::Engine;
use crate::identity::StoreIdentity;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::recall::Recalls;
use crate::{DataDir, migrations, state};

pub struct Config {
    pub data: DataDir,
    pub listen: SocketAddr,
    pub admin: Option<SocketAddr>,
    /// Where the operator's Secret is mounted. Without one the store makes its own keys.
    pub identity_dir: Option<PathBuf>,
    pub backends: Backends,
}

/// What takes the place of the data folder, for a store with replicas.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Backends {
    /// Keep the budget ledger in this PostgreSQL database instead of SQLite
    #[arg(long, value_name = "URL", env = "TRACEKEEP_POSTGRES_URL", hide_env_values = true)]
    pub postgres_url: Option<String>,
}

/// A store that is serving.
pub struct Store {
    data: DataDir,
    engine: Engine,
    tasks: Supervisor,
    _lock: DirLock,
}

impl Store {
    /// Serves until `stop`. `None` if another store has the folder.
    pub async fn start(config: &Config, stop: &CancellationToken) -> Result<Option<Self>> {
        let data = config.data.clone();
        let Some(lock) = DirLock::try_new(data.path())? else { return Ok(None) };
        data.withdraw();
        let (mut tasks, readiness, (metrics, registry)) =
            (Supervisor::new(stop.clone()), Readiness::default(), Metrics::new());
        if let Some(address) = config.admin {
            let listener = bind(address)?;
            tracing::info!(admin = %listener.local_addr()?, "serving health and metrics");
            tasks.spawn_graceful(
                "the admin port",
                serve(listener, None, admin::router(registry, readiness.clone()), stop.clone()),
            );
        }
        let identity = config.identity_dir.as_deref().map_or_else(|| data.own_identity(), StoreIdentity::mounted)?;
        let listener = bind(config.listen)?;
        let ledger = Arc::new(Ledger::new(state::open(data.path(), config.backends.postgres_url.as_deref()).await?));
        let (engine, database) = Engine::start(&data.path().join("engine")).await?;
        migrations::apply(&database).await?;

        let url = format!("https://127.0.0.1:{}", listener.local_addr()?.port());
        let secrets = data.secrets()?;
        let access = StoreAccess { url, ca: identity.ca, token: secrets.reader_token.clone() };
        let (database, recalls) = (Arc::new(database), Arc::<Recalls>::default());
        tasks.spawn("calling in text", recalls.clone().run(database.clone()));
        tasks.spawn("ending lapsed leases", ledger.clone().sweep_forever());
        if config.admin.is_some() {
            tasks.spawn("the budgets' metrics", metrics.budgets.clone().follow(ledger.clone()));
        }
        let (verifier, ingest_room) = (identity.verifier, IngestRoom::default());
        let router =
            Api { database, ledger, recalls, verifier, secrets, metrics, ingest_room, stop: stop.clone() }.router();
        tasks.spawn_graceful(
            "the API",
            serve(listener, Some(tls::server_config(&identity.certified)?), router, stop.clone()),
        );
        data.publish(&access)?;
        readiness.set(true);
        tracing::info!(url = access.url, "serving");
        Ok(Some(Self { data, engine, tasks, _lock: lock }))
    }

    /// Returns once the store has stopped, or failed.
    pub async fn wait(mut self) -> Result<()> {
        let served = tokio::select! {
            served = self.tasks.wait() => served,
            error = self.engine.died() => Err(error),
        };
        self.data.withdraw();
        served.and(self.engine.stop().await)
    }
}
