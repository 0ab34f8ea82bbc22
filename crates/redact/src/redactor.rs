//! Finds and replaces what the built-in detectors and a set of schemas match in a text.

mod clean_cache;
mod scrub;

use std::cmp::Reverse;
use std::ops::Range;

use self::clean_cache::CleanCache;
pub use self::scrub::{Redacted, Scrub, Scrubber};
use crate::action::Action;
use crate::action::Pseudonymizer;
use crate::detect::{self, credential};
use crate::field;
use crate::finding::{Detection, Detector, Finding};
use crate::fold::Folded;
use crate::keys::PathSegment;
use crate::known::{KnownSnapshot, KnownValues, PersonalValue, Question};
use crate::personal::{self, TextContext};
use crate::placeholder::placeholders;
use crate::schema::{AllowList, Rule, RuleMatcher, Schema};

/// The end of a JSON key may say what a number is. It is read again for each number in the value, so
/// only this much of it is used.
const KEY_CONTEXT_BYTES: usize = 64;

/// The built-in detectors and any added schemas.
pub struct Redactor {
    schemas: Vec<Schema>,
    pseudonymize: Box<Pseudonymizer>,
    secrets_only: bool,
    clean: CleanCache,
}

impl Default for Redactor {
    /// Only a schema's rule can hash a value, so this redactor needs no pseudonyms.
    fn default() -> Self {
        Self::new(Vec::new(), |_| String::new())
    }
}

impl Redactor {
    pub fn new(
        schemas: Vec<Schema>,
        pseudonymize: impl Fn(&[u8]) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            schemas,
            pseudonymize: Box::new(pseudonymize),
            secrets_only: false,
            clean: CleanCache::default(),
        }
    }

    /// Returns a redactor that masks only keys and credentials, and leaves personal data.
    pub fn for_secrets() -> Self {
        Self {
            secrets_only: true,
            ..Self::default()
        }
    }

    /// Returns a redactor that masks only the values that have a form of their own.
    pub fn without_personal_detectors() -> Self {
        let schema = Schema {
            rules: Vec::new(),
            allowed: AllowList::default(),
            disabled: Detector::PERSONAL.to_vec(),
        };
        Self::new(vec![schema], |_| String::new())
    }

    /// Redacts every string in the value. What one of them shows to be personal is masked in all.
    pub fn redact<T: Scrub>(&self, value: T) -> Redacted<T> {
        let (redacted, found) = self.redact_and_collect(value);
        let mut known = KnownValues::default();
        known.learn(&found);
        self.mask_known(redacted, known.latest())
    }

    /// Redacts every string in the value by itself, and also returns the personal values in them.
    /// The caller is to learn those and call [`Self::mask_known`].
    pub fn redact_and_collect<T: Scrub>(&self, value: T) -> (Redacted<T>, Vec<PersonalValue>) {
        Redacted::new(self, value)
    }

    /// Replaces the known values that are left in a redacted value.
    pub fn mask_known<T: Scrub>(
        &self,
        value: Redacted<T>,
        known: KnownSnapshot<'_>,
    ) -> Redacted<T> {
        if known.version() == 0 {
            return value;
        }
        value.without_known(self, known)
    }

    /// Returns the personal values that a user's reply gives in answer to a question.
    pub fn find_answers(&self, question: Question, reply: &str) -> Vec<PersonalValue> {
        let mut answers = question.answers(reply);
        answers.retain(|answer| self.replaces(answer.detector, &answer.text));
        answers
    }

    /// Returns the values to replace in `text`, in order and with overlaps merged.
    pub fn find(&self, text: &str) -> Vec<Finding<'_>> {
        let mut values = Vec::new();
        let mut findings = self.find_at(&[], TextContext::default(), text, &mut values);
        let mut known = KnownValues::default();
        known.learn(&values);

        let mut repeats = self.find_known(known.latest(), text);
        retain_outside(&mut repeats, &ranges(&findings));
        findings.append(&mut repeats);
        findings.sort_by_key(|finding| finding.range.start);
        findings
    }

    /// Returns what the detectors and rules match in a text that the JSON keys in `path` lead to, in
    /// order and with overlaps merged. The personal values among them are added to `values`.
    fn find_at(
        &self,
        path: &[PathSegment],
        context: TextContext,
        text: &str,
        values: &mut Vec<PersonalValue>,
    ) -> Vec<Finding<'_>> {
        let key = self.clean.key(path, context, text);
        if key.is_some_and(|key| self.clean.contains(key)) {
            return Vec::new();
        }
        let findings = self.scan(path, context, text, values);
        if let Some(key) = key.filter(|_| findings.is_empty()) {
            self.clean.insert(key);
        }
        findings
    }

    /// Does as [`Self::find_at`], without the cache.
    fn scan(
        &self,
        path: &[PathSegment],
        context: TextContext,
        text: &str,
        values: &mut Vec<PersonalValue>,
    ) -> Vec<Finding<'_>> {
        let folded = Folded::new(text);
        let mut detections = detect::find_all(&folded, key_context(path));
        if credential::is_secret_at(path, text) {
            detections.push(Detector::Credential.labelled_detection(0..folded.text.len()));
        }
        if self.secrets_only {
            field::find(&folded, &mut detections);
        } else {
            personal::find(&folded, context, &mut detections);
            for detection in &detections {
                if self.replaces(detection.detector, &folded.text[detection.range.clone()]) {
                    values.extend(PersonalValue::of(detection, &folded.text));
                }
            }
        }

        let mut by_rules = Vec::new();
        self.find_by_path(path, text, &mut by_rules);
        // Of two equal findings the first gives its name, and a rule's own says more than a type's.
        let names_personal = |rule: &Rule| {
            Detector::PERSONAL
                .iter()
                .any(|detector| rule.names(*detector))
        };
        by_rules.extend(self.find_by_rules(&folded, &detections, |rule| !names_personal(rule)));
        by_rules.extend(self.find_by_rules(&folded, &detections, names_personal));
        self.add_defaults(by_rules, &folded, &detections)
    }

    /// Does as [`Self::find_at`], for the known values alone.
    fn find_known(&self, known: KnownSnapshot<'_>, text: &str) -> Vec<Finding<'_>> {
        if known.version() == 0 {
            return Vec::new();
        }
        let folded = Folded::new(text);
        let detections = known.find(&folded.text);
        if detections.is_empty() {
            return Vec::new();
        }
        let names_detector = |rule: &Rule| matches!(rule.matcher, RuleMatcher::Detector(_));
        let by_rules = self.find_by_rules(&folded, &detections, names_detector);
        let mut findings = self.add_defaults(by_rules, &folded, &detections);
        let replaced: Vec<_> = placeholders(text).map(|(range, _)| range).collect();
        retain_outside(&mut findings, &replaced);
        findings
    }

    fn find_by_rules(
        &self,
        folded: &Folded<'_>,
        detections: &[Detection],
        is_wanted: impl Fn(&Rule) -> bool,
    ) -> Vec<Finding<'_>> {
        let mut findings = Vec::new();
        for (schema, rule) in self.rules().filter(|(_, rule)| is_wanted(rule)) {
            for range in rule.matcher.find(folded, detections) {
                if !schema.allows(rule, &folded.text[range.clone()]) {
                    findings.push(rule.finding(folded.original_range(&range)));
                }
            }
        }
        findings
    }

    /// Adds the detections that no rule decides to the rules' findings, and merges them all.
    fn add_defaults<'a>(
        &self,
        mut by_rules: Vec<Finding<'a>>,
        folded: &Folded<'_>,
        detections: &[Detection],
    ) -> Vec<Finding<'a>> {
        merge_overlaps(&mut by_rules);
        let mut findings = Vec::new();
        for detection in detections {
            let range = folded.original_range(&detection.range);
            // A rule on a key says more exactly than a built-in label what is to become of its value.
            let next = by_rules.partition_point(|finding| finding.range.end < range.end);
            let is_decided = detection.detector.is_personal()
                && by_rules
                    .get(next)
                    .is_some_and(|finding| finding.range.start <= range.start);
            if self.masks_by_default(detection.detector) && !is_decided {
                findings.push(detection.detector.finding(range));
            }
        }
        findings.append(&mut by_rules);
        merge_overlaps(&mut findings);
        findings
    }

    /// Returns whether the default, or a rule that names the detector, replaces what it has found.
    fn replaces(&self, detector: Detector, value: &str) -> bool {
        self.masks_by_default(detector)
            || self
                .rules()
                .any(|(schema, rule)| rule.names(detector) && !schema.allows(rule, value))
    }

    /// Adds a finding over the whole text for each rule that matches the text's path.
    fn find_by_path<'a>(&'a self, path: &[PathSegment], text: &str, out: &mut Vec<Finding<'a>>) {
        for (schema, rule) in self.rules() {
            if rule.matcher.matches_path(path) && !schema.allows(rule, text) {
                out.push(rule.finding(0..text.len()));
            }
        }
    }

    /// Returns whether a rule replaces the JSON value at this path for its key alone.
    fn matches_path(&self, path: &[PathSegment]) -> bool {
        self.rules()
            .any(|(_, rule)| rule.matcher.matches_path(path))
    }

    /// Returns whether some rule goes by JSON's structure or changes it, which a scan of its text cannot do.
    fn has_structural_rules(&self) -> bool {
        self.rules().any(|(_, rule)| {
            rule.action == Action::Drop
                || matches!(rule.matcher, RuleMatcher::Keys(_) | RuleMatcher::Paths(_))
        })
    }

    /// A detector's matches are masked unless a schema switches it off, or a rule names it and so
    /// decides for itself.
    fn masks_by_default(&self, detector: Detector) -> bool {
        let has_rule = self.rules().any(|(_, rule)| rule.names(detector));
        let mut disabled = self.schemas.iter().flat_map(|schema| &schema.disabled);
        let is_off = disabled.any(|disabled| *disabled == detector) || self.secrets_only;
        !has_rule && (detector.finds_secrets() || !is_off)
    }

    fn replace(&self, text: &str, findings: &[Finding<'_>]) -> String {
        let mut replaced = String::with_capacity(text.len());
        let mut copied = 0;
        for finding in findings {
            let value = &text[finding.range.clone()];
            let action = finding.action.unwrap_or_default();
            replaced.push_str(&text[copied..finding.range.start]);
            replaced.push_str(&action.apply(finding.name, value, &*self.pseudonymize));
            copied = finding.range.end;
        }
        replaced + &text[copied..]
    }

    fn rules(&self) -> impl Iterator<Item = (&Schema, &Rule)> {
        self.schemas
            .iter()
            .flat_map(|schema| schema.rules.iter().map(move |rule| (schema, rule)))
    }
}

/// Returns the end of the innermost key, or an empty string outside JSON.
fn key_context(path: &[PathSegment]) -> &str {
    let key = path.last().map_or("", |segment| &segment.written);
    &key[key.ceil_char_boundary(key.len().saturating_sub(KEY_CONTEXT_BYTES))..]
}

fn ranges(findings: &[Finding<'_>]) -> Vec<Range<usize>> {
    findings
        .iter()
        .map(|finding| finding.range.clone())
        .collect()
}

/// Drops the findings that overlap one of the ranges, which must be in order.
fn retain_outside(findings: &mut Vec<Finding<'_>>, taken: &[Range<usize>]) {
    findings.retain(|finding| {
        let next = taken.partition_point(|range| range.end <= finding.range.start);
        taken
            .get(next)
            .is_none_or(|range| finding.range.end <= range.start)
    });
}

/// Sorts the findings, drops the empty ones and joins those that overlap.
fn merge_overlaps(findings: &mut Vec<Finding<'_>>) {
    findings.retain(|finding| !finding.range.is_empty());
    findings.sort_by_key(|finding| (finding.range.start, Reverse(finding.range.end)));
    findings.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.merge(next);
        }
        overlaps
    });
}
