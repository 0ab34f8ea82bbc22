//! Intercepts a TLS connection.
//!
//! The handshake with the server comes first, while the client's can still be passed through. It
//! shows whether the server wants the client's certificate, and which version of HTTP it chooses.

use super::{ClientConnection, denial};
use crate::metrics::PassthroughReason;
use crate::proxy::client_trust::TlsClient;
use crate::proxy::dial::{AlpnOffer, DialError, DialTarget, DialedStream};
use crate::proxy::failure::{ConnectionAborted, FailureLog};
use crate::proxy::interceptor::InterceptError;
use crate::proxy::sniff::ClientHelloInfo;
use crate::proxy::state::ProxyState;
use crate::proxy::stream::PeekableStream;

impl ClientConnection {
    pub(super) async fn route_tls(mut self, hello: ClientHelloInfo) {
        let host = hello
            .server_name
            .unwrap_or_else(|| self.target.name().to_owned());
        let Some(offer) = hello.http_offer else {
            let reason = PassthroughReason::NotHttp;
            return self.pass_through(host, reason, None).await;
        };
        let tls_client = TlsClient {
            owner: self.context.socket.owner(),
            fingerprint: hello.fingerprint,
        };

        let proxy = self.context.proxy.clone();
        let port = self.target.address.port;
        let interceptor = &proxy.interceptor;
        let passthrough =
            interceptor.passthrough_reason(&proxy.current_policy(), &host, port, Some(tls_client));
        if let Some(reason) = passthrough {
            return self.pass_through(host, reason, Some(tls_client)).await;
        }

        let target = DialTarget {
            tls_name: Some(host.clone()),
            ..self.target.clone()
        };
        // Unless an earlier route allows some of its calls, a denied host is never dialled.
        let verdict = denial::verdict(&proxy.current_policy(), &host, port, true);
        if verdict.is_some_and(|verdict| verdict.is_denial()) {
            self.target = target;
            return Box::pin(self.intercept(tls_client, offer, None)).await;
        }
        let server = match self.dial_tls(&target, offer).await {
            Ok(Ok(server)) if !server.wants_certificate => Some(server),
            Ok(Ok(_) | Err(DialError::CertificateRequired(_))) => {
                interceptor.record_certificate_request(&host, port);
                let reason = PassthroughReason::ClientCertificate;
                return self.pass_through(host, reason, None).await;
            }
            // The first request dials again, so that the call is recorded with its failure.
            Ok(Err(_)) => None,
            Err(ConnectionAborted) => return,
        };
        self.target = target;
        Box::pin(self.intercept(tls_client, offer, server)).await;
    }

    /// Completes the handshake with the server. The outer error is the client's leaving.
    async fn dial_tls(
        &mut self,
        target: &DialTarget,
        offer: AlpnOffer,
    ) -> Result<Result<DialedStream, DialError>, ConnectionAborted> {
        let context = &self.context;
        let open = self.server.take();
        let dialing = Box::pin(context.proxy.dialer.dial_over(open, target, offer));
        let log = FailureLog::of(target);
        context.wait_for_dial(dialing, &mut self.client, log).await
    }

    /// Terminates the client's TLS, and serves what is inside.
    async fn intercept(
        mut self,
        tls_client: TlsClient,
        offer: AlpnOffer,
        server: Option<DialedStream>,
    ) {
        let protocol = match &server {
            Some(server) => server.protocol,
            None if offer == AlpnOffer::Both => AlpnOffer::Http1,
            None => offer,
        };
        self.server = server.map(|server| server.stream);

        let proxy = &self.context.proxy;
        let host = self.target.name();
        let accepting = proxy
            .interceptor
            .accept(host, tls_client, protocol, self.client);
        self.client = match Box::pin(accepting).await {
            Ok(tls) => PeekableStream::new(tls),
            Err(error) => return record_intercept_error(proxy, &self.target, &error),
        };
        match protocol {
            AlpnOffer::Http1 => Box::pin(self.serve_http1()).await,
            AlpnOffer::Http2 => Box::pin(self.serve_http2()).await,
            AlpnOffer::Nothing | AlpnOffer::Both => self.route().await,
        }
    }
}

fn record_intercept_error(proxy: &ProxyState, target: &DialTarget, error: &InterceptError) {
    let log = FailureLog::of(target);
    let message = "the TLS handshake with the client failed";
    match error {
        InterceptError::Certificate(error) => log.warn("cannot make a certificate", error.as_ref()),
        InterceptError::Handshake(error) => log.io_error(message, error),
        InterceptError::CaRejected(error) => {
            // The interceptor has warned already, with the remedy.
            log.debug(message, error);
            proxy.metrics.record_ca_rejection(target.name());
        }
    }
}
