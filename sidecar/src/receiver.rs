//! Takes the agent's own spans over OTLP, on HTTP and gRPC alike, and its users' feedback.

mod decode;
mod feedback;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use tracekeep_genai::Decompressor;

pub(crate) use self::decode::ReceivedSpan;
use crate::export::{OTLP_GRPC_PATH, OTLP_HTTP_PATH};
use crate::pipeline::Received;
use crate::relay::Relay;

/// Compressed or not. An SDK's usual batch of 512 spans fits with 64 KB of text in each.
const MAX_REQUEST_BYTES: usize = 32 << 20;
const GRPC_PREFIX_BYTES: usize = 5;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the request is larger than {} MiB; export smaller batches", MAX_REQUEST_BYTES >> 20)]
    TooLarge,
    #[error("the request is not an OTLP trace export in protobuf or JSON, or its compression is unknown")]
    Malformed,
    #[error("the sidecar is overloaded; try again")]
    Busy,
}

pub(crate) fn router(relay: Arc<Relay>) -> Router {
    let routes = Router::new().route(OTLP_HTTP_PATH, post(over_http)).route(OTLP_GRPC_PATH, post(over_grpc));
    // Langfuse's SDKs add this to the host that they are given.
    let routes = routes.route(&format!("/api/public/otel{OTLP_HTTP_PATH}"), post(over_http));
    routes.merge(feedback::routes()).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)).with_state(relay)
}

fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned()
}

async fn over_http(State(relay): State<Arc<Relay>>, headers: HeaderMap, body: Bytes) -> Response {
    let is_json = header(&headers, CONTENT_TYPE).contains("json");
    let (content_type, empty) = if is_json { ("application/json", "{}") } else { ("application/x-protobuf", "") };
    match accept(&relay, body, header(&headers, CONTENT_ENCODING), is_json).await {
        Ok(()) => ([(CONTENT_TYPE, content_type)], empty).into_response(),
        Err(refusal @ Refusal::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, refusal.to_string()).into_response(),
        Err(refusal @ Refusal::Malformed) => (StatusCode::BAD_REQUEST, refusal.to_string()).into_response(),
        Err(refusal @ Refusal::Busy) => (StatusCode::SERVICE_UNAVAILABLE, refusal.to_string()).into_response(),
    }
}

async fn over_grpc(State(relay): State<Arc<Relay>>, headers: HeaderMap, body: Bytes) -> Response {
    let encoding = if body.first() == Some(&1) { header(&headers, "grpc-encoding") } else { String::new() };
    let accepted = accept(&relay, body.slice(GRPC_PREFIX_BYTES.min(body.len())..), encoding, false).await;
    let status = match &accepted {
        Ok(()) => "0",
        Err(Refusal::Malformed) => "3",
        Err(Refusal::TooLarge) => "8",
        Err(Refusal::Busy) => "14",
    };
    let mut trailers =
        HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from_static(status))]);
    trailers.extend(
        accepted
            .err()
            .and_then(|refusal| Some((HeaderName::from_static("grpc-message"), refusal.to_string().parse().ok()?))),
    );
    let empty_message = Full::new(Bytes::from_static(&[0; GRPC_PREFIX_BYTES]));
    // With a length, the response could end before its trailers.
    let empty_message = empty_message.map_frame(|frame| frame);
    ([(CONTENT_TYPE, "application/grpc")], Body::new(empty_message.with_trailers(async { Some(Ok(trailers)) })))
        .into_response()
}

async fn accept(relay: &Relay, body: Bytes, encoding: String, is_json: bool) -> Result<(), Refusal> {
    if relay.policy().plain_relay().is_some() {
        return Ok(());
    }
    // Off the relay's thread, where it would hold up calls.
    let decoded =
        tokio::task::spawn_blocking(move || decode(&body, &encoding, is_json)).await.unwrap_or(Err(Refusal::Malformed));
    let spans = decoded.inspect_err(|_| relay.metrics.dropped("reported_batch", "unreadable"))?;
    let received = Received { policy: relay.policy(), spans, at: SystemTime::now() };
    if relay.queue.send_received(received) { Ok(()) } else { Err(Refusal::Busy) }
}

fn decode(body: &[u8], encoding: &str, is_json: bool) -> Result<Vec<ReceivedSpan>, Refusal> {
    let (mut decompressor, mut plain) = (Decompressor::new(encoding), Vec::new());
    for piece in body.chunks(1 << 10) {
        decompressor.push(piece, |bytes| plain.extend_from_slice(bytes)).map_err(|_| Refusal::Malformed)?;
        if plain.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::TooLarge);
        }
    }
    let request =
        if is_json { serde_json::from_slice(&plain).ok() } else { ExportTraceServiceRequest::decode(&*plain).ok() };
    request.and_then(decode::spans).ok_or(Refusal::Malformed)
}
