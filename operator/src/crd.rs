//! The TracePolicy CRD, generated from the policy types.

use anyhow::Result;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use tracekeep_policy::{GROUP, KIND, TracePolicySpec, TracePolicyStatus, VERSION, schema_of};

const PLURAL: &str = "tracepolicies";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub(crate) fn resource() -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, KIND), PLURAL)
}

pub(crate) fn yaml() -> Result<String> {
    let mut spec = schema_of::<TracePolicySpec>();
    let description = spec["description"].clone();
    keep_unknown_fields(&mut spec);
    let condition = |kind: &str| json!({"name": kind, "type": "string", "jsonPath": format!(".status.conditions[?(@.type==\"{kind}\")].status")});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        // Deleting a CRD deletes every policy, so `helm uninstall` leaves it.
        "metadata": {"name": format!("{PLURAL}.{GROUP}"), "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.to_lowercase(), "shortNames": ["tp"], "categories": ["tracekeep"]},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    condition("Accepted"),
                    {"name": "Enforcing", "type": "integer", "jsonPath": ".status.enforcingPods"},
                    {"name": "Pods", "type": "integer", "jsonPath": ".status.selectedPods"},
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": description,
                    PRESERVE: true,
                    "properties": {"spec": spec, "status": schema_of::<TracePolicyStatus>()},
                }},
            }],
        },
    });
    Ok(format!("# Generated from crates/policy by `make crds`.\n{}", serde_saphyr::to_string(&crd)?))
}

/// The API server would drop a mistyped field, or refuse it without a hint. Kept, it reaches the
/// webhook, which refuses it in the same words as `tracekeep policy check`.
fn keep_unknown_fields(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        keep_unknown_fields(items);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(keep_unknown_fields);
        schema[PRESERVE] = true.into();
    }
}
