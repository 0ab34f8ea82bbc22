//! Tunnels a connection unread, and counts it.

use std::time::Duration;

use tracing::Instrument;

use super::{ClientConnection, denial};
use crate::metrics::PassthroughReason;
use crate::proxy::client_trust::TlsClient;
use crate::proxy::failure::FailureLog;
use crate::proxy::sniff::starts_tls;
use crate::proxy::state::ProxyState;
use crate::proxy::tunnel::{self, HIGH_RISK_IDLE_TIME, IDLE_TIME, TunnelMonitor};
use crate::proxy::wait::WaitPhase;

/// This is well within the time for which one rejection of our CA is reported.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

impl ClientConnection {
    pub(super) async fn pass_unknown_protocol(self) {
        let host = self.target.name().to_owned();
        self.pass_through(host, PassthroughReason::NotHttp, None)
            .await;
    }

    /// `host` is the best name that we have for the server. With a `tls_client`, the tunnel ends once
    /// a new policy would intercept that client.
    pub(super) async fn pass_through(
        mut self,
        host: String,
        reason: PassthroughReason,
        tls_client: Option<TlsClient>,
    ) {
        let port = self.target.address.port;
        let is_web = starts_tls(self.client.peeked());
        let verdict = denial::verdict(&self.context.proxy.current_policy(), &host, port, is_web);
        if verdict
            .and_then(|verdict| self.apply_verdict(&host, verdict))
            .is_some()
        {
            return self.refuse_unread().await;
        }
        let span = tracing::debug_span!("tunnel", host, port);
        span.in_scope(|| {
            tracing::debug!(
                reason = reason.name(),
                "passing a connection through unread"
            )
        });
        self.context.proxy.metrics.record_passthrough(&host, reason);

        let server = match self.server.take() {
            Some(server) => Ok(server),
            None => self.dial(&host).await,
        };
        let Ok(mut server) = server else {
            return self.reset();
        };
        let awaited = if is_web {
            WaitPhase::TlsHandshake
        } else {
            WaitPhase::Response
        };
        let log = FailureLog::of(&self.target).with_host(&host);
        let monitor = TunnelMonitor::new(log, Some(awaited));

        let proxy = &*self.context.proxy;
        let unwanted = wait_until_intercepted(proxy, &host, port, tls_client, is_web);
        let splicing = tunnel::splice_until(&mut self.client, &mut server, &monitor, unwanted);
        tokio::select! {
            biased;
            () = keep_reporting_rejection(proxy, &host), if reason == PassthroughReason::CaRejected => {}
            () = splicing.instrument(span) => {}
        }
    }
}

/// A client's calls go unread for as long as its tunnel is open, so its rejection does not lapse.
async fn keep_reporting_rejection(proxy: &ProxyState, host: &str) {
    loop {
        proxy.metrics.renew_ca_rejection(host);
        tokio::time::sleep(RENEWAL_INTERVAL).await;
    }
}

/// Waits for a policy that intercepts this client, or denies its host. Returns how long its tunnel must then be idle.
async fn wait_until_intercepted(
    proxy: &ProxyState,
    host: &str,
    port: u16,
    tls_client: Option<TlsClient>,
    is_web: bool,
) -> Duration {
    let mut policies = proxy.policy.clone();
    let intercepting = policies.wait_for(|policy| {
        let interceptor = &proxy.interceptor;
        let passthrough = interceptor.passthrough_reason(policy, host, port, tls_client);
        let verdict = denial::verdict(policy, host, port, is_web);
        (tls_client.is_some() && passthrough.is_none())
            || verdict.is_some_and(|verdict| verdict.is_denial())
    });

    let must_intercept = intercepting
        .await
        .map(|policy| policy.must_intercept(host, port));
    match must_intercept {
        Ok(true) => HIGH_RISK_IDLE_TIME,
        Ok(false) => IDLE_TIME,
        // The policy is fixed, and will never change.
        Err(_) => std::future::pending().await,
    }
}
