//! Times a backup and its restore, and then, on the copy, each command that changes the store.

use anyhow::Result;
use tracekeep_tests::{Home, Setup, Store};

use super::fleet::Kept;
use crate::table::milliseconds;
use crate::usage::wall_time;

const WRITERS: [&str; 5] = [
    "feedback TRACE --thumbs up",
    "hold place case --reason dispute --user USER",
    "hold release case",
    "keys rotate",
    "erase --user USER",
];

/// Each is run once.
pub(super) async fn time_all(store: &Store, kept: &Kept) -> Result<Vec<(String, String)>> {
    let (dir, copy) = (tempfile::tempdir()?, Home::new(Setup::Embedded, &[]).await.with_keys_of(&store.home));
    let mut timings = Vec::new();
    for (home, deed) in [(&store.home, "backup"), (&copy, "restore")] {
        timings.push((
            format!("`tracekeep-store {deed}`"),
            milliseconds(&[wall_time(home.command(&[deed]).arg(dir.path())).await?]),
        ));
    }
    let mut copy = copy.start().await;
    for writer in WRITERS {
        let took = wall_time(&mut copy.cli(&Vec::from_iter(kept.fill(writer).split(' ')))).await?;
        timings.push((format!("`{writer}`"), milliseconds(&[took])));
    }
    copy.process.terminate().await;
    Ok(timings)
}
