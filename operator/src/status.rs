//! Writes each policy's status when it changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Resource};
use serde_json::json;
use tracekeep_policy::{CLUSTER_KIND, Condition, KIND, Problems, TracePolicyStatus};

use crate::index::{CLUSTER, Standing};
use crate::{Operator, budgets, crd, events};

/// However many pods come and go, a policy's status is written at most this often.
const PAUSE: Duration = Duration::from_millis(500);
/// After a start, sidecars need this long to reconnect. Until then every count would read zero.
const RECONNECT_TIME: Duration = Duration::from_secs(3);

const NO_PODS: &str = "No running pod with a sidecar is selected. A pod gets one if it, or its namespace, has the label \
                       tracekeep.dev/inject=enabled when the pod is created.";

pub(crate) async fn write_changes(operator: Arc<Operator>) -> Result<()> {
    operator.index.synced().await;
    tokio::time::sleep(RECONNECT_TIME).await;
    loop {
        for namespace in operator.index.take_stale().await {
            for standing in operator.index.standings(&namespace) {
                if let Err(error) = write(&operator, &namespace, &standing).await {
                    operator.metrics.api_error("status", &error);
                    operator.index.mark_stale(&namespace);
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn write(operator: &Operator, namespace: &str, standing: &Standing) -> kube::Result<()> {
    let status = status(standing, Timestamp::now());
    if status == standing.written {
        return Ok(());
    }
    let (client, kind) =
        (operator.client.clone(), crd::resource(if namespace == CLUSTER { CLUSTER_KIND } else { KIND }));
    let api = match namespace {
        CLUSTER => Api::<DynamicObject>::all_with(client, &kind),
        _ => Api::namespaced_with(client, namespace, &kind),
    };
    let patch = Patch::Merge(json!({"status": status}));
    let about = api.patch_status(&standing.name, &PatchParams::default(), &patch).await?.object_ref(&kind);
    operator.index.note_written(namespace, &standing.name, status.clone());
    for notice in budgets::notices(&standing.written.budgets, &status.budgets) {
        events::publish(operator, &about, notice).await;
    }
    Ok(())
}

fn status(
    Standing { generation, problems, missing_schemas, selected, enforcing, written, budgets, .. }: &Standing,
    now: Timestamp,
) -> TracePolicyStatus {
    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let unchanged = written.conditions.iter().find(|before| before.kind == kind && before.status == status);
        Condition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: *generation,
            last_transition_time: unchanged
                .map_or_else(|| format!("{now:.0}"), |before| before.last_transition_time.clone()),
        }
    };
    let accepted = match problems {
        None if !missing_schemas.is_empty() => {
            let message =
                format!("{}\nUntil it exists, the selected pods keep no text.", Problems(missing_schemas.clone()));
            condition("Accepted", false, "SchemaNotFound", message)
        }
        None => condition("Accepted", true, "Accepted", "The policy is valid.".to_owned()),
        Some(problems) => {
            condition("Accepted", false, "Invalid", format!("{problems}\nAny earlier valid generation stays in force."))
        }
    };
    let count = format!("{enforcing} of {selected} selected pods enforce generation {generation}.");
    let enforced = match (selected, enforcing == selected) {
        (0, _) => condition("Enforced", false, "NoPods", NO_PODS.to_owned()),
        (_, true) => condition("Enforced", true, "Enforced", count),
        (_, false) => condition("Enforced", false, "Pending", count),
    };
    let budgets: Vec<_> = match budgets {
        Some(budgets) => budgets.iter().map(|(budget, spent)| budgets::status(budget, spent.as_ref())).collect(),
        None => written.budgets.clone(),
    };
    TracePolicyStatus {
        budget_used: budgets.iter().map(|budget| budget.percent).max().map(|percent| format!("{percent}%")),
        budgets,
        observed_generation: *generation,
        selected_pods: *selected,
        enforcing_pods: *enforcing,
        conditions: vec![accepted, enforced],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_keeps_its_time_until_it_flips() {
        let standing = |enforcing, written| Standing {
            name: "p".into(),
            generation: 2,
            problems: None,
            missing_schemas: Vec::new(),
            budgets: None,
            selected: 3,
            enforcing,
            written,
        };
        let at = |second| Timestamp::from_second(second).unwrap();
        let pending = status(&standing(1, TracePolicyStatus::default()), at(0));
        assert_eq!(status(&standing(1, pending.clone()), at(60)), pending);
        let [accepted, enforced] = &status(&standing(3, pending), at(60)).conditions[..] else { panic!() };
        assert_eq!(
            (&*accepted.last_transition_time, &*enforced.last_transition_time),
            ("1970-01-01T00:00:00Z", "1970-01-01T00:01:00Z")
        );
        assert_eq!((&*enforced.status, &*enforced.message), ("True", "3 of 3 selected pods enforce generation 2."));
    }
}
