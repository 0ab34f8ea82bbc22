//! An admitted call's reservations, until its usage is known.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracekeep_budget::{Ask, Hold, Shortage, Size};
use tracekeep_genai::{Billed, Spent};
use tracekeep_policy::Unit;

use super::models::{ModelKey, Used};
use super::{Demand, Gate};

/// If it is dropped unsettled, the call is charged all that it reserved.
pub(crate) struct Claim {
    gate: Arc<Gate>,
    holds: Vec<(Unit, Hold)>,
    model: Option<ModelKey>,
    size: Size,
    /// The budgets that only warn, and that it did not fit.
    pub(crate) warnings: Vec<String>,
}

impl Claim {
    pub(super) fn new(gate: Arc<Gate>, demand: Demand, asks: &[Ask], holds: Vec<Hold>) -> Self {
        let mut warnings = Vec::new();
        for (ask, shortage) in asks.iter().zip(&holds).filter_map(|(ask, hold)| Some((ask, hold.excused?))) {
            let (name, is_over) = (&ask.terms.budget.name, shortage != Shortage::Unavailable);
            gate.metrics.budget_decision(name, if is_over { "warned" } else { "allowed_unchecked" });
            warnings.extend(is_over.then(|| name.clone()));
        }
        let holds = asks.iter().map(|ask| ask.terms.unit).zip(holds).collect();
        Self { gate, holds, model: demand.model, size: demand.size, warnings }
    }

    /// The call has ended, and the agent may be about to make its next.
    pub(crate) fn close(&mut self) {
        self.gate.with(|state| self.holds.iter_mut().for_each(|(_, hold)| state.book.close(hold)));
    }

    pub(crate) fn settle(mut self, billed: Billed, spent: Option<&Spent>, took: Duration) {
        if let (Some(model), Some(spent), Billed::AsCounted) = (&self.model, spent, billed) {
            self.gate.with(|state| state.models.learn(model, self.size, spent.into(), took));
        }
        self.charge(billed, spent.map(Used::from).unwrap_or_default());
    }

    fn charge(&mut self, billed: Billed, used: Used) {
        let now = SystemTime::now();
        self.gate.with(|state| {
            for (unit, hold) in self.holds.drain(..) {
                state.book.settle(hold, due(unit, &hold, billed, used), now);
            }
        });
        self.gate.room.notify_waiters();
    }
}

pub(super) fn due(unit: Unit, hold: &Hold, billed: Billed, used: Used) -> u64 {
    let counted = match unit {
        Unit::Calls => u64::from(billed != Billed::NeverSent),
        Unit::Usd => used.charge(),
        Unit::Tokens | Unit::ContentBytes => used.input.saturating_add(used.output),
    };
    if billed == Billed::Unknown { counted.max(hold.amount) } else { counted }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.holds.is_empty() {
            self.charge(Billed::Unknown, Used::default());
        }
    }
}
