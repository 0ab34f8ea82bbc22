//! Values that are known by the key that they stand under, whatever they look like.

use std::ops::Range;

use crate::fold::Folded;

const MAX_KEY_CHARS: usize = 64;
const PASSWORD_ENDINGS: [&str; 4] = ["password", "passwd", "pwd", "passphrase"];
/// Any key that ends like these holds a credential: `db_password`, `privateToken`, `X-Api-Key`.
const CREDENTIAL_ENDINGS: [&str; 12] = [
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
const CHINESE_PASSWORD_ENDINGS: [&str; 4] = ["密码", "密碼", "口令", "密钥"];
const CREDENTIAL_KEYS: [&str; 2] = ["sig", "headers"];
/// These are credentials only in a query or a form.
const CREDENTIAL_PARAMETERS: [&str; 6] = ["key", "code", "auth", "appid", "subscriptionkey", "codeverifier"];

/// In lower case with no separators, so that one covers `card_holder` and `cardHolder`.
#[derive(Clone, Debug)]
pub struct Key(Vec<u8>);

impl Key {
    pub(crate) fn new(written: &str) -> Option<Self> {
        let letters: Vec<_> = last_word(written).collect();
        (!letters.is_empty() && !written.contains(['.', '[', ']', '*'])).then_some(Self(letters))
    }

    /// Chinese has no spaces, so there a key may end a longer run.
    pub(crate) fn is(&self, key: &str) -> bool {
        if self.0.is_ascii() { last_word(key).eq(self.0.iter().copied()) } else { ends_with(key, &self.0) }
    }
}

/// The last part of `card[cvc]` or `card.cvc`, in lower case and with no separators.
fn last_word(key: &str) -> impl DoubleEndedIterator<Item = u8> {
    let last = key.trim_end_matches(']').rsplit(['[', '.']).next().unwrap_or(key);
    last.bytes().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).map(|byte| byte.to_ascii_lowercase())
}

fn ends_with(key: &str, ending: &[u8]) -> bool {
    last_word(key).rev().take(ending.len()).eq(ending.iter().copied().rev())
}

pub(crate) fn is_password(key: &str) -> bool {
    PASSWORD_ENDINGS.iter().chain(&CHINESE_PASSWORD_ENDINGS).any(|ending| ends_with(key, ending.as_bytes()))
}

pub(crate) fn is_credential(key: &str) -> bool {
    is_password(key)
        || CREDENTIAL_ENDINGS.iter().any(|ending| ends_with(key, ending.as_bytes()))
        || CREDENTIAL_KEYS.iter().any(|listed| last_word(key).eq(listed.bytes()))
}

/// Whether a parameter of a query or a form holds a credential.
pub fn is_credential_parameter(name: &str) -> bool {
    is_credential(name) || CREDENTIAL_PARAMETERS.iter().any(|listed| last_word(name).eq(listed.bytes()))
}

/// How a value stands after its key in text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// `"cvc":"123"`
    Quoted(char),
    /// `&cvc=123`
    Query,
    /// `cvc: 123`
    Bare,
}

/// The word that ends `before`, and what stands in front of that.
pub(crate) fn split_key(before: &str) -> (&str, &str) {
    let before = before.trim_end_matches(['"', '\'', ' ', ']']);
    let is_ascii = before.ends_with(|c: char| c.is_ascii());
    let is_inside = |c: &char| c.is_ascii() == is_ascii && (c.is_alphanumeric() || matches!(c, '_' | '-'));
    let length: usize = before.chars().rev().take(MAX_KEY_CHARS).take_while(is_inside).map(char::len_utf8).sum();
    before.split_at(before.len() - length)
}

/// The values that follow a wanted key and a `:` or `=`.
pub(crate) fn values(folded: &Folded<'_>, wanted: impl Fn(&str, Form) -> bool) -> Vec<Range<usize>> {
    let (text, mut found) = (&*folded.text, Vec::<Range<usize>>::new());
    for separator in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        if found.last().is_some_and(|last| separator < last.end) {
            continue;
        }
        let ((outside, key), rest) = (split_key(&text[..separator]), text[separator + 1..].trim_start_matches(' '));
        let starts_parameter = outside.is_empty() || outside.ends_with(['?', '&']);
        let form = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => Form::Quoted(quote),
            _ if starts_parameter && text.as_bytes()[separator] == b'=' => Form::Query,
            _ => Form::Bare,
        };
        if wanted(key, form) {
            let start = text.len() - rest.len() + usize::from(matches!(form, Form::Quoted(_)));
            found.extend(Some(start..end_of_value(folded, start, form)).filter(|range| !range.is_empty()));
        }
    }
    found
}

fn end_of_value(folded: &Folded<'_>, start: usize, form: Form) -> usize {
    // A delimiter that is escaped more deeply than the one which opened the value is part of it.
    let opening = folded.original(&(start - 1..start)).len();
    let closes = |(offset, c): &(usize, char)| {
        let spelled = || folded.original(&(start + offset..start + offset + 1)).len();
        match form {
            Form::Quoted(quote) => (*c == quote && spelled() <= opening) || (*c == '\n' && spelled() == 1),
            Form::Query => matches!(c, '"' | '\n') || (matches!(c, '&' | ' ') && spelled() <= opening),
            Form::Bare => matches!(c, ',' | ';' | '&' | '}' | '"' | '\n' | '。'),
        }
    };
    folded.text[start..].char_indices().find(closes).map_or(folded.text.len(), |(offset, _)| start + offset)
}
