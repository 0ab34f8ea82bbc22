//! The installation's CA and credential key. The operator makes them once and keeps them in a
//! Secret, so the chart needs no cert-manager and renders the same every time.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::json;
use tracekeep_protocol::credential::{Issuer, random_token};
use tracekeep_protocol::store_secret;
use tracekeep_service::Backoff;
use tracekeep_service::pki::{AUTHORITY_LIFETIME, Authority, Certified};

use crate::{Config, Operator};

const AUTHORITY: &str = "authority.pem";
const CREDENTIAL_KEY: &str = "credential.key";

pub(crate) struct Keys {
    authority: Authority,
}

impl Keys {
    /// Reads or makes the keys, and gives the store its certificate.
    pub(crate) async fn establish(client: &Client, config: &Config) -> Result<(Self, Issuer)> {
        let secrets = Api::<Secret>::namespaced(client.clone(), &config.namespace);
        let fresh =
            [(AUTHORITY, Authority::generate("Tracekeep CA")?.to_pem()), (CREDENTIAL_KEY, Issuer::generate_key())];
        let own = create_or_get(&secrets, secret(&config.operator, fresh)).await?;
        let read = |key: &str| text(&own, key).with_context(|| format!("the Secret {} has no {key}", config.operator));
        let (keys, issuer) =
            (Self { authority: Authority::from_pem(read(AUTHORITY)?)? }, Issuer::new(read(CREDENTIAL_KEY)?)?);
        if let Some(store) = &config.store {
            // The loopback names are for the CLI, inside the store's pod or through a port-forward.
            let Certified { certificate, key } =
                keys.certificate_for(&[config.host_of(store), "localhost".into(), "127.0.0.1".into()])?;
            let wanted = secret(
                store,
                [
                    (store_secret::CERTIFICATE, certificate),
                    (store_secret::KEY, key),
                    (store_secret::CA, keys.ca().to_owned()),
                    (store_secret::CREDENTIAL_KEY, issuer.public_key()),
                    (store_secret::MASTER_KEY, random_token()),
                    (store_secret::METRICS_TOKEN, random_token()),
                ],
            );
            let current = create_or_get(&secrets, wanted.clone()).await?;
            if text(&current, store_secret::CA) != Some(keys.ca()) {
                // All that the store holds depends on its master key, which may also have been put here for a restore.
                let master = current.data.iter().flatten().filter(|(key, _)| *key == store_secret::MASTER_KEY);
                let data = wanted
                    .data
                    .into_iter()
                    .flatten()
                    .chain(master.map(|(key, value)| (key.clone(), value.clone())))
                    .collect();
                secrets.replace(store, &PostParams::default(), &Secret { data: Some(data), ..current }).await?;
            }
        }
        Ok((keys, issuer))
    }

    pub(crate) fn ca(&self) -> &str {
        self.authority.certificate()
    }

    pub(crate) fn certificate_for(&self, names: &[String]) -> Result<Certified> {
        Ok(self.authority.issue(names, AUTHORITY_LIFETIME)?)
    }
}

fn secret<const N: usize>(name: &str, entries: [(&str, String); N]) -> Secret {
    let labels = BTreeMap::from([("app.kubernetes.io/managed-by".to_owned(), "tracekeep-operator".to_owned())]);
    Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() },
        data: Some(entries.map(|(key, value)| (key.to_owned(), ByteString(value.into()))).into()),
        ..Secret::default()
    }
}

fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    std::str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// Of two operators that start at once, one creates the Secret and both then use it.
async fn create_or_get(secrets: &Api<Secret>, secret: Secret) -> Result<Secret> {
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    match secrets.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.code == 409 => secrets.get(name).await,
        created => created,
    }
    .with_context(|| format!("cannot create or read the Secret {name}"))
}

/// Tells the API server which CA signs the webhooks, and again whenever a deploy tool resets that.
pub(crate) async fn keep_bundle_current(operator: Arc<Operator>) -> Result<()> {
    let api = Api::<MutatingWebhookConfiguration>::all(operator.client.clone());
    let (name, bundle) = (&operator.config.operator, ByteString(operator.keys.ca().into()));
    let ours = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut seen = std::pin::pin!(watcher(api.clone(), ours).default_backoff().applied_objects());
    while let Some(configuration) = seen.next().await {
        let webhooks = configuration
            .inspect_err(|error| operator.metrics.api_error("ca_bundle", error))
            .ok()
            .and_then(|found| found.webhooks);
        let stale =
            webhooks.iter().flatten().filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle));
        let patches: Vec<_> =
            stale.map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}})).collect();
        let (patch, mut backoff) =
            (Patch::Strategic(json!({"webhooks": patches})), Backoff::up_to(std::time::Duration::from_secs(10)));
        while !patches.is_empty()
            && let Err(error) = api.patch(name, &PatchParams::default(), &patch).await
        {
            operator.metrics.api_error("ca_bundle", &error);
            backoff.wait().await;
        }
    }
    Ok(())
}
