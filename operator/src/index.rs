//! What the operator knows: each namespace's policies, its injected pods, and what each enforces. No I/O.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::budgets::Spending;
use kube::api::ObjectMeta;
use tokio::sync::{Notify, watch};
use tracekeep_policy::{
    Budget, CLUSTER_KIND, EffectivePolicy, Labels, Manifest, Policy, Problem, Problems, TracePolicyStatus,
};
use tracekeep_protocol::budget;

/// Our four kinds, and namespaces.
const KINDS: usize = 5;
/// The "namespace" of ClusterTracePolicies.
pub(crate) const CLUSTER: &str = "";

/// One generation of one policy: its uid and the generation's number.
pub(crate) type Version = (String, i64);

/// A TracePolicy as the API server has it.
pub(crate) struct Observed {
    pub(crate) uid: String,
    pub(crate) generation: i64,
    pub(crate) checked: Result<Policy, Problems>,
    pub(crate) status: TracePolicyStatus,
}

/// What a policy's status should say.
#[derive(Debug, PartialEq)]
pub(crate) struct Standing {
    pub(crate) name: String,
    pub(crate) generation: i64,
    pub(crate) problems: Option<Problems>,
    pub(crate) missing_schemas: Vec<Problem>,
    pub(crate) selected: u32,
    pub(crate) enforcing: u32,
    /// `None` until the store has been heard from.
    pub(crate) budgets: Option<Vec<(Budget, Option<budget::Standing>)>>,
    pub(crate) written: TracePolicyStatus,
}

struct Entry {
    observed: Observed,
    /// Stays in force if a later generation is invalid: dropping it would lift its restrictions.
    last_good: Option<Policy>,
}

#[derive(Default)]
struct Namespace {
    uid: String,
    labels: Labels,
    policies: BTreeMap<String, Entry>,
    /// By uid.
    pods: HashMap<String, Labels>,
    /// By pod uid. It outlasts a broken stream, since a sidecar keeps its policy.
    enforced: HashMap<String, Vec<Version>>,
    changed: watch::Sender<()>,
}

impl Namespace {
    fn in_force(&self) -> impl Iterator<Item = &Policy> {
        self.policies.values().filter_map(|entry| entry.last_good.as_ref())
    }

    fn is_unused(&self) -> bool {
        self.labels.is_empty() && self.policies.is_empty() && self.pods.is_empty() && self.changed.is_closed()
    }
}

#[derive(Default)]
pub(crate) struct Index {
    spending: Mutex<Option<Spending>>,
    namespaces: Mutex<HashMap<String, Namespace>>,
    /// The namespaces whose statuses may be out of date.
    stale: Mutex<BTreeSet<String>>,
    became_stale: Notify,
    /// Price lists and redaction schemas, by kind and uid.
    cluster_wide: Mutex<BTreeMap<(&'static str, String), Manifest>>,
    /// The kinds that have been listed.
    synced: watch::Sender<HashSet<&'static str>>,
}

impl Index {
    /// Waits until every object of our kinds has been listed.
    pub(crate) async fn synced(&self) {
        _ = self.synced.subscribe().wait_for(|synced| synced.len() == KINDS).await;
    }

    pub(crate) fn set_policy(&self, namespace: &str, name: &str, observed: Observed) {
        self.edit(namespace, |namespace| {
            let earlier = namespace
                .policies
                .remove(name)
                .and_then(|entry| entry.last_good)
                .filter(|policy| policy.uid == observed.uid);
            let is_new = earlier.as_ref().is_none_or(|policy| policy.generation != observed.generation);
            let last_good = observed.checked.clone().ok().or(earlier);
            namespace.policies.insert(name.to_owned(), Entry { observed, last_good });
            is_new
        });
    }

    pub(crate) fn remove_policy(&self, namespace: &str, name: &str) {
        self.edit(namespace, |namespace| namespace.policies.remove(name).is_some());
    }

    pub(crate) fn set_pod(&self, namespace: &str, uid: &str, labels: &Labels) {
        self.edit(namespace, |namespace| {
            namespace.pods.insert(uid.to_owned(), labels.clone()).is_some_and(|before| before != *labels)
        });
    }

    pub(crate) fn remove_pod(&self, namespace: &str, uid: &str) {
        self.edit(namespace, |namespace| {
            namespace.pods.remove(uid);
            namespace.enforced.remove(uid);
            false
        });
    }

    /// After a full listing, forgets the policies that were deleted while the watch was down.
    pub(crate) fn retain_policies(&self, kind: &'static str, listed: &HashSet<String>) {
        for name in self.names().iter().filter(|name| (*name == CLUSTER) == (kind == CLUSTER_KIND)) {
            self.edit(name, |it| {
                it.policies.extract_if(.., |_, entry| !listed.contains(&entry.observed.uid)).count() > 0
            });
        }
        self.synced.send_modify(|synced| _ = synced.insert(kind));
    }

    pub(crate) fn set_namespace(&self, ObjectMeta { name, uid, labels, .. }: &ObjectMeta) {
        let (Some(name), labels) = (name, labels.clone().unwrap_or_default()) else { return };
        self.edit(name, |namespace| {
            namespace.uid = uid.clone().unwrap_or_default();
            std::mem::replace(&mut namespace.labels, labels.clone()) != labels
        });
    }

    pub(crate) fn remove_namespace(&self, name: &str) {
        self.edit(name, |namespace| !std::mem::take(&mut namespace.labels).is_empty());
    }

    pub(crate) fn retain_namespaces(&self, listed: &HashSet<String>) {
        self.edit_all(|namespace| {
            !listed.contains(&namespace.uid) && !std::mem::take(&mut namespace.labels).is_empty()
        });
        self.synced.send_modify(|synced| _ = synced.insert("Namespace"));
    }

    /// `None` removes it.
    pub(crate) fn set_cluster_wide(&self, kind: &'static str, uid: String, manifest: Option<Manifest>) {
        match manifest {
            Some(manifest) => lock(&self.cluster_wide).insert((kind, uid), manifest),
            None => lock(&self.cluster_wide).remove(&(kind, uid)),
        };
        self.edit_all(|_| true);
    }

    pub(crate) fn retain_cluster_wide(&self, kind: &'static str, listed: &HashSet<String>) {
        lock(&self.cluster_wide).retain(|(of_kind, uid), _| *of_kind != kind || listed.contains(uid));
        self.edit_all(|_| true);
        self.synced.send_modify(|synced| _ = synced.insert(kind));
    }

    pub(crate) fn retain_pods(&self, listed: &HashSet<String>) {
        self.edit_all(|namespace| {
            namespace.pods.retain(|uid, _| listed.contains(uid));
            namespace.enforced.retain(|uid, _| listed.contains(uid));
            false
        });
    }

    pub(crate) fn confirm(&self, namespace: &str, pod_uid: &str, versions: Vec<Version>) {
        self.edit(namespace, |namespace| {
            namespace.enforced.insert(pod_uid.to_owned(), versions);
            false
        });
    }

    /// Wakes whenever some pod of the namespace may need other policies.
    pub(crate) fn subscribe(&self, namespace: &str) -> watch::Receiver<()> {
        lock(&self.namespaces).entry(namespace.to_owned()).or_default().changed.subscribe()
    }

    pub(crate) fn labels_of(&self, namespace: &str, pod_uid: &str) -> Option<Labels> {
        lock(&self.namespaces).get(namespace)?.pods.get(pod_uid).cloned()
    }

    pub(crate) fn policy_for(&self, namespace: &str, labels: &Labels) -> EffectivePolicy {
        let policies: Vec<_> = {
            let namespaces = lock(&self.namespaces);
            let own = namespaces.get(namespace);
            let floors = namespaces.get(CLUSTER).into_iter().flat_map(Namespace::in_force);
            let floors = floors.filter(|floor| floor.selects_namespace(own.map_or(&Labels::new(), |own| &own.labels)));
            let selecting = floors.chain(own.into_iter().flat_map(Namespace::in_force)).filter(|it| it.selects(labels));
            selecting.map(|policy| Manifest::Policy(policy.clone().into())).collect()
        };
        lock(&self.cluster_wide).values().cloned().chain(policies).collect()
    }

    pub(crate) fn has_budgets(&self) -> bool {
        lock(&self.namespaces).values().flat_map(Namespace::in_force).any(|policy| !policy.spec.budgets.is_empty())
    }

    /// Whether the budget of this name is one that clusters share.
    pub(crate) fn is_shared(&self, standing: &budget::Standing) -> bool {
        let namespaces = lock(&self.namespaces);
        let policy = namespaces.get(&standing.namespace).and_then(|namespace| namespace.policies.get(&standing.policy));
        let mut budgets = policy.into_iter().flat_map(|entry| &entry.last_good).flat_map(|policy| &policy.spec.budgets);
        budgets.any(|budget| budget.name == standing.budget && budget.across_clusters == Some(true))
    }

    pub(crate) fn set_spending(&self, spending: &Spending) {
        let before = lock(&self.spending).replace(spending.clone());
        let Some(before) = before else { return self.edit_all(|_| false) };
        let changed = before.keys().chain(spending.keys()).filter(|key| before.get(key) != spending.get(key));
        changed.for_each(|(namespace, ..)| self.mark_stale(namespace));
    }

    /// Ahead of the watch, so that the next comparison is with what has just been written.
    pub(crate) fn note_written(&self, namespace: &str, name: &str, status: TracePolicyStatus) {
        if let Some(entry) = lock(&self.namespaces).get_mut(namespace).and_then(|it| it.policies.get_mut(name)) {
            entry.observed.status = status;
        }
    }

    pub(crate) fn missing_schemas(&self, policy: &Policy) -> Vec<Problem> {
        policy.missing_schemas(&lock(&self.cluster_wide).values().filter_map(Manifest::schema_name).collect::<Vec<_>>())
    }

    pub(crate) fn standings(&self, home: &str) -> Vec<Standing> {
        let (namespaces, spending) = (lock(&self.namespaces), lock(&self.spending));
        let Some(own) = namespaces.get(home) else { return Vec::new() };
        let standing = |(name, Entry { observed, last_good }): (&String, &Entry)| {
            let current = (observed.uid.clone(), observed.generation);
            let reached: Vec<_> = match last_good {
                Some(floor) if home == CLUSTER => {
                    namespaces.values().filter(|it| floor.selects_namespace(&it.labels)).collect()
                }
                _ => vec![own],
            };
            let pods =
                reached.into_iter().flat_map(|it| it.pods.iter().map(|(uid, labels)| (labels, it.enforced.get(uid))));
            let selected = pods.filter(|(labels, _)| last_good.as_ref().is_some_and(|policy| policy.selects(labels)));
            let enforcing = selected.clone().filter(|(_, versions)| versions.is_some_and(|it| it.contains(&current)));
            let budgets = |spending: &Spending| {
                let spent =
                    |budget: &Budget| spending.get(&(home.to_owned(), name.clone(), budget.name.clone())).cloned();
                last_good.iter().flat_map(|policy| &policy.spec.budgets).map(|it| (it.clone(), spent(it))).collect()
            };
            Standing {
                name: name.clone(),
                generation: observed.generation,
                problems: observed.checked.as_ref().err().cloned(),
                missing_schemas: last_good.iter().flat_map(|policy| self.missing_schemas(policy)).collect(),
                enforcing: enforcing.count() as u32,
                selected: selected.count() as u32,
                budgets: spending.as_ref().filter(|_| last_good.is_some()).map(budgets),
                written: observed.status.clone(),
            }
        };
        own.policies.iter().map(standing).collect()
    }

    pub(crate) fn mark_stale(&self, namespace: &str) {
        lock(&self.stale).insert(namespace.to_owned());
        self.became_stale.notify_one();
    }

    /// Waits for namespaces whose statuses may be out of date.
    pub(crate) async fn take_stale(&self) -> BTreeSet<String> {
        self.became_stale.notified().await;
        std::mem::take(&mut lock(&self.stale))
    }

    /// `change` returns whether the sidecars that the namespace's policies reach must hear of it.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Namespace) -> bool) {
        let mut namespaces = lock(&self.namespaces);
        let namespace = namespaces.entry(name.to_owned()).or_default();
        let has_changed = change(namespace);
        if has_changed {
            namespace.changed.send_replace(());
        }
        if namespace.is_unused() {
            namespaces.remove(name);
        }
        if has_changed && name == CLUSTER {
            namespaces.values().for_each(|namespace| namespace.changed.send_replace(()));
        }
        [name, CLUSTER].into_iter().for_each(|name| self.mark_stale(name));
    }

    fn edit_all(&self, change: impl Fn(&mut Namespace) -> bool) {
        self.names().iter().for_each(|name| self.edit(name, &change));
    }

    fn names(&self) -> Vec<String> {
        lock(&self.namespaces).keys().cloned().collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
