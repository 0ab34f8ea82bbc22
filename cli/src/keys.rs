//! `tracekeep keys`.

use anyhow::Result;
use tracekeep_protocol::govern::ROTATE_PATH;

use crate::client::Store;
use crate::options::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a new key for the raw tier. An old one is destroyed once nothing is sealed under it
    Rotate,
}

pub(crate) async fn run(Command::Rotate: Command, store: &Store, output: Output) -> Result<()> {
    let version: u32 = store.post(ROTATE_PATH, &()).await?;
    output.print(&version, || format!("Sidecars will seal under key {version} within five minutes.\n"))
}
