//! Reads OTLP/JSON, including the spellings that protobuf's JSON mapping allows and that the
//! generated types refuse.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// An export seldom has such a spelling, and a tree of all its values takes much memory.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    serde_json::from_slice(body).ok().or_else(|| {
        let mut export = serde_json::from_slice(body).ok()?;
        respell(&mut export);
        serde_json::from_value(export).ok()
    })
}

fn respell(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(respell),
        Value::Object(fields) => {
            // Null stands for a field's default.
            fields.retain(|_, field| !field.is_null());
            respell_any_value(fields);
            for (key, field) in fields {
                respell_number(key, field);
                respell(field);
            }
        }
        _ => {}
    }
}

fn respell_any_value(fields: &mut Map<String, Value>) {
    for key in ["arrayValue", "kvlistValue"] {
        if let Some(Value::Object(list)) = fields.get_mut(key)
            && list.get("values").is_none_or(Value::is_null)
        {
            list.insert("values".into(), json!([]));
        }
    }
    if let Some(Value::String(text)) = fields.get("doubleValue").cloned() {
        fields.clear();
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() => fields.insert("doubleValue".into(), number.into()),
            // JSON has no number for NaN or infinity.
            _ => fields.insert("stringValue".into(), text.into()),
        };
    }
}

/// Any integer may be written as a string.
fn respell_number(key: &str, field: &mut Value) {
    let is_count = key == "flags" || (key.starts_with("dropped") && key.ends_with("Count"));
    if is_count && let Some(number) = field.as_str().and_then(|text| text.parse::<u32>().ok()) {
        *field = number.into();
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::trace::v1::Span;

    use super::*;

    #[test]
    fn one_odd_value_does_not_cost_the_span() {
        let values = json!([{"arrayValue": {}}, {"kvlistValue": {"values": null}}, {"doubleValue": "NaN"}, {"doubleValue": "1.5"}]);
        let as_attribute = |value| json!({"key": "k", "value": value});
        let attributes: Vec<_> = values
            .as_array()
            .unwrap()
            .iter()
            .map(as_attribute)
            .collect();
        let body = json!({"name": "step", "flags": "256", "attributes": attributes}).to_string();

        let span: Span = parse(body.as_bytes()).unwrap();
        assert_eq!((span.flags, span.attributes.len()), (256, 4));
        assert_eq!(
            json!(span.attributes[2].value),
            json!({"stringValue": "NaN"})
        );
        assert_eq!(json!(span.attributes[3].value), json!({"doubleValue": 1.5}));
    }
}
