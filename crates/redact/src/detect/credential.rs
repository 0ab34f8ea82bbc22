//! Passwords and tokens of no known shape: after a telling key, or in a URL.

use std::ops::Range;

use memchr::memmem;

use crate::Detector;
use crate::finding::Hit;
use crate::fold::Folded;
use crate::keys::{self, Form};

/// Besides `:` and `=`, these lead from a key to its value: "my password is", 密码是.
const VERBS: [&str; 3] = [" is ", "是", "为"];
const SCHEMES: [&str; 3] = ["Bearer ", "bearer ", "Basic "];
/// A longer run without a space is data of some other kind.
const MAX_BARE_BYTES: usize = 2048;

pub(super) fn find(folded: &Folded<'_>, hits: &mut Vec<Hit>) {
    let text = &*folded.text;
    let mut found = keys::values(folded, |key, form| match form {
        Form::Quoted(_) => keys::is_credential(key),
        Form::Query => keys::is_credential_parameter(key),
        Form::Bare => false,
    });
    for at in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        found.extend(url_password(text, at).or_else(|| bare_value(text, at..at + 1)));
    }
    for verb in VERBS {
        found.extend(memmem::find_iter(text.as_bytes(), verb).filter_map(|at| bare_value(text, at..at + verb.len())));
    }
    hits.extend(found.into_iter().map(|range| Hit { detector: Detector::Credential, range }));
}

fn url_password(text: &str, colon: usize) -> Option<Range<usize>> {
    let authority = text[colon..].strip_prefix("://")?;
    let authority = &authority[..authority.find(['/', ' ', '"', '\n']).unwrap_or(authority.len())];
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let start = colon + "://".len() + user.len() + 1;
    Some(start..start + password.len())
}

/// With no quotes, `password: str` is code as often as not, so the value must look like a secret.
fn bare_value(text: &str, link: Range<usize>) -> Option<Range<usize>> {
    let (_, key) = keys::split_key(&text[..link.start]);
    if !keys::is_credential(key) {
        return None;
    }
    let rest = text[link.end..].trim_start_matches([' ', ':']);
    let rest = SCHEMES.iter().find_map(|scheme| rest.strip_prefix(scheme)).unwrap_or(rest);
    let quoted = rest.strip_prefix(['"', '\'', '`']);
    let rest = quoted.unwrap_or(rest);
    let is_inside = |byte: &u8| byte.is_ascii_graphic() && !b"\"'`,;".contains(byte);
    let word = &rest[..rest.bytes().take(MAX_BARE_BYTES).take_while(is_inside).count()];
    let word = &word[..word.find('&').filter(|&at| word[at..].contains('=')).unwrap_or(word.len())];
    let value = word.trim_end_matches(['.', ':', ')', '}', ']']);
    let is_assigned = link.len() == 1;
    let ends_line = is_assigned && rest[value.len()..].bytes().next().is_none_or(|next| next == b'\n');
    let start = text.len() - rest.len();
    // The quoted value of an assignment is found whole, spaces and all.
    let is_secret =
        if quoted.is_some() { !is_assigned && keys::is_password(key) } else { looks_secret(key, value, ends_line) };
    (is_secret && !text[link.start..].starts_with("::")).then_some(start..start + value.len())
}

fn looks_secret(key: &str, value: &str, ends_line: bool) -> bool {
    let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_.-".contains(&byte));
    let is_path = value.contains("::") || value.contains("://");
    let is_code =
        is_path || value.contains(['(', '[', '{', '<']) || value.starts_with(['$', '&', '*', '/', '=', '>', '%']);
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    match (is_code, keys::is_password(key)) {
        (true, _) => false,
        // A type starts with a capital, and a variable has a dot or an underscore or is named like the key.
        (_, true) if is_name(value) => {
            let is_word = value.len() >= 7 && value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            is_word && ends_line && !keys::is_password(value)
        }
        (_, true) => value.len() >= 4,
        (_, false) => value.len() >= 12 && has_digit && value.contains(|c: char| c.is_ascii_alphabetic()),
    }
}
