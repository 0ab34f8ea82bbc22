//! Merges the policies that select a pod into the one that governs it. Order never matters.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tracekeep_redact::Redactor;

use crate::keep::is_sampled;
use crate::spec::{Percent, Retention};
use crate::{
    Call, Content, Field, KeepReason, Labels, Location, Period, PriceList, Risk, Route, TokenPrices, TracePolicySpec,
};

const DAY: Duration = Duration::from_secs(86_400);
const DEFAULT_PERCENT: f64 = 5.0;
const DEFAULT_HOLD: Duration = Duration::from_secs(15 * 60);
const DEFAULT_REDACTED: Duration = DAY.saturating_mul(30);
const DEFAULT_FACTS: Duration = DAY.saturating_mul(400);

/// One checked TracePolicy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    /// Empty in a file that names none.
    pub namespace: String,
    /// Empty outside a cluster.
    pub uid: String,
    pub generation: i64,
    pub spec: TracePolicySpec,
}

impl Policy {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.as_ref().is_none_or(|selector| selector.selects(labels))
    }

    fn is_namespace_wide(&self) -> bool {
        self.spec.selector.as_ref().is_none_or(|selector| selector.is_empty())
    }

    fn route(&self, call: &Call<'_>) -> Option<&Route> {
        self.spec.routes.iter().find(|route| route.matcher.matches(call))
    }
}

/// All the rules for one pod. With no policy in it, the pod records facts only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Sources")]
pub struct EffectivePolicy {
    policies: Vec<Policy>,
    price_lists: Vec<PriceList>,
    #[serde(skip_serializing)]
    hash: String,
}

#[derive(Deserialize)]
struct Sources {
    policies: Vec<Policy>,
    price_lists: Vec<PriceList>,
}

/// What the policy says about one call.
#[derive(Clone, Debug, PartialEq)]
pub struct Treatment {
    /// The matching routes' names, joined by commas.
    pub route: Option<String>,
    pub high_risk: bool,
    /// Whether its text may be kept at all.
    pub content: bool,
    pub percent: f64,
    pub content_lifetime: Duration,
    /// Whether a route chose that lifetime, in which case the rest of the turn cannot extend it.
    pub own_lifetime: bool,
    pub facts_lifetime: Duration,
}

impl From<Sources> for EffectivePolicy {
    fn from(sources: Sources) -> Self {
        Self::new(sources.policies, sources.price_lists)
    }
}

impl Default for EffectivePolicy {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new())
    }
}

impl EffectivePolicy {
    pub fn new(mut policies: Vec<Policy>, mut price_lists: Vec<PriceList>) -> Self {
        policies.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        price_lists.sort_by(|a, b| a.name.cmp(&b.name));
        let rules: Vec<_> = policies.iter().map(|policy| (&policy.name, &policy.spec)).collect();
        let digest = blake3::hash(&serde_json::to_vec(&rules).expect("a spec has only string keys"));
        Self { hash: hex::encode(&digest.as_bytes()[..8]), policies, price_lists }
    }

    /// The uid and generation of everything that it was made from.
    pub fn versions(&self) -> Vec<(String, i64)> {
        let policies = self.policies.iter().map(|policy| (policy.uid.clone(), policy.generation));
        policies.chain(self.price_lists.iter().map(|list| (list.uid.clone(), list.generation))).collect()
    }

    /// The negotiated price of a model, with the name of its list.
    pub fn price(&self, model: &str, server: (&str, u16), at: SystemTime) -> Option<(&str, &TokenPrices)> {
        let prices = self.price_lists.iter().flat_map(|list| list.spec.prices.iter().map(|price| (&*list.name, price)));
        let (list, price) = prices
            .filter(|(_, price)| price.applies(model, server, at))
            .min_by_key(|(_, price)| (price.hosts.is_empty(), Reverse(price.from)))?;
        Some((list, &price.usd_per_million_tokens))
    }

    /// Where to look for a field, in order.
    pub fn locations(&self, field: Field) -> impl Iterator<Item = Location<'_>> {
        let named =
            self.specs().filter_map(|spec| spec.context.as_ref()).flat_map(move |context| context.locations(field));
        named.chain(field.usual_locations().iter().copied())
    }

    /// Whether some route's text is never kept.
    pub fn withholds_any(&self) -> bool {
        self.routes().any(|route| route.content == Some(Content::Never))
    }

    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }

    /// Identifies the rules, whatever their generation or order.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub fn redactor(&self) -> Redactor {
        let redactions = self.specs().filter_map(|spec| spec.redaction.as_ref());
        Redactor::new(redactions.flat_map(|redaction| &redaction.schemas).map(|name| name.0))
    }

    pub fn hold(&self) -> Duration {
        self.narrowest(|policy| policy.spec.sampling.as_ref()?.hold).map_or(DEFAULT_HOLD, |hold| hold.0)
    }

    pub fn requests_stream_usage(&self) -> bool {
        self.specs().all(|spec| spec.request_stream_usage != Some(false))
    }

    /// Whether a route names this host, which makes the sidecar open TLS to it.
    pub fn names_host(&self, host: &str, port: u16) -> bool {
        self.routes().any(|route| route.matcher.names_host(host, port))
    }

    /// Whether a high-risk call could pass unseen if this host were tunnelled. A route with no
    /// hosts, such as one for a tool, depends on seeing the model's traffic.
    pub fn must_see(&self, host: &str, port: u16) -> bool {
        let mut high_risk = self.routes().filter(|route| route.risk == Some(Risk::High));
        high_risk.any(|route| route.matcher.hosts.is_empty() || route.matcher.names_host(host, port))
    }

    /// Whether a route makes this plain HTTP call, which is no model call, a traced tool call.
    pub fn traces_http(&self, call: &Call<'_>) -> bool {
        self.routes().any(|route| route.matcher.matches(call))
    }

    /// Whether some tool's arguments and results must be taken out of the messages that repeat them.
    pub fn withholds_tools(&self) -> bool {
        self.routes().any(|route| route.content == Some(Content::Never) && !route.matcher.tools.is_empty())
    }

    pub fn treatment(&self, call: &Call<'_>) -> Treatment {
        let matched: Vec<_> = self.policies.iter().map(|policy| (policy, policy.route(call))).collect();
        let routes = || matched.iter().filter_map(|(_, route)| *route);
        // Within a policy the route's value comes before the policy's own.
        let lifetime = |tier: fn(&Retention) -> Option<Period>| {
            narrowest(matched.iter().map(|(policy, route)| {
                let of_route = route.and_then(|route| tier(route.retention.as_ref()?));
                let of_policy = policy.spec.retention.as_ref().and_then(tier);
                (*policy, of_route.or(of_policy).map(|period| (period.0, of_route.is_some())))
            }))
        };
        let percent = narrowest(matched.iter().map(|(policy, route)| {
            let of_route = route.and_then(|route| route.sampling.as_ref()?.percent);
            (*policy, of_route.or_else(|| policy.spec.sampling.as_ref()?.percent).map(|Percent(percent)| percent))
        }));
        let (content_lifetime, own_lifetime) = lifetime(|tiers| tiers.redacted).unwrap_or((DEFAULT_REDACTED, false));
        Treatment {
            route: routes().map(|route| route.name.clone()).reduce(|names, name| names + "," + &name),
            high_risk: routes().any(|route| route.risk == Some(Risk::High)),
            content: !self.policies.is_empty() && routes().all(|route| route.content != Some(Content::Never)),
            percent: percent.unwrap_or(DEFAULT_PERCENT),
            content_lifetime,
            own_lifetime,
            facts_lifetime: lifetime(|tiers| tiers.facts).map_or(DEFAULT_FACTS, |(lifetime, _)| lifetime),
        }
    }

    /// The strongest reason that one call gives to keep its turn. `anomaly` is what went wrong in it.
    pub fn verdict(
        &self,
        treatment: &Treatment,
        trace_id: &[u8; 16],
        anomaly: Option<KeepReason>,
        took: Duration,
    ) -> Option<KeepReason> {
        if self.policies.is_empty() {
            return None;
        }
        let slow = self.specs().filter_map(|spec| spec.sampling.as_ref()?.slower_than).any(|limit| took > limit.0);
        let reasons = [
            treatment.high_risk.then_some(KeepReason::HighRisk),
            anomaly,
            slow.then_some(KeepReason::Slow),
            is_sampled(trace_id, treatment.percent).then_some(KeepReason::Sampled),
        ];
        reasons.into_iter().flatten().max()
    }

    fn specs(&self) -> impl Iterator<Item = &TracePolicySpec> {
        self.policies.iter().map(|policy| &policy.spec)
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.specs().flat_map(|spec| &spec.routes)
    }

    fn narrowest<T: PartialOrd>(&self, setting: impl Fn(&Policy) -> Option<T>) -> Option<T> {
        narrowest(self.policies.iter().map(|policy| (policy, setting(policy))))
    }
}

/// A policy with a selector beats one for the whole namespace; among equals the smaller value wins.
fn narrowest<'a, T: PartialOrd>(settings: impl Iterator<Item = (&'a Policy, Option<T>)>) -> Option<T> {
    let ranked = settings.filter_map(|(policy, value)| Some((policy.is_namespace_wide(), value?)));
    ranked.reduce(|best, next| if next < best { next } else { best }).map(|(_, value)| value)
}
