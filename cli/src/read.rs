//! `tracekeep traces`, `trace` and `sql`.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use reqwest::Method;
use tracekeep_policy::Period;
use tracekeep_protocol::query::{SQL_PATH, SqlFormat, SqlQuery, TRACES_PATH, Trace, TraceFilter, TraceList};

use crate::client::Store;
use crate::options::{Output, hexadecimal};
use crate::render;

#[derive(clap::Args)]
pub(crate) struct TracesArgs {
    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    since: Period,
    /// Only this namespace's
    #[arg(long, short)]
    namespace: Option<String>,
    /// Only those whose text is kept
    #[arg(long)]
    kept: bool,
    /// How many of the newest to list; the totals cover all
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=10_000))]
    limit: u32,
}

#[derive(clap::Args)]
pub(crate) struct TraceArgs {
    /// The trace's id, or its first digits
    #[arg(value_parser = hexadecimal)]
    id: String,
    /// Print every message whole, rather than one line of it
    #[arg(long)]
    full: bool,
}

#[derive(clap::Args)]
pub(crate) struct SqlArgs {
    #[arg(allow_hyphen_values = true)]
    query: String,
}

pub(crate) async fn traces(args: TracesArgs, store: &Store, output: Output) -> Result<()> {
    let TracesArgs { since, namespace, kept, limit } = args;
    let filter = TraceFilter { since: since.0.as_secs(), namespace, kept_only: kept, limit };
    let list: TraceList = store.get(TRACES_PATH, &filter).await?;
    output.print(&list, || render::traces(&list, since))
}

pub(crate) async fn trace(TraceArgs { id, full }: TraceArgs, store: &Store, output: Output) -> Result<()> {
    let trace: Trace = store.get(&format!("{TRACES_PATH}/{id}"), &()).await?;
    output.print(&trace, || render::tree(&trace, full))
}

pub(crate) async fn sql(SqlArgs { query }: SqlArgs, store: &Store, Output { json }: Output) -> Result<()> {
    let query = SqlQuery { sql: query, format: if json { SqlFormat::JsonLines } else { SqlFormat::Cells } };
    let (mut response, mut cells) =
        (store.send(Method::POST, SQL_PATH, |request| request.json(&query)).await?, Vec::new());
    while let Some(chunk) = response.chunk().await.context("the query failed before its last row")? {
        if json { stdout().write_all(&chunk)? } else { cells.extend_from_slice(&chunk) }
    }
    let rows = serde_json::Deserializer::from_slice(&cells).into_iter().collect::<Result<Vec<Vec<String>>, _>>();
    let mut rows = rows.context("cannot read the result; leave out any FORMAT clause, or use --json")?;
    rows.iter_mut().flatten().filter(|cell| *cell == "ᴺᵁᴸᴸ").for_each(|cell| *cell = "NULL".to_owned());
    Ok(stdout().write_all(render::table(&rows).as_bytes())?)
}
