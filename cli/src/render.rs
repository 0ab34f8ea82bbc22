//! Text for people. Whatever came from an agent is shown through [`inert`], so it cannot drive the terminal.

mod tree;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracekeep_genai::Usd;
use tracekeep_policy::Period;
use tracekeep_protocol::query::{Totals, TraceList};
use unicode_width::UnicodeWidthStr;

pub(crate) use self::tree::tree;

/// Enough of an id to be unique among billions, and `tracekeep trace` takes it.
const SHORT_ID: usize = 16;

pub(crate) fn traces(list: &TraceList, since: Period) -> String {
    if list.totals.traces == 0 {
        return format!("No traces in the last {since}.\n");
    }
    let header = ["TRACE", "STARTED", "AGENT", "TIME", "CALLS", "TOKENS", "COST", "TEXT"].map(String::from).to_vec();
    let rows = list.traces.iter().rev().map(|trace| {
        vec![
            trace.trace_id.chars().take(SHORT_ID).collect(),
            local_time(trace.start, "%m-%d %H:%M:%S"),
            format!("{}/{}", trace.namespace, trace.workload),
            duration(trace.end - trace.start),
            trace.totals.calls.to_string(),
            (trace.totals.input_tokens + trace.totals.output_tokens).to_string(),
            cost(&trace.totals),
            verdict(&trace.keep_reason),
        ]
    });
    let shown = list.traces.len() as u64;
    let partly = if shown < list.totals.traces { format!(" (newest {shown} shown)") } else { String::new() };
    let rows: Vec<_> = [header].into_iter().chain(rows).collect();
    format!("{}Total: {}{partly}, {}\n", table(&rows), counted(list.totals.traces, "trace"), totals(&list.totals))
}

/// A table, or a line that says that there are no `things`.
pub(crate) fn listing<const N: usize>(
    things: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
    if rows.len() == 1 { format!("No {things}.\n") } else { table(&rows) }
}

pub(crate) fn table(rows: &[Vec<String>]) -> String {
    aligned(rows).into_iter().map(|line| line + "\n").collect()
}

fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    /// One long cell must not pad every other row to its width.
    const WIDEST: usize = 80;
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| inert(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.width().min(WIDEST))).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns).map(widest).collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2));
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Spells out control characters, and those that reorder text.
pub(crate) fn inert(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        if acts(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

fn totals(totals: &Totals) -> String {
    let unpriced = match totals.unpriced_calls {
        0 => String::new(),
        calls => format!(" and {}", counted(calls, "unpriced call")),
    };
    let Totals { calls, input_tokens, output_tokens, cost, .. } = *totals;
    format!("{}, {input_tokens} tokens in, {output_tokens} out, {}{unpriced}", counted(calls, "call"), Usd(cost))
}

fn cost(totals: &Totals) -> String {
    match (totals.cost, totals.unpriced_calls) {
        (cost, 0) => Usd(cost).to_string(),
        (0, _) => "unpriced".to_owned(),
        (cost, _) => format!("{}+", Usd(cost)),
    }
}

fn verdict(keep_reason: &str) -> String {
    if keep_reason.is_empty() { "facts only".to_owned() } else { format!("kept: {keep_reason}") }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn duration(microseconds: i64) -> String {
    match microseconds / 1000 {
        0..1_000 => format!("{} ms", (microseconds + 500) / 1000),
        milliseconds @ ..120_000 => format!("{:.1} s", milliseconds as f64 / 1e3),
        milliseconds => format!("{} min", milliseconds / 60_000),
    }
}

pub(crate) fn minute(seconds: i64) -> String {
    local_time(seconds.saturating_mul(1_000_000), "%Y-%m-%d %H:%M %Z")
}

pub(crate) fn local_time(microseconds: i64, format: &str) -> String {
    Timestamp::from_microsecond(microseconds)
        .unwrap_or_default()
        .to_zoned(TimeZone::system())
        .strftime(format)
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_and_cannot_drive_the_terminal() {
        let rows = [["订单", "a"], ["\x1b[2J\n", "b"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows), "订单         a\n\\u{1b}[2J\\n  b\n");
    }
}
