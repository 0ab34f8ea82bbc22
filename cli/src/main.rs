//! `tracekeep`: runs an agent under a sidecar and a store on one machine, and reads a store.

mod agent;
mod budgets;
mod client;
mod feedback;
mod local_store;
mod policy;
mod read;
mod redact;
mod render;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracekeep_service::{exit_code, init_logging};
use tracekeep_store::engine;

/// Governs the traces of AI agents.
#[derive(Parser)]
#[command(name = "tracekeep", version)]
struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent under a policy, with a sidecar and a local store
    Run(Box<run::Args>),
    /// List recent traces, with their total cost
    Traces(read::TracesArgs),
    /// Show one trace as a tree
    Trace(read::TraceArgs),
    /// Query the store with read-only ClickHouse SQL; try "SHOW TABLES"
    Sql(read::SqlArgs),
    /// Show what each budget has spent in its current window
    Budgets(budgets::Args),
    /// Score or label a turn; a bad verdict calls in the text that sidecars still hold
    Feedback(feedback::Args),
    /// Try the detectors, and any schemas, on a text
    Redact(redact::Args),
    /// Work with policy, schema and price files
    #[command(subcommand)]
    Policy(policy::Command),
    #[command(name = engine::SUBCOMMAND, hide = true)]
    Engine { library: PathBuf },
}

fn main() -> ExitCode {
    let command = Args::parse().command;
    if let Command::Engine { library } = &command {
        return exit_code(engine::run_child(library));
    }
    init_logging(tracing::Level::WARN);
    match dispatch(command) {
        Ok(code) => code,
        // The reader of our output has had enough, as `head` does.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => exit_code(Err(error)),
    }
}

#[tokio::main]
async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => return run::run(*args).await,
        Command::Policy(command) => return policy::run(&command),
        Command::Redact(args) => redact::run(&args)?,
        Command::Traces(args) => read::traces(args).await?,
        Command::Trace(args) => read::trace(args).await?,
        Command::Sql(args) => read::sql(args).await?,
        Command::Budgets(args) => budgets::run(args).await?,
        Command::Feedback(args) => feedback::run(args).await?,
        Command::Engine { .. } => unreachable!("the engine runs with no runtime"),
    }
    Ok(ExitCode::SUCCESS)
}
