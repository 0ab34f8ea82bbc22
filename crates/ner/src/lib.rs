//! Named-entity recognition: finds people's names and street addresses in running text, where no
//! key or label gives them away. This crate does no I/O.

mod address;
mod chinese;
mod english;

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntityKind {
    Person,
    Address,
}

/// A name or an address, as a range of bytes in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entity {
    pub kind: EntityKind,
    pub range: Range<usize>,
}

/// Returns the names and addresses in a text. They come in no order, and may overlap.
pub fn find(text: &str) -> Vec<Entity> {
    let mut entities = Vec::new();
    address::find(text, &mut entities);
    english::find(text, &mut entities);
    if !text.is_ascii() {
        chinese::find(text, &mut entities);
    }
    entities
}

/// Tells whether a short value under a bare key such as `name` is a person's name, rather than a
/// product's or a tool's.
pub fn is_name(text: &str) -> bool {
    english::is_name(text) || chinese::is_name(text)
}

/// Tells whether a text's last line is indented, commented or assigned as source code is.
pub fn ends_in_code(text: &str) -> bool {
    english::is_in_code(text)
}

/// Tells whether a word in Latin script is also the name of a town, a region or a country.
pub fn is_place(word: &str) -> bool {
    english::is_place(word)
}

/// Tells whether a word is mostly something other than a name.
pub fn is_common_word(word: &str) -> bool {
    english::is_common_word(word) || chinese::is_common_word(word)
}
