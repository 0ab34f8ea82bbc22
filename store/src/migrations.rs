//! Brings the schema up to this release's version. Every statement can be run again, so a migration
//! that was cut short is simply repeated. A released migration is never edited.

use crate::database::{Database, NAME};

/// The schema's version is how many of these have been applied.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001_spans_and_messages.sql")];

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS migrations (version UInt32, applied_at DateTime('UTC') DEFAULT now())
    ENGINE = MergeTree ORDER BY version SETTINGS fsync_after_insert = 1";

#[derive(Debug, thiserror::Error)]
pub(crate) enum MigrationError {
    #[error("the data has schema version {0}, and this release knows only up to {known}; run a newer release", known = MIGRATIONS.len())]
    Newer(usize),
    #[error("migration {0} failed")]
    Failed(usize, #[source] clickhouse::error::Error),
    #[error("cannot read the schema's version")]
    Ledger(#[from] clickhouse::error::Error),
}

pub(crate) async fn apply(database: &Database) -> Result<(), MigrationError> {
    database.server.query(&format!("CREATE DATABASE IF NOT EXISTS {NAME} ENGINE = Atomic")).execute().await?;
    database.store.query(LEDGER).execute().await?;
    let current = database.store.query("SELECT max(version) FROM migrations").fetch_one::<u32>().await? as usize;
    for (script, version) in MIGRATIONS.get(current..).ok_or(MigrationError::Newer(current))?.iter().zip(current + 1..)
    {
        let record = format!("INSERT INTO migrations (version) SELECT {version}");
        for statement in script.split_terminator(";\n").chain([&*record]) {
            database
                .store
                .query_raw(statement)
                .execute()
                .await
                .map_err(|error| MigrationError::Failed(version, error))?;
        }
        tracing::info!(version, "migrated the schema");
    }
    Ok(())
}
