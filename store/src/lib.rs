//! The store: takes batches from sidecars into ClickHouse, and answers questions about them.

mod api;
mod database;
pub mod engine;
mod identity;
mod ingest;
mod ledger;
mod metrics;
mod migrations;
mod query;
mod recall;
mod rows;
mod state;
mod store;

pub use identity::DataDir;
pub use store::{Backends, Config, Store};
