//! One checked TracePolicy or ClusterTracePolicy.

use serde::{Deserialize, Serialize};

use crate::error::{ValidationError, suggest};
use crate::floor::{Floor, PlainRelay};
use crate::kinds::{CLUSTER_KIND, KIND, title};
use crate::redaction::BUILT_IN_SCHEMAS;
use crate::retention::{RetentionSpec, Tier};
use crate::route::{Route, RouteInput};
use crate::selector::{Labels, PodLabels, Selector};
use crate::spec::{Redaction, TracePolicySpec};

/// No object in a cluster has this uid.
pub(crate) const UNINSTALL_FLOOR_UID: &str = "uninstalled";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    /// The namespace is empty for a ClusterTracePolicy, and in a file that names none.
    pub namespace: String,
    /// The uid is empty outside a cluster.
    pub uid: String,
    pub generation: i64,
    pub spec: TracePolicySpec,
    /// Only a ClusterTracePolicy has a floor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
}

/// How widely a policy selects. The policy with the least breadth sets a value, and the fields are compared in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Breadth {
    is_cluster_wide: bool,
    selects_all_pods: bool,
    selects_all_namespaces: bool,
}

impl Policy {
    /// Returns a nameless policy that sets nothing but these redaction schemas.
    pub fn redacting(schemas: impl Iterator<Item = String>) -> Self {
        let redaction = Redaction {
            schemas: schemas.map(Into::into).collect(),
            scan_every_call: None,
        };
        Self {
            name: String::new(),
            namespace: String::new(),
            uid: String::new(),
            generation: 1,
            spec: TracePolicySpec {
                redaction: Some(redaction),
                ..TracePolicySpec::default()
            },
            floor: None,
        }
    }

    /// Reads a manifest that is in the standard form, without validating it.
    pub fn unchecked(manifest: &serde_json::Value) -> Option<Self> {
        let metadata = &manifest["metadata"];
        let spec = &manifest["spec"];
        let floor = if manifest["kind"] == CLUSTER_KIND {
            Some(Floor::deserialize(spec).ok()?)
        } else {
            None
        };

        let text = |key: &str| metadata[key].as_str().unwrap_or_default().to_owned();
        Some(Self {
            name: text("name"),
            namespace: text("namespace"),
            uid: text("uid"),
            generation: metadata["generation"].as_i64()?,
            spec: TracePolicySpec::deserialize(spec).ok()?,
            floor,
        })
    }

    /// Returns the floor that the operator gives every pod as it is uninstalled.
    pub fn uninstall_floor() -> Self {
        let plain_relay = PlainRelay {
            reason: "Tracekeep has been uninstalled".into(),
        };
        Self {
            name: "uninstalled".into(),
            uid: UNINSTALL_FLOOR_UID.into(),
            floor: Some(Floor {
                plain_relay: Some(plain_relay),
                ..Floor::default()
            }),
            ..Self::redacting(std::iter::empty())
        }
    }

    pub fn is_cluster_wide(&self) -> bool {
        self.floor.is_some()
    }

    /// Returns how messages name the policy, such as `TracePolicy "checkout"`.
    pub fn title(&self) -> String {
        let kind = if self.is_cluster_wide() {
            CLUSTER_KIND
        } else {
            KIND
        };
        title(kind, &self.name)
    }

    /// Returns an error for each schema that the policy names and that is neither built in nor among `existing`.
    pub fn missing_schemas(&self, existing: &[&str]) -> Vec<ValidationError> {
        let built_in = BUILT_IN_SCHEMAS.iter().map(|(name, _)| *name);
        let known = built_in.chain(existing.iter().copied());

        let mut errors = Vec::new();
        for (index, name) in self.schema_names().enumerate() {
            if known.clone().any(|known| known == name) {
                continue;
            }
            let fix = suggest(name, known.clone());
            errors.push(ValidationError {
                manifest: self.title(),
                field: format!("spec.redaction.schemas[{index}]"),
                message: format!("no schema is named `{name}`; {fix}"),
            });
        }
        errors
    }

    pub fn schema_names(&self) -> impl Iterator<Item = &str> {
        self.spec
            .redaction
            .iter()
            .flat_map(|redaction| &redaction.schemas)
            .map(|name| &*name.0)
    }

    /// Returns whether the policy applies to the pod, by its namespace and its labels.
    pub fn governs(&self, pod: PodLabels<'_>) -> bool {
        let covers_namespace = if self.is_cluster_wide() {
            self.selects_namespace(pod.of_namespace)
        } else {
            self.namespace == pod.namespace
        };
        covers_namespace && self.selects(pod.own)
    }

    /// Returns whether the pod selector matches these labels. It does not look at namespaces.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec
            .selector
            .as_ref()
            .is_none_or(|selector| selector.selects(labels))
    }

    /// Returns whether a ClusterTracePolicy applies in a namespace with these labels.
    pub fn selects_namespace(&self, labels: &Labels) -> bool {
        self.namespace_selector()
            .is_none_or(|selector| selector.selects(labels))
    }

    pub fn namespace_selector(&self) -> Option<&Selector> {
        self.floor.as_ref()?.namespace_selector.as_ref()
    }

    /// Returns whether this is a floor that selects a pod with just the labels that `policy` asks for.
    pub fn is_floor_for(&self, policy: &Policy, namespace_labels: &Labels) -> bool {
        let no_labels = Labels::new();
        let selector = policy.spec.selector.as_ref();
        let pod_labels = selector.map_or(&no_labels, |selector| &selector.match_labels);
        self.is_cluster_wide()
            && self.selects_namespace(namespace_labels)
            && self.selects(pod_labels)
    }

    pub fn requires_injection(&self) -> bool {
        self.floor
            .as_ref()
            .is_some_and(|floor| floor.require_injection == Some(true))
    }

    /// Returns whether the call belongs to one of the routes with these names.
    pub fn routes_to(&self, names: &[String], call: &RouteInput<'_>) -> bool {
        self.route(call)
            .is_some_and(|route| names.contains(&route.name))
    }

    pub(crate) fn has_pod_selector(&self) -> bool {
        self.spec
            .selector
            .as_ref()
            .is_some_and(|selector| !selector.is_empty())
    }

    /// Returns whether the policy asks for the raw tier anywhere.
    pub(crate) fn requests_raw(&self) -> bool {
        let floor_minimum = self
            .floor
            .as_ref()
            .and_then(|floor| floor.minimum.as_ref()?.lifetime(Tier::Raw));
        let of_routes = self
            .spec
            .routes
            .iter()
            .filter_map(|route| route.retention.as_ref());
        floor_minimum.is_some()
            || of_routes
                .chain(&self.spec.retention)
                .any(RetentionSpec::requests_raw)
    }

    /// Returns `false` for a floor that does not mention the raw tier, which thereby forbids it.
    pub(crate) fn permits_raw(&self) -> bool {
        let Some(floor) = &self.floor else {
            return true;
        };
        let maximum = floor
            .maximum
            .as_ref()
            .and_then(|bounds| bounds.lifetime(Tier::Raw));
        maximum.is_some() || self.requests_raw()
    }

    /// Returns the first of the policy's own routes that matches the call.
    pub(crate) fn route(&self, call: &RouteInput<'_>) -> Option<&Route> {
        self.spec.routes.iter().find(|route| route.matches(call))
    }

    pub(crate) fn preset_routes(&self) -> impl Iterator<Item = &Route> {
        self.spec
            .high_risk
            .iter()
            .flat_map(|preset| -> &[Route] { preset.routes() })
    }

    pub(crate) fn breadth(&self) -> Breadth {
        Breadth {
            is_cluster_wide: self.is_cluster_wide(),
            selects_all_pods: !self.has_pod_selector(),
            selects_all_namespaces: self.namespace_selector().is_none_or(Selector::is_empty),
        }
    }
}
