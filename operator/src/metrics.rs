//! The operator's counters.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tracekeep_service::admin::{Counters, register};

pub(crate) struct Metrics {
    pub(crate) admissions: Counters<2>,
    pub(crate) streams: Gauge,
    pub(crate) refused_streams: Counter,
    pub(crate) updates: Counter,
    pub(crate) api_errors: Counters<1>,
}

impl Metrics {
    pub(crate) fn new() -> (Self, Registry) {
        let mut registry = Registry::with_prefix("tracekeep_operator");
        let r = &mut registry;
        let metrics = Self {
            admissions: register(r, "admissions", "Objects reviewed by the webhooks, by kind and result"),
            streams: register(r, "policy_streams", "Sidecars that are connected"),
            refused_streams: register(r, "refused_streams", "Connections without a valid pod-bound token"),
            updates: register(r, "policy_updates", "Updates sent to sidecars"),
            api_errors: register(r, "api_errors", "Failed requests to the API server, by task"),
        };
        (metrics, registry)
    }

    pub(crate) fn api_error(&self, task: &'static str, error: &dyn std::error::Error) {
        tracing::warn!(task, %error, "a request to the API server failed");
        self.api_errors.get_or_create(&[("task", task)]).inc();
    }
}
