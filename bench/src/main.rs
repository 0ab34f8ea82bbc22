//! Measures the sidecar's CPU per call beside nginx's, which only relays. All load stays on loopback.

mod load;
mod mock;
mod proxies;
mod workload;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};

use crate::proxies::{Measured, Nginx, measure_sidecar};
use crate::workload::{Prompts, Shape};

const SHAPES: [(&str, Shape); 4] = [
    ("1 KB", Shape { bytes: 1 << 10, stream: false }),
    ("64 KB", Shape { bytes: 64 << 10, stream: false }),
    ("1 MB", Shape { bytes: 1 << 20, stream: false }),
    ("stream", Shape { bytes: 64 << 10, stream: true }),
];

#[derive(Parser)]
struct Args {
    /// How long each run lasts
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How many runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Only the column with this heading
    #[arg(long)]
    only: Option<String>,
}

fn rows() -> [(&'static str, Option<Value>, Prompts); 5] {
    let everything = || Some(json!({"sampling": {"percent": 100}}));
    [
        ("nginx, relay only", None, Prompts::Growing),
        ("default policy, growing conversations", Some(json!({})), Prompts::Growing),
        ("default policy, never-repeated prompts", Some(json!({})), Prompts::Fresh),
        ("everything kept, growing conversations", everything(), Prompts::Growing),
        ("everything kept, never-repeated prompts", everything(), Prompts::Fresh),
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let (upstream, length) = (mock::start()?, Duration::from_secs_f64(args.seconds));
    let shapes: Vec<_> = SHAPES.iter().filter(|(name, _)| args.only.as_ref().is_none_or(|only| only == name)).collect();
    let nginx = Nginx::start(upstream).await?;
    let mut cells = vec![vec![Vec::<Measured>::new(); shapes.len()]; rows().len()];
    // Each round visits every cell, so that a slow spell of the machine hits all of them alike.
    for round in 1..=args.runs {
        for (column, (name, shape)) in shapes.iter().enumerate() {
            eprintln!("round {round} of {}: {name}", args.runs);
            for (row, (_, spec, prompts)) in rows().into_iter().enumerate() {
                let load = load::Plan { shape: *shape, prompts, length, seed: round.into() };
                cells[row][column].push(match spec {
                    None => nginx.measure(&load).await?,
                    Some(spec) => measure_sidecar(upstream, &spec, &load).await?,
                });
            }
        }
    }
    nginx.stop().await;

    let median = |runs: &Vec<Measured>| {
        let mut sorted: Vec<_> = runs.iter().map(|run| run.cpu_per_call.as_secs_f64() * 1e6).collect();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    };
    let headings: String = shapes.iter().map(|(name, _)| format!("{name:>16}")).collect();
    println!("{:<40}{headings}{:>10}", "CPU µs per call (times nginx)", "peak MB");
    for ((name, ..), row) in rows().iter().zip(&cells) {
        let figures = row
            .iter()
            .zip(&cells[0])
            .map(|(runs, floor)| format!("{:.0} ({:.2})", median(runs), median(runs) / median(floor)));
        let peak = row.iter().flatten().map(|run| run.peak_bytes).max().unwrap_or(0) >> 20;
        println!("{name:<40}{}{peak:>10}", figures.map(|figure| format!("{figure:>16}")).collect::<String>());
    }
    Ok(())
}
