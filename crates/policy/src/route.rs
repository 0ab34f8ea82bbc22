//! Routes: named kinds of call.

use std::collections::BTreeMap;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::glob::{HostGlob, NameGlob, PathGlob};
use crate::number::Percent;
use crate::retention::RetentionSpec;

const MAX_MODEL_PREFIXES: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The route's name, which matching spans have in the attribute tracekeep.route. It must be unique
    /// within the policy.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The calls that belong to this route. A call must match every field that is set, and any one
    /// entry of a list.
    #[serde(rename = "match")]
    pub matcher: RouteMatch,
    /// Deny refuses a call on this route with status 403, and Warn only records that Deny would. A route
    /// with an action, hosts and nothing else judges a host by its name, and intercepts no TLS. Default: Allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<RouteAction>,
    /// The workload that serves this route's hosts, if it is a gateway to models and has a sidecar too. A
    /// call through it is then counted once, to the agent. Only a ClusterTracePolicy can set this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayWorkload>,
    /// High stores the text of every turn that makes a call on this route. Default: Normal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    /// With Never, the text of calls on this route is not stored, even in a turn that is kept. Their
    /// metadata is still recorded. Default: Sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<ContentMode>,
    /// Overrides the policy's sampling for this route.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<RouteSampling>,
    /// Overrides the policy's retention for this route. If text is stored for longer here, so is the
    /// text of the rest of the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("minProperties" = 1))]
pub struct RouteMatch {
    /// Globs for the host, with an optional port, such as api.stripe.com, *.internal or localhost:8080.
    /// The sidecar intercepts TLS to these hosts. A lone * matches every host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub hosts: Vec<HostGlob>,
    /// HTTP methods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub methods: Vec<Method>,
    /// Globs for the URL's path, such as /v1/**. One * matches within a segment, and ** across
    /// segments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub paths: Vec<PathGlob>,
    /// Request headers, each with a glob for its value: {x-action: "refund*"}. All must match.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<HeaderName, NameGlob>,
    /// Globs for the requested model: text-embedding-*.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub models: Vec<NameGlob>,
    /// Globs for the name of a tool that the agent runs: issue_refund.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub tools: Vec<NameGlob>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteSampling {
    /// The percentage of ordinary turns whose text is stored if they make a call on this route, from 0
    /// to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GatewayWorkload {
    /// The namespace of the gateway's pods.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
    /// The name of the gateway's Deployment, or of whatever else owns its pods.
    #[schemars(length(min = 1, max = 253))]
    pub workload: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum RouteAction {
    Allow,
    Warn,
    Deny,
}

impl RouteAction {
    /// Returns the action as spans, metrics and the audit spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Risk {
    Normal,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ContentMode {
    Sampled,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Method(
    #[schemars(extend("enum" = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"]))]
     String,
);

/// A header's name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HeaderName(String);

impl TryFrom<String> for HeaderName {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        match written.parse::<http::HeaderName>() {
            Ok(name) => Ok(Self(name.to_string())),
            Err(_) => Err(format!(
                "`{written}` is no header's name; write it like x-action"
            )),
        }
    }
}

/// What routes can see of one call. A tool that runs inside the agent has only a name.
#[derive(Clone, Copy, Debug, Default)]
pub struct RouteInput<'a> {
    pub server: Option<(&'a str, u16)>,
    pub method: Option<&'a str>,
    pub path: Option<&'a str>,
    pub headers: Option<&'a HeaderMap>,
    pub model: Option<&'a str>,
    pub tool: Option<&'a str>,
    /// The routes that a stored call is known to have matched, since its path and headers may be gone.
    pub matched: &'a [&'a RouteMatch],
}

impl Route {
    pub(crate) fn action(&self) -> RouteAction {
        self.action.unwrap_or(RouteAction::Allow)
    }

    pub(crate) fn denies(&self) -> bool {
        self.action() == RouteAction::Deny
    }

    pub(crate) fn denies_tools(&self) -> bool {
        self.denies() && self.matcher.has_only_tools()
    }

    /// A model that is denied is denied under a vendor's prefix too, as in `openai/o3` or `us.meta.llama4`.
    pub(crate) fn matches(&self, call: &RouteInput<'_>) -> bool {
        let model = call
            .model
            .filter(|_| self.action() != RouteAction::Allow)
            .unwrap_or_default();
        let prefix_ends = model.rmatch_indices(['/', '.']).take(MAX_MODEL_PREFIXES);
        let mut bare_names = prefix_ends.map(|(index, _)| &model[index + 1..]);
        self.matcher.matches(call)
            || bare_names.any(|name| {
                self.matcher.matches(&RouteInput {
                    model: Some(name),
                    ..*call
                })
            })
    }

    /// Returns whether the route does nothing but allow or deny hosts, which takes only their names.
    pub(crate) fn only_judges_hosts(&self) -> bool {
        let has_settings = self.gateway.is_some()
            || self.risk.is_some()
            || self.content.is_some()
            || self.sampling.is_some()
            || self.retention.is_some();
        self.action.is_some() && self.matcher.has_only_hosts() && !has_settings
    }

    pub(crate) fn is_high_risk(&self) -> bool {
        self.risk == Some(Risk::High)
    }

    pub(crate) fn withholds_content(&self) -> bool {
        self.content == Some(ContentMode::Never)
    }

    /// Returns whether the route's name is in a list that is joined by commas, as a span's `tracekeep.route` is.
    pub(crate) fn is_among(&self, names: &str) -> bool {
        names.split(',').any(|name| name == self.name)
    }
}

impl RouteMatch {
    pub(crate) fn matches(&self, call: &RouteInput<'_>) -> bool {
        let is_known_to_match = || {
            call.matched
                .iter()
                .any(|matched| self.has_same_paths_and_headers(matched))
        };
        self.matches_facts(call) && (self.matches_path_and_headers(call) || is_known_to_match())
    }

    /// Checks all that a request's head can show.
    pub(crate) fn matches_head(&self, call: &RouteInput<'_>) -> bool {
        self.matches_server_and_method(call) && self.matches_path_and_headers(call)
    }

    pub(crate) fn has_only_hosts(&self) -> bool {
        !self.has_request_conditions() && self.models.is_empty() && self.tools.is_empty()
    }

    /// Returns whether the route can match a tool that runs in the agent, which has only a name.
    pub(crate) fn has_only_tools(&self) -> bool {
        !self.has_request_conditions() && self.models.is_empty() && self.hosts.is_empty()
    }

    fn has_request_conditions(&self) -> bool {
        !(self.methods.is_empty() && self.paths.is_empty() && self.headers.is_empty())
    }

    /// Returns whether only the path or the headers of a stored call, which are gone, could tell if it matches.
    pub(crate) fn is_undecidable<'a>(
        &self,
        call: &RouteInput<'_>,
        mut earlier: impl Iterator<Item = &'a Self>,
    ) -> bool {
        let needs_unstored =
            (!self.paths.is_empty() && call.path.is_none()) || !self.headers.is_empty();
        if !needs_unstored
            || call.server.is_none()
            || !self.matches_facts(call)
            || self.matches(call)
        {
            return false;
        }

        // If an earlier route asked the same of this call, it has already been found not to match.
        !earlier.any(|route| self.has_same_paths_and_headers(route) && route.matches_facts(call))
    }

    /// Returns whether the tool matches only once its prefix is taken off.
    pub(crate) fn needs_unprefixed(&self, tool: &str) -> bool {
        !self.tools.is_empty() && !self.tools.iter().any(|glob| glob.matches(tool))
    }

    pub(crate) fn names_exactly(&self, tool: &str) -> bool {
        self.tools.iter().any(|glob| glob.is_exactly(tool))
    }

    fn has_same_paths_and_headers(&self, other: &Self) -> bool {
        self.paths == other.paths && self.headers == other.headers
    }

    /// Checks the parts of a call that are stored with every span.
    fn matches_facts(&self, call: &RouteInput<'_>) -> bool {
        any_matches(&self.tools, call.tool, NameGlob::matches_tool)
            && any_matches(&self.models, call.model, NameGlob::matches)
            && self.matches_server_and_method(call)
    }

    fn matches_server_and_method(&self, call: &RouteInput<'_>) -> bool {
        any_matches(&self.methods, call.method, |Method(listed), method| {
            listed.eq_ignore_ascii_case(method)
        }) && any_matches(&self.hosts, call.server, |glob, (host, port)| {
            glob.matches(host, port)
        })
    }

    fn matches_path_and_headers(&self, call: &RouteInput<'_>) -> bool {
        any_matches(&self.paths, call.path, PathGlob::matches)
            && self.headers.iter().all(|(HeaderName(name), glob)| {
                let mut values = call
                    .headers
                    .into_iter()
                    .flat_map(|headers| headers.get_all(name));
                values.any(|value| glob.matches(&String::from_utf8_lossy(value.as_bytes())))
            })
    }

    /// Calls `inspect` with a call that this route matches. It has the first pattern of each list, taken literally.
    pub(crate) fn with_example_call<T>(&self, inspect: impl FnOnce(&RouteInput<'_>) -> T) -> T {
        fn first<G: Clone + Into<String>>(globs: &[G]) -> Option<String> {
            globs.first().cloned().map(Into::into)
        }

        let host = first(&self.hosts);
        let path = first(&self.paths);
        let model = first(&self.models);
        let tool = first(&self.tools);
        let header = |(HeaderName(name), glob): (&HeaderName, &NameGlob)| {
            Some((
                name.parse::<http::HeaderName>().ok()?,
                String::from(glob.clone()).parse().ok()?,
            ))
        };
        inspect(&RouteInput {
            server: host.as_deref().map(|host| (host, 443)),
            method: self.methods.first().map(|Method(name)| &**name),
            path: path.as_deref(),
            headers: Some(&self.headers.iter().filter_map(header).collect()),
            model: model.as_deref(),
            tool: tool.as_deref(),
            matched: &[],
        })
    }

    pub(crate) fn names_host(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|glob| glob.matches(host, port))
    }

    /// Returns whether the sidecar must see this host's traffic to find the route's calls. A route
    /// with no hosts, such as one for a tool, depends on seeing the model's traffic.
    pub(crate) fn depends_on_host(&self, host: &str, port: u16) -> bool {
        self.hosts.is_empty() || self.names_host(host, port)
    }
}

/// An empty list of patterns matches every call, even one that has no such value.
fn any_matches<P, V: Copy>(
    patterns: &[P],
    value: Option<V>,
    matches: impl Fn(&P, V) -> bool,
) -> bool {
    patterns.is_empty()
        || value.is_some_and(|value| patterns.iter().any(|pattern| matches(pattern, value)))
}
