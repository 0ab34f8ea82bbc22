//! `tracekeep-store`.

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::credential::Identity;
use tracekeep_service::{exit_code, init_logging, stop_on_signal};
use tracekeep_store::{Backends, Config, DataDir, Store, engine};

/// Keeps spans and their text in ClickHouse, and answers queries.
#[derive(Parser)]
#[command(name = "tracekeep-store", version)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The folder for the data and keys
    #[arg(long, value_name = "DIR", env = "TRACEKEEP_DATA_DIR", default_value = ".tracekeep", global = true)]
    data_dir: PathBuf,
    /// Where the API listens, with TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7443")]
    listen: SocketAddr,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// Where the operator's Secret for the store is mounted; without it the store makes its own keys
    #[arg(long, value_name = "DIR")]
    identity_dir: Option<PathBuf>,
    #[command(flatten)]
    backends: Backends,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the file with which the CLI (--store) can read this running store
    Access,
    /// Print the file with which a standalone sidecar (--store) can write to this running store
    Credential {
        #[arg(long)]
        namespace: String,
        #[arg(long)]
        workload: String,
    },
    /// Print the path of the embedded engine's library, fetching it if need be
    FetchEngine,
    #[command(name = engine::SUBCOMMAND, hide = true)]
    Engine { library: PathBuf },
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(Command::Engine { library }) = &args.command {
        return exit_code(engine::run_child(library));
    }
    init_logging(tracing::Level::INFO);
    exit_code(run(args))
}

#[tokio::main]
async fn run(args: Args) -> Result<()> {
    let data = DataDir::new(&args.data_dir);
    let print = |access: Option<StoreAccess>| {
        let access = access.with_context(|| format!("no store runs on {}", args.data_dir.display()))?;
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&access)?).context("cannot print")
    };
    match args.command {
        Some(Command::FetchEngine) => println!("{}", engine::locate_or_fetch().await?.display()),
        Some(Command::Access) => print(data.reader_access()?)?,
        Some(Command::Credential { namespace, workload }) => {
            print(data.writer_access(Identity {
                cluster: "local".into(),
                namespace,
                pod: workload.clone(),
                workload,
            })?)?;
        }
        Some(Command::Engine { .. }) | None => {
            let config = Config {
                data,
                listen: args.listen,
                admin: args.admin_listen,
                identity_dir: args.identity_dir,
                backends: args.backends,
            };
            let store = Store::start(&config, &stop_on_signal()?).await?;
            store.with_context(|| format!("another store is using {}", args.data_dir.display()))?.wait().await?;
        }
    }
    Ok(())
}
