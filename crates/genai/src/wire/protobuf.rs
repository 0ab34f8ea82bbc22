//! Turns a protobuf message into the JSON that the same API has over REST, so that one decoder
//! reads both.

mod schema;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value, json};

use self::schema::{Cardinality, TYPES, Type};
use crate::UnreadableReason::{self, Malformed, TooLarge};

const MAX_DEPTH: usize = 100;
/// A value takes two bytes on the wire and far more in memory, so their number has its own limit.
const MAX_VALUES: usize = 200_000;
const WHOLE_MESSAGE: &str = "-";

/// A field as the wire has it, before its type is known.
#[derive(Clone, Copy)]
enum RawField<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
}

struct Transcoder {
    values: usize,
}

pub(super) fn to_json(type_name: &str, message: &[u8]) -> Result<Value, UnreadableReason> {
    Transcoder { values: 0 }.value(type_name, RawField::Bytes(message), 0)
}

impl Transcoder {
    fn value(
        &mut self,
        type_name: &str,
        raw: RawField<'_>,
        depth: usize,
    ) -> Result<Value, UnreadableReason> {
        self.values += 1;
        if self.values > MAX_VALUES || depth > MAX_DEPTH {
            return Err(TooLarge);
        }
        match (TYPES.get(type_name), raw) {
            (None, _) => scalar(type_name, raw).ok_or(Malformed),
            (Some(kind), RawField::Varint(number)) if kind.is_enum => {
                Ok(match kind.members.get(&number) {
                    Some(member) => member.name.into(),
                    None if number == 0 => Value::Null,
                    None => format!("UNKNOWN_{number}").into(),
                })
            }
            (Some(kind), RawField::Bytes(bytes)) if !kind.is_enum => {
                self.message(kind, bytes, depth + 1)
            }
            (Some(_), _) => Err(Malformed),
        }
    }

    fn message(
        &mut self,
        kind: &Type,
        mut bytes: &[u8],
        depth: usize,
    ) -> Result<Value, UnreadableReason> {
        let mut fields = Map::new();
        while !bytes.is_empty() {
            let (number, raw) = take_field(&mut bytes).ok_or(Malformed)?;
            let Some(field) = kind.members.get(&number) else {
                continue;
            };
            let slot = fields
                .entry(field.name)
                .or_insert_with(|| empty(field.cardinality));
            match (field.cardinality, slot) {
                (Cardinality::List, Value::Array(items)) => {
                    items.push(self.value(field.type_name, raw, depth)?)
                }
                (Cardinality::Map, Value::Object(entries)) => {
                    let (key, value) = map_entry(raw).ok_or(Malformed)?;
                    entries.insert(key, self.value(field.type_name, value, depth)?);
                }
                (_, slot) => *slot = self.value(field.type_name, raw, depth)?,
            }
        }
        match kind
            .members
            .get(&1)
            .filter(|first| first.name == WHOLE_MESSAGE)
        {
            Some(first) => Ok(fields
                .swap_remove(WHOLE_MESSAGE)
                .unwrap_or(empty(first.cardinality))),
            None => Ok(fields.into()),
        }
    }
}

fn empty(cardinality: Cardinality) -> Value {
    match cardinality {
        Cardinality::Single => Value::Null,
        Cardinality::List => json!([]),
        Cardinality::Map => json!({}),
    }
}

fn scalar(type_name: &str, raw: RawField<'_>) -> Option<Value> {
    Some(match (type_name, raw) {
        ("null", _) => Value::Null,
        ("bool", RawField::Varint(number)) => (number != 0).into(),
        ("int", RawField::Varint(number)) => number.cast_signed().into(),
        ("string", RawField::Bytes(bytes)) => String::from_utf8_lossy(bytes).into(),
        ("bytes", RawField::Bytes(bytes)) => STANDARD.encode(bytes).into(),
        // Going through text keeps 0.2 from becoming 0.20000000298, and 3 from becoming 3.0.
        ("float", RawField::Bytes(bytes)) => {
            number(&f32::from_le_bytes(bytes.try_into().ok()?).to_string())
        }
        ("double", RawField::Bytes(bytes)) => {
            number(&f64::from_le_bytes(bytes.try_into().ok()?).to_string())
        }
        _ => return None,
    })
}

fn number(text: &str) -> Value {
    text.parse().map_or(Value::Null, Value::Number)
}

fn map_entry(entry: RawField<'_>) -> Option<(String, RawField<'_>)> {
    let RawField::Bytes(mut bytes) = entry else {
        return None;
    };
    let mut key = String::new();
    let mut value = RawField::Bytes(&[]);
    while !bytes.is_empty() {
        match take_field(&mut bytes)? {
            (1, RawField::Bytes(text)) => key = String::from_utf8_lossy(text).into(),
            (2, raw) => value = raw,
            _ => {}
        }
    }
    Some((key, value))
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, RawField<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let length = match wire_type {
        WireType::Varint => {
            return Some((number.into(), RawField::Varint(decode_varint(bytes).ok()?)));
        }
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => decode_varint(bytes).ok()?.try_into().ok()?,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number.into(), RawField::Bytes(bytes.split_off(..length)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        let mut field = vec![number << 3 | 2];
        prost::encoding::encode_varint(bytes.len() as u64, &mut field);
        [&field, bytes].concat()
    }

    #[test]
    fn a_struct_becomes_plain_json() {
        let entry = |key: &str, value: &[u8]| {
            field(1, &[field(1, key.as_bytes()), field(2, value)].concat())
        };
        let three = [&[0x11][..], &3f64.to_le_bytes()].concat();
        let message = [
            entry("n", &three),
            entry("none", &field(6, b"")),
            entry("s", &field(3, b"x")),
        ]
        .concat();
        assert_eq!(
            to_json("Struct", &message),
            Ok(json!({"n": 3, "none": [], "s": "x"}))
        );
    }

    #[test]
    fn depth_and_number_are_bounded_and_random_bytes_never_panic() {
        let nested = (0..60).fold(Vec::new(), |inner, _| field(6, &field(1, &inner)));
        assert_eq!(to_json("Value", &nested), Err(TooLarge));
        assert_eq!(
            to_json("ListValue", &field(1, b"").repeat(MAX_VALUES)),
            Err(TooLarge)
        );

        let mut random = fastrand::Rng::with_seed(1);
        let is_read = |_: &u32| {
            let bytes: Vec<_> = (0..random.usize(..12)).map(|_| random.u8(..40)).collect();
            to_json("vertex.Request", &bytes).is_ok()
        };
        assert!((1..10_000).contains(&(0..10_000).filter(is_read).count()));
    }
}
