//! Recognises a piece of text when it comes back in another wrapping: quoted in a prompt, escaped
//! as JSON, or printed by another language.

mod phrase;
mod search;
mod values;
mod words;

pub(crate) use self::phrase::{MAX_PHRASE_WORDS, Phrase, PhraseFilter, PhraseHit};
pub(crate) use self::search::{after_last, find_all, find_first};
pub(crate) use self::values::{
    DistinctiveValue, Distinctness, field_hash, field_phrase, for_each_scalar, identifiers_in,
    longest_text, values_of,
};
pub(crate) use self::words::{first_words, head, last_words, tail};
