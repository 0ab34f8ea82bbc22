//! A policy's budgets and rate limits, and which of them cover a call.

use std::sync::Arc;
use std::time::SystemTime;

use tracekeep_budget::{Admission, Ask, Attempt, Book, Estimate, Terms};
use tracekeep_policy::{Action, Call, EffectivePolicy, Unit};

#[derive(Default)]
pub(crate) struct Limits {
    pub(crate) policy: Arc<EffectivePolicy>,
    /// Each with the position of the policy that has it.
    budgets: Vec<(usize, Arc<Terms>)>,
}

pub(super) struct Covering {
    pub(super) limits: Arc<Limits>,
    pub(super) budgets: Vec<Arc<Terms>>,
    /// The positions of a policy, and of a rate limit in it.
    pub(super) rates: Vec<(usize, usize)>,
}

impl Limits {
    pub(crate) fn new(policy: Arc<EffectivePolicy>) -> Self {
        let budgets = policy.policies().iter().enumerate().flat_map(|(at, policy)| {
            policy.spec.budgets.iter().map(move |budget| (at, Arc::new(Terms::new(policy, budget))))
        });
        Self { budgets: budgets.collect(), policy }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Terms>> {
        self.budgets.iter().map(|(_, terms)| terms)
    }

    /// `None` if nothing does. A request that cannot be read could be on any route.
    pub(super) fn covering(
        self: Arc<Self>,
        call: &Call<'_>,
        tools: &[String],
        uses_model: bool,
        is_unreadable: bool,
    ) -> Option<Covering> {
        let policies = self.policy.policies();
        let covers = |policy: usize, routes: &[String]| {
            let mut calls = tools.iter().map(|tool| Some(&**tool)).chain([None]).map(|tool| Call { tool, ..*call });
            (uses_model && (routes.is_empty() || is_unreadable))
                || calls.any(|it| policies[policy].routes_to(routes, &it))
        };
        let counts = |unit| unit == Unit::Calls || (uses_model && unit != Unit::ContentBytes);
        let budgets = self.budgets.iter().filter(|(at, terms)| counts(terms.unit) && covers(*at, &terms.budget.routes));
        let budgets: Vec<_> = budgets.map(|(_, terms)| terms.clone()).collect();
        let rates = policies.iter().enumerate().flat_map(|(at, policy)| {
            policy.spec.rate_limits.iter().enumerate().map(move |(nth, rate)| ((at, nth), rate))
        });
        let rates: Vec<_> = rates.filter(|((at, _), rate)| covers(*at, &rate.routes)).map(|(at, _)| at).collect();
        (!budgets.is_empty() || !rates.is_empty()).then_some(Covering { limits: self, budgets, rates })
    }

    /// Counts text, and says whether the budgets on content had room for it.
    pub(super) fn count_content(
        &self,
        bytes: u64,
        book: &mut Book,
        now: SystemTime,
        adapt: impl Fn(Ask) -> Ask,
    ) -> bool {
        let mut has_room = true;
        for terms in self.all().filter(|terms| terms.unit == Unit::ContentBytes) {
            let ask = Ask {
                terms: terms.clone(),
                split: String::new(),
                is_private: false,
                estimate: Estimate::exactly(bytes),
            };
            let Admission::Admitted(holds) = book.admit(&[adapt(ask)], &mut Attempt::new(now), now) else { continue };
            has_room &= holds[0].excused.is_none() || terms.budget.action == Some(Action::Warn);
            book.settle(holds[0], bytes, now);
        }
        has_room
    }
}
