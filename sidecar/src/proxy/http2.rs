//! Relays one HTTP/2 connection, over an upstream connection that is its alone.

mod body;
mod coalesce;
mod pacer;
mod upstream;

use std::pin::pin;
use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, HOST};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Response, StatusCode, Uri, request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracekeep_genai::{RequestHead, Termination};
use tracing::Instrument;

use self::body::{BodyError, RequestBody, ResponseBody};
use self::upstream::{Http2Upstream, SendError};
use super::call::{CallPlan, refusal};
use super::client::ClientContext;
use super::dial::{Address, DialTarget};
use super::exchange::Exchange;
use super::failure::FailureLog;
use super::headers;
use super::limits::{AGENT_STREAM_WINDOW, CONNECTION_WINDOW, MAX_HEAD_BYTES};
use super::stream::PeekableStream;
use super::stream_filter::{StreamFilter, is_event_stream};
use super::tool_gate::{MAX_HELD_BYTES, PendingGate};
use super::wait::report_if_abandoned;

#[derive(Debug, thiserror::Error)]
#[error("The Tracekeep sidecar does not relay CONNECT over HTTP/2.")]
struct ConnectOverHttp2;

/// What the streams of one connection share.
struct Http2Connection {
    context: ClientContext,
    target: Arc<DialTarget>,
    upstream: Http2Upstream,
}

/// Serves the client until it leaves, or until its server has gone and its streams have ended.
pub(super) async fn serve(
    context: ClientContext,
    client: PeekableStream,
    target: DialTarget,
    server: Option<PeekableStream>,
) {
    let target = Arc::new(target);
    let upstream = Http2Upstream::new(context.proxy.dialer.clone(), target.clone(), server).await;
    let connection = Arc::new(Http2Connection {
        context,
        target,
        upstream,
    });
    let service = service_fn(|request| connection.clone().handle(request));

    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .auto_date_header(false)
        .max_concurrent_streams(None)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_stream_window_size(AGENT_STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(client), service));
    let served = tokio::select! {
        served = &mut serving => served,
        // The client must learn of this, to look its server up again and to balance its load.
        () = connection.upstream.wait_until_closed() => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = served {
        let log = FailureLog::of(&connection.target);
        log.debug("the client's connection ended with an error", &error);
    }
}

impl Http2Connection {
    /// An error resets the client's stream, with the server's own code if it has one.
    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, BodyError> {
        let span = tracing::debug_span!(
            "call",
            method = request.method().as_str(),
            host = self.target.name(),
            port = self.target.address.port,
        );
        self.forward(request).instrument(span).await
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, BodyError> {
        let proxy = &*self.context.proxy;
        let in_progress = proxy.requests.token();
        let log = FailureLog::of(&self.target);
        let (mut parts, body) = request.into_parts();
        if parts.method == Method::CONNECT {
            let response = refusal(log, StatusCode::NOT_IMPLEMENTED, &ConnectOverHttp2);
            return Ok(response.map(ResponseBody::local));
        }

        self.complete_uri(&mut parts)?;
        let call = match CallPlan::begin(&self.context, self.copy_head(&parts)) {
            Ok(call) => call,
            Err(overloaded) => {
                let response = refusal(log, StatusCode::SERVICE_UNAVAILABLE, &overloaded);
                return Ok(response.map(ResponseBody::local));
            }
        };
        let mut body = RequestBody::new(body, call.exchange.clone());
        if call.reads_ahead
            && let Err(error) = body.read_ahead(proxy.queue.request_buffer()).await
        {
            log.debug("the client's request broke off", &*error);
            return Err(error);
        }
        if let Some(exchange) = call.to_admit()
            && let Err(rejection) = exchange.admit(&proxy.admission).await
        {
            return Ok(rejection.response().map(ResponseBody::local));
        }

        let mut added_usage = false;
        if call.wants_usage
            && let Some(length) = body.ask_for_usage()
        {
            parts.headers.insert(CONTENT_LENGTH, length.into());
            added_usage = true;
        }

        let sent = self.upstream.send(Request::from_parts(parts, body));
        let response = match report_if_abandoned(sent, |wait| log.abandoned(wait)).await {
            Ok(response) => response,
            Err(error) => return Err(fail(log, call.exchange, error).await),
        };
        let mut gate = PendingGate::of(call.exchange.as_ref(), response.status());
        if let Some(exchange) = &call.exchange
            && let Some(gate) = gate.take_if(|_| !is_event_stream(response.headers()))
        {
            return Box::pin(relay_held(response, exchange, gate, log)).await;
        }
        let filter = StreamFilter::for_response(response.headers(), added_usage, gate);
        Ok(self.relay(response, call.exchange, filter, in_progress))
    }

    /// Gives an authority to a request that has none, since hyper sends no request without.
    fn complete_uri(&self, parts: &mut request::Parts) -> http::Result<()> {
        if parts.uri.authority().is_some() {
            return Ok(());
        }
        let authority = match parts.headers.get(HOST) {
            Some(host) => Authority::try_from(host.as_bytes())?,
            None => self.target.address.to_string().parse()?,
        };
        let scheme = match self.target.tls_name {
            Some(_) => Scheme::HTTPS,
            None => Scheme::HTTP,
        };
        let path = parts.uri.path_and_query().cloned();
        parts.uri = Uri::builder()
            .scheme(scheme)
            .authority(authority)
            .path_and_query(path.unwrap_or(PathAndQuery::from_static("/")))
            .build()?;
        Ok(())
    }

    /// Copies what the pipeline needs of a request's head.
    fn copy_head(&self, parts: &request::Parts) -> RequestHead {
        let host = match (&self.target.tls_name, parts.uri.authority()) {
            (None, Some(authority)) => Address::of(authority, 0).host,
            _ => self.target.name().to_owned(),
        };
        RequestHead {
            method: parts.method.clone(),
            tls: self.target.tls_name.is_some(),
            host,
            port: self.target.address.port,
            path: parts.uri.path().to_owned(),
            query: parts.uri.query().unwrap_or_default().to_owned(),
            headers: headers::deep_copy(&parts.headers),
            declared: None,
        }
    }

    /// Makes the server's response into one for the client.
    fn relay(
        &self,
        response: Response<Incoming>,
        exchange: Option<Exchange>,
        filter: Option<Box<StreamFilter>>,
        in_progress: TaskTrackerToken,
    ) -> Response<ResponseBody> {
        let (mut parts, body) = response.into_parts();
        tracing::debug!(
            status = parts.status.as_u16(),
            traced = exchange.is_some(),
            "the server has responded"
        );
        if let Some(exchange) = &exchange {
            exchange.on_response_head(parts.status, &parts.headers);
        }

        let mut body = ResponseBody::relayed(body, self.target.clone(), exchange, in_progress);
        if let Some(filter) = filter {
            parts.headers.remove(CONTENT_LENGTH);
            parts.headers.remove(CONTENT_ENCODING);
            body.filter(filter);
        }
        Response::from_parts(parts, body)
    }
}

/// Reads the whole response, and then gives the client either it or the gate's refusal.
async fn relay_held(
    response: Response<Incoming>,
    exchange: &Exchange,
    gate: PendingGate,
    log: FailureLog<'_>,
) -> Result<Response<ResponseBody>, BodyError> {
    let (parts, body) = response.into_parts();
    exchange.on_response_head(parts.status, &parts.headers);
    let (trailers, body) = match Limited::new(body, MAX_HELD_BYTES).collect().await {
        Ok(collected) => (collected.trailers().cloned(), Some(collected.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => (None, None),
        Err(error) => {
            log.warn("the response broke off", &*error);
            exchange.end(Termination::CLOSED);
            return Err(error);
        }
    };
    let refusal = gate.open(&parts.headers).judge_body(body.as_deref());
    let body = body.unwrap_or_default();
    exchange.on_response_data(&body);
    if let Some(trailers) = &trailers {
        exchange.on_response_trailers(trailers);
    }
    exchange.end(Termination::Complete);
    Ok(match refusal {
        Some(refusal) => refusal.map(ResponseBody::local),
        None => Response::from_parts(parts, ResponseBody::held(body, trailers)),
    })
}

/// Logs and records that no response came.
async fn fail(log: FailureLog<'_>, exchange: Option<Exchange>, error: SendError) -> BodyError {
    let termination = match &error {
        SendError::Dial(error) => {
            log.dial_error(error);
            Termination::Broken(error.error_type())
        }
        SendError::Stream(error) => {
            log.upstream_error("the request got no response", error);
            Termination::CLOSED
        }
    };
    if let Some(exchange) = exchange {
        exchange.fail(termination).await;
    }
    error.into()
}
