//! `tracekeep policy simulate` shows what a proposed policy would have done to past traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use tracekeep_policy::{MAX_FILE_BYTES, Manifest, read_manifests};
use tracekeep_present::{cost, counted};
use tracekeep_protocol::simulation::{SimulationRequest, SimulationResult};
use tracekeep_service::files;

use crate::client::ApiClient;
use crate::options::{PeriodArgs, ScopeArgs};
use crate::output::OutputArgs;
use crate::render::{escape_controls, listing};

#[derive(clap::Args)]
pub(crate) struct SimulateArgs {
    /// A file of proposed policies. Each replaces the policy of the same name, and the other
    /// current policies still apply
    file: PathBuf,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

pub(crate) async fn run(args: SimulateArgs, store: &ApiClient, output: OutputArgs) -> Result<()> {
    let file = args.file.display();
    let text = files::read_up_to(MAX_FILE_BYTES as u64, &args.file)?;
    // The store checks the manifests too, but it could not name the file in its errors.
    let manifests = read_manifests(&text).map_err(|errors| anyhow!(errors.in_file(&file)))?;
    let has_policy = manifests
        .iter()
        .any(|manifest| matches!(manifest, Manifest::Policy(_)));
    ensure!(has_policy, "{file} has no policy");

    let request = SimulationRequest {
        manifests: text,
        since: args.period.start(),
        until: args.period.end(),
        scope: args.scope.into(),
    };
    let response = store.query(&request).await?;
    for hash in &response.missing_policies {
        eprintln!(
            "note: the effective policy {} has not reached the store, so its turns are left out",
            escape_controls(hash)
        );
    }
    for policy in &response.widened_policies {
        eprintln!(
            "note: pods' labels are not stored, so {} is assumed to select every pod in its namespace, or in every namespace if it is a floor",
            escape_controls(policy)
        );
    }

    let result = response.result;
    ensure!(
        result.turns > 0,
        "the proposed policies apply to no stored turn of this period"
    );
    output.print(&result, || render(&result))
}

fn render(result: &SimulationResult) -> String {
    let SimulationResult {
        turns,
        calls,
        unsure_calls,
        actual,
        proposed,
    } = result;
    let bytes = |count| ByteSize(count).to_string();
    let mut rows = count_rows("Turns kept", &actual.kept, &proposed.kept);
    rows.push(row(
        "Text stored",
        bytes,
        actual.bytes_sent,
        proposed.bytes_sent,
    ));
    rows.push(row(
        "Steady-state storage",
        bytes,
        actual.bytes_held,
        proposed.bytes_held,
    ));
    rows.extend(count_rows("Calls denied", &actual.denied, &proposed.denied));
    rows.extend(count_rows(
        "Calls warned of",
        &actual.warned,
        &proposed.warned,
    ));
    rows.push(row(
        "Cost",
        |nanos| cost(nanos, 0),
        actual.cost,
        proposed.cost,
    ));

    let mut text = format!(
        "Simulated {}, in which sidecars proxied {}. Sizes are estimates, before compression.\n{}",
        counted(*turns, "turn"),
        counted(*calls, "call"),
        listing(
            "turns",
            ["", "AS IT WAS", "PROPOSED", "CHANGE"],
            rows.into_iter()
        ),
    );
    if *unsure_calls > 0 {
        text += &format!(
            "A new route goes by a path or a header that is not stored for {}, \
             which are taken not to match.\n",
            counted(*unsure_calls, "call")
        );
    }
    text
}

/// Returns a row for the total, and an indented one for each name.
fn count_rows(
    title: &str,
    actual: &BTreeMap<String, u64>,
    proposed: &BTreeMap<String, u64>,
) -> Vec<[String; 4]> {
    let show = |count: u64| count.to_string();
    let mut rows = vec![row(
        title,
        show,
        actual.values().sum(),
        proposed.values().sum(),
    )];
    let names: BTreeSet<_> = actual.keys().chain(proposed.keys()).collect();
    for name in names {
        let before = actual.get(name).copied().unwrap_or(0);
        let after = proposed.get(name).copied().unwrap_or(0);
        rows.push(row(&format!("  {name}"), show, before, after));
    }
    rows
}

fn row(title: &str, show: impl Fn(u64) -> String, before: u64, after: u64) -> [String; 4] {
    let sign = if after > before { "+" } else { "-" };
    let change = if before == after {
        String::new()
    } else {
        format!("{sign}{}", show(before.abs_diff(after)))
    };
    [title.to_owned(), show(before), show(after), change]
}
