//! Rate limits, which each pod counts for itself.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use lru::LruCache;
use tracekeep_policy::{Policy, RateLimit};
use xxhash_rust::xxh3::xxh3_128;

/// The longest idle is forgotten, and has by then long had its whole burst back.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();

pub(super) struct Rates(LruCache<u128, DefaultDirectRateLimiter>);

impl Rates {
    pub(super) fn new() -> Self {
        Self(LruCache::sparse(REMEMBERED))
    }

    /// The error is how long until a call would pass.
    pub(super) fn check(&mut self, policy: &Policy, rate: &RateLimit, split: String) -> Result<(), Duration> {
        let RateLimit { name, calls, every, .. } = rate;
        let key = [format!("{}/{}/{name}/{calls}/{every}", policy.namespace, policy.name), split].join("/");
        let limiter = self.0.get_or_insert(xxh3_128(key.as_bytes()), || {
            let calls = NonZeroU32::new(*calls).unwrap_or(NonZeroU32::MIN);
            let quota = Quota::with_period(every.0 / calls.get()).unwrap_or(Quota::per_second(NonZeroU32::MAX));
            RateLimiter::direct(quota.allow_burst(calls))
        });
        limiter.check().map_err(|until| until.wait_time_from(limiter.clock().now()))
    }
}
