//! One trace as a tree, with each message under the first span that has it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tracekeep_genai::{Slot, Usd, attr};
use tracekeep_protocol::query::{Trace, TraceSpan};
use unicode_width::UnicodeWidthChar;

use super::{aligned, duration, inert, local_time, totals, verdict};

const LINE_WIDTH: usize = 100;
/// Deeper spans are drawn at this depth.
const MAX_INDENT: usize = 120;
const SLOTS: [(Slot, &str); 15] = [
    (Slot::System, "system"),
    (Slot::Tools, "tools"),
    (Slot::Input, ""),
    (Slot::Parameters, "parameters"),
    (Slot::Url, "url"),
    (Slot::Resource, "resource"),
    (Slot::Query, "query"),
    (Slot::Filter, "filter"),
    (Slot::Documents, "found"),
    (Slot::Attributes, "attributes"),
    (Slot::Events, "events"),
    (Slot::Arguments, "arguments"),
    (Slot::Output, ""),
    (Slot::Result, "result"),
    (Slot::Error, "error"),
];

/// A span, with what is drawn before its own line and before the lines under it.
struct Node<'a> {
    span: &'a TraceSpan,
    branch: String,
    trunk: String,
}

pub(crate) fn tree(trace: &Trace, full: bool) -> String {
    let summary = &trace.summary;
    let mut text = format!(
        "Trace {}  {}  {}\n{}; {}, {}\n",
        summary.trace_id,
        inert(&format!("{}/{}", summary.namespace, summary.workload)),
        local_time(summary.start, "%Y-%m-%d %H:%M:%S %Z"),
        inert(&verdict(&summary.keep_reason)),
        duration(summary.end - summary.start),
        totals(&summary.totals),
    );
    if trace.is_withheld {
        text += "Your role may not read its text.\n";
    }
    let nodes = lay_out(&trace.spans);
    let rows: Vec<_> = nodes.iter().map(row).collect();
    let mut shown = HashSet::new();
    for (node, line) in nodes.iter().zip(aligned(&rows)) {
        text += &(line + "\n");
        for (slot, label) in SLOTS
            .into_iter()
            .filter(|(slot, _)| full || !matches!(slot, Slot::Tools | Slot::Parameters | Slot::Attributes))
        {
            let ids = node.span.content.get(slot.attribute()).into_iter().flatten();
            for document in ids
                .filter(|id| shown.insert(*id) || !matches!(slot, Slot::Input | Slot::System | Slot::Tools))
                .filter_map(|id| trace.messages.get(id))
            {
                for said in describe(label, document, full) {
                    let line = format!("{}{}", node.trunk, inert(&said));
                    text += &(if full { line } else { shorten(line) } + "\n");
                }
            }
        }
    }
    text
}

/// Depth first. A span whose parent is not in the store stands at the top.
fn lay_out(spans: &[TraceSpan]) -> Vec<Node<'_>> {
    let ids: HashSet<_> = spans.iter().map(|span| &*span.span_id).collect();
    let mut children = HashMap::<&str, Vec<&TraceSpan>>::new();
    for span in spans {
        children
            .entry(if ids.contains(&*span.parent_span_id) { &span.parent_span_id } else { "" })
            .or_default()
            .push(span);
    }
    let mut nodes = Vec::new();
    // After the roots, whatever is left has a loop of parents, and must still be shown.
    while let Some(tops) =
        children.remove("").or_else(|| children.extract_if(|_, _| true).next().map(|(_, spans)| spans))
    {
        let mut stack: Vec<_> =
            tops.into_iter().rev().map(|span| Node { span, branch: String::new(), trunk: String::new() }).collect();
        while let Some(mut node) = stack.pop() {
            let own = children.remove(&*node.span.span_id).unwrap_or_default();
            let indent: String = node.trunk.chars().take(MAX_INDENT).collect();
            stack.extend(own.iter().rev().enumerate().map(|(from_last, span)| {
                let (branch, trunk) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                Node { span, branch: indent.clone() + branch, trunk: indent.clone() + trunk }
            }));
            node.trunk += if own.is_empty() { "  " } else { "│ " };
            nodes.push(node);
        }
    }
    nodes
}

fn row(Node { span, branch, .. }: &Node<'_>) -> Vec<String> {
    let estimate = if span.attributes.contains_key(attr::USAGE_ESTIMATED) { "~" } else { "" };
    let tokens = span
        .input_tokens
        .map(|input| format!("{estimate}{input} in {estimate}{} out", span.output_tokens.unwrap_or(0)));
    let cost = tokens.as_ref().map(|_| span.cost.map_or("unpriced".to_owned(), |cost| Usd(cost).to_string()));
    let attribute = |name: &str| span.attributes.get(name).and_then(Value::as_str);
    let notes = [
        Some(span.outcome.clone()).filter(|outcome| !outcome.is_empty()),
        attribute(attr::ERROR_TYPE).map(str::to_owned),
        Some(format!("route {}", span.route)).filter(|_| !span.route.is_empty()),
        attribute(attr::LINK).filter(|link| *link == "ambiguous").map(str::to_owned),
        attribute(attr::REPEATS).map(|_| "counted once".to_owned()),
        attribute(attr::UNREADABLE).map(|why| format!("unreadable: {why}")),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    vec![
        format!("{branch}{}", span.name),
        duration(span.end - span.start),
        tokens.unwrap_or_default(),
        cost.unwrap_or_default(),
        notes,
    ]
}

/// A line for each part of a document. Tool calls and results have spans of their own, so they are
/// repeated only in full.
fn describe(label: &str, document: &Value, full: bool) -> Vec<String> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (label, parts) = match (label, document) {
        ("", message) => (message["role"].as_str().unwrap_or("?"), message["parts"].as_array()),
        ("system", Value::Array(parts)) => (label, Some(parts)),
        _ => (label, None),
    };
    let Some(parts) = parts else { return vec![format!("{label}: {}", plain(document))] };
    let said = parts.iter().filter_map(|part| match part["type"].as_str()? {
        "text" => Some(plain(&part["content"])),
        "tool_call" if full => Some(format!("calls {}({})", plain(&part["name"]), part["arguments"])),
        "tool_call" => Some(format!("calls {}", plain(&part["name"]))),
        "tool_call_response" | "reasoning" if !full => None,
        _ => Some(part.to_string()),
    });
    said.map(|said| format!("{label}: {said}")).collect()
}

fn shorten(mut line: String) -> String {
    let mut width = 0;
    let overflow = line.char_indices().find(|(_, c)| {
        width += c.width().unwrap_or(0);
        width >= LINE_WIDTH
    });
    if let Some((end, _)) = overflow {
        line.replace_range(end.., "…");
    }
    line
}
