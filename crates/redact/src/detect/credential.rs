//! Detects passwords and tokens that have no vendor's shape, by the key, sentence, command or file
//! that they are in.
//!
//! `key`, `literal`, `unquoted` and `stand_in` judge keys and values. The other modules each find them
//! in one kind of syntax.

mod assignment;
mod call;
mod command;
mod form_input;
mod json;
mod jwk;
mod key;
mod kubernetes;
mod literal;
mod mention;
mod named_value;
mod password_file;
mod pipe;
mod reader;
mod stand_in;
mod unquoted;
mod url;
mod yaml;

use std::ops::Range;

pub(crate) use self::json::{is_secret_at, is_secret_object_at, secret_fields};
pub use self::literal::{is_credential_parameter, is_secret_parameter};
pub(crate) use self::literal::{is_generated_password, is_secret};
use crate::finding::{Detection, Detector};
use crate::fold::Folded;

/// `has_long_run` says whether the text has a run that could be a digest or a key.
pub(super) fn find(folded: &Folded<'_>, has_long_run: bool, detections: &mut Vec<Detection>) {
    let mut secrets = Vec::<Range<usize>>::new();
    find_at_separators(folded, &mut secrets);
    find_at_rare_signs(folded, &mut secrets);
    mention::find(folded, &mut secrets);
    command::find(folded, &mut secrets);
    if has_long_run {
        password_file::find_hashes(&folded.text, &mut secrets);
        jwk::find(folded, &mut secrets);
    }

    let to_detection = |range| Detector::Credential.detection(range);
    detections.extend(secrets.into_iter().map(to_detection));
}

/// Several kinds of syntax share each search, since most texts are short and have none of them.
fn find_at_separators(folded: &Folded<'_>, secrets: &mut Vec<Range<usize>>) {
    let text = &*folded.text;
    let mut value_end = 0;
    for separator in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        if separator >= value_end
            && let Some(value) = assignment::locate(folded, separator)
        {
            let changed = locate_new_value(folded, value.end);
            value_end = changed.as_ref().unwrap_or(&value).end;
            secrets.push(value);
            secrets.extend(changed);
        }
        if text.as_bytes()[separator] == b':' {
            kubernetes::find_at_colon(folded, separator, secrets);
            if let Some(password) = password_file::locate_pgpass_password(text, separator) {
                secrets.push(password);
            }
        }
    }
}

/// Finds the second secret in a Terraform plan's `password = "old" -> "new"`.
fn locate_new_value(folded: &Folded<'_>, old_end: usize) -> Option<Range<usize>> {
    let arrow = "\" -> ";
    let rest = folded.text[old_end..].strip_prefix(arrow)?;
    let is_secret = |value: &str| !stand_in::is_stand_in(value);
    rest.starts_with('"')
        .then(|| reader::quoted(folded, old_end + arrow.len(), is_secret))?
}

fn find_at_rare_signs(folded: &Folded<'_>, secrets: &mut Vec<Range<usize>>) {
    let text = &*folded.text;
    let mut has_at_sign = false;
    for sign in memchr::memchr3_iter(b')', b'|', b'@', text.as_bytes()) {
        has_at_sign |= text.as_bytes()[sign] == b'@';
        secrets.extend(match text.as_bytes()[sign] {
            b')' => call::locate_last_argument(&text[..sign]),
            b'|' => pipe::locate_echoed(text, sign),
            _ => url::locate_in_data_source(text, sign),
        });
    }
    if has_at_sign {
        url::find(folded, secrets);
    }
}
