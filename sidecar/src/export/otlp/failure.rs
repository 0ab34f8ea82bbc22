//! Decides from an OTLP endpoint's status whether a batch is sent again, and when.
//!
//! This follows the specification, with one exception. A wrong key or URL fails every batch alike and
//! can be put right, so the batches wait for that.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use prost::Message;

use crate::export::exporter::DeliveryError;

const GRPC_OK: &str = "0";
/// These are UNKNOWN, INVALID_ARGUMENT, ALREADY_EXISTS, FAILED_PRECONDITION and INTERNAL, and also
/// RESOURCE_EXHAUSTED, with which a server refuses a large message unless it says when to retry.
const GRPC_FINAL: [&str; 6] = ["2", "3", "6", "9", "13", "8"];

/// The parts of `google.rpc.Status` that say when to retry.
#[derive(Message)]
struct RpcStatus {
    #[prost(message, repeated, tag = "3")]
    details: Vec<RpcDetail>,
}

#[derive(Message)]
struct RpcDetail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<RetryDelay>,
}

#[derive(Message)]
struct RetryDelay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
}

pub(super) fn of_http(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> DeliveryError {
    let error = anyhow!("it answered {status}");
    let is_temporary = matches!(status.as_u16(), 408 | 429 | 502..=504);
    let is_of_settings = matches!(status.as_u16(), 300..=399 | 401..=407 | 415);
    match retry_after(headers, now) {
        Some(delay) if is_temporary => DeliveryError::Throttled(error, delay),
        _ if is_temporary || is_of_settings => DeliveryError::Unavailable(error),
        _ => DeliveryError::Rejected(error),
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let time = DateTimeParser::new().parse_timestamp(value).ok()?;
    SystemTime::from(time).duration_since(now).ok()
}

pub(super) fn check_grpc(trailers: &HeaderMap) -> Result<(), DeliveryError> {
    let field = |name| {
        let value = trailers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default()
    };
    let status = field("grpc-status");
    if status == GRPC_OK {
        return Ok(());
    }
    let error = anyhow!("it answered gRPC status {status:?}");
    Err(match grpc_retry_delay(field("grpc-status-details-bin")) {
        Some(delay) => DeliveryError::Throttled(error, delay),
        None if GRPC_FINAL.contains(&status) => DeliveryError::Rejected(error),
        None => DeliveryError::Unavailable(error),
    })
}

fn grpc_retry_delay(details: &str) -> Option<Duration> {
    let encoded = STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?;
    let mut details = RpcStatus::decode(&*encoded).ok()?.details.into_iter();
    let retry = details.find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*retry.value).ok()?.retry_delay;
    Some(Duration::from_secs(delay.map_or(0, |delay| delay.seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay_of(error: &DeliveryError) -> Option<u64> {
        match error {
            DeliveryError::Throttled(_, delay) => Some(delay.as_secs()),
            _ => None,
        }
    }

    #[test]
    fn retry_after_may_be_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        for value in ["30", "Fri, 15 Jan 2027 08:00:30 GMT"] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            let error = of_http(StatusCode::TOO_MANY_REQUESTS, &headers, now);
            assert_eq!(delay_of(&error), Some(30), "{value}");
        }
    }

    #[test]
    fn an_exhausted_grpc_server_is_retried_only_if_it_says_when() {
        let retry = RetryInfo {
            retry_delay: Some(RetryDelay { seconds: 7 }),
        };
        let details = vec![RpcDetail {
            type_url: "type.googleapis.com/google.rpc.RetryInfo".into(),
            value: retry.encode_to_vec(),
        }];
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", 8.into());
        assert!(matches!(
            check_grpc(&trailers),
            Err(DeliveryError::Rejected(_))
        ));

        let encoded = STANDARD_NO_PAD.encode(RpcStatus { details }.encode_to_vec());
        trailers.insert("grpc-status-details-bin", encoded.parse().unwrap());
        assert_eq!(delay_of(&check_grpc(&trailers).unwrap_err()), Some(7));
    }
}
