//! The cost of a call at the list price in force when it was made.

use std::time::SystemTime;

use genai_prices::{Calculator, PriceRequest, UsageKey};

use crate::{Provider, RequestHead, Usage, Usd};

/// Only their makers run these, so behind a gateway they still cost the list price. An open model on
/// an unknown host may well be self-hosted, and stays unpriced.
const CLOSED_MODELS: [(&str, &str); 8] = [
    ("gpt-", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("text-embedding-", "openai"),
    ("claude-", "anthropic"),
    ("gemini-", "google"),
    ("grok-", "x-ai"),
];

/// Decodes the price data now, which takes tens of milliseconds, rather than at the first call.
pub fn warm_up() {
    let _ = Calculator::bundled();
}

/// `None` for a model with no known price.
pub(crate) fn cost(head: &RequestHead, model: &str, usage: &Usage, tier: Option<&str>, at: SystemTime) -> Option<Usd> {
    let units = units(usage);
    let url;
    let request = match Provider::at(&head.host).map(|provider| provider.price_id).filter(|id| !id.is_empty()) {
        Some(id) => PriceRequest::new(model, &units).with_provider_id(id),
        None => match closed_model(model).filter(|_| Provider::at(&head.host).is_none()) {
            Some((model, id)) => PriceRequest::new(model, &units).with_provider_id(id),
            None => {
                url = format!("https://{}{}", head.host, head.path);
                PriceRequest::new(model, &units).with_provider_api_url(&url)
            }
        },
    };
    let request = match tier.filter(|tier| !matches!(*tier, "default" | "standard")) {
        Some(tier) => request.with_price_context("service_tier", tier),
        None => request,
    };
    Usd::from_dollars(Calculator::bundled().calculate(&request.with_timestamp(at)).ok()?.total_price)
}

/// Gateways often put the maker in front: `openai/gpt-4o`.
fn closed_model(model: &str) -> Option<(&str, &'static str)> {
    let model = model.rsplit('/').next().filter(|model| !model.starts_with("gpt-oss"))?;
    CLOSED_MODELS.iter().find(|(start, _)| model.starts_with(start)).map(|&(_, maker)| (model, maker))
}

/// Real replies report parts that exceed their whole, which the calculator would refuse.
fn units(usage: &Usage) -> genai_prices::Usage {
    let input = usage.input.unwrap_or(0);
    let cache_read = usage.cache_read.unwrap_or(0).min(input);
    let cache_write = usage.cache_write.unwrap_or(0).min(input - cache_read);
    let counts = [
        (UsageKey::INPUT_TOKENS, input),
        (UsageKey::OUTPUT_TOKENS, usage.output.unwrap_or(0)),
        (UsageKey::CACHE_READ_TOKENS, cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, cache_write),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_1h.unwrap_or(0).min(cache_write)),
        (UsageKey::WEB_SEARCHES, usage.web_searches.unwrap_or(0)),
    ];
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(key, count)| (key, count as f64)).collect()
}
