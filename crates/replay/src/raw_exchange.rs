//! Reads the request and the response of an exchange from the raw tier.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use tracekeep_genai::{
    EncodedBody, RequestHead, UsageChunkFilter, may_omit_usage, with_usage_option,
};
use tracekeep_protocol::seal::RawExchange;

use crate::ParsedRequest;

pub(crate) fn parse_request(exchange: &RawExchange) -> Option<ParsedRequest> {
    let body = &exchange.request;
    // No tier keeps the headers, and a body that is not JSON is most often a form.
    let mut headers = HeaderMap::new();
    if body.contains('=') && !body.contains([' ', '{', '<', '\n']) {
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        headers.insert(CONTENT_TYPE, form);
    }
    let method = exchange.method.parse().ok()?;
    let url = exchange.url.replace(' ', "%20").parse().ok()?;
    let head = RequestHead::new(method, &url, headers)?;
    Some(ParsedRequest::read(head, body.clone().into()))
}

pub(crate) fn response_body(exchange: &RawExchange) -> Vec<u8> {
    if exchange.response_is_base64 {
        STANDARD.decode(&exchange.response).unwrap_or_default()
    } else {
        exchange.response.clone().into()
    }
}

/// Returns the response as the sidecar would relay it. The sidecar asks for a stream's usage, and
/// keeps that chunk from a client that did not ask for it.
pub(crate) fn relayed_response(exchange: &RawExchange, request: &ParsedRequest) -> EncodedBody {
    let body = response_body(exchange);
    let may_be_gateway = request.head.provider().is_none();
    if !may_omit_usage(&request.head, may_be_gateway) || with_usage_option(&request.body).is_none()
    {
        return EncodedBody::new(&exchange.content_type, body);
    }
    let mut filter = UsageChunkFilter::default();
    let mut relayed = Vec::new();
    filter.push(&body, &mut relayed);
    filter.finish(&mut relayed);
    EncodedBody::new(&exchange.content_type, relayed)
}
