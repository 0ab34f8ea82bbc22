//! The fields of a TracePolicy. Their doc comments are what `kubectl explain` shows.
//!
//! No field has a schema default: merging must be able to tell "unset" from "set".

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::{Budget, RateLimit};
use crate::context::ContextSpec;
use crate::error::{FieldError, ValidationError, suggest};
use crate::glob::NameGlob;
use crate::kinds::PolicyScope;
use crate::preset::Preset;
use crate::provider::ProviderSpec;
use crate::retention::RetentionSpec;
use crate::route::{Route, RouteMatch};
use crate::sampling::Sampling;
use crate::selector::Selector;

/// How the calls of the selected agent pods are traced, sampled, redacted and retained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TracePolicySpec {
    /// The pods that this policy governs. If it is omitted, the policy governs every pod that has a
    /// sidecar, in its namespace or namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Named rules that match calls, and deny them or change how they are sampled and retained. The
    /// first route that matches a call applies. A route does not change where a call goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub routes: Vec<Route>,
    /// Model providers beyond the built-in ones. If a ClusterTracePolicy selects the pod, a TracePolicy
    /// cannot redefine a host that is built in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub providers: Vec<ProviderSpec>,
    /// Built-in sets of high-risk calls. Every turn with such a call keeps its text, even if one of the
    /// routes matches the call too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub high_risk: Vec<Preset>,
    /// Which turns have their text (prompts, replies and tool data) stored. A turn is one user message
    /// and all that the agent does to answer it. Every call's metadata is stored whatever this says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// What is masked beyond the built-in detectors, and which of those are switched off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redaction: Option<Redaction>,
    /// How long the store keeps text and metadata.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionSpec>,
    /// Limits on dollars, tokens, calls or stored text. A call must fit every budget that covers it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub budgets: Vec<Budget>,
    /// Limits on how fast each pod may make calls. A call over a limit gets HTTP status 429.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub rate_limits: Vec<RateLimit>,
    /// Where in a request to find the user's id, the conversation's id and other context. The standard
    /// baggage keys, headers and body fields are searched after these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextSpec>,
    /// Globs for the keys of string attributes, on spans that the agent exports itself, that are stored
    /// for every turn as metadata rather than sampled as text. If a ClusterTracePolicy selects the pod,
    /// only the lists of ClusterTracePolicies count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub fact_attributes: Vec<NameGlob>,
    /// Whether the sidecar asks for token usage on an OpenAI or Azure chat stream whose request does
    /// not. The extra chunk never reaches the agent. If false, such a stream's cost is an estimate.
    /// Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_stream_usage: Option<bool>,
}

impl TracePolicySpec {
    /// Returns the errors that no single field's type catches.
    pub(crate) fn validate(&self, scope: PolicyScope) -> Vec<ValidationError> {
        let mut errors = self.validate_limits(scope);
        errors.extend(self.validate_routes(scope));
        if let Some(selector) = &self.selector {
            errors.extend(selector.validate("spec.selector"));
        }

        let repeats = self
            .sampling
            .as_ref()
            .and_then(|sampling| sampling.repeated_tool_calls);
        if repeats.is_some_and(|count| !(2..=64).contains(&count)) {
            errors.push(ValidationError::at(
                "spec.sampling.repeatedToolCalls",
                "write a number from 2 to 64",
            ));
        }

        if let Some(context) = &self.context {
            errors.extend(context.validate());
        }
        errors
    }

    fn validate_routes(&self, scope: PolicyScope) -> Vec<ValidationError> {
        let mut errors = Vec::new();
        let mut names = HashSet::new();
        for (index, route) in self.routes.iter().enumerate() {
            let is_first = names.insert(&route.name);
            if !is_first {
                errors.push(ValidationError::at(
                    format!("spec.routes[{index}].name"),
                    "an earlier route has this name; rename one",
                ));
            }
            // A team that could name its own workload could have its calls go uncounted.
            if route.gateway.is_some()
                && (scope != PolicyScope::Cluster || route.matcher.hosts.is_empty())
            {
                errors.push(ValidationError::at(
                    format!("spec.routes[{index}].gateway"),
                    "a gateway needs a route of a ClusterTracePolicy that has match.hosts",
                ));
            }
            if route.matcher == RouteMatch::default() {
                let message = "matches nothing in particular; give hosts, methods, paths, headers, \
                               models or tools (`hosts: [\"*\"]` for all)";
                errors.push(ValidationError::at(
                    format!("spec.routes[{index}].match"),
                    message,
                ));
            }
        }
        errors
    }

    /// Checks the budgets and the rate limits, which share one set of names.
    fn validate_limits(&self, scope: PolicyScope) -> Vec<ValidationError> {
        let mut errors = Vec::new();
        let mut names = HashSet::new();
        let mut check =
            |path: String, name: &str, routes: &[String], own: Result<(), FieldError>| {
                if let Err(error) = own {
                    errors.push(error.under(&path));
                }
                let is_first = names.insert(name.to_owned());
                if !is_first {
                    errors.push(ValidationError::at(
                        format!("{path}.name"),
                        "an earlier budget or rate limit has this name; rename one",
                    ));
                }
                for route in routes {
                    if let Err(message) = self.check_route_exists(route) {
                        errors.push(ValidationError::at(format!("{path}.routes"), message));
                    }
                }
            };

        for (index, budget) in self.budgets.iter().enumerate() {
            let path = format!("spec.budgets[{index}]");
            check(path, &budget.name, &budget.routes, budget.validate(scope));
        }
        for (index, limit) in self.rate_limits.iter().enumerate() {
            let path = format!("spec.rateLimits[{index}]");
            check(path, &limit.name, &limit.routes, limit.validate());
        }
        errors
    }

    fn check_route_exists(&self, name: &str) -> Result<(), String> {
        if self.routes.iter().any(|route| route.name == name) {
            return Ok(());
        }
        let fix = if self.routes.is_empty() {
            "add it to spec.routes".into()
        } else {
            suggest(name, self.routes.iter().map(|route| &*route.name))
        };
        Err(format!("no route is named `{name}`; {fix}"))
    }

    /// Returns the routes whose calls the sidecar must read.
    pub(crate) fn read_routes(&self) -> impl Iterator<Item = &Route> {
        let is_limited = |route: &Route| {
            let of_budgets = self.budgets.iter().map(|budget| &budget.routes);
            let mut lists = of_budgets.chain(self.rate_limits.iter().map(|limit| &limit.routes));
            lists.any(|names| names.contains(&route.name))
        };
        self.routes
            .iter()
            .filter(move |route| !route.only_judges_hosts() || is_limited(route))
    }

    /// Returns whether a blocking budget or a rate limit may cover some call to this host.
    pub(crate) fn may_refuse_calls_to(&self, host: &str, port: u16) -> bool {
        let covers_host = |route_names: &[String]| {
            route_names.is_empty()
                || self.routes.iter().any(|route| {
                    route_names.contains(&route.name) && route.matcher.depends_on_host(host, port)
                })
        };
        self.budgets
            .iter()
            .any(|budget| budget.blocks() && covers_host(&budget.routes))
            || self
                .rate_limits
                .iter()
                .any(|limit| covers_host(&limit.routes))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Redaction {
    /// The names of the RedactionSchemas to apply. Built in: pci, gdpr, hipaa and pipl. While a named
    /// schema does not exist, no text is kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub schemas: Vec<SchemaName>,
    /// Whether the text of turns that are not kept is scanned too, so that every span counts the
    /// personal data in it. It costs CPU. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan_every_call: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(extend("minLength" = 1, "maxLength" = 253))]
pub struct SchemaName(pub String);

impl From<String> for SchemaName {
    fn from(name: String) -> Self {
        Self(name.to_lowercase())
    }
}
