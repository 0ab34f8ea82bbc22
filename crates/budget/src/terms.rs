//! A budget, with what tells it from every other.

use std::hash::{DefaultHasher, Hash, Hasher};

use tracekeep_policy::{Budget, Interval, Per, Policy, Unit, WhenUnavailable};
use tracekeep_protocol::budget::{Account, Reach};

#[derive(Debug)]
pub struct Terms {
    pub policy: String,
    pub budget: Budget,
    pub unit: Unit,
    pub limit: u64,
    reach: Reach,
    /// Survives any edit that leaves the count's meaning alone, such as one of the limit.
    pub(crate) identity: u64,
}

impl Terms {
    pub fn new(policy: &Policy, budget: &Budget) -> Self {
        let reach = match (policy.is_cluster_wide(), budget.across_clusters) {
            (false, _) => Reach::Namespace,
            (true, Some(true)) => Reach::Fleet,
            (true, _) => Reach::Cluster,
        };
        let (unit, limit) = (budget.limit.unit(), budget.limit.amount());
        let mut terms = Self { policy: policy.name.clone(), budget: budget.clone(), unit, limit, reach, identity: 0 };
        let (mut hasher, zone) = (DefaultHasher::new(), budget.time_zone.clone().map(String::from));
        let by_call = [Per::Model, Per::User].map(|per| budget.per.contains(&per));
        (terms.account(Interval::ENDLESS, ""), zone, by_call).hash(&mut hasher);
        terms.identity = hasher.finish();
        terms
    }

    /// Whether all of a pod's calls count together, so that allowance can be leased before the first.
    pub(crate) fn is_undivided(&self) -> bool {
        self.budget.window.is_calendar() && !self.budget.per.iter().any(|per| per.varies_by_call())
    }

    pub(crate) fn fails_open(&self) -> bool {
        self.budget.when_unavailable == Some(WhenUnavailable::Allow)
    }

    pub fn account(&self, interval: Interval, split: &str) -> Account {
        Account {
            reach: self.reach,
            policy: self.policy.clone(),
            budget: self.budget.name.clone(),
            unit: self.unit,
            window: self.budget.window,
            interval,
            per_namespace: self.reach != Reach::Namespace && self.budget.per.contains(&Per::Namespace),
            per_workload: self.budget.per.contains(&Per::Workload),
            split: split.to_owned(),
        }
    }
}
