//! Batches made by hand, as a sidecar would send them.

use std::time::UNIX_EPOCH;

use http::StatusCode;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::ingest::{self, Ack, Batch, Content, Fact, Message, Reference, Stamp, message_id};
use tracekeep_service::tls::private_client;

/// Unix seconds.
pub(super) fn now() -> u32 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() as u32
}

/// One kept span with one message.
pub(super) fn batch(span: u8, body: &'static str) -> Batch {
    let (fact, id) = (fact(7, span.into(), now(), &Value::Null), message_id(body.as_bytes()));
    Batch {
        stamps: vec![Stamp { run: 1, sequence: span.into(), closing: false }],
        contents: vec![Content {
            trace_id: fact.span.trace_id.clone(),
            span_id: fact.span.span_id.clone(),
            keep_reason: "error".into(),
            expires_at: fact.expires_at,
            messages_expire_at: u32::MAX - 86_400,
            references: vec![Reference { attribute: "gen_ai.input.messages".into(), ids: id.into() }],
            ..Content::default()
        }],
        facts: vec![fact],
        messages: vec![Message { id: id.to_vec().into(), body: body.into() }],
        ..Batch::default()
    }
}

/// A span that takes a second. A null attribute is left out.
pub(super) fn fact(trace: u128, span: u64, start: u32, attributes: &Value) -> Fact {
    let pairs = attributes.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let span = Span {
        trace_id: trace.to_be_bytes().into(),
        span_id: span.to_be_bytes().into(),
        start_time_unix_nano: u64::from(start) * 1_000_000_000,
        end_time_unix_nano: u64::from(start + 1) * 1_000_000_000,
        attributes: pairs
            .map(|(key, value)| KeyValue { key: key.clone(), value: Some(any(value)), ..KeyValue::default() })
            .collect(),
        ..Span::default()
    };
    Fact { span, expires_at: now() + 3600, run: 1, candidates_expire_at: now() + 3600 }
}

fn any(value: &Value) -> AnyValue {
    let value = match value {
        Value::Bool(truth) => Any::BoolValue(*truth),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| Any::DoubleValue(number.as_f64().unwrap()), Any::IntValue)
        }
        Value::Array(items) => Any::ArrayValue(ArrayValue { values: items.iter().map(any).collect() }),
        text => Any::StringValue(text.as_str().unwrap().to_owned()),
    };
    AnyValue { value: Some(value) }
}

pub(super) async fn send(access: &StoreAccess, batch: &Batch) -> Result<Ack, StatusCode> {
    let request = private_client(&access.ca).unwrap().build().unwrap().post(format!("{}{}", access.url, ingest::PATH));
    let response = request.bearer_auth(&access.token).body(batch.compress().unwrap()).send().await.unwrap();
    Ok(response.error_for_status().map_err(|error| error.status().unwrap())?.json().await.unwrap())
}
