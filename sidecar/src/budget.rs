//! Budgets and rate limits: the only thing that may hold a call back.
//!
//! The relay asks the [`Gate`] before it forwards a call, and gets a [`Claim`], which the pipeline
//! settles. [`keep_in_step`] leases the allowance for that from the store, or from a ledger in this process.

mod claim;
mod demand;
mod local;
mod models;
mod rates;
mod refusal;
mod sync;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tracekeep_budget::{Admission, Ask, Attempt, Book, Estimate, Terms};
use tracekeep_policy::{Action, EffectivePolicy, Unit};
use tracekeep_protocol::ingest::NamespaceKey;

pub(crate) use self::claim::Claim;
pub(crate) use self::demand::{Demand, Placed};
pub(crate) use self::local::LocalLedger;
use self::models::Models;
use self::rates::Rates;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::sync::{Ledger, keep_in_step};
use crate::metrics::Metrics;

/// A waiting call also looks again this often, since time alone can end its wait.
const RECHECK: Duration = Duration::from_millis(250);

pub(crate) struct Gate {
    state: Mutex<State>,
    /// Wakes the calls that wait: allowance has come, or come free.
    room: Notify,
    /// Wakes the task that talks to the ledger.
    urgent: Notify,
    metrics: Arc<Metrics>,
}

struct State {
    policy: watch::Receiver<Arc<EffectivePolicy>>,
    limits: Arc<Limits>,
    key: NamespaceKey,
    book: Book,
    models: Models,
    rates: Rates,
}

/// A policy's budgets, each with the position of the policy that has it.
#[derive(Default)]
struct Limits {
    policy: Arc<EffectivePolicy>,
    budgets: Vec<(usize, Arc<Terms>)>,
}

impl Gate {
    pub(crate) fn new(
        mut policy: watch::Receiver<Arc<EffectivePolicy>>,
        key: NamespaceKey,
        book: Book,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        policy.mark_changed();
        let state = State { policy, limits: Arc::default(), key, book, models: Models::new(), rates: Rates::new() };
        Self { state: state.into(), room: Notify::new(), urgent: Notify::new(), metrics }.into()
    }

    pub(crate) fn use_key(&self, key: NamespaceKey) {
        self.with(|state| state.key = key);
    }

    /// Waits only if the allowance in hand does not cover the call and more may come.
    pub(crate) async fn admit(self: &Arc<Self>, demand: Demand, placed: Option<Placed>) -> Result<Claim, Refusal> {
        let mut attempt = Attempt::new(SystemTime::now());
        let admitted = self.with(|state| demand.check_outright(state));
        admitted.inspect_err(|refusal| self.metrics.budget_decision(&refusal.name, refusal.denial.name()))?;
        loop {
            let room = self.room.notified();
            let (asks, admission) = self.with(|state| {
                let asks = demand.asks(state, placed.as_ref());
                let admission = state.book.admit(&asks, &mut attempt, SystemTime::now());
                (asks, admission)
            });
            match admission {
                Admission::Admitted(holds) => {
                    self.metrics.budget_admission(attempt.has_waited_on_the_ledger());
                    return Ok(Claim::new(self.clone(), demand, &asks, holds));
                }
                Admission::Refused { ask, shortage } => {
                    let refusal = Refusal::of_budget(&asks[ask].terms, shortage, demand.style);
                    self.metrics.budget_decision(&refusal.name, refusal.denial.name());
                    return Err(refusal);
                }
                Admission::Wait => {}
            }
            _ = tokio::time::timeout(RECHECK, room).await;
        }
    }

    /// Counts text on its way to the store.
    pub(crate) fn count_content(&self, bytes: usize) {
        self.on_content(bytes as u64);
    }

    /// Whether the budgets on content have room for a turn that is kept only by percent.
    pub(crate) fn admits_sample(&self) -> bool {
        self.on_content(0)
    }

    fn on_content(&self, bytes: u64) -> bool {
        self.with(|State { limits, book, .. }| {
            let on_content =
                limits.budgets.iter().map(|(_, terms)| terms).filter(|terms| terms.unit == Unit::ContentBytes);
            let mut has_room = true;
            for terms in on_content {
                let (estimate, now) = (Estimate::exactly(bytes), SystemTime::now());
                let ask = Ask { terms: terms.clone(), split: String::new(), is_private: false, estimate };
                let Admission::Admitted(holds) = book.admit(&[ask], &mut Attempt::new(now), now) else { continue };
                has_room &= holds[0].excused.is_none() || terms.budget.action == Some(Action::Warn);
                book.settle(holds[0], bytes, now);
            }
            has_room
        })
    }

    /// Under the latest policy.
    fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        if state.policy.borrow().has_changed() {
            state.govern();
        }
        let result = work(&mut state);
        if state.book.take_urgency() {
            self.urgent.notify_one();
        }
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn govern(&mut self) {
        let policy = self.policy.borrow_and_update().clone();
        let budgets = policy.policies().iter().enumerate().flat_map(|(at, policy)| {
            policy.spec.budgets.iter().map(move |budget| (at, Arc::new(Terms::new(policy, budget))))
        });
        let budgets: Vec<_> = budgets.collect();
        self.book.govern(&budgets.iter().map(|(_, terms)| terms.clone()).collect::<Vec<_>>(), SystemTime::now());
        self.models.forget_prices();
        self.limits = Limits { policy, budgets }.into();
    }
}
