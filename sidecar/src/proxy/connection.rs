//! Decides what becomes of each of the agent's connections: it is served as HTTP, has its TLS
//! intercepted, or is tunnelled. Each has upstream connections of its own.

mod denial;
mod passthrough;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use http::StatusCode;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tracekeep_service::ErrorChain;

use super::call::text_response;
use super::client::ClientContext;
use super::client_socket::ClientSocket;
use super::dial::{Address, AlpnOffer, DialError, DialTarget};
use super::failure::{ConnectionAborted, FailureLog};
use super::http1::{self, Destination, Handover, respond_and_close};
use super::sniff::{Protocol, classify, starts_tls};
use super::state::ProxyState;
use super::stream::PeekableStream;
use super::tunnel::{self, TunnelMonitor};
use super::{http2, redirect, websocket};

/// A silent client gets this long before we dial, in case its server speaks first (SMTP, MySQL).
const SNIFF_TIMEOUT: Duration = Duration::from_millis(25);
/// A client gets longer on the web's ports, and when its first bytes might yet turn out to be HTTP.
const HTTP_SNIFF_TIMEOUT: Duration = Duration::from_secs(1);
const TUNNEL_OPENED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

/// Serves a connection that the proxy has just accepted.
pub(super) async fn serve(proxy: Arc<ProxyState>, tcp: TcpStream) {
    let original_destination = if proxy.redirected {
        redirect::original_destination(&tcp)
    } else {
        None
    };
    // A connection that has been reset already has no addresses, and nothing to serve.
    let Ok(socket) = client_socket(&tcp, original_destination) else {
        return;
    };
    let context = ClientContext {
        proxy,
        id: fastrand::u64(..),
        socket,
        tunnel_depth: 0,
    };
    let client = PeekableStream::new(tcp);
    match original_destination {
        Some(destination) => serve_redirected(context, client, destination).await,
        None => serve_http1(context, client, Destination::PerRequest, None).await,
    }
}

fn client_socket(tcp: &TcpStream, original: Option<SocketAddr>) -> io::Result<ClientSocket> {
    Ok(ClientSocket {
        source: tcp.peer_addr()?,
        destination: original.unwrap_or(tcp.local_addr()?),
    })
}

/// The server is dialled at once, as the client meant it to be. If that fails, it is tried again
/// once the protocol is known, so that a model call is recorded with its failure.
async fn serve_redirected(context: ClientContext, client: PeekableStream, server: SocketAddr) {
    let target = DialTarget::direct(Address {
        host: server.ip().to_string(),
        port: server.port(),
    });
    let mut connection = ClientConnection {
        context,
        client,
        target,
        server: None,
    };
    if let Ok(dialed) = connection.try_dial().await {
        connection.server = dialed.ok();
        connection.route().await;
    }
}

/// Serves requests, and then whatever the connection turns into.
async fn serve_http1(
    mut context: ClientContext,
    mut client: PeekableStream,
    destination: Destination,
    server: Option<PeekableStream>,
) {
    let Some(handover) = http1::serve(&context, &mut client, destination, server).await else {
        return;
    };
    context.tunnel_depth += 1;
    let inner = |context, client, target, server| ClientConnection {
        context,
        client,
        target,
        server,
    };
    match handover {
        Handover::Connect(target) => {
            Box::pin(inner(context, client, target, None).open_tunnel()).await
        }
        Handover::Tunnel(target, server) => {
            inner(context, client, target, Some(server)).route().await
        }
        Handover::Upgrade(target, mut server) => {
            let monitor = TunnelMonitor::new(FailureLog::of(&target), None);
            Box::pin(tunnel::splice(&mut client, &mut server, &monitor)).await;
        }
        Handover::ModelSession(target, mut server, session) => {
            let log = FailureLog::of(&target);
            Box::pin(websocket::relay(
                &context,
                *session,
                &mut client,
                &mut server,
                log,
            ))
            .await;
        }
        Handover::Unreadable(target, server) => {
            Box::pin(inner(context, client, target, server).pass_unknown_protocol()).await;
        }
    }
}

/// A stream from the agent whose server is known, but whose protocol is not.
struct ClientConnection {
    context: ClientContext,
    client: PeekableStream,
    target: DialTarget,
    /// The connection to the target, if one is open already.
    server: Option<PeekableStream>,
}

/// What came of waiting for more of a client's first bytes.
enum Peeked {
    MoreBytes,
    /// The client has closed or paused, or the server has spoken first.
    NoMore,
    /// The client has sent nothing, and may be waiting for a server that we have not dialled.
    Silence,
    ServerFailed(io::Error),
}

impl ClientConnection {
    /// Answers a `CONNECT`. A server that will not be intercepted is dialled first, while a failure
    /// can still be the response.
    async fn open_tunnel(mut self) {
        let proxy = &self.context.proxy;
        let Address { host, port } = &self.target.address;
        let policy = proxy.current_policy();
        let passthrough = proxy
            .interceptor
            .passthrough_reason(&policy, host, *port, None);
        if passthrough.is_some() {
            let is_own = proxy.dialer.is_own_receiver(host, *port);
            let denial = denial::verdict(&policy, host, *port, true)
                .filter(|verdict| verdict.is_denial() && !is_own);
            if let Some(rejection) = denial.and_then(|denial| self.apply_verdict(host, denial)) {
                return respond_and_close(&mut self.client, rejection.response()).await;
            }
            match self.try_dial().await {
                Ok(Ok(server)) => self.server = Some(server),
                Ok(Err(error)) => return self.refuse_tunnel(&error).await,
                Err(ConnectionAborted) => return,
            }
        }
        if self.client.send(TUNNEL_OPENED).await.is_ok() {
            self.route().await;
        }
    }

    async fn refuse_tunnel(&mut self, error: &DialError) {
        FailureLog::of(&self.target).dial_error(error);
        let response = match error {
            DialError::ProxyRefused(status) => text_response(*status, String::new()),
            _ => {
                let text = format!("{}: {}\n", self.target.address, ErrorChain(error));
                text_response(StatusCode::BAD_GATEWAY, text)
            }
        };
        respond_and_close(&mut self.client, response).await;
    }

    /// Serves the stream according to its protocol. The future is boxed because it is recursive: a
    /// stream can hold TLS or a `CONNECT`, with another stream inside. Its branches are boxed so
    /// that a connection holds the memory of only the one that it takes.
    fn route(mut self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            match self.sniff().await {
                Ok(Protocol::Http1) => Box::pin(self.serve_http1()).await,
                Ok(Protocol::Http2) => Box::pin(self.serve_http2()).await,
                Ok(Protocol::Tls(hello)) if self.target.tls_name.is_none() => {
                    Box::pin(self.route_tls(hello)).await;
                }
                Ok(Protocol::Tls(_) | Protocol::Other) => {
                    Box::pin(self.pass_unknown_protocol()).await;
                }
                Err(ConnectionAborted) => self.reset(),
            }
        })
    }

    /// Waits until the client has sent enough to tell its protocol, or the server has spoken first.
    async fn sniff(&mut self) -> Result<Protocol, ConnectionAborted> {
        loop {
            if let Some(protocol) = classify(self.client.peeked()) {
                return Ok(protocol);
            }
            match self.peek().await {
                Ok(Peeked::MoreBytes) => {}
                Ok(Peeked::NoMore) => return Ok(Protocol::Other),
                Ok(Peeked::Silence) => {
                    let host = self.target.name().to_owned();
                    self.server = Some(self.dial(&host).await?);
                }
                Ok(Peeked::ServerFailed(error)) => {
                    let message = "the server broke off before either side had sent anything";
                    FailureLog::of(&self.target).warn(message, &error);
                    return Err(ConnectionAborted);
                }
                Err(error) => {
                    let message = "the connection ended before its protocol was known";
                    FailureLog::of(&self.target).io_error(message, &error);
                    return Err(ConnectionAborted);
                }
            }
        }
    }

    async fn peek(&mut self) -> io::Result<Peeked> {
        let client = &mut self.client;
        let has_more = if starts_tls(client.peeked()) {
            client.peek_more().await?
        } else if !client.peeked().is_empty() {
            let more = timeout(HTTP_SNIFF_TIMEOUT, client.peek_more()).await;
            more.unwrap_or(Ok(false))?
        } else if let Some(server) = &mut self.server {
            if !server.peeked().is_empty() {
                return Ok(Peeked::NoMore);
            }
            tokio::select! {
                biased;
                more = client.peek_more() => more?,
                greeting = server.peek_more() => match greeting {
                    Ok(_) => false,
                    Err(error) => return Ok(Peeked::ServerFailed(error)),
                },
            }
        } else {
            let limit = match self.target.address.port {
                80 | 443 => HTTP_SNIFF_TIMEOUT,
                _ => SNIFF_TIMEOUT,
            };
            let Ok(more) = timeout(limit, client.peek_more()).await else {
                return Ok(Peeked::Silence);
            };
            more?
        };

        Ok(if has_more {
            Peeked::MoreBytes
        } else {
            Peeked::NoMore
        })
    }

    async fn serve_http1(self) {
        let destination = Destination::Fixed(self.target);
        serve_http1(self.context, self.client, destination, self.server).await;
    }

    async fn serve_http2(self) {
        http2::serve(self.context, self.client, self.target, self.server).await;
    }

    /// Dials the target. The outer error is the client's leaving.
    async fn try_dial(&mut self) -> Result<Result<PeekableStream, DialError>, ConnectionAborted> {
        let context = &self.context;
        let dialing = Box::pin(context.proxy.dialer.dial(&self.target, AlpnOffer::Nothing));
        let log = FailureLog::of(&self.target);
        let dialed = context
            .wait_for_dial(dialing, &mut self.client, log)
            .await?;
        Ok(dialed.map(|dialed| dialed.stream))
    }

    /// Dials the target, and logs a failure under the name `host`.
    async fn dial(&mut self, host: &str) -> Result<PeekableStream, ConnectionAborted> {
        self.try_dial().await?.map_err(|error| {
            let log = FailureLog::of(&self.target).with_host(host);
            log.dial_error(&error);
            ConnectionAborted
        })
    }

    fn reset(&self) {
        self.client.reset();
        if let Some(server) = &self.server {
            server.reset();
        }
    }
}
