//! A model that answers at once, without parsing the request. What it says follows from a header,
//! so that the caller can check every byte.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tracekeep_service::{accept, bind};

use crate::workload::text;

pub(crate) const SEED_HEADER: &str = "x-reply-seed";
pub(crate) const OUTPUT_TOKENS: u64 = 200;
const REPLY_BYTES: usize = 1200;
const HEAD: &str = r#""id":"chatcmpl-AbCdEfGhIjKlMnOpQrStUvWxYz012","created":1800000000,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_0123456789""#;
const USAGE: &str = r#""usage":{"prompt_tokens":1000,"completion_tokens":200,"total_tokens":1200,"prompt_tokens_details":{"cached_tokens":0}}"#;

/// What the model says, and the pieces of the body that says it.
pub(crate) fn reply(seed: u64, stream: bool) -> (String, Vec<String>) {
    let said = text(&mut fastrand::Rng::with_seed(seed), if stream { 2 * REPLY_BYTES } else { REPLY_BYTES });
    if !stream {
        let choice =
            format!(r#"{{"index":0,"message":{{"role":"assistant","content":"{said}"}},"finish_reason":"stop"}}"#);
        return (said, vec![format!(r#"{{{HEAD},"object":"chat.completion","choices":[{choice}],{USAGE}}}"#)]);
    }
    let event = |rest: &str| format!("data: {{{HEAD},\"object\":\"chat.completion.chunk\",{rest}}}\n\n");
    let delta = |delta: &str, finish: &str| {
        event(&format!(r#""choices":[{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{finish}}}]"#))
    };
    let words: Vec<_> = said.split_inclusive(' ').take(OUTPUT_TOKENS as usize).collect();
    let mut events: Vec<_> = words.iter().map(|word| delta(&format!(r#""content":"{word}""#), "null")).collect();
    events.extend([delta("", r#""stop""#), event(&format!(r#""choices":[],{USAGE}"#)), "data: [DONE]\n\n".to_owned()]);
    (words.concat(), events)
}

pub(crate) fn start() -> Result<SocketAddr> {
    let listener = bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        loop {
            let connection = TokioIo::new(accept(&listener).await);
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(connection, service_fn(answer)));
        }
    });
    Ok(address)
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>>> {
    let seed = request.headers().get(SEED_HEADER).map_or(Ok(""), |seed| seed.to_str())?.parse()?;
    let (mut body, mut stream) = (request.into_body(), None);
    while let Some(frame) = body.frame().await {
        stream = stream.or(frame?.data_ref().map(|first| first.starts_with(b"{\"stream\"")));
    }
    let (_, mut pieces) = reply(seed, stream == Some(true));
    if let [whole] = &mut pieces[..] {
        return Ok(Response::builder()
            .header("content-type", "application/json")
            .body(Either::Left(Full::from(std::mem::take(whole))))?);
    }
    // Yielding makes each event a write of its own, as a real model's is.
    let events = futures::stream::iter(pieces).then(async |event| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(Frame::data(Bytes::from(event)))
    });
    Ok(Response::builder().header("content-type", "text/event-stream").body(Either::Right(StreamBody::new(events)))?)
}
