//! `tracekeep traces`, `trace` and `sql`.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use serde::Serialize;
use tracekeep_policy::Period;
use tracekeep_protocol::query::{SQL_PATH, SqlFormat, SqlQuery, TRACES_PATH, Trace, TraceFilter, TraceList};

use crate::client::Source;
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
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub(crate) struct TraceArgs {
    /// The trace's id, or its first digits
    #[arg(value_parser = hexadecimal)]
    id: String,
    /// Print every message whole, rather than one line of it
    #[arg(long)]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub(crate) struct SqlArgs {
    query: String,
    /// Print a JSON object for each row
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub(crate) fn hexadecimal(id: &str) -> Result<String, &'static str> {
    let digits = id.trim().replace('-', "");
    let valid = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid.then_some(digits).ok_or("a trace id is hexadecimal; `tracekeep traces` lists them")
}

pub(crate) async fn traces(args: TracesArgs) -> Result<()> {
    let filter = TraceFilter {
        since: args.since.0.as_secs(),
        namespace: args.namespace,
        kept_only: args.kept,
        limit: args.limit,
    };
    let request = |client: &reqwest::Client, url: &str| client.get(format!("{url}{TRACES_PATH}")).query(&filter);
    let list: TraceList = args.source.request(request, async |response| Ok(response.json().await?)).await?;
    print(args.json, &list, || render::traces(&list, args.since))
}

pub(crate) async fn trace(args: TraceArgs) -> Result<()> {
    let request = |client: &reqwest::Client, url: &str| client.get(format!("{url}{TRACES_PATH}/{}", args.id));
    let trace: Trace = args.source.request(request, async |response| Ok(response.json().await?)).await?;
    print(args.json, &trace, || render::tree(&trace, args.full))
}

pub(crate) async fn sql(args: SqlArgs) -> Result<()> {
    let query = SqlQuery { sql: args.query, format: if args.json { SqlFormat::JsonLines } else { SqlFormat::Cells } };
    let request = |client: &reqwest::Client, url: &str| client.post(format!("{url}{SQL_PATH}")).json(&query);
    let read = async |mut response: reqwest::Response| {
        let mut cells = Vec::new();
        while let Some(chunk) = response.chunk().await.context("the query failed before its last row")? {
            if args.json { stdout().write_all(&chunk)? } else { cells.extend_from_slice(&chunk) }
        }
        let rows = serde_json::Deserializer::from_slice(&cells).into_iter().collect::<Result<Vec<Vec<String>>, _>>();
        let mut rows = rows.context("cannot read the result; leave out any FORMAT clause, or use --json")?;
        rows.iter_mut().flatten().filter(|cell| *cell == "ᴺᵁᴸᴸ").for_each(|cell| *cell = "NULL".to_owned());
        Ok(stdout().write_all(render::table(&rows).as_bytes())?)
    };
    args.source.request(request, read).await
}

pub(crate) fn print(json: bool, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
    let text = if json { serde_json::to_string(value)? + "\n" } else { for_people() };
    Ok(stdout().write_all(text.as_bytes())?)
}
