//! `tracekeep hold`.

use anyhow::Result;
use tracekeep_protocol::govern::{HOLDS_PATH, Hold, NewHold};

use crate::client::Store;
use crate::options::{Output, ScopeArgs, SubjectArgs, name};
use crate::render::{listing, minute};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Suspend expiry and erasure for a user, a conversation or, with neither, all in the scope
    Place {
        #[arg(value_parser = name)]
        name: String,
        /// Why; it goes into the audit log
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        subject: SubjectArgs,
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// List the holds in force
    List,
    /// End a hold. What was to be erased goes at once, and what has expired at the next sweep
    Release {
        #[arg(value_parser = name)]
        name: String,
    },
}

pub(crate) async fn run(command: Command, store: &Store, output: Output) -> Result<()> {
    match command {
        Command::Place { name, reason, subject, scope } => {
            let new = NewHold { name, reason, subject: subject.given(), scope: scope.into() };
            let hold: Hold = store.post(HOLDS_PATH, &new).await?;
            output.print(&hold, || table([&hold]))
        }
        Command::List => {
            let holds: Vec<Hold> = store.get(HOLDS_PATH, &()).await?;
            output.print(&holds, || table(&holds))
        }
        Command::Release { name } => store.delete(&format!("{HOLDS_PATH}/{name}")).await,
    }
}

fn table<'a>(holds: impl IntoIterator<Item = &'a Hold>) -> String {
    let row = |Hold { name, reason, covers, scope, placed_by, placed_at }| {
        [name, covers, scope.to_string(), minute(placed_at), placed_by, reason]
    };
    listing("holds", ["NAME", "COVERS", "SCOPE", "PLACED", "BY", "REASON"], holds.into_iter().cloned().map(row))
}
