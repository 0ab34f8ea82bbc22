//! What the operator knows: each namespace's policies, its injected pods, and what each enforces. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, watch};
use tracekeep_policy::{EffectivePolicy, KIND, Labels, Manifest, Policy, Problem, Problems, TracePolicyStatus};

const KINDS: usize = 3;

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
    pub(crate) written: TracePolicyStatus,
}

struct Entry {
    observed: Observed,
    /// Stays in force if a later generation is invalid: dropping it would lift its restrictions.
    last_good: Option<Policy>,
}

#[derive(Default)]
struct Namespace {
    policies: BTreeMap<String, Entry>,
    /// By uid.
    pods: HashMap<String, Labels>,
    /// By pod uid. It outlasts a broken stream, since a sidecar keeps its policy.
    enforced: HashMap<String, Vec<Version>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct Index {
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
    pub(crate) fn retain_policies(&self, listed: &HashSet<String>) {
        self.edit_all(|namespace| {
            namespace.policies.extract_if(.., |_, entry| !listed.contains(&entry.observed.uid)).count() > 0
        });
        self.synced.send_modify(|synced| _ = synced.insert(KIND));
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
            let entries = namespaces.get(namespace).into_iter().flat_map(|namespace| namespace.policies.values());
            entries
                .filter_map(|entry| entry.last_good.as_ref())
                .filter(|policy| policy.selects(labels))
                .map(|policy| Manifest::Policy(policy.clone().into()))
                .collect()
        };
        lock(&self.cluster_wide).values().cloned().chain(policies).collect()
    }

    pub(crate) fn missing_schemas(&self, policy: &Policy) -> Vec<Problem> {
        policy.missing_schemas(&lock(&self.cluster_wide).values().filter_map(Manifest::schema_name).collect::<Vec<_>>())
    }

    pub(crate) fn standings(&self, namespace: &str) -> Vec<Standing> {
        let namespaces = lock(&self.namespaces);
        let Some(namespace) = namespaces.get(namespace) else { return Vec::new() };
        let standing = |(name, Entry { observed, last_good }): (&String, &Entry)| {
            let current = (observed.uid.clone(), observed.generation);
            let selected = namespace
                .pods
                .iter()
                .filter(|(_, labels)| last_good.as_ref().is_some_and(|policy| policy.selects(labels)));
            let enforcing = selected
                .clone()
                .filter(|(uid, _)| namespace.enforced.get(*uid).is_some_and(|versions| versions.contains(&current)));
            Standing {
                name: name.clone(),
                generation: observed.generation,
                problems: observed.checked.as_ref().err().cloned(),
                missing_schemas: last_good.iter().flat_map(|policy| self.missing_schemas(policy)).collect(),
                enforcing: enforcing.count() as u32,
                selected: selected.count() as u32,
                written: observed.status.clone(),
            }
        };
        namespace.policies.iter().map(standing).collect()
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

    /// `change` returns whether the namespace's sidecars must hear of it.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Namespace) -> bool) {
        let mut namespaces = lock(&self.namespaces);
        let namespace = namespaces.entry(name.to_owned()).or_default();
        if change(namespace) {
            namespace.changed.send_replace(());
        }
        if namespace.policies.is_empty() && namespace.pods.is_empty() && namespace.changed.is_closed() {
            namespaces.remove(name);
        }
        self.mark_stale(name);
    }

    fn edit_all(&self, change: impl Fn(&mut Namespace) -> bool) {
        let names: Vec<_> = lock(&self.namespaces).keys().cloned().collect();
        names.iter().for_each(|name| self.edit(name, &change));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tracekeep_policy::{API_VERSION, check_policy};

    use super::*;

    fn apply(index: &Index, generation: i64, spec: &Value) {
        let metadata = json!({"name": "p", "uid": "u", "generation": generation});
        let checked =
            check_policy(&mut json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}));
        index.set_policy(
            "shop",
            "p",
            Observed { uid: "u".into(), generation, checked, status: TracePolicyStatus::default() },
        );
    }

    fn app(name: &str) -> Labels {
        Labels::from([("app".into(), name.into())])
    }

    fn counts(index: &Index) -> (u32, u32) {
        index.standings("shop").iter().map(|standing| (standing.enforcing, standing.selected)).next().unwrap()
    }

    #[test]
    fn only_selected_pods_that_confirmed_this_generation_count() {
        let (index, spec) = (Index::default(), json!({"selector": {"matchLabels": {"app": "a"}}}));
        apply(&index, 1, &spec);
        [("1", "a"), ("2", "a"), ("3", "b")].into_iter().for_each(|(uid, name)| index.set_pod("shop", uid, &app(name)));
        index.confirm("shop", "1", vec![("u".into(), 1)]);
        assert_eq!(counts(&index), (1, 2));
        apply(&index, 2, &spec);
        assert_eq!(counts(&index), (0, 2));
        index.retain_pods(&HashSet::from(["1".into()]));
        assert_eq!(counts(&index), (0, 1));
        assert!(index.policy_for("bank", &app("a")).policies().is_empty());
    }

    #[test]
    fn a_policy_that_turns_invalid_keeps_its_last_good_version() {
        let index = Index::default();
        apply(&index, 1, &json!({}));
        apply(&index, 2, &json!({"samplng": {}}));
        assert_eq!(index.policy_for("shop", &app("a")).policies()[0].generation, 1);
        assert!(index.standings("shop")[0].problems.is_some());
    }

    #[test]
    fn sidecars_wake_for_edits_and_relabelling_but_not_for_status_or_new_pods() {
        let index = Index::default();
        let mut changes = index.subscribe("shop");
        let mut woke = || changes.borrow_and_update().has_changed();
        apply(&index, 1, &json!({}));
        assert!(woke());
        apply(&index, 1, &json!({}));
        index.set_pod("shop", "1", &app("a"));
        assert!(!woke());
        index.set_pod("shop", "1", &app("b"));
        assert!(woke());
        index.retain_policies(&HashSet::new());
        assert!(woke());
    }
}
