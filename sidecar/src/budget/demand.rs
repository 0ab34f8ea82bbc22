//! What one request asks of the budgets and rate limits that cover it.

use std::sync::Arc;

use tracekeep_budget::{Ask, Estimate, Size, Terms};
use tracekeep_genai::{ErrorStyle, Format, RequestHead, Value, attr, spends_unseen};
use tracekeep_policy::{Call, Field, Per, Unit, Window};

use super::models::ModelKey;
use super::{Gate, Limits, Refusal, State};
use crate::pipeline::{context_field, http_call};

pub(crate) struct Demand {
    pub(super) style: ErrorStyle,
    /// `None` for a call that uses no tokens.
    pub(super) model: Option<ModelKey>,
    pub(super) size: Size,
    limits: Arc<Limits>,
    budgets: Vec<Arc<Terms>>,
    /// The positions of a policy, and of a rate limit in it.
    rates: Vec<(usize, usize)>,
    user: Option<String>,
    is_unmetered: bool,
}

/// Where the pipeline has put a call.
pub(crate) struct Placed {
    pub(crate) turn: String,
    pub(crate) conversation: Option<String>,
    /// Whether the agent named the conversation, so that other pods may see it too.
    pub(crate) is_named: bool,
}

impl Gate {
    /// `None` if nothing limits the call. `bytes` is the size of a request of which `body` may be a part.
    pub(crate) fn demand(&self, format: &Format, head: &RequestHead, body: &[u8], bytes: usize) -> Option<Demand> {
        let (limits, request) = (self.with(|state| state.limits.clone()), format.read_request(head, body));
        let (asked, path, is_unmetered) = (&request.asked, head.resolved_path(), spends_unseen(head));
        let uses_model = asked.operation.uses_model() || asked.model.is_some() || is_unmetered;
        let covers = |policy: usize, routes: &[String]| {
            let tools = asked.tools.iter().map(|tool| Some(&**tool)).chain([None]);
            let mut calls = tools.map(|tool| Call { model: asked.model.as_deref(), tool, ..http_call(head, &path) });
            // A request that cannot be read could be on any route.
            let may_be_any = routes.is_empty() || asked.unreadable.is_some();
            (uses_model && may_be_any) || calls.any(|call| limits.policy.policies()[policy].routes_to(routes, &call))
        };
        let counts = |unit| unit == Unit::Calls || (uses_model && unit != Unit::ContentBytes);
        let budgets =
            limits.budgets.iter().filter(|(at, terms)| counts(terms.unit) && covers(*at, &terms.budget.routes));
        let budgets: Vec<_> = budgets.map(|(_, terms)| terms.clone()).collect();
        let rates = limits.policy.policies().iter().enumerate().flat_map(|(at, policy)| {
            policy.spec.rate_limits.iter().enumerate().map(move |(nth, rate)| ((at, nth), rate))
        });
        let rates: Vec<_> = rates.filter(|((at, _), rate)| covers(*at, &rate.routes)).map(|(at, _)| at).collect();
        if budgets.is_empty() && rates.is_empty() {
            return None;
        }
        let count = |name| match request.attributes.get(name) {
            Some(Value::Int(count)) => u64::try_from(*count).ok().filter(|count| *count > 0),
            _ => None,
        };
        let writes = asked.operation.generates() || !asked.operation.uses_model();
        let size = Size {
            input_tokens: Size::tokens_in(body, bytes),
            max_output_tokens: if writes { count(attr::MAX_TOKENS) } else { Some(0) },
            choices: count(attr::CHOICE_COUNT).unwrap_or(1),
        };
        let model = uses_model.then(|| ModelKey::new(head, asked.model.as_deref()));
        let user = context_field(&limits.policy, head, &request, Field::User);
        let style = ErrorStyle::of(format, head, request.rpc_id());
        Some(Demand { style, model, size, budgets, rates, user, is_unmetered, limits })
    }
}

impl Demand {
    pub(crate) fn needs_placing(&self) -> bool {
        self.budgets.iter().any(|terms| !terms.budget.window.is_calendar())
    }

    /// The refusals that no allowance could prevent.
    pub(super) fn check_outright(&self, state: &mut State) -> Result<(), Refusal> {
        let is_evaded = |terms: &&Arc<Terms>| self.is_unmetered && terms.budget.blocks() && terms.unit != Unit::Calls;
        if let Some(terms) = self.budgets.iter().find(is_evaded) {
            return Err(Refusal::unmetered(terms, self.style.clone()));
        }
        for (at, nth) in &self.rates {
            let policy = &self.limits.policy.policies()[*at];
            let (rate, style) = (&policy.spec.rate_limits[*nth], self.style.clone());
            let split = self.split(state, &rate.per).join(" ");
            state.rates.check(policy, rate, split).map_err(|wait| Refusal::of_rate(&policy.name, rate, wait, style))?;
        }
        Ok(())
    }

    pub(super) fn asks(&self, state: &mut State, placed: Option<&Placed>) -> Vec<Ask> {
        let ask = |terms: &Arc<Terms>| {
            let estimate = match (&self.model, terms.unit) {
                (Some(model), Unit::Tokens) => state.models.tokens(model, self.size),
                // A model that costs nothing stays open when the money is spent.
                (Some(model), Unit::Usd) => state.models.cost(model, self.size, &self.limits.policy)?,
                _ => Estimate::exactly(1),
            };
            let (mut parts, window) = (self.split(state, &terms.budget.per), terms.budget.window);
            let conversation = placed.filter(|_| window == Window::Conversation).filter(|it| it.conversation.is_some());
            if !window.is_calendar() {
                let id =
                    conversation.and_then(|placed| placed.conversation.as_ref()).or(placed.map(|placed| &placed.turn));
                parts.push(format!("{}={}", window.name(), id.map_or("", |id| id)));
            }
            let is_private = !window.is_calendar() && !conversation.is_some_and(|placed| placed.is_named);
            Some(Ask { terms: terms.clone(), split: parts.join(" "), is_private, estimate })
        };
        self.budgets.iter().filter_map(ask).collect()
    }

    fn split(&self, state: &mut State, per: &[Per]) -> Vec<String> {
        let mut parts = Vec::new();
        if per.contains(&Per::Model) {
            parts.push(format!("model={}", self.model.as_ref().map_or("", |model| state.models.label(model))));
        }
        if per.contains(&Per::User) {
            let pseudonym = self.user.as_ref().map(|user| state.key.pseudonym(user.as_bytes()));
            parts.push(format!("user={}", pseudonym.as_deref().unwrap_or("none")));
        }
        parts
    }
}
