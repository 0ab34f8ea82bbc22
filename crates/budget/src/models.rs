//! What admission knows of each model: its prices, and how much its calls use.

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use tracekeep_genai::{CallUsage, PricingContext, Provider, Usage};
use tracekeep_model::Usd;
use tracekeep_policy::EffectivePolicy;
use tracekeep_redact::Redactor;

use crate::estimate::{Estimate, RequestSize, UsageStats};
use crate::prices::negotiated_rates;

const MAX_MODELS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const MAX_NAME_BYTES: usize = 256;
/// A model with no price counts at $15 and $75 for a million tokens, so that it is never the cheap way.
const UNPRICED: UnitPrices = UnitPrices {
    input: 15_000.0,
    output: 75_000.0,
};
/// Prices are looked up for a call of this size, which is below every context tier.
const PRICED_TOKENS: u64 = 10_000;
/// The markup falls by this factor with each call that does not confirm it.
const MARKUP_DECAY: f64 = 0.99;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModelKey {
    host: String,
    port: u16,
    path: String,
    name: String,
}

/// The price of one token, in billionths of a dollar.
#[derive(Clone, Copy, PartialEq)]
struct UnitPrices {
    input: f64,
    output: f64,
}

struct ModelProfile {
    /// The model's name, redacted so that it can leave the pod.
    label: String,
    stats: UsageStats,
    prices: Option<UnitPrices>,
    /// The ratio of what calls have cost to what those prices predict. It is higher in a priority
    /// tier or a long context, and lower where only the reply names the model.
    markup: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub struct ActualUsage {
    pub input: u64,
    pub output: u64,
    /// The cost is `None` for an unpriced model.
    pub cost: Option<Usd>,
}

pub struct ModelProfiles(LruCache<ModelKey, ModelProfile>);

impl ModelKey {
    pub fn new((host, port): (&str, u16), path: &str, name: Option<&str>) -> Self {
        let truncated = |text: &str| text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        Self {
            host: host.to_owned(),
            port,
            path: truncated(path),
            name: truncated(name.unwrap_or_default()),
        }
    }

    fn prices(&self, policy: &EffectivePolicy, at: SystemTime) -> Option<UnitPrices> {
        let pricing = PricingContext {
            provider: Provider::for_url(&self.host, &self.path),
            host: &self.host,
            path: &self.path,
            service_tier: None,
            at,
            negotiated_rates: &|model| negotiated_rates(policy, model, (&self.host, self.port), at),
        };
        let price_per_token = |input, output| {
            let usage = Usage {
                input: Some(input),
                output: Some(output),
                ..Usage::default()
            };
            let cost = pricing.cost(&[&self.name], &usage)?;
            Some(cost.amount.0 as f64 / PRICED_TOKENS as f64)
        };
        Some(UnitPrices {
            input: price_per_token(PRICED_TOKENS, 0)?,
            output: price_per_token(0, PRICED_TOKENS)?,
        })
    }
}

impl UnitPrices {
    fn cost(self, input: u64, output: u64) -> f64 {
        self.input * input as f64 + self.output * output as f64
    }
}

impl Default for ModelProfiles {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_MODELS))
    }
}

impl ModelProfiles {
    /// Makes the next estimates look their prices up again, as a new policy requires.
    pub fn forget_prices(&mut self) {
        for (_, profile) in &mut self.0 {
            profile.prices = None;
            profile.markup = None;
        }
    }

    pub(crate) fn label(&mut self, key: &ModelKey) -> &str {
        &self.profile(key).label
    }

    pub(crate) fn estimate_tokens(
        &mut self,
        key: &ModelKey,
        size: RequestSize,
        limit: u64,
    ) -> Estimate {
        let stats = self.profile(key).stats;
        let input = stats.input(size, limit);
        stats
            .output(size)
            .map(|output| output.saturating_add(input))
    }

    /// Returns `None` for a model that is free.
    pub(crate) fn estimate_cost(
        &mut self,
        key: &ModelKey,
        size: RequestSize,
        limit: u64,
        policy: &EffectivePolicy,
        now: SystemTime,
    ) -> Option<Estimate> {
        let profile = self.profile(key);
        let prices = *profile
            .prices
            .get_or_insert_with(|| key.prices(policy, now).unwrap_or(UNPRICED));
        if prices.cost(1, 1) <= 0.0 {
            return None;
        }
        let markup = profile.markup.unwrap_or(1.0);
        let limit_in_tokens = (limit as f64 / (prices.input * markup)) as u64;
        let input = profile.stats.input(size, limit_in_tokens);
        let cost = |output| (prices.cost(input, output) * markup).ceil() as u64;
        Some(profile.stats.output(size).map(cost))
    }

    pub(crate) fn learn(
        &mut self,
        key: &ModelKey,
        size: RequestSize,
        usage: ActualUsage,
        duration: Duration,
    ) {
        let profile = self.profile(key);
        profile
            .stats
            .learn(size, usage.input, usage.output, duration);

        let Some(prices) = profile.prices else { return };
        let Some(cost) = usage.cost else { return };
        let predicted = prices.cost(usage.input, usage.output);
        if predicted > 0.0 {
            // The next call may well miss the cache that made this one cheap.
            let lowest = if prices == UNPRICED { 0.0 } else { 1.0 };
            let observed = (cost.0 as f64 / predicted).max(lowest);
            profile.markup = Some(observed.max(profile.markup.unwrap_or(0.0) * MARKUP_DECAY));
        }
    }

    fn profile(&mut self, key: &ModelKey) -> &mut ModelProfile {
        self.0.get_or_insert_mut_ref(key, || ModelProfile {
            label: Redactor::default().redact(key.name.clone()).to_lowercase(),
            stats: UsageStats::default(),
            prices: None,
            markup: None,
        })
    }
}

impl ActualUsage {
    /// Returns what a budget in dollars is charged, in billionths.
    pub(crate) fn cost_nanos(self) -> u64 {
        match self.cost {
            Some(cost) => cost.0,
            None => UNPRICED.cost(self.input, self.output) as u64,
        }
    }
}

impl From<&CallUsage> for ActualUsage {
    fn from(CallUsage { usage, cost }: &CallUsage) -> Self {
        Self {
            input: usage.input.unwrap_or(0),
            output: usage.output.unwrap_or(0),
            cost: cost.as_ref().map(|cost| cost.amount),
        }
    }
}
