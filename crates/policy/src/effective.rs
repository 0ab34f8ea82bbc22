//! Merges the policies that select a pod into the one that governs it. Order never matters.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tracekeep_redact::Redactor;

use crate::keep::is_sampled;
use crate::manifest::title;
use crate::problem::suggest;
use crate::spec::{Percent, Redaction, Retention, Sampling};
use crate::{
    BUILT_IN_SCHEMAS, Budget, Call, Content, Field, KIND, KeepReason, Labels, Location, Period, PriceList, Problem,
    RedactionSchema, RedactionSchemaSpec, Risk, Route, Signs, TokenPrices, TracePolicySpec, Unit,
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
    /// A policy that only names schemas.
    pub fn redacting(schemas: impl Iterator<Item = String>) -> Self {
        let redaction = Some(Redaction { schemas: schemas.map(Into::into).collect(), scan_every_call: None });
        let spec = TracePolicySpec { redaction, ..TracePolicySpec::default() };
        Self { name: String::new(), namespace: String::new(), uid: String::new(), generation: 1, spec }
    }

    /// The schemas that it names and that are neither built in nor `known`.
    pub fn missing_schemas(&self, known: &[&str]) -> Vec<Problem> {
        let known = BUILT_IN_SCHEMAS.iter().map(|(name, _)| *name).chain(known.iter().copied());
        let missing = self.schema_names().enumerate().filter(|(_, name)| !known.clone().any(|known| known == *name));
        let problem = |(index, name)| Problem {
            manifest: title(KIND, &self.name),
            field: format!("spec.redaction.schemas[{index}]"),
            message: format!("no schema is named `{name}`; {}", suggest(name, known.clone())),
        };
        missing.map(problem).collect()
    }

    fn schema_names(&self) -> impl Iterator<Item = &str> {
        self.spec.redaction.iter().flat_map(|redaction| &redaction.schemas).map(|name| &*name.0)
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.as_ref().is_none_or(|selector| selector.selects(labels))
    }

    pub fn is_cluster_wide(&self) -> bool {
        false
    }

    /// Whether the call belongs to one of the routes with these names.
    pub fn routes_to(&self, names: &[String], call: &Call<'_>) -> bool {
        self.route(call).is_some_and(|route| names.contains(&route.name))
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
    /// Only those that the policies name.
    schemas: Vec<RedactionSchema>,
    /// Without a schema that a policy names, text cannot be redacted as asked, so none is kept.
    #[serde(skip_serializing)]
    lacks_a_schema: bool,
    #[serde(skip_serializing)]
    hash: String,
}

#[derive(Deserialize)]
struct Sources {
    policies: Vec<Policy>,
    price_lists: Vec<PriceList>,
    schemas: Vec<RedactionSchema>,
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
        Self::new(sources.policies, sources.price_lists, sources.schemas)
    }
}

impl Default for EffectivePolicy {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new(), Vec::new())
    }
}

impl EffectivePolicy {
    pub fn new(mut policies: Vec<Policy>, mut price_lists: Vec<PriceList>, mut schemas: Vec<RedactionSchema>) -> Self {
        policies.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        price_lists.sort_by(|a, b| a.name.cmp(&b.name));
        schemas.retain(|schema| policies.iter().flat_map(Policy::schema_names).any(|name| name == schema.name));
        schemas.sort_by(|a, b| a.name.cmp(&b.name));
        let rules: Vec<_> = policies.iter().map(|policy| (&policy.name, &policy.spec)).collect();
        let redactions: Vec<_> = schemas.iter().map(|schema| (&schema.name, &schema.spec)).collect();
        let digest = blake3::hash(&serde_json::to_vec(&(rules, redactions)).expect("a spec has only string keys"));
        let known: Vec<_> = schemas.iter().map(|schema| &*schema.name).collect();
        let lacks_a_schema = policies.iter().any(|policy| !policy.missing_schemas(&known).is_empty());
        Self { hash: hex::encode(&digest.as_bytes()[..8]), lacks_a_schema, policies, price_lists, schemas }
    }

    /// The uid and generation of everything that it was made from.
    pub fn versions(&self) -> Vec<(String, i64)> {
        let policies = self.policies.iter().map(|policy| (policy.uid.clone(), policy.generation));
        let price_lists = self.price_lists.iter().map(|list| (list.uid.clone(), list.generation));
        policies
            .chain(price_lists)
            .chain(self.schemas.iter().map(|schema| (schema.uid.clone(), schema.generation)))
            .collect()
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
        self.own_routes().any(|route| route.content == Some(Content::Never))
    }

    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }

    pub fn schemas(&self) -> &[RedactionSchema] {
        &self.schemas
    }

    /// Identifies the rules, whatever their generation or order.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// `pseudonym` makes the tokens of the Hash action.
    pub fn redactor(&self, pseudonym: impl Fn(&[u8]) -> String + Send + Sync + 'static) -> Redactor {
        let names: BTreeSet<_> = self.policies.iter().flat_map(Policy::schema_names).collect();
        let built_in = names.into_iter().filter_map(RedactionSchemaSpec::built_in);
        let specs = self.schemas.iter().map(|schema| &schema.spec).chain(built_in.map(|spec| -> &_ { spec }));
        Redactor::new(
            specs.map(|spec| spec.compile().expect("a schema is compiled when it is checked")).collect(),
            pseudonym,
        )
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

    /// Whether a call may have to wait for, or be refused by, a budget or a rate limit.
    pub fn limits_calls(&self) -> bool {
        let on_calls = |budget: &Budget| budget.limit.unit() != Unit::ContentBytes;
        self.specs().any(|spec| spec.budgets.iter().any(on_calls) || !spec.rate_limits.is_empty())
    }

    /// Whether a budget or a rate limit names routes, and so may cover calls that are no model's.
    pub fn limits_routes(&self) -> bool {
        self.specs().any(|spec| {
            spec.budgets.iter().any(|it| !it.routes.is_empty())
                || spec.rate_limits.iter().any(|it| !it.routes.is_empty())
        })
    }

    /// Whether a high-risk or blocked call could pass unseen if this host were tunnelled. A route with no
    /// hosts, such as one for a tool, depends on seeing the model's traffic.
    pub fn must_see(&self, host: &str, port: u16) -> bool {
        let depends = |route: &Route| route.matcher.hosts.is_empty() || route.matcher.names_host(host, port);
        let is_limited = |spec: &TracePolicySpec| {
            let blocking = spec.budgets.iter().filter(|budget| budget.blocks()).map(|budget| &budget.routes);
            blocking.chain(spec.rate_limits.iter().map(|rate| &rate.routes)).any(|names| {
                names.is_empty() || spec.routes.iter().any(|route| names.contains(&route.name) && depends(route))
            })
        };
        self.routes().any(|route| route.risk == Some(Risk::High) && depends(route)) || self.specs().any(is_limited)
    }

    /// Whether a route makes this plain HTTP call, which is no model call, a traced tool call.
    pub fn traces_http(&self, call: &Call<'_>) -> bool {
        // A preset's rule for any host would also trace, say, the PUT that fetches a cloud's metadata token.
        let presets = self.preset_routes().filter(|route| !route.matcher.hosts.is_empty());
        self.own_routes().chain(presets).any(|route| route.matcher.matches(call))
    }

    /// Whether some tool's arguments and results must be taken out of the messages that repeat them.
    pub fn withholds_tools(&self) -> bool {
        self.own_routes().any(|route| route.content == Some(Content::Never) && !route.matcher.tools.is_empty())
    }

    pub fn treatment(&self, call: &Call<'_>) -> Treatment {
        let matched: Vec<_> = self.policies.iter().map(|policy| (policy, policy.route(call))).collect();
        let preset = self.preset_routes().find(|route| route.matcher.matches(call));
        let routes = || matched.iter().filter_map(|(_, route)| *route).chain(preset);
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
            content: !self.policies.is_empty()
                && !self.lacks_a_schema
                && routes().all(|route| route.content != Some(Content::Never)),
            percent: percent.unwrap_or(DEFAULT_PERCENT),
            content_lifetime,
            own_lifetime,
            facts_lifetime: lifetime(|tiers| tiers.facts).map_or(DEFAULT_FACTS, |(lifetime, _)| lifetime),
        }
    }

    /// The strongest reason that one step gives to keep its turn.
    pub fn verdict(&self, treatment: &Treatment, trace_id: &[u8; 16], signs: &Signs<'_>) -> Option<KeepReason> {
        if self.policies.is_empty() {
            return None;
        }
        let reasons = [
            treatment.high_risk.then_some(KeepReason::HighRisk),
            is_sampled(trace_id, treatment.percent).then_some(KeepReason::Sampled),
        ];
        reasons.into_iter().chain(self.samplings().map(|sampling| signs.anomaly(sampling))).flatten().max()
    }

    /// Whether a reason that comes from outside the pod keeps a turn here.
    pub fn heeds(&self, reason: KeepReason) -> bool {
        self.samplings().any(|sampling| !sampling.ignore.contains(&reason))
    }

    pub fn is_low_score(&self, name: &str, score: f64) -> bool {
        self.samplings().any(|sampling| sampling.is_low_score(name, score))
    }

    pub fn scans_every_call(&self) -> bool {
        self.specs().filter_map(|spec| spec.redaction.as_ref()).any(|redaction| redaction.scan_every_call == Some(true))
    }

    fn samplings(&self) -> impl Iterator<Item = &Sampling> {
        static UNSET: LazyLock<Sampling> = LazyLock::new(Sampling::default);
        self.specs().map(|spec| spec.sampling.as_ref().unwrap_or(&UNSET))
    }

    fn specs(&self) -> impl Iterator<Item = &TracePolicySpec> {
        self.policies.iter().map(|policy| &policy.spec)
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.own_routes().chain(self.preset_routes())
    }

    fn own_routes(&self) -> impl Iterator<Item = &Route> {
        self.specs().flat_map(|spec| &spec.routes)
    }

    fn preset_routes(&self) -> impl Iterator<Item = &Route> {
        self.specs().flat_map(|spec| &spec.high_risk).flat_map(|preset| -> &[Route] { preset.routes() })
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
