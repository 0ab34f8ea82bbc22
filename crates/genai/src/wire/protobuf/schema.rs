//! Loads the types in `schema.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Default)]
pub(super) struct Type {
    pub(super) is_enum: bool,
    /// The fields of a message, or the values of an enum, which have only a name.
    pub(super) members: HashMap<u64, Member>,
}

pub(super) struct Member {
    pub(super) name: &'static str,
    pub(super) type_name: &'static str,
    pub(super) cardinality: Cardinality,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cardinality {
    Single,
    List,
    Map,
}

pub(super) static TYPES: LazyLock<HashMap<&str, Type>> = LazyLock::new(|| {
    let mut types = HashMap::<_, Type>::new();
    let lines = include_str!("schema.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let mut words = line.split_ascii_whitespace().peekable();
        let is_enum = words.next_if_eq(&"enum").is_some();
        if let Some(name) = words.next() {
            let entry = types.entry(name).or_default();
            entry.is_enum = is_enum;
            entry.members.extend(words.filter_map(parse_member));
        }
    }
    types
});

fn parse_member(word: &'static str) -> Option<(u64, Member)> {
    let (number, rest) = word.split_once('=')?;
    let (name, type_name) = rest.split_once(':').unwrap_or((rest, ""));
    let member = Member {
        name,
        type_name: type_name.trim_end_matches(['*', '{', '}']),
        cardinality: match type_name.chars().last() {
            Some('*') => Cardinality::List,
            Some('}') => Cardinality::Map,
            _ => Cardinality::Single,
        },
    };
    Some((number.parse().ok()?, member))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_has_a_known_type() {
        let scalars = ["null", "bool", "int", "float", "double", "string", "bytes"];
        let messages = TYPES.values().filter(|kind| !kind.is_enum);
        for Member { type_name, .. } in messages.flat_map(|message| message.members.values()) {
            assert!(
                scalars.contains(type_name) || TYPES.contains_key(type_name),
                "{type_name}"
            );
        }
    }
}
