//! The path that the agent's bytes take. It hands the pipeline copies, and never waits for it.
//!
//! A connection's protocol is sniffed, and the connection is then either served as HTTP or tunnelled
//! unread. The same choice is made again inside a `CONNECT` and inside intercepted TLS.
//!
//! Each module uses only those below it:
//!
//! ```text
//! connection                  decides what becomes of each connection
//! http1, http2, tunnel        relay one connection's requests, or its raw bytes
//! call, usage                 decide how a request is traced, and make the one edit to it
//! client, state               hold what a connection's requests share, and what all connections do
//! interceptor, client_trust   terminate the agent's TLS, unless its client rejects that
//! exchange                    copies a call for the pipeline as it passes
//! failure                     logs why a connection or a request failed
//! dial, sniff, stream         open and inspect byte streams
//! client_socket, wait         notice a client that gives up waiting for a server
//! ```

pub(crate) mod bypass;
mod call;
mod client;
mod client_socket;
mod client_trust;
mod connection;
mod dial;
mod exchange;
mod failure;
mod headers;
mod http1;
mod http2;
mod interceptor;
mod limits;
pub mod redirect;
pub mod sniff;
mod state;
mod stream;
mod stream_filter;
mod tool_gate;
mod tunnel;
mod usage;
mod wait;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracekeep_service::accept;

pub(crate) use self::dial::{Dialer, UpstreamProxy};
pub(crate) use self::state::ProxySettings;
use self::state::ProxyState;

/// Calls in progress get this long to finish at shutdown. Kubernetes usually allows 30 s in all.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// After the last response has ended, its last bytes may still be on their way into the socket.
const FLUSH_DELAY: Duration = Duration::from_millis(20);

pub(crate) struct Proxy {
    state: Arc<ProxyState>,
}

impl Proxy {
    pub(crate) fn new(settings: ProxySettings) -> Self {
        Self {
            state: Arc::new(ProxyState::new(settings)),
        }
    }

    /// Accepts connections until `stop`. Those that are open go on being served.
    pub(crate) async fn serve(&self, listeners: Vec<TcpListener>, stop: &CancellationToken) {
        let accepting = listeners.into_iter().map(async |listener| {
            loop {
                let client = accept(&listener).await;
                tokio::spawn(connection::serve(self.state.clone(), client));
            }
        });
        stop.run_until_cancelled(join_all(accepting)).await;
    }

    /// Waits for the calls in progress. Any that take too long will be recorded as aborted.
    pub(crate) async fn drain(&self) {
        let requests = &self.state.requests;
        requests.close();
        if timeout(DRAIN_TIMEOUT, requests.wait()).await.is_err() {
            let calls = requests.len();
            tracing::warn!(calls, "aborting the calls that outlasted the shutdown");
        }
        tokio::time::sleep(FLUSH_DELAY).await;
    }
}
