//! Tells from a key, a column's heading or the words before a value what kind of value it is.

mod phrases;
mod words;

use serde::Deserialize;

use self::phrases::PHRASES;
use self::words::TrailingWords;

/// No phrase is longer than this, without its separators.
const MAX_PHRASE_BYTES: usize = 40;

/// What a key says about its value. `label/phrases.txt` lists the keys of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Label {
    /// `first_name`
    PersonName,
    /// `name`, which may be a person's or a product's.
    Name,
    /// `customer`, which may hold a name, an id or a whole record.
    Role,
    /// `given`, which holds a name only inside `name`.
    NamePart,
    /// `brand`, whose value is no person's name even if it looks like one.
    Thing,
    /// `sku`, which shows that its record is a thing's.
    ThingAttribute,
    /// `age`, which shows that its record is a person's.
    PersonAttribute,
    /// `shipping_address`
    Street,
    /// `address`, which may be a server's or a wallet's.
    Address,
    /// `line1`, which is part of an address only inside one.
    AddressPart,
    Postcode,
    BirthDate,
    /// `year`, which is personal only inside a birth date.
    DatePart,
    Document,
    Account,
    SecurityCode,
    /// A name in a chat service.
    Handle,
    Phone,
    Ssn,
    /// `value`, which takes its meaning from its parent or from a field before it.
    Value,
    /// `key`, whose own value is the label of the next field.
    Descriptor,
}

/// The phrase at the end of a text.
#[derive(Clone, Copy)]
pub(crate) struct TrailingLabel {
    pub(crate) label: Label,
    /// The offset at which the phrase starts.
    pub(crate) start: usize,
}

impl Label {
    /// Returns the label of the key at the end of the text.
    pub(crate) fn of_key(text: &str) -> Option<Self> {
        TrailingLabel::of(text).map(|trailing| trailing.label)
    }

    /// Does as [`Self::of_key`] for a whole key, which may also be a database's tag for a value's type.
    pub(crate) fn of_whole_key(key: &str) -> Option<Self> {
        match key {
            "S" | "N" | "$date" => Some(Self::Value),
            _ => Self::of_key(key),
        }
    }

    /// Returns whether the label means personal data wherever it stands.
    pub(crate) fn is_personal(self) -> bool {
        matches!(
            self,
            Self::PersonName
                | Self::Street
                | Self::Postcode
                | Self::BirthDate
                | Self::Document
                | Self::Account
                | Self::SecurityCode
                | Self::Handle
                | Self::Phone
                | Self::Ssn
        )
    }
}

impl TrailingLabel {
    /// Finds the longest phrase that ends the text, behind any quotes, emphasis or hint in brackets.
    pub(crate) fn of(text: &str) -> Option<Self> {
        let text = without_decoration(text);
        let phrases = &*PHRASES;
        if !phrases.may_end(text.as_bytes()) {
            return None;
        }
        let mut phrase = [0; MAX_PHRASE_BYTES];
        let mut phrase_start = phrase.len();
        let mut found = None;
        for word in TrailingWords::new(text) {
            let is_last_word = phrase_start == phrase.len();
            let Some(word_start) = phrase_start.checked_sub(word.len()) else {
                break;
            };
            phrase[word_start..phrase_start].copy_from_slice(text[word.clone()].as_bytes());
            phrase[word_start..phrase_start].make_ascii_lowercase();
            phrase_start = word_start;

            let mut entry = phrases.get(&phrase[phrase_start..]);
            if entry.is_none() && is_last_word && phrase.ends_with(b"s") {
                phrase.rotate_right(1);
                phrase_start += 1;
                entry = phrases.get(&phrase[phrase_start..]);
            }
            let Some(entry) = entry else {
                break;
            };
            if let Some(label) = entry {
                found = Some(Self {
                    label,
                    start: word.start,
                });
            }
        }
        found
    }
}

/// Takes off what may follow a key's last word: `"`, `**`, `_2`, `#` or ` (MM/DD/YYYY)`.
fn without_decoration(text: &str) -> &str {
    const MAX_HINT_BYTES: usize = 24;
    const MAX_DECORATION_BYTES: usize = 8;

    let trim = |text: &str| {
        let is_decoration = |byte: &&u8| {
            byte.is_ascii_digit()
                || matches!(
                    byte,
                    b' ' | b'"' | b'\'' | b'`' | b'*' | b']' | b'#' | b'.' | b'_' | b'-'
                )
        };
        let tail = text.as_bytes().iter().rev().take(MAX_DECORATION_BYTES);
        text.len() - tail.take_while(is_decoration).count()
    };
    let text = &text[..trim(text)];
    let Some(inside) = text.strip_suffix(')') else {
        return text;
    };
    let mut hint = inside.bytes().rev().take(MAX_HINT_BYTES);
    match hint.position(|byte| byte == b'(') {
        // In a function's signature, no space comes before the bracket.
        Some(length) if inside[..inside.len() - length - 1].ends_with(|c| c == ' ' || c > '~') => {
            let before = &inside[..inside.len() - length - 1];
            &before[..trim(before)]
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_its_label_however_it_is_spelled() {
        for (key, expected) in [
            ("first_name", Some(Label::PersonName)),
            ("FIRSTNAME", Some(Label::PersonName)),
            ("billingFirstName", Some(Label::PersonName)),
            ("- **Passenger Name**", Some(Label::PersonName)),
            ("user[last-name]", Some(Label::PersonName)),
            ("Date of Birth (MM/DD/YYYY)", Some(Label::BirthDate)),
            ("D.O.B.", Some(Label::BirthDate)),
            ("customerDOB", Some(Label::BirthDate)),
            ("driver's license #", Some(Label::Document)),
            ("address_line_2", Some(Label::Street)),
            ("address1", Some(Label::Address)),
            ("IPAddress", Some(Label::Thing)),
            ("product_name", Some(Label::Thing)),
            ("referrer_name", Some(Label::Name)),
            ("passengers", Some(Label::Role)),
            ("我的微信号", Some(Label::Handle)),
            ("客户姓名", Some(Label::PersonName)),
            ("商品名称", Some(Label::Thing)),
            ("shipping", Some(Label::Role)),
            ("gzip", None),
            ("of birth", None),
            ("", None),
        ] {
            assert_eq!(Label::of_key(key), expected, "{key}");
        }
    }
}
