//! Applies the detectors to every string of a value, and proves it in the type.

use std::ops::Deref;

use serde_json::Value;

use crate::fold::Folded;
use crate::{Counts, Finding, Kind, Schema, detect, keys};

const JSON_TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "object", "array"];

/// The built-in detectors and any added schemas.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    schemas: Vec<&'static Schema>,
}

impl Redactor {
    pub fn new(schemas: impl IntoIterator<Item = &'static Schema>) -> Self {
        Self { schemas: schemas.into_iter().collect() }
    }

    pub fn redact<T: Scrub>(&self, mut value: T) -> Redacted<T> {
        let mut scrubber = Scrubber { redactor: self, counts: Counts::default() };
        value.scrub(&mut scrubber);
        Redacted { value, counts: scrubber.counts }
    }

    /// The identifiers in `text`, in order and with overlaps merged.
    pub fn find(&self, text: &str) -> Vec<Finding> {
        self.find_under("", text)
    }

    fn find_under(&self, key: &str, text: &str) -> Vec<Finding> {
        let folded = Folded::new(text);
        let mut found = Vec::new();
        detect::built_in(&folded.text, key, &mut found);
        keys::find(&folded, &self.schemas, &mut found);
        found.sort_by_key(|finding| (finding.range.start, std::cmp::Reverse(finding.range.end)));
        found.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        for finding in &mut found {
            finding.range = folded.original(&finding.range);
        }
        found
    }
}

/// A value in which every string has been scanned. It can be read, but not changed.
#[derive(Clone, Debug)]
pub struct Redacted<T> {
    value: T,
    counts: Counts,
}

impl<T> Redacted<T> {
    /// What was replaced.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}

impl<T> Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A value that can hand each of its strings to a [`Scrubber`].
pub trait Scrub {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>);
}

/// One pass of a [`Redactor`] over one value.
pub struct Scrubber<'a> {
    redactor: &'a Redactor,
    counts: Counts,
}

impl Scrubber<'_> {
    /// Returns whether anything was replaced.
    fn text(&mut self, key: &str, text: &mut String) -> bool {
        let found = self.redactor.find_under(key, text);
        if found.is_empty() {
            return false;
        }
        let mut masked = String::with_capacity(text.len());
        let mut copied = 0;
        for Finding { kind, range } in found {
            masked.push_str(&text[copied..range.start]);
            masked.push_str(kind.mask());
            copied = range.end;
            self.counts.record(kind);
        }
        masked.push_str(&text[copied..]);
        *text = masked;
        true
    }

    fn json(&mut self, key: &str, value: &mut Value) {
        // In a tool's definition, the key stands over the field's description and not over a value.
        let is_typed =
            value["type"].as_str().is_some_and(|name| JSON_TYPES.iter().any(|known| name.eq_ignore_ascii_case(known)));
        let describes = value.is_null() || (is_typed && value.get("value").is_none());
        if !describes && (keys::is_credential(key) || self.redactor.schemas.iter().any(|schema| schema.names(key))) {
            *value = Kind::Field.mask().into();
            self.counts.record(Kind::Field);
            return;
        }
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::String(text) => _ = self.text(key, text),
            Value::Number(number) => {
                let mut text = number.to_string();
                if self.text(key, &mut text) {
                    *value = text.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(key, item)),
            Value::Object(fields) => {
                for (position, (mut name, mut field)) in std::mem::take(fields).into_iter().enumerate() {
                    self.json(&name, &mut field);
                    // Two keys that are both addresses must not collapse into one.
                    if self.text("", &mut name) && fields.contains_key(&name) {
                        name = format!("{name}#{position}");
                    }
                    fields.insert(name, field);
                }
            }
        }
    }
}

impl Scrub for String {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        scrubber.text("", self);
    }
}

impl Scrub for Value {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        scrubber.json("", self);
    }
}

impl<T: Scrub> Scrub for Option<T> {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        self.iter_mut().for_each(|value| value.scrub(scrubber));
    }
}

impl<T: Scrub> Scrub for Vec<T> {
    fn scrub(&mut self, scrubber: &mut Scrubber<'_>) {
        self.iter_mut().for_each(|value| value.scrub(scrubber));
    }
}
