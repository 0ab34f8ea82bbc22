//! Named rules that a policy adds to the built-in detectors.

use crate::keys::last_word;

/// A built-in set of keys whose values are masked, whatever they look like.
#[derive(Debug, PartialEq, Eq)]
pub struct Schema {
    pub name: &'static str,
    /// In lower case with no separators, so that one entry covers `card_holder` and `cardHolder`.
    keys: &'static [&'static str],
}

const PCI: Schema = Schema {
    name: "pci",
    keys: &[
        "cvv",
        "cvv2",
        "cvc",
        "cvc2",
        "securitycode",
        "pin",
        "pinblock",
        "pan",
        "cardnumber",
        "cardholder",
        "cardholdername",
        "expiry",
        "expirydate",
        "expirationdate",
        "expmonth",
        "expyear",
        "track1",
        "track2",
    ],
};

impl Schema {
    pub const BUILT_IN: &[Schema] = &[PCI];

    pub fn named(name: &str) -> Option<&'static Schema> {
        Self::BUILT_IN.iter().find(|schema| schema.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn names(&self, key: &str) -> bool {
        self.keys.iter().any(|listed| last_word(key).eq(listed.bytes()))
    }
}
