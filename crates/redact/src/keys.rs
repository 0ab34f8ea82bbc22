//! Values that are masked for the key that they stand under, whatever they look like.

use crate::fold::Folded;
use crate::{Finding, Kind, Schema};

/// Any key that ends like this holds a credential: `db_password`, `privateToken`, `X-Api-Key`.
const CREDENTIAL_ENDINGS: [&str; 16] = [
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "jwt",
    "signature",
    "authorization",
    "cookie",
    "credential",
    "assertion",
];
const CREDENTIAL_KEYS: [&str; 2] = ["sig", "headers"];
/// These are credentials only in a query or a form.
const CREDENTIAL_PARAMETERS: [&str; 6] = ["key", "code", "auth", "appid", "subscriptionkey", "codeverifier"];

/// The last part of `card[cvc]` or `card.cvc`, in lower case and with no separators.
pub(crate) fn last_word(key: &str) -> impl DoubleEndedIterator<Item = u8> {
    let last = key.trim_end_matches(']').rsplit(['[', '.']).next().unwrap_or(key);
    last.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
}

pub(crate) fn is_credential(key: &str) -> bool {
    let ends_with = |ending: &&str| last_word(key).rev().take(ending.len()).eq(ending.bytes().rev());
    CREDENTIAL_ENDINGS.iter().any(ends_with) || CREDENTIAL_KEYS.iter().any(|listed| last_word(key).eq(listed.bytes()))
}

/// Whether a parameter of a query or a form holds a credential.
pub fn is_credential_parameter(name: &str) -> bool {
    is_credential(name) || CREDENTIAL_PARAMETERS.iter().any(|listed| last_word(name).eq(listed.bytes()))
}

/// Adds the values that follow a telling key in text: `"cvc":"123"`, `&token=t`, `cvv: 123`, and
/// the password in a URL. A credential's key does not count in prose, where `password: str` is more often code.
pub(crate) fn find(folded: &Folded<'_>, schemas: &[&Schema], found: &mut Vec<Finding>) {
    let (text, mut covered) = (&*folded.text, 0);
    for at in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        if at < covered {
            continue;
        }
        let value = url_password(text, at).or_else(|| value_after(folded, at, schemas));
        if let Some(range) = value.filter(|range| !range.is_empty()) {
            covered = range.end;
            found.push(Finding { kind: Kind::Field, range });
        }
    }
}

fn url_password(text: &str, colon: usize) -> Option<std::ops::Range<usize>> {
    let authority = text[colon..].strip_prefix("://")?;
    let authority = &authority[..authority.find(['/', ' ', '"', '\n']).unwrap_or(authority.len())];
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let start = colon + "://".len() + user.len() + 1;
    Some(start..start + password.len())
}

fn value_after(folded: &Folded<'_>, separator: usize, schemas: &[&Schema]) -> Option<std::ops::Range<usize>> {
    let text = &*folded.text;
    let before = text[..separator].trim_end_matches(['"', '\'', ' ', ']']);
    let outside = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let (key, rest) = (&before[outside.len()..], text[separator + 1..].trim_start_matches(' '));
    let quote = rest.chars().next().filter(|c| matches!(c, '"' | '\''));
    let in_query =
        text.as_bytes()[separator] == b'=' && quote.is_none() && (outside.is_empty() || outside.ends_with(['?', '&']));
    let is_secret = if in_query { is_credential_parameter(key) } else { quote.is_some() && is_credential(key) };
    if !is_secret && !schemas.iter().any(|schema| schema.names(key)) {
        return None;
    }
    let start = text.len() - rest.len() + usize::from(quote.is_some());
    // A delimiter that is escaped more deeply than the one which opened the value is part of it.
    let opening = folded.original(&(start - 1..start)).len();
    let closes = |(offset, c): &(usize, char)| {
        let spelled = || folded.original(&(start + offset..start + offset + 1)).len();
        match quote {
            Some(quote) => (*c == quote && spelled() <= opening) || (*c == '\n' && spelled() == 1),
            None if in_query => matches!(c, '"' | '\n') || (matches!(c, '&' | ' ') && spelled() <= opening),
            None => matches!(c, ',' | ';' | '&' | '}' | '"' | '\n'),
        }
    };
    Some(start..text[start..].char_indices().find(closes).map_or(text.len(), |(offset, _)| start + offset))
}
