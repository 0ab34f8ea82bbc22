//! The store's counters.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tracekeep_service::admin::{Counters, register};

pub(crate) struct Metrics {
    pub(crate) batches: Counters<1>,
    pub(crate) rows: Counters<1>,
    pub(crate) ingest_seconds: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> (Self, Registry) {
        let mut registry = Registry::with_prefix("tracekeep_store");
        let ingest_seconds = Histogram::new(exponential_buckets(0.025, 2.0, 10));
        registry.register("ingest_seconds", "The time from a batch's arrival to its answer", ingest_seconds.clone());
        let metrics = Self {
            batches: register(&mut registry, "batches", "Batches received, by result"),
            rows: register(&mut registry, "rows", "Rows written, by table"),
            ingest_seconds,
        };
        (metrics, registry)
    }
}
