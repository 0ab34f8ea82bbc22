//! Connections to ClickHouse.

use clickhouse::error::Result;
use clickhouse::{Client, Compression, RowOwned, RowWrite};
use tokio::sync::Mutex;

pub(crate) const NAME: &str = "tracekeep";
pub(crate) const WRITER: &str = "store";
/// Runs users' SQL. ClickHouse's own grants keep it to reading [`VIEWS`].
pub(crate) const READER: &str = "reader";
pub(crate) const VIEWS: [&str; 5] = ["spans", "kept_spans", "messages", "feedback", "sidecar_runs"];

pub(crate) struct Database {
    /// With no database chosen, since at first there is none.
    pub(crate) server: Client,
    pub(crate) store: Client,
    pub(crate) reader: Client,
    /// Held from looking a background response up until it is written.
    pub(crate) background_turn: Mutex<()>,
}

impl Database {
    pub(crate) fn new(url: &str, store_password: &str, reader_password: &str) -> Self {
        let client = |user: &str, password: &str| {
            Client::default().with_url(url).with_user(user).with_password(password).with_compression(Compression::None)
        };
        let server = client(WRITER, store_password);
        let store = server
            .clone()
            .with_database(NAME)
            // Many sidecars' small batches become one part, and each still waits for it to reach the disk.
            .with_setting("async_insert", "1")
            .with_setting("wait_for_async_insert", "1")
            .with_setting("output_format_json_quote_64bit_integers", "0");
        Self {
            server,
            store,
            reader: client(READER, reader_password).with_database(NAME),
            background_turn: Mutex::default(),
        }
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.server.query("SELECT 1").execute().await
    }

    /// Returns once the rows are on disk.
    pub(crate) async fn insert<T: RowOwned + RowWrite>(&self, table: &str, rows: &[T]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut insert = self.store.insert::<T>(table).await?;
        for row in rows {
            insert.write(row).await?;
        }
        insert.end().await
    }
}
