//! Decides which TLS connections to intercept, and terminates them with certificates from the pod's CA.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use rustls::AlertDescription::{
    BadCertificate, CertificateUnknown, DecryptError, UnknownCA, UnsupportedCertificate,
};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracekeep_genai::Provider;
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::coverage::TRUST_FIX;
use tracekeep_service::pki::Authority;
use tracekeep_service::tls::server_config;

use super::client_trust::{ClientTrust, TlsClient};
use super::dial::{Address, AlpnOffer};
use super::stream::PeekableStream;
use crate::metrics::PassthroughReason;

const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const RENEWAL_INTERVAL: Duration = Duration::from_secs(86_400);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// A server that asked for a client certificate is tried again after this long, in case it has stopped.
const CERTIFICATE_REQUEST_MEMORY: Duration = Duration::from_secs(3600);

pub(super) struct TlsInterceptor {
    authority: Authority,
    hosts: Mutex<LruCache<String, InterceptedHost>>,
    clients: Mutex<LruCache<ClientOfHost, ClientTrust>>,
    /// When each server last asked for a client certificate.
    certificate_requests: Mutex<LruCache<Address, Instant>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ClientOfHost {
    client: TlsClient,
    host: String,
}

struct InterceptedHost {
    config: Arc<ServerConfig>,
    issued_at: Instant,
}

pub(super) enum InterceptError {
    /// No certificate could be made for the host.
    Certificate(anyhow::Error),
    /// The handshake failed, and the client is known not to trust the pod's CA.
    CaRejected(io::Error),
    /// The handshake failed for any other reason.
    Handshake(io::Error),
}

impl TlsInterceptor {
    pub(super) fn new(authority: Authority) -> Self {
        Self {
            authority,
            hosts: Mutex::new(LruCache::new(MAX_HOSTS)),
            clients: Mutex::new(LruCache::new(MAX_HOSTS)),
            certificate_requests: Mutex::new(LruCache::new(MAX_HOSTS)),
        }
    }

    /// Returns why TLS to this server is passed through, or `None` if it should be intercepted.
    pub(super) fn passthrough_reason(
        &self,
        policy: &EffectivePolicy,
        host: &str,
        port: u16,
        client: Option<TlsClient>,
    ) -> Option<PassthroughReason> {
        if policy.plain_relay().is_some() {
            return Some(PassthroughReason::PlainRelay);
        }
        if !is_traced_host(policy, host, port) {
            let is_likely_model = Provider::is_likely_host(host);
            return Some(if is_likely_model {
                PassthroughReason::LikelyModel
            } else {
                PassthroughReason::NoRoute
            });
        }

        if self.wants_certificate(host, port) {
            return Some(PassthroughReason::ClientCertificate);
        }

        let is_ca_rejected = client.is_some_and(|client| self.has_rejected(client, host));
        // If a high-risk or budgeted host were tunnelled too, rejecting the CA would be a way around
        // the policy.
        if is_ca_rejected && !policy.must_intercept(host, port) {
            return Some(PassthroughReason::CaRejected);
        }
        None
    }

    /// Has this server's connections passed through, since we cannot present the client's certificate.
    pub(super) fn record_certificate_request(&self, host: &str, port: u16) {
        tracing::warn!(
            host,
            port,
            "the server asks for a client certificate, so its calls pass unread and under no budget"
        );
        let host = host.to_owned();
        lock(&self.certificate_requests).put(Address { host, port }, Instant::now());
    }

    fn wants_certificate(&self, host: &str, port: u16) -> bool {
        let host = host.to_owned();
        let requests = lock(&self.certificate_requests);
        let requested_at = requests.peek(&Address { host, port });
        requested_at.is_some_and(|at| at.elapsed() < CERTIFICATE_REQUEST_MEMORY)
    }

    fn has_rejected(&self, client: TlsClient, host: &str) -> bool {
        let host = host.to_owned();
        let clients = lock(&self.clients);
        let trust = clients.peek(&ClientOfHost { client, host });
        trust.is_some_and(|trust| trust.should_tunnel(Instant::now()))
    }

    /// Completes the client's TLS handshake as `host`, with the protocol that the server chose, and
    /// remembers whether the client trusted our CA.
    pub(super) async fn accept(
        &self,
        host: &str,
        client: TlsClient,
        protocol: AlpnOffer,
        stream: PeekableStream,
    ) -> Result<TlsStream<PeekableStream>, InterceptError> {
        let config = self.config_for(host).map_err(InterceptError::Certificate)?;
        let mut config = ServerConfig::clone(&config);
        config.alpn_protocols = protocol.names();
        let accepted = TlsAcceptor::from(Arc::new(config)).accept(stream).await;

        let key = ClientOfHost {
            client,
            host: host.to_owned(),
        };
        let mut clients = lock(&self.clients);
        let trust = clients.get_or_insert_mut(key, ClientTrust::default);
        let error = match accepted {
            Ok(tls) => {
                trust.record_acceptance();
                return Ok(tls);
            }
            Err(error) => error,
        };

        let now = Instant::now();
        let was_rejected = trust.is_rejected(now);
        if is_rejection(&error) {
            trust.record_rejection(now);
        } else {
            trust.record_hang_up(now);
        }
        if !is_rejection(&error) && !trust.should_tunnel(now) {
            return Err(InterceptError::Handshake(error));
        }
        if !was_rejected {
            tracing::warn!(host, "a client rejected the pod's CA. {TRUST_FIX}");
        }
        Err(InterceptError::CaRejected(error))
    }

    /// Returns the TLS settings for `host`, and issues its certificate if none is fresh.
    fn config_for(&self, host: &str) -> anyhow::Result<Arc<ServerConfig>> {
        let mut hosts = lock(&self.hosts);
        if let Some(known) = hosts.get(host)
            && known.issued_at.elapsed() < RENEWAL_INTERVAL
        {
            return Ok(known.config.clone());
        }

        let config = server_config(&self.authority.issue([host], CERTIFICATE_LIFETIME)?)?;
        tracing::debug!(host, "issued a certificate");
        let renewed = InterceptedHost {
            config: config.clone(),
            issued_at: Instant::now(),
        };
        hosts.put(host.to_owned(), renewed);
        Ok(config)
    }
}

/// Returns true for a known model provider, and for a host that a route names.
pub(super) fn is_traced_host(policy: &EffectivePolicy, host: &str, port: u16) -> bool {
    Provider::for_host(host).is_some() || policy.names_host(host, port)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns true if the client sent an alert that blames our certificate.
fn is_rejection(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            UnknownCA | BadCertificate | CertificateUnknown | UnsupportedCertificate | DecryptError
        ))
    )
}
