//! Finds the personal data that has no form of its own: by its label, and by the recogniser of names
//! and addresses.

use std::ops::Range;

use tracekeep_ner::EntityKind;

use crate::field::{self, Record};
use crate::finding::{Detection, Detector};
use crate::fold::Folded;
use crate::label::Label;

/// What is known about a text from where it stands.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct TextContext {
    /// The label of the key in parsed JSON whose value the text is.
    pub(crate) label: Option<Label>,
    pub(crate) record: Record,
    /// True for a key, or for the name of a model, a tool or an agent. One word there is no person.
    pub(crate) is_identifier: bool,
}

/// Adds the personal data in a text to what the other detectors have found.
pub(crate) fn find(folded: &Folded<'_>, context: TextContext, detections: &mut Vec<Detection>) {
    let text = &*folded.text;
    let mut found = Vec::new();
    if let Some(label) = context.label {
        found.extend(field::judge_whole(text, label, context.record));
    }
    field::find(folded, &mut found);

    let is_one_word = text.bytes().all(|byte| byte.is_ascii_graphic());
    let names_a_thing = context
        .label
        .is_some_and(|label| field::names_a_thing(text, label, context.record));
    if !(context.is_identifier && is_one_word) {
        for entity in tracekeep_ner::find(text) {
            let detector = match entity.kind {
                EntityKind::Address => Detector::Address,
                EntityKind::Person if names_a_thing => continue,
                EntityKind::Person if field::is_name_of_a_thing(text, &entity.range) => {
                    continue;
                }
                EntityKind::Person => Detector::Person,
            };
            found.push(detector.detection(entity.range));
        }
    }

    if found.is_empty() {
        return;
    }
    found.sort_by_key(|detection| detection.range.start);
    let taken = union(detections);
    for detection in found {
        if detection.detector.finds_secrets() {
            detections.push(detection);
        } else {
            push_outside(detection, &taken, text, detections);
        }
    }
}

/// Returns the ranges that the detections cover, in order and without overlaps.
fn union(detections: &[Detection]) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = detections.iter().map(|found| found.range.clone()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}

/// Adds the parts of a detection that no other has taken. A card under the key `account` is still a
/// card, and a phone number after an address is still a phone number.
fn push_outside(
    detection: Detection,
    taken: &[Range<usize>],
    text: &str,
    out: &mut Vec<Detection>,
) {
    let whole = detection.range.clone();
    let first = taken.partition_point(|range| range.end <= whole.start);
    let overlapping = taken[first..]
        .iter()
        .take_while(|range| range.start < whole.end);
    if overlapping.clone().next().is_none() {
        out.push(detection);
        return;
    }

    let mut start = whole.start;
    for range in overlapping
        .cloned()
        .chain(std::iter::once(whole.end..whole.end))
    {
        let part = text.get(start..range.start).unwrap_or_default();
        let is_padding = |c: char| !c.is_alphanumeric();
        let rest = part.trim_start_matches(is_padding);
        let length = rest.trim_end_matches(is_padding).len();
        if length > 0 {
            let part_start = range.start - rest.len();
            out.push(
                detection
                    .detector
                    .detection(part_start..part_start + length),
            );
        }
        start = range.end;
    }
}
