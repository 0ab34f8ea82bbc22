//! A report as text, JSON, CSV or HTML. Whatever a workload has named itself stays text in each. No I/O.

use anyhow::{Result, bail};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Value, json};
use tracekeep_protocol::report::{Finding, Report, Row, Section, Severity, cell, row};

use crate::render::{counted, inert, table};

const TITLE: &str = "Tracekeep compliance report";
const FINDINGS: [&str; 3] = ["findings", "Findings", ""];
const STYLE: &str = include_str!("report.css");

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    /// One table, in which the first column names each row's part
    Csv,
    /// One page, with nothing to fetch
    Html,
}

pub(super) fn render(mut report: Report, format: Format, only: &[String]) -> Result<String> {
    let names: Vec<_> = [FINDINGS[0]].into_iter().chain(report.sections.iter().map(|section| &*section.name)).collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("the report has no part named {unknown}; choose from {}", names.join(", "));
    }
    let is_wanted = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    report.sections.retain(|section| is_wanted(&section.name));
    let findings = is_wanted(FINDINGS[0]).then_some(&report.findings[..]);
    Ok(match format {
        Format::Json => json!(report).to_string() + "\n",
        Format::Text => text(&report, findings),
        Format::Csv => csv(&with_findings(&report, findings))?,
        Format::Html => page(&report, &with_findings(&report, findings)).into_string() + "\n",
    })
}

fn with_findings(report: &Report, findings: Option<&[Finding]>) -> Vec<Section> {
    let findings = findings.map(|all| Section::new(FINDINGS, all.iter().map(|it| row(json!(it))).collect()));
    findings.into_iter().chain(report.sections.iter().cloned()).collect()
}

fn tally(report: &Report) -> String {
    let [errors, warnings, notes] =
        Severity::ALL.map(|severity| report.findings.iter().filter(|it| it.severity == severity).count() as u64);
    format!("{}, {} and {}", counted(errors, "error"), counted(warnings, "warning"), counted(notes, "note"))
}

fn text(report: &Report, findings: Option<&[Finding]>) -> String {
    let about: Vec<_> = report.about.iter().map(|(key, value)| vec![key.clone(), cell(value)]).collect();
    let mut text = format!("{TITLE}: {}\n{}", tally(report), table(&about));
    for same in
        findings.unwrap_or_default().chunk_by(|a, b| (a.severity, &a.kind, &a.fix) == (b.severity, &b.kind, &b.fix))
    {
        text += &format!("\n{}: {}\n", same[0].severity.name().to_uppercase(), inert(&same[0].kind));
        for Finding { cluster, namespace, subject, message, .. } in same {
            let place: Vec<_> =
                [cluster, namespace, subject].into_iter().filter(|name| !name.is_empty()).map(String::as_str).collect();
            text += &format!(
                "  {}\n",
                inert(format!("{}: {}", place.join("/"), message.replace('\n', "; ")).trim_start_matches(": "))
            );
        }
        text.extend((!same[0].fix.is_empty()).then(|| format!("  Fix: {}\n", inert(&same[0].fix))));
    }
    for Section { title, note, rows, .. } in &report.sections {
        let header = rows.first().map(|first| first.keys().map(|key| key.replace('_', " ").to_uppercase()).collect());
        let lines: Vec<_> = header.into_iter().chain(rows.iter().map(|row| row.values().map(cell).collect())).collect();
        text += &match &lines[..] {
            [] => format!("\n{title}: none\n"),
            lines => format!("\n{}\n{}", format!("{title}\n{note}").trim_end(), table(lines)),
        };
    }
    text
}

fn csv(sections: &[Section]) -> Result<String> {
    let rows = || sections.iter().flat_map(|section| section.rows.iter().map(|row| (&*section.name, row)));
    let columns: Row = sections.iter().flat_map(|section| section.rows.first().cloned().unwrap_or_default()).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["part"].into_iter().chain(columns.keys().map(String::as_str)))?;
    for (part, row) in rows() {
        let cells = columns.keys().map(|key| row.get(key).map(not_a_formula).unwrap_or_default());
        writer.write_record([part.to_owned()].into_iter().chain(cells))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet would run a cell that starts so.
fn not_a_formula(value: &Value) -> String {
    let text = inert(&cell(value));
    if !value.is_number() && text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn page(report: &Report, sections: &[Section]) -> Markup {
    let gravest = report.findings.first().map_or("clean", |finding| finding.severity.name());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width";
                title { (TITLE) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (TITLE) }
                p class={ "tally " (gravest) } { (tally(report)) }
                dl { @for (key, value) in &report.about { dt { (key) } dd { (cell(value)) } } }
                nav { @for it in sections { a href={ "#" (it.name) } { (it.title) " (" (it.rows.len()) ")" } } }
                @for it in sections { (section(it)) }
            }
        }
    }
}

fn section(Section { name, title, note, rows }: &Section) -> Markup {
    let class = |key: &str, value: &Value| {
        if key == "severity" { Some(cell(value)) } else { value.is_number().then(|| "number".into()) }
    };
    html! {
        h2 id=(name) { (title) }
        @if !note.is_empty() { p.note { (note) } }
        @if let Some(first) = rows.first() {
            table {
                thead { tr { @for (key, value) in first { th.number[value.is_number()] { (key.replace('_', " ")) } } } }
                tbody { @for row in rows { tr { @for (key, value) in row { td class=[class(key, value)] { (cell(value)) } } } } }
            }
        } @else { p { "None." } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_stays_text_in_every_format() {
        let rows = vec![row(json!({"workload": "=1+1<script>\x1b[2J", "calls": -1}))];
        let report = Report { sections: vec![Section::new(["traffic", "Traffic", ""], rows)], ..Report::default() };
        let shown = |format| render(report.clone(), format, &[]).unwrap();
        assert_eq!(shown(Format::Csv), "part,workload,calls\ntraffic,'=1+1<script>\\u{1b}[2J,-1\n");
        assert!(shown(Format::Html).contains("=1+1&lt;script&gt;") && !shown(Format::Text).contains('\x1b'));
    }
}
