//! Applies the routes that judge a host by its name to a connection that will not be read.

use std::net::IpAddr;
use std::sync::LazyLock;

use http::Method;
use tracekeep_budget::Rejection;
use tracekeep_genai::{ErrorStyle, RequestHead};
use tracekeep_policy::{EffectivePolicy, RouteVerdict};

use super::ClientConnection;
use crate::proxy::exchange::Exchange;
use crate::proxy::sniff::starts_tls;

/// This is a fatal `access_denied` alert, in a record of TLS 1.2.
const ACCESS_DENIED_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

static API_SERVER_ADDRESS: LazyLock<String> =
    LazyLock::new(|| std::env::var("KUBERNETES_SERVICE_HOST").unwrap_or_default());

/// `is_web` is false for a protocol that is neither HTTP nor TLS.
pub(super) fn verdict(
    policy: &EffectivePolicy,
    host: &str,
    port: u16,
    is_web: bool,
) -> Option<RouteVerdict> {
    if policy.plain_relay().is_some() {
        return None;
    }
    // An agent cannot do without its own cluster, and the name of a database is not on the wire.
    let is_api_server = host == *API_SERVER_ADDRESS
        || matches!(
            host,
            "kubernetes"
                | "kubernetes.default"
                | "kubernetes.default.svc"
                | "kubernetes.default.svc.cluster.local"
        );
    let has_no_name = !is_web && host.parse::<IpAddr>().is_ok();
    policy.connection_verdict(host, port, is_api_server || has_no_name)
}

impl ClientConnection {
    /// Records a connection that a route denies or warns of, and returns the rejection if it is denied.
    pub(super) fn apply_verdict(&self, host: &str, verdict: RouteVerdict) -> Option<Rejection> {
        let rejection = verdict
            .is_denial()
            .then(|| Rejection::of_route(&verdict, ErrorStyle::OpenAi));
        let head = RequestHead {
            method: Method::CONNECT,
            host: host.to_owned(),
            port: self.target.address.port,
            ..RequestHead::default()
        };
        let proxy = &self.context.proxy;
        Exchange::record_connection(
            &proxy.queue,
            proxy.current_policy(),
            head,
            self.context.id,
            verdict,
        );
        rejection
    }

    /// Ends a connection whose client expects its server's own protocol.
    pub(super) async fn refuse_unread(mut self) {
        if starts_tls(self.client.peeked()) && self.client.send(&ACCESS_DENIED_ALERT).await.is_ok()
        {
            self.client.close().await;
        } else {
            self.reset();
        }
    }
}
