//! Relays one HTTP/1 connection, byte for byte.
//!
//! Messages are read only to find their ends and to copy calls for the pipeline. They are not built
//! anew, so whatever a client and its server accept of each other still works.
//!
//! ```text
//! forward                      takes one request through the budgets to its server
//! round_trip                   runs a request and its response side by side
//! upload, download             pass one message on
//! destination, servers, local  say where a request goes, or answer it
//! head, framing                parse, with no I/O
//! ```

mod destination;
mod download;
mod forward;
mod framing;
mod head;
mod local;
mod round_trip;
mod servers;
mod upload;

use std::io;

use http::Method;
use tracing::Instrument;

pub(super) use self::destination::Destination;
use self::download::AfterResponse;
use self::head::{HeadScan, Http1Request};
use self::local::BadProxyRequest;
pub(super) use self::local::respond_and_close;
use self::servers::{OpenServer, OpenServers};
use super::client::ClientContext;
use super::dial::DialTarget;
use super::failure::FailureLog;
use super::limits::{MAX_HEAD_BYTES, MAX_TUNNEL_DEPTH};
use super::stream::PeekableStream;
use super::websocket::PendingSession;

/// What a connection goes on as, once it has stopped carrying requests.
pub(super) enum Handover {
    /// The client asks us for a tunnel, and has had no response.
    Connect(DialTarget),
    /// The client's own proxy has opened a tunnel.
    Tunnel(DialTarget, PeekableStream),
    /// Both sides have agreed on another protocol.
    Upgrade(DialTarget, PeekableStream),
    /// That protocol is a WebSocket session with a model.
    ModelSession(DialTarget, PeekableStream, Box<PendingSession>),
    /// The bytes cannot be read as HTTP. The server may not have been dialled yet.
    Unreadable(DialTarget, Option<PeekableStream>),
}

struct Http1Connection<'a> {
    context: &'a ClientContext,
    client: &'a mut PeekableStream,
    destination: Destination,
    servers: OpenServers,
    /// The session that the latest request asks for, if it does.
    session: Option<Box<PendingSession>>,
}

/// What ended the wait between two requests.
enum IdleEnd {
    Request(Box<Http1Request>),
    NotHttp,
    Closed,
}

/// Relays requests until the connection ends, or turns into something else. `server` is the open
/// connection to a fixed destination, if there is one.
pub(super) async fn serve(
    context: &ClientContext,
    client: &mut PeekableStream,
    destination: Destination,
    server: Option<PeekableStream>,
) -> Option<Handover> {
    let mut servers = OpenServers::default();
    if let Destination::Fixed(target) = &destination
        && let Some(stream) = server
    {
        let target = target.clone();
        servers.current = Some(OpenServer { target, stream });
    }
    let mut connection = Http1Connection {
        context,
        client,
        destination,
        servers,
        session: None,
    };
    connection.serve().await
}

impl Http1Connection<'_> {
    async fn serve(&mut self) -> Option<Handover> {
        loop {
            let request = match self.wait_for_request().await {
                IdleEnd::Request(request) => *request,
                IdleEnd::NotHttp => return self.hand_over_unreadable().await,
                IdleEnd::Closed => return None,
            };
            let dialer = &self.context.proxy.dialer;
            let Some(target) = self.destination.resolve(&request, dialer) else {
                let log = FailureLog::default();
                BadProxyRequest::NoServer.refuse(self.client, log).await;
                return None;
            };
            if request.method == Method::CONNECT {
                if self.context.tunnel_depth >= MAX_TUNNEL_DEPTH {
                    let log = FailureLog::of(&target.server);
                    BadProxyRequest::TooDeep.refuse(self.client, log).await;
                    return None;
                }
                if matches!(self.destination, Destination::PerRequest) {
                    return Some(Handover::Connect(target.server));
                }
            }

            let span = tracing::debug_span!(
                "call",
                method = request.method.as_str(),
                host = target.server.name(),
                port = target.server.address.port,
            );
            // The future is boxed so that an idle connection does not hold its memory.
            let forwarding = Box::pin(self.forward(request, &target).instrument(span));
            let handover = match forwarding.await.ok()? {
                AfterResponse::NextRequest => continue,
                AfterResponse::Close => {
                    self.close().await;
                    return None;
                }
                AfterResponse::Upgrade if let Some(session) = self.session.take() => {
                    let server = self.servers.current.take()?.stream;
                    return Some(Handover::ModelSession(target.server, server, session));
                }
                AfterResponse::Upgrade => Handover::Upgrade,
                AfterResponse::Tunnel => Handover::Tunnel,
                AfterResponse::Unknown => {
                    |target, server| Handover::Unreadable(target, Some(server))
                }
            };
            return Some(handover(target.server, self.servers.current.take()?.stream));
        }
    }

    /// Waits for the next request's head. Meanwhile the client sees what its server does.
    async fn wait_for_request(&mut self) -> IdleEnd {
        loop {
            match Http1Request::scan(self.client.peeked()) {
                HeadScan::Whole(request) => {
                    self.client.consume(request.head.bytes.len());
                    return IdleEnd::Request(Box::new(request));
                }
                HeadScan::NotHttp => return IdleEnd::NotHttp,
                HeadScan::Partial => {}
            }

            let end = tokio::select! {
                biased;
                more = wait_for_bytes(&mut self.servers.current) => self.on_idle_server(more).await,
                more = self.client.peek_more() => self.on_idle_client(more).await,
            };
            if let Some(end) = end {
                return end;
            }
        }
    }

    async fn on_idle_client(&mut self, more: io::Result<bool>) -> Option<IdleEnd> {
        match more {
            Ok(true) => return None,
            Ok(false) if !self.client.peeked().trim_ascii().is_empty() => {
                return Some(IdleEnd::NotHttp);
            }
            Ok(false) => self.close().await,
            Err(error) => {
                let log = FailureLog::default();
                log.debug("the client's connection ended with an error", &error);
                if let Some(server) = &self.servers.current {
                    server.stream.reset();
                }
            }
        }
        Some(IdleEnd::Closed)
    }

    async fn on_idle_server(&mut self, more: io::Result<bool>) -> Option<IdleEnd> {
        if !self.servers.has_only_one() {
            self.servers.current = None;
            return None;
        }
        match more {
            // A server may announce its timeout with status 408.
            Ok(true) => {
                let server = &mut self.servers.current.as_mut()?.stream;
                let sent = self.client.send(server.peeked()).await;
                server.consume(server.peeked().len());
                return sent.err().map(|_| IdleEnd::Closed);
            }
            Ok(false) => self.close().await,
            Err(_) => self.client.reset(),
        }
        Some(IdleEnd::Closed)
    }

    /// Leaves bytes that are not HTTP for the server to judge, unless a policy must see them.
    async fn hand_over_unreadable(&mut self) -> Option<Handover> {
        let Destination::Fixed(target) = &self.destination else {
            let reason = if self.client.peeked().len() > MAX_HEAD_BYTES {
                BadProxyRequest::HeadTooLarge
            } else {
                BadProxyRequest::NotHttp
            };
            reason.refuse(self.client, FailureLog::default()).await;
            return None;
        };
        let proxy = &self.context.proxy;
        if proxy.is_enforced(target.name(), target.address.port) {
            let log = FailureLog::of(target);
            BadProxyRequest::Unenforceable
                .refuse(self.client, log)
                .await;
            return None;
        }
        let server = self.servers.current.take().map(|server| server.stream);
        Some(Handover::Unreadable(target.clone(), server))
    }

    async fn close(&mut self) {
        self.client.close().await;
        if let Some(server) = &mut self.servers.current {
            server.stream.close().await;
        }
    }
}

/// Waits until the server has sent something or has ended. Returns false if it has ended.
async fn wait_for_bytes(server: &mut Option<OpenServer>) -> io::Result<bool> {
    match server {
        Some(server) if server.stream.peeked().is_empty() => server.stream.peek_more().await,
        Some(_) => Ok(true),
        None => std::future::pending().await,
    }
}
