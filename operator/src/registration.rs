//! Tells the API server which CA signs the webhooks, and which namespaces a floor requires them for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tracekeep_policy::Selector;

use crate::Operator;
use crate::config::{Config, OPERATOR, REQUIRED};
use crate::index::CLUSTER;

/// A deploy tool may undo either at any time.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const DIGEST: &str = "tracekeep.dev/digest";
/// Most updates, such as a Job's removal of its finalizer, must go on while the operator is down.
const MAY_EVADE: &str = "request.operation == 'CREATE' || (has(request.subResource) && request.subResource == 'ephemeralcontainers') \
    || (has(object.spec.initContainers) && object.spec.initContainers.map(c, c.image) != oldObject.spec.initContainers.map(c, c.image))";

type Configurations = Api<MutatingWebhookConfiguration>;

pub(crate) async fn keep_current(operator: Arc<Operator>) -> Result<()> {
    let api = Configurations::all(operator.client.clone());
    operator.index.synced().await;
    let mut floors = operator.index.subscribe(CLUSTER);
    loop {
        operator.until_leader().await;
        let bundle = ByteString(operator.keys().ca.clone().into());
        let required = operator.index.requirements().into_iter().enumerate();
        let required =
            required.map(|(number, namespaces)| webhook(number, &namespaces, &operator.config, &bundle)).collect();
        for result in [set_bundle(&api, &bundle).await, set_required(&api, required).await] {
            _ = result.inspect_err(|error| operator.metrics.api_error("webhooks", error));
        }
        _ = tokio::time::timeout(CHECK_INTERVAL, floors.changed()).await;
    }
}

async fn set_bundle(api: &Configurations, bundle: &ByteString) -> kube::Result<()> {
    let webhooks = api.get(OPERATOR).await?.webhooks.unwrap_or_default();
    let stale = webhooks.iter().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(bundle));
    let patches: Vec<_> =
        stale.map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}})).collect();
    if !patches.is_empty() {
        api.patch(OPERATOR, &PatchParams::default(), &Patch::Strategic(json!({"webhooks": patches}))).await?;
    }
    Ok(())
}

async fn set_required(api: &Configurations, webhooks: Vec<Value>) -> kube::Result<()> {
    let (current, digest) =
        (api.get(REQUIRED).await?, blake3::hash(json!(webhooks).to_string().as_bytes()).to_string());
    if current.annotations().get(DIGEST) != Some(&digest)
        || current.webhooks.unwrap_or_default().len() != webhooks.len()
    {
        let patch = json!({"metadata": {"annotations": {DIGEST: digest}}, "webhooks": webhooks});
        api.patch(REQUIRED, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

/// It has no selector for pods, so no label keeps one away.
fn webhook(number: usize, namespaces: &Selector, config: &Config, bundle: &ByteString) -> Value {
    let not_exempt =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": config.exempt_namespaces()});
    let expressions: Vec<_> = namespaces.match_expressions.iter().map(|it| json!(it)).chain([not_exempt]).collect();
    json!({
        "name": format!("floor-{number}.inject.tracekeep.dev"),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "clientConfig": {"service": {"name": OPERATOR, "namespace": config.namespace, "path": "/pods"}, "caBundle": bundle},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods", "pods/ephemeralcontainers"], "operations": ["CREATE", "UPDATE"]}],
        "matchConditions": [{"name": "may-evade", "expression": MAY_EVADE}],
        "namespaceSelector": {"matchLabels": namespaces.match_labels, "matchExpressions": expressions},
    })
}
