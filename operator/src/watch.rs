//! Keeps the index and the change tracker in step with the API server.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tracekeep_policy::{API_VERSION, Policy, agent_sign, check_manifest, check_policy};
use tracekeep_protocol::coverage::INSTALLATION;

use crate::changes::ChangeTracker;
use crate::coverage::ended_pods::EndedPodQueue;
use crate::crd;
use crate::index::Index;
use crate::index::policy::ObservedPolicy;
use crate::metrics::{ApiTask, OperatorMetrics};
use crate::names::{INJECTED_LABEL, OPERATOR};

/// Whole pods are large, so they are listed a few at a time.
const POD_PAGE_SIZE: u32 = 100;

/// What a watch reports.
enum WatchEvent<'a, K> {
    Applied(&'a K),
    Deleted(&'a K),
    /// A full listing has ended with these uids. Any other object was deleted while the watch was down.
    Listed(&'a HashSet<String>),
}

pub(crate) struct Watches {
    pub(crate) client: kube::Client,
    pub(crate) index: Arc<Index>,
    pub(crate) changes: Arc<ChangeTracker>,
    pub(crate) metrics: Arc<OperatorMetrics>,
}

impl Watches {
    /// Watches TracePolicies or ClusterTracePolicies.
    pub(crate) async fn policies(self, kind: &'static str) -> Result<()> {
        self.follow_custom_resource(kind, |event| match event {
            WatchEvent::Applied(policy) => {
                let observed = observe_policy(kind, policy);
                self.index
                    .set_policy(&namespace_of(policy), &policy.name_any(), observed);
            }
            WatchEvent::Deleted(policy) => self
                .index
                .remove_policy(&namespace_of(policy), &policy.name_any()),
            WatchEvent::Listed(uids) => self.index.retain_policies(kind, uids),
        })
        .await
    }

    /// Watches PriceLists or RedactionSchemas.
    pub(crate) async fn cluster_wide(self, kind: &'static str) -> Result<()> {
        self.follow_custom_resource(kind, |event| match event {
            WatchEvent::Applied(object) => match check_manifest(&mut manifest(kind, object)) {
                Ok(checked) => self.index.set_cluster_wide(kind, uid_of(object), checked),
                Err(errors) => tracing::warn!("any earlier version stays in force: {errors}"),
            },
            WatchEvent::Deleted(object) => self.index.remove_cluster_wide(kind, uid_of(object)),
            WatchEvent::Listed(uids) => self.index.retain_cluster_wide(kind, uids),
        })
        .await
    }

    /// Watches namespaces, whose labels decide which floors apply.
    pub(crate) async fn namespaces(self) -> Result<()> {
        let api = Api::<PartialObjectMeta<Namespace>>::all(self.client.clone());
        self.follow(
            watcher(api, watcher::Config::default()),
            |event| match event {
                WatchEvent::Applied(namespace) => self.index.set_namespace(&namespace.metadata),
                WatchEvent::Deleted(namespace) => {
                    self.index.remove_namespace(&namespace.name_any())
                }
                WatchEvent::Listed(uids) => self.index.retain_namespaces(uids),
            },
        )
        .await
    }

    /// Watches the metadata of every running pod, since a missing sidecar must show too.
    pub(crate) async fn pods(self) -> Result<()> {
        let api = Api::<PartialObjectMeta<Pod>>::all(self.client.clone());
        let running = watcher::Config::default().fields("status.phase=Running");
        self.follow(watcher(api, running), |event| match event {
            WatchEvent::Applied(pod) => self.index.set_pod(&pod.metadata),
            WatchEvent::Deleted(pod) => self.index.remove_pod(&namespace_of(pod), &uid_of(pod)),
            WatchEvent::Listed(uids) => self.index.retain_pods(uids),
        })
        .await
    }

    /// Watches the running pods that have no sidecar, for specs that look like an agent's.
    pub(crate) async fn likely_agents(self) -> Result<()> {
        let api =
            Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::erase::<Pod>(&()));
        let without_sidecar = watcher::Config::default()
            .labels(&format!("!{INJECTED_LABEL}"))
            .fields("status.phase=Running")
            .page_size(POD_PAGE_SIZE);
        self.follow(watcher(api, without_sidecar), |event| match event {
            WatchEvent::Applied(pod) => {
                let sign = agent_sign(pod.labels(), &pod.data["spec"]);
                self.index.set_agent_sign(uid_of(pod), sign);
            }
            WatchEvent::Deleted(pod) => self.index.set_agent_sign(uid_of(pod), None),
            WatchEvent::Listed(uids) => self.index.retain_agent_signs(uids),
        })
        .await
    }

    /// Watches the pods that had a sidecar and have ended. The kubelet ends a deleted pod before it
    /// goes, and the first listing has those that ended while no operator ran.
    pub(crate) async fn ended_pods(self, queue: Arc<EndedPodQueue>) -> Result<()> {
        let api = Api::<Pod>::all(self.client.clone());
        let ended = watcher::Config::default()
            .labels(INJECTED_LABEL)
            .fields("status.phase!=Pending,status.phase!=Running")
            .page_size(POD_PAGE_SIZE);
        self.follow(watcher(api, ended), |event| {
            if let WatchEvent::Applied(pod) = event {
                queue.record(pod);
            }
        })
        .await
    }

    /// Watches for an uninstall. A deploy tool deletes the operator's Service. A namespace's deletion
    /// ends its pods before anything else, so that is watched too. A watch that is open outlasts the
    /// operator's permissions.
    pub(crate) async fn installation(self, namespace: String) -> Result<()> {
        let named =
            |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
        let installed = Mutex::new(None);
        let lock_installed = || installed.lock().unwrap_or_else(PoisonError::into_inner);

        let resource = ApiResource::erase::<Service>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &namespace, &resource);
        let service = self.follow(watcher(api, named(OPERATOR)), |event| match event {
            WatchEvent::Applied(service) => {
                let without_spec = DynamicObject {
                    data: json!({}),
                    ..service.clone()
                };
                self.changes.record_apply(INSTALLATION, &without_spec);
                let created = service.creation_timestamp();
                self.index
                    .set_installed(created.map(|time| time.0.as_second()));
                *lock_installed() = Some(without_spec);
            }
            WatchEvent::Deleted(service) => {
                tracing::info!(
                    "the operator's Service is gone, so every sidecar is told only to relay"
                );
                self.changes.record_delete(INSTALLATION, service);
                self.index.set_uninstalled();
            }
            WatchEvent::Listed(uids) => self
                .changes
                .record_listing(INSTALLATION, uids.iter().cloned().collect()),
        });

        let api = Api::<PartialObjectMeta<Namespace>>::all(self.client.clone());
        let namespace = self.follow(watcher(api, named(&namespace)), |event| {
            if let WatchEvent::Applied(namespace) = event
                && namespace.metadata.deletion_timestamp.is_some()
            {
                if let Some(service) = lock_installed().take() {
                    tracing::info!(
                        "the operator's namespace is being deleted, so every sidecar is told only to relay"
                    );
                    self.changes.record_delete(INSTALLATION, &service);
                }
                self.index.set_namespace_deleted();
            }
        });
        tokio::try_join!(service, namespace)?;
        Ok(())
    }

    /// Follows one of our kinds, and also records each event for the audit log. The objects are read
    /// untyped, since one that failed to deserialise would stall a typed watch.
    async fn follow_custom_resource(
        &self,
        kind: &'static str,
        handle: impl Fn(WatchEvent<'_, DynamicObject>),
    ) -> Result<()> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &crd::resource(kind));
        self.follow(watcher(api, watcher::Config::default()), |event| {
            self.audit(kind, &event);
            handle(event);
        })
        .await
    }

    fn audit(&self, kind: &'static str, event: &WatchEvent<'_, DynamicObject>) {
        match event {
            WatchEvent::Applied(object) => {
                tracing::debug!(
                    kind,
                    namespace = object.namespace(),
                    name = object.name_any(),
                    generation = object.metadata.generation,
                    "saw an object"
                );
                self.changes.record_apply(kind, object);
            }
            WatchEvent::Deleted(object) => {
                tracing::debug!(
                    kind,
                    namespace = object.namespace(),
                    name = object.name_any(),
                    "saw a deletion"
                );
                self.changes.record_delete(kind, object);
            }
            WatchEvent::Listed(uids) => self
                .changes
                .record_listing(kind, uids.iter().cloned().collect()),
        }
    }

    async fn follow<K: Resource>(
        &self,
        events: impl Stream<Item = watcher::Result<Event<K>>>,
        handle: impl Fn(WatchEvent<'_, K>),
    ) -> Result<()> {
        let mut events = std::pin::pin!(events.default_backoff());
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    listed.extend(object.uid());
                    handle(WatchEvent::Applied(&object));
                }
                Ok(Event::InitDone) => {
                    let uids = std::mem::take(&mut listed);
                    handle(WatchEvent::Listed(&uids));
                }
                Ok(Event::Apply(object)) => handle(WatchEvent::Applied(&object)),
                Ok(Event::Delete(object)) => handle(WatchEvent::Deleted(&object)),
                Err(error) => self.metrics.record_api_error(ApiTask::Watch, &error),
            }
        }
        Ok(())
    }
}

fn observe_policy(kind: &str, object: &DynamicObject) -> ObservedPolicy {
    let checked = check_policy(&mut manifest(kind, object));
    let unchecked = match checked {
        Ok(_) => None,
        Err(_) => Policy::unchecked(&manifest(kind, object)),
    };
    ObservedPolicy {
        uid: uid_of(object),
        generation: object.metadata.generation.unwrap_or(1),
        checked,
        unchecked,
        status: serde_json::from_value(object.data["status"].clone()).unwrap_or_default(),
    }
}

fn manifest(kind: &str, object: &DynamicObject) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": object.metadata,
        "spec": object.data["spec"],
    })
}

fn namespace_of(object: &impl Resource) -> String {
    object.namespace().unwrap_or_default()
}

fn uid_of(object: &impl Resource) -> String {
    object.uid().unwrap_or_default()
}
