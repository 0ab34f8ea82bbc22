//! Reads Kubernetes manifests: Tracekeep's custom resources, and the workloads that they would govern.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tracekeep_policy::{
    EffectivePolicy, Labels, Manifest, PodLabels, Policy, agent_sign, check_manifest,
    read_documents,
};
use tracekeep_service::files;
use walkdir::{DirEntry, WalkDir};

const DEFAULT_NAMESPACE: &str = "default";
/// The API server adds this label to every namespace.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";
const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const CAPTURE_ANNOTATION: &str = "tracekeep.dev/capture";
const OBJECT_LABELS: &str = "/metadata/labels";
const TEMPLATE_LABELS: &str = "/spec/template/metadata/labels";
/// Each entry is a kind of workload, and the JSON pointer to the labels of its pods.
const POD_LABELS: [(&str, &str); 8] = [
    ("Pod", OBJECT_LABELS),
    ("Deployment", TEMPLATE_LABELS),
    ("StatefulSet", TEMPLATE_LABELS),
    ("DaemonSet", TEMPLATE_LABELS),
    ("ReplicaSet", TEMPLATE_LABELS),
    ("Rollout", TEMPLATE_LABELS),
    ("Job", TEMPLATE_LABELS),
    ("CronJob", "/spec/jobTemplate/spec/template/metadata/labels"),
];

#[derive(Default)]
pub(crate) struct Manifests {
    /// The valid policies, schemas and price lists.
    pub(crate) resources: Vec<Manifest>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) invalid: Vec<InvalidManifest>,
    /// The labels of the namespaces whose own manifests were given.
    namespaces: BTreeMap<String, Labels>,
    namespace_annotations: BTreeMap<String, Labels>,
}

pub(crate) struct Workload {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pod_labels: Labels,
    pod_annotations: Labels,
    pub(crate) agent_sign: Option<String>,
}

pub(crate) struct InvalidManifest {
    pub(crate) file: String,
    pub(crate) message: String,
}

impl Manifests {
    /// Reads files, and the manifests in folders. As with kubectl, an object that names no namespace
    /// is in `default_namespace`.
    pub(crate) fn read(paths: &[PathBuf], default_namespace: Option<&str>) -> Result<Self> {
        let mut manifests = Self::default();
        for path in paths {
            // A path that the user named is read even if it is hidden or has another extension.
            let is_named = |entry: &DirEntry| entry.depth() == 0;
            let walk = WalkDir::new(path)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter();
            for entry in walk.filter_entry(|entry| is_named(entry) || !is_hidden(entry.path())) {
                let entry = entry.with_context(|| format!("cannot read {}", path.display()))?;
                let is_wanted = is_named(&entry) || has_manifest_extension(entry.path());
                if is_wanted && !entry.file_type().is_dir() {
                    manifests.add_file(entry.path(), default_namespace)?;
                }
            }
        }
        Ok(manifests)
    }

    fn add_file(&mut self, path: &Path, default_namespace: Option<&str>) -> Result<()> {
        let file = path.display().to_string();
        match read_documents(&files::read(path)?) {
            Ok(documents) => {
                for (document, may_be_ours) in documents {
                    let is_added = self.add_built_in(&document, default_namespace);
                    if !is_added && may_be_ours {
                        self.add_custom_resource(&file, document, default_namespace);
                    }
                }
            }
            Err(errors) => self.invalid.push(InvalidManifest {
                file,
                message: errors.to_string(),
            }),
        }
        Ok(())
    }

    /// Adds a workload or a namespace. Returns false if the object is of another kind.
    pub(crate) fn add_built_in(&mut self, object: &Value, default_namespace: Option<&str>) -> bool {
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        if object["kind"] == "Namespace" {
            self.namespace_annotations
                .insert(name.clone(), labels_at(object, "/metadata/annotations"));
            self.namespaces
                .insert(name, labels_at(object, OBJECT_LABELS));
            return true;
        }
        let Some((_, pointer)) = POD_LABELS.iter().find(|(kind, _)| object["kind"] == *kind) else {
            return false;
        };
        let pod_labels = labels_at(object, pointer);
        let spec = object.pointer(&pointer.replace("metadata/labels", "spec"));
        self.workloads.push(Workload {
            agent_sign: spec.and_then(|spec| agent_sign(&pod_labels, spec)),
            namespace: namespace_of(object, default_namespace),
            name,
            pod_labels,
            pod_annotations: labels_at(object, &pointer.replace("labels", "annotations")),
        });
        true
    }

    /// Validates and adds one of Tracekeep's own resources.
    pub(crate) fn add_custom_resource(
        &mut self,
        file: &str,
        mut object: Value,
        default_namespace: Option<&str>,
    ) {
        // A folder may hold other YAML, such as a chart's values, which has no version and no kind.
        let is_kubernetes_object = ["apiVersion", "kind", "Kind"]
            .iter()
            .any(|key| object.get(key).is_some());
        if !is_kubernetes_object {
            return;
        }
        let namespace = namespace_of(&object, default_namespace);
        match check_manifest(&mut object) {
            Ok(Manifest::Policy(mut policy)) if !policy.is_cluster_wide() => {
                policy.namespace = namespace;
                self.resources.push(Manifest::Policy(policy));
            }
            Ok(manifest) => self.resources.push(manifest),
            Err(errors) => self.invalid.push(InvalidManifest {
                file: file.to_owned(),
                message: errors.to_string(),
            }),
        }
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = &Policy> + Clone {
        self.resources.iter().filter_map(|manifest| match manifest {
            Manifest::Policy(policy) => Some(&**policy),
            _ => None,
        })
    }

    pub(crate) fn namespace_labels(&self, namespace: &str) -> Labels {
        let mut labels = self.namespaces.get(namespace).cloned().unwrap_or_default();
        labels.insert(NAMESPACE_NAME_LABEL.into(), namespace.into());
        labels
    }

    /// Returns whether an annotation asks for proxy mode, or Pod Security forbids the redirect's init container.
    pub(crate) fn may_get_proxy_mode(&self, workload: &Workload) -> bool {
        let of_namespace = self.namespace_annotations.get(&workload.namespace);
        let asked = std::iter::once(&workload.pod_annotations)
            .chain(of_namespace)
            .find_map(|annotations| annotations.get(CAPTURE_ANNOTATION));
        match asked {
            Some(mode) => mode.eq_ignore_ascii_case("proxy"),
            None => self
                .namespace_labels(&workload.namespace)
                .get(POD_SECURITY_LABEL)
                .is_some_and(|level| level != "privileged"),
        }
    }

    /// Calls `inspect` with the labels that selectors would see on the workload's pods.
    pub(crate) fn with_pod_labels<T>(
        &self,
        workload: &Workload,
        inspect: impl FnOnce(PodLabels<'_>) -> T,
    ) -> T {
        inspect(PodLabels {
            namespace: &workload.namespace,
            of_namespace: &self.namespace_labels(&workload.namespace),
            own: &workload.pod_labels,
        })
    }

    pub(crate) fn policy_for(&self, workload: &Workload) -> EffectivePolicy {
        self.with_pod_labels(workload, |pod| {
            let applies = |manifest: &&Manifest| match manifest {
                Manifest::Policy(policy) => policy.governs(pod),
                _ => true,
            };
            self.resources.iter().filter(applies).cloned().collect()
        })
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

fn namespace_of(object: &Value, default_namespace: Option<&str>) -> String {
    let named = object["metadata"]["namespace"].as_str();
    named
        .or(default_namespace)
        .unwrap_or(DEFAULT_NAMESPACE)
        .to_owned()
}

fn labels_at(object: &Value, pointer: &str) -> Labels {
    object
        .pointer(pointer)
        .and_then(|labels| serde_json::from_value(labels.clone()).ok())
        .unwrap_or_default()
}
