//! Budgets and rate limits: the only thing that may hold a call back.
//!
//! The relay asks the [`Gate`] before it forwards a call, and gets a [`Claim`], which the pipeline
//! settles. [`keep_in_step`] leases the allowance for that from the store, or from a ledger in this process.

mod claim;
mod demand;
mod limits;
mod local;
mod models;
mod rates;
mod refusal;
mod rehearsal;
mod sync;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tracekeep_budget::{Admission, Attempt, Book};
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::ingest::NamespaceKey;

pub(crate) use self::claim::Claim;
pub(crate) use self::demand::{Demand, Placed};
pub(crate) use self::limits::Limits;
pub(crate) use self::local::LocalLedger;
use self::models::Models;
pub(crate) use self::models::Used;
use self::rates::Rates;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::rehearsal::{Rehearsal, StoredCall};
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
        let admitted = self.with(|state| demand.check_outright(&mut state.models, &mut state.rates, SystemTime::now()));
        admitted.inspect_err(|refusal| self.metrics.budget_decision(&refusal.name, refusal.denial.name()))?;
        loop {
            let room = self.room.notified();
            let (asks, admission) = self.with(|state| {
                let asks = demand.asks(&mut state.models, placed.as_ref());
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
        self.with(|State { limits, book, .. }| limits.count_content(bytes, book, SystemTime::now(), |ask| ask))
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
        self.limits = Limits::new(self.policy.borrow_and_update().clone()).into();
        self.book.govern(&self.limits.all().cloned().collect::<Vec<_>>(), SystemTime::now());
        self.models.forget_prices();
    }
}
