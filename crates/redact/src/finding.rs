//! What the detectors and rules report.

use std::collections::BTreeMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::action::Action;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Detector {
    Email,
    Phone,
    Card,
    Iban,
    Ssn,
    ChinaId,
    Ip,
    ApiKey,
    Jwt,
    PrivateKey,
    Credential,
    Person,
    Address,
    BirthDate,
    Document,
    Account,
}

impl Detector {
    pub const PERSONAL: [Self; 5] = [
        Self::Person,
        Self::Address,
        Self::BirthDate,
        Self::Document,
        Self::Account,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Email => "email",
            Self::Phone => "phone",
            Self::Card => "card",
            Self::Iban => "iban",
            Self::Ssn => "ssn",
            Self::ChinaId => "china_id",
            Self::Ip => "ip",
            Self::ApiKey => "api_key",
            Self::Jwt => "jwt",
            Self::PrivateKey => "private_key",
            Self::Credential => "credential",
            Self::Person => "person",
            Self::Address => "address",
            Self::BirthDate => "birth_date",
            Self::Document => "document",
            Self::Account => "account",
        }
    }

    /// Returns whether the detector finds values that grant access. No schema may let those through.
    pub fn finds_secrets(self) -> bool {
        matches!(
            self,
            Self::ApiKey | Self::Jwt | Self::PrivateKey | Self::Credential
        )
    }

    /// Returns whether the detector goes by labels and context, and not by a value's own form. Only
    /// these can be switched off, and only these may mask a value in one text and not in another.
    pub fn is_personal(self) -> bool {
        Self::PERSONAL.contains(&self)
    }

    /// Returns a finding of this detector for which no rule gives an action.
    pub(crate) fn finding(self, range: Range<usize>) -> Finding<'static> {
        Finding {
            name: self.name(),
            range,
            action: None,
        }
    }

    pub(crate) fn detection(self, range: Range<usize>) -> Detection {
        Detection {
            detector: self,
            range,
            is_labelled: false,
        }
    }

    pub(crate) fn labelled_detection(self, range: Range<usize>) -> Detection {
        Detection {
            is_labelled: true,
            ..self.detection(range)
        }
    }
}

/// One match of a built-in detector, as a range of bytes in folded text.
pub(crate) struct Detection {
    pub(crate) detector: Detector,
    pub(crate) range: Range<usize>,
    /// True if a key or a label said what the value is.
    pub(crate) is_labelled: bool,
}

/// One value to replace, as a range of bytes in the scanned text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<'a> {
    /// The name of the detector or rule that found the value.
    pub name: &'a str,
    pub range: Range<usize>,
    /// The action is `None` where no rule gives one. The value is then masked, unless an overlapping
    /// finding has an action that also hides all of it.
    pub(crate) action: Option<Action>,
}

impl Finding<'_> {
    /// Extends this finding over an overlapping one that starts no earlier, and keeps the name and
    /// action of whichever hides more.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.range.end = self.range.end.max(other.range.end);

        // The default mask outranks only `KeepLastFour`, the one action that shows part of a value.
        let rank = |action: Option<Action>| (action != Some(Action::KeepLastFour), action);
        if rank(other.action) > rank(self.action) {
            self.name = other.name;
            self.action = other.action;
        }
    }
}

/// How many values of each name were replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FindingCounts(BTreeMap<String, u32>);

impl FindingCounts {
    pub(crate) fn record(&mut self, findings: &[Finding<'_>]) {
        for finding in findings {
            // The entry API would allocate a key for every finding.
            if let Some(count) = self.0.get_mut(finding.name) {
                *count += 1;
            } else {
                self.0.insert(finding.name.to_owned(), 1);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().map(|(name, &count)| (name.as_str(), count))
    }
}
