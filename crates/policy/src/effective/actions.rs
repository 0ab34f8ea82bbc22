//! Works out which calls and connections the routes deny, or warn of.

use super::EffectivePolicy;
use crate::policy::Policy;
use crate::route::{Route, RouteAction, RouteInput};

/// A route that denies a call, or warns of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteVerdict {
    pub action: RouteAction,
    pub route: String,
    pub policy: String,
}

impl RouteVerdict {
    pub fn is_denial(&self) -> bool {
        self.action == RouteAction::Deny
    }

    /// Takes each policy's first matching route. Any one of them can deny, so no policy loosens another.
    pub(super) fn strictest<'a>(
        matches: impl Iterator<Item = (&'a Policy, &'a Route)>,
    ) -> Option<Self> {
        let with_action = matches.map(|(policy, route)| (route.action(), policy, route));
        let objections = with_action.filter(|(action, ..)| *action != RouteAction::Allow);
        let (action, policy, route) =
            objections.min_by_key(|(action, ..)| *action != RouteAction::Deny)?;
        Some(Self {
            action,
            route: route.name.clone(),
            policy: policy.name.clone(),
        })
    }
}

impl EffectivePolicy {
    pub fn denies_any(&self) -> bool {
        self.own_routes().any(Route::denies)
    }

    /// Returns whether a model's request for some tool must be kept from the agent.
    pub fn denies_tools(&self) -> bool {
        self.own_routes().any(Route::denies_tools)
    }

    /// Returns a route that denies some tool, for a call whose requests for tools cannot be seen.
    pub fn tool_denial(&self) -> Option<RouteVerdict> {
        self.verdict(Route::denies_tools)
    }

    /// Judges a connection that is not read, by the routes that list nothing but hosts. With
    /// `must_be_named`, a route for every host does not count.
    pub fn connection_verdict(
        &self,
        host: &str,
        port: u16,
        must_be_named: bool,
    ) -> Option<RouteVerdict> {
        self.verdict(|route| {
            let mut hosts = route.matcher.hosts.iter();
            route.matcher.has_only_hosts()
                && hosts.any(|glob| glob.matches(host, port) && !(must_be_named && glob.is_any()))
        })
    }

    /// Judges a call whose body could not be read, so that it may be for any model or tool.
    pub fn unread_call_verdict(
        &self,
        call: &RouteInput<'_>,
        may_run_tool: bool,
    ) -> Option<RouteVerdict> {
        self.verdict(|route| {
            let matcher = &route.matcher;
            let may_match = if may_run_tool {
                matcher.models.is_empty()
            } else {
                matcher.tools.is_empty()
            };
            route.matches(call) || (route.denies() && may_match && matcher.matches_head(call))
        })
    }

    /// Judges the opening of a WebSocket. If that names no model, it is enough that some model is
    /// allowed, because each call in the session is judged too.
    pub fn session_verdict(&self, opening: &RouteInput<'_>) -> Option<RouteVerdict> {
        self.verdict(|route| {
            let matcher = &route.matcher;
            let may_allow = opening.model.is_none() && !route.denies() && matcher.tools.is_empty();
            route.matches(opening) || (may_allow && matcher.matches_head(opening))
        })
    }

    fn verdict(&self, is_match: impl Fn(&Route) -> bool) -> Option<RouteVerdict> {
        RouteVerdict::strictest(self.policies.iter().filter_map(|policy| {
            let mut routes = policy.spec.routes.iter();
            Some((policy, routes.find(|route| is_match(route))?))
        }))
    }
}
