//! Named rules that a policy adds to the built-in detectors.

use crate::{Finding, Kind};

/// A built-in set of keys whose values are masked, whatever they look like.
#[derive(Debug, PartialEq, Eq)]
pub struct Schema {
    pub name: &'static str,
    /// In lower case with no separators, so that one entry covers `card_holder` and `cardHolder`.
    keys: &'static [&'static str],
    /// Whether `key: value` counts in prose too, or only as quoted JSON and in a URL's query.
    in_prose: bool,
}

/// Always on. Not in prose, where `password: str` is more often source code.
pub(crate) const CREDENTIALS: Schema = Schema {
    name: "credentials",
    keys: &[
        "password",
        "passwd",
        "secret",
        "clientsecret",
        "secretkey",
        "privatekey",
        "apikey",
        "xapikey",
        "token",
        "accesstoken",
        "refreshtoken",
        "idtoken",
        "authtoken",
        "sessiontoken",
        "authorization",
        "cookie",
        "headers",
        "authorizationtoken",
        "secretaccesskey",
        "clientassertion",
        "signature",
        "sig",
        "xamzsignature",
        "xamzcredential",
        "xamzsecuritytoken",
        "xgoogsignature",
    ],
    in_prose: false,
};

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
    in_prose: true,
};

impl Schema {
    pub const BUILT_IN: &[Schema] = &[PCI];

    pub fn named(name: &str) -> Option<&'static Schema> {
        Self::BUILT_IN.iter().find(|schema| schema.name.eq_ignore_ascii_case(name))
    }

    /// Whether `key`, or its last part as in `card[cvc]`, is one of this schema's.
    pub(crate) fn names(&self, key: &str) -> bool {
        let last = key.trim_end_matches(']').rsplit(['[', '.']).next().unwrap_or(key);
        let letters = last.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
        self.keys.iter().any(|listed| letters.clone().eq(listed.bytes()))
    }

    /// Adds the values that follow one of this schema's keys in text: `cvv: 123`, `"cvc":"123"`, `&pin=1`.
    pub(crate) fn find(&self, text: &str, found: &mut Vec<Finding>) {
        let mut covered = 0;
        for at in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
            if at < covered {
                continue;
            }
            let before = text[..at].trim_end_matches(['"', '\'', ' ', ']']);
            let outside = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-');
            let rest = text[at + 1..].trim_start_matches(' ');
            let quoted = rest.strip_prefix(['"', '\'']);
            let in_query = outside.ends_with(['?', '&']);
            if !(self.in_prose || in_query || quoted.is_some()) || !self.names(&before[outside.len()..]) {
                continue;
            }
            let (value, ends): (_, &[char]) = match quoted {
                Some(value) if rest.starts_with('"') => (value, &['"', '\n']),
                Some(value) => (value, &['\'', '\n']),
                None if in_query => (rest, &['&', '"', ' ', '\n']),
                None => (rest, &[',', ';', '&', '}', '"', '\n']),
            };
            let start = text.len() - value.len();
            covered = start + value.find(ends).unwrap_or(value.len());
            if covered > start {
                found.push(Finding { kind: Kind::Field, range: start..covered });
            }
        }
    }
}
