//! Where two documents differ, if what redaction replaced may have been anything.

use serde::Serialize;
use serde_json::Value;
use tracekeep_genai::Slot;
use tracekeep_protocol::report::cell;
use tracekeep_redact::placeholders;

use crate::request::Documents;

/// How much is shown around a difference, and of it.
const CONTEXT_BYTES: usize = 40;
const SHOWN_BYTES: usize = 400;
/// A schema's rule finds a name or a number, and not a paragraph.
const LONGEST_REPLACED: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Difference {
    pub place: String,
    pub recorded: String,
    pub now: String,
}

pub(crate) fn in_slot(slot: Slot, name: &str, recorded: &Documents, now: &Documents, found: &mut Vec<Difference>) {
    let [recorded, now] = [recorded, now].map(|documents| {
        // An empty item, such as encrypted reasoning, is not in a reply that is rebuilt.
        let all = documents
            .get(&slot)
            .into_iter()
            .flatten()
            .filter(|it| it["parts"].as_array().is_none_or(|it| !it.is_empty()));
        all.map(|document| comparable(slot, document)).collect::<Vec<_>>()
    });
    // One message more or less must not make all that follow look changed.
    let same_end = recorded.iter().rev().zip(now.iter().rev()).take_while(|(then, now)| {
        let mut found = Vec::new();
        find("", then, now, &mut found);
        found.is_empty()
    });
    let same_end = same_end.count();
    let (recorded, now) = (&recorded[..recorded.len() - same_end], &now[..now.len() - same_end]);
    for at in 0..recorded.len().max(now.len()) {
        let [then, now] = [recorded, now].map(|all| all.get(at).unwrap_or_default());
        let role = then["role"].as_str().or(now["role"].as_str()).unwrap_or_default();
        let place = if slot.is_list() { format!("{name} {} ({role})", at + 1) } else { name.to_owned() };
        find(&place, then, now, found);
    }
}

/// Without what differs from run to run: a local server's port, and the ids that a live model gives its tool calls.
fn comparable(slot: Slot, document: &Value) -> Value {
    let mut document = document.clone();
    match (slot, &mut document) {
        (Slot::Url, Value::String(url)) => {
            let mut parts: Vec<_> = url.splitn(4, '/').collect();
            parts
                .iter_mut()
                .skip(2)
                .take(1)
                .for_each(|server| *server = server.rsplit_once(':').map_or(*server, |it| it.0));
            *url = parts.join("/");
        }
        (Slot::Parameters, Value::Object(fields)) => _ = fields.remove("model"),
        (Slot::Input | Slot::Output, message) => {
            let parts = message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten();
            parts.filter_map(Value::as_object_mut).for_each(|part| _ = part.shift_remove("id"));
        }
        _ => {}
    }
    document
}

pub(crate) fn find(place: &str, recorded: &Value, now: &Value, found: &mut Vec<Difference>) {
    let as_json = |text: &str| serde_json::from_str::<Value>(text).ok().filter(|it| it.is_object() || it.is_array());
    let is_same = match (recorded, now) {
        (Value::Object(then), Value::Object(now)) if then.get("type") == now.get("type") => {
            for key in then.keys().chain(now.keys().filter(|key| !then.contains_key(*key))) {
                let place =
                    if ["parts", "content"].contains(&&**key) { place.to_owned() } else { format!("{place}, {key}") };
                find(&place, then.get(key).unwrap_or_default(), now.get(key).unwrap_or_default(), found);
            }
            true
        }
        (Value::Array(then), Value::Array(now)) => {
            let item = |all: &[Value], at: usize| all.get(at).cloned().unwrap_or_default();
            (0..then.len().max(now.len())).for_each(|at| find(place, &item(then, at), &item(now, at), found));
            true
        }
        (Value::String(then), _)
            if placeholders(then).any(|(range, _)| range.len() == then.len()) && !now.is_null() =>
        {
            now.as_str().is_none_or(|now| (!now.is_empty() && !now.contains('[')) || fits(then, now))
        }
        (Value::String(then), Value::String(now)) => {
            let mut by_structure =
                || as_json(then).zip(as_json(now)).map(|(then, now)| find(place, &then, &now, found));
            fits(then, now) || by_structure().is_some()
        }
        (Value::Number(then), Value::Number(now)) => then.as_f64() == now.as_f64(),
        _ => recorded == now,
    };
    if !is_same {
        let [recorded, now] = excerpts([recorded, now].map(shown));
        found.push(Difference { place: place.to_owned(), recorded, now });
    }
}

/// A placeholder stands for one of its own name, or else for any short text.
fn fits(recorded: &str, now: &str) -> bool {
    let marks: Vec<_> = placeholders(recorded).collect();
    let Some(mut rest) = now.strip_prefix(&recorded[..marks.first().map_or(recorded.len(), |it| it.0.start)]) else {
        return false;
    };
    for (nth, (mark, name)) in marks.iter().enumerate() {
        let next = marks.get(nth + 1);
        let (after, window) = (
            &recorded[mark.end..next.map_or(recorded.len(), |it| it.0.start)],
            rest.floor_char_boundary(LONGEST_REPLACED),
        );
        let own = placeholders(&rest[..window]).next().filter(|(range, _)| range.start == 0);
        let length = match own {
            Some((range, other)) => (other == *name).then_some(range.end),
            None if next.is_none() => rest.strip_suffix(after).map(str::len),
            None => rest.find(after),
        };
        match length
            .filter(|length| (1..=window).contains(length))
            .and_then(|length| rest[length..].strip_prefix(after))
        {
            Some(left) => rest = left,
            None => return false,
        }
    }
    rest.is_empty()
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "(nothing)".to_owned(),
        _ if value["parts"].is_array() => {
            value["parts"].as_array().into_iter().flatten().map(shown).collect::<Vec<_>>().join(" ")
        }
        _ if value["type"] == "text" => cell(&value["content"]),
        _ if value["type"] == "tool_call" => format!("calls {}({})", cell(&value["name"]), value["arguments"]),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Each from a little before where they part to a little after where they meet again.
fn excerpts(texts: [String; 2]) -> [String; 2] {
    let [a, b] = texts.each_ref().map(|text| text.as_bytes());
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    texts.map(|text| {
        let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
        let to = text.floor_char_boundary((text.len() - end + CONTEXT_BYTES).min(from + SHOWN_BYTES));
        [if from > 0 { "…" } else { "" }, &text[from..to], if to < text.len() { "…" } else { "" }].concat()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_hides_its_value_and_no_edit_beside_it() {
        for (recorded, now, is_same) in [
            ("pay [CARD:1111] for [NAME].", "pay [CARD] for Kim Lee.", true),
            ("pay [CARD] for it", "pay [CARD] twice for it", false),
            ("pay [CARD] for it", "pay [EMAIL] for it", false),
            ("to [NAME], at once", "to Kim, later", false),
            ("订单 [ORDER]", "订单 一二三", true),
            ("plain", "plain.", false),
        ] {
            assert_eq!(fits(recorded, now), is_same, "{now}");
        }
    }

    #[test]
    fn an_excerpt_shows_the_edit_however_long_the_text() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut words =
                || (0..random.usize(..300)).map(|_| ["订", "a", " ", "é"][random.usize(..4)]).collect::<String>();
            let (before, after) = (words(), words());
            let [then, now] = excerpts([format!("{before}OLD{after}"), format!("{before}new{after}")]);
            assert!(then.contains("OLD") && now.contains("new") && now.len() < 100);
        }
    }
}
