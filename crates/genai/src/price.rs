//! Prices a call at the rates that were in force when it was made.

mod list;
mod negotiated;

use std::borrow::Cow;
use std::time::SystemTime;

use tracekeep_model::{Attributes, Text, Usd};

pub(crate) use self::list::are_aliases;
pub use self::list::load_prices;
use crate::{Provider, Usage};

/// Every rate is the price of this many tokens.
const TOKENS_PER_RATE: u64 = 1_000_000;

/// Holds the price of a million tokens of each kind: uncached input, output, cache reads, cache
/// writes and one-hour cache writes.
pub type TokenRates = [Option<Usd>; 5];

/// Holds a call's tokens of each kind, in the order of [`TokenRates`]. Each token is counted once.
type TokensByKind = [u64; 5];

/// Looks up a model's negotiated rates, and returns them with the name of their PriceList.
pub type NegotiatedRates<'a> = &'a dyn Fn(&str) -> Option<(String, TokenRates)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cost {
    pub amount: Usd,
    /// This is `list`, `provider` or the name of a PriceList.
    source: Cow<'static, str>,
    /// Only the kinds of token that the call used have a rate.
    rates: TokenRates,
}

impl Cost {
    fn reported_by_provider(amount: Usd) -> Self {
        Self {
            amount,
            source: "provider".into(),
            rates: TokenRates::default(),
        }
    }

    pub(crate) fn describe(&self, attributes: &mut Attributes) {
        attributes.cost = Some(self.amount);
        attributes.cost_source = Some(Text::trusted(&self.source));
        let [input, output, cache_read, cache_write, cache_write_1h] = self.rates;
        attributes.rate_input = input;
        attributes.rate_output = output;
        attributes.rate_cache_read = cache_read;
        attributes.rate_cache_write = cache_write;
        attributes.rate_cache_write_1h = cache_write_1h;
    }
}

/// Holds what decides a price, besides the model and the tokens.
pub struct PricingContext<'a> {
    pub provider: Option<&'a Provider>,
    /// The price data knows further providers by the server's host and path.
    pub host: &'a str,
    pub path: &'a str,
    pub service_tier: Option<&'a str>,
    pub at: SystemTime,
    pub negotiated_rates: NegotiatedRates<'a>,
}

impl PricingContext<'_> {
    /// Returns a call's cost, or `None` for an unpriced model. Negotiated rates come first, then
    /// what the provider says that it charged, then the list price of the first of `models` that
    /// has one.
    pub fn cost(&self, models: &[&str], usage: &Usage) -> Option<Cost> {
        let mut cost = models
            .iter()
            .find_map(|model| (self.negotiated_rates)(model))
            .map(|(list_name, rates)| negotiated::cost(list_name, rates, usage))
            .or_else(|| usage.reported_cost.map(Cost::reported_by_provider))
            .or_else(|| models.iter().find_map(|model| self.list_cost(model, usage)))?;
        for side_call in &usage.side_calls {
            let side_cost = match &side_call.model {
                Some(model) => self.cost(&[model], &side_call.usage),
                None => self.cost(models, &side_call.usage),
            };
            cost.amount = cost.amount + side_cost?.amount;
        }
        Some(cost)
    }
}

/// Real replies report parts that exceed their whole, so each part is capped at what is left.
fn tokens_by_kind(usage: &Usage) -> TokensByKind {
    let input = usage.input.unwrap_or(0);
    let output = usage.output.unwrap_or(0);
    let cache_read = usage.cache_read.unwrap_or(0).min(input);
    let all_writes = usage.cache_write.unwrap_or(0).min(input - cache_read);
    let cache_write_1h = usage.cache_write_1h.unwrap_or(0).min(all_writes);
    let uncached = input - cache_read - all_writes;
    let cache_write = all_writes - cache_write_1h;
    [uncached, output, cache_read, cache_write, cache_write_1h]
}
