//! `tracekeep audit`.

mod log;

use std::path::PathBuf;

use anyhow::Result;
use tracekeep_policy::Period;

use crate::client::Store;
use crate::options::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List who read, revealed, erased or changed what
    Log {
        /// How far back to look
        #[arg(long, value_name = "DURATION", default_value = "7d")]
        since: Period,
    },
    /// Check that no entry of the log has been changed or removed
    Verify {
        /// Your own record of the signing key and the last checkpoint, to check against and then bring up to date
        #[arg(long, value_name = "FILE")]
        witness: Option<PathBuf>,
    },
}

pub(crate) async fn run(command: Command, store: &Store, output: Output) -> Result<()> {
    match command {
        Command::Log { since } => log::list(store, since, output).await,
        Command::Verify { witness } => log::verify(store, witness.as_deref(), output).await,
    }
}
