use serde_json::{Value, json};
use tracekeep_policy::{API_VERSION, KIND, check_policy};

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
    index.retain_policies(KIND, &HashSet::new());
    assert!(woke());
}

#[test]
fn a_floor_follows_the_labels_of_namespaces() {
    let (index, spec) = (Index::default(), json!({"namespaceSelector": {"matchLabels": {"app": "a"}}}));
    let checked = check_policy(
        &mut json!({"apiVersion": API_VERSION, "kind": CLUSTER_KIND, "metadata": {"name": "f"}, "spec": spec}),
    );
    let mut changes = index.subscribe("shop");
    index.set_policy(
        CLUSTER,
        "f",
        Observed { uid: "u".into(), generation: 1, checked, status: TracePolicyStatus::default() },
    );
    index.set_pod("shop", "1", &app("x"));
    for (label, governed) in [("b", 0), ("a", 1)] {
        assert!(changes.borrow_and_update().has_changed());
        index.set_namespace(&ObjectMeta {
            name: Some("shop".into()),
            labels: Some(app(label)),
            ..ObjectMeta::default()
        });
        assert_eq!(index.policy_for("shop", &app("x")).policies().len(), governed);
        assert_eq!(index.standings(CLUSTER)[0].selected, governed as u32);
    }
}
