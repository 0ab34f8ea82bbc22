//! Sends batches to the store, leaving out the messages that it already has.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http::Method;
use lru::LruCache;
use prost::Message as _;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::ingest::{self, Ack, Batch, MessageId, NamespaceKey};
use tracekeep_service::files::{self, Readers};
use tracekeep_service::{Backoff, tls};

use super::sender::{DeliveryError, Destination};

const REMEMBERED_MESSAGES: NonZeroUsize = NonZeroUsize::new(30_000).unwrap();
const KEY_FILE: &str = "key.json";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct StoreClient {
    access: watch::Receiver<Option<StoreAccess>>,
    /// With the CA that it trusts.
    client: Option<(String, reqwest::Client)>,
    /// Until when the store keeps each message that it has acknowledged.
    stored: LruCache<MessageId, u32>,
}

impl StoreClient {
    pub(crate) fn new(access: watch::Receiver<Option<StoreAccess>>) -> Self {
        Self { access, client: None, stored: LruCache::sparse(REMEMBERED_MESSAGES) }
    }

    async fn post(&mut self, batch: &Batch) -> Result<Ack, DeliveryError> {
        self.ask(Method::POST, ingest::PATH, batch.compress()?).await
    }

    async fn ask<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, DeliveryError> {
        let access = self.access.wait_for(Option::is_some).await?.clone().expect("it was waited for");
        let client = match self.client.take().filter(|(ca, _)| *ca == access.ca) {
            Some((_, client)) => client,
            None => {
                tls::private_client(&access.ca)?.connect_timeout(Duration::from_secs(2)).timeout(TIMEOUT).build()?
            }
        };
        let request = client.request(method, format!("{}{path}", access.url)).bearer_auth(&access.token);
        self.client = Some((access.ca, client));
        Ok(DeliveryError::check(request.body(body).send().await?).await?.json().await?)
    }
}

/// The namespace's key as an earlier run of this sidecar fetched it.
pub(crate) fn kept_key(state_dir: &Path) -> Option<NamespaceKey> {
    serde_json::from_str(&files::read(&state_dir.join(KEY_FILE)).ok()?).ok()
}

/// Asks until the store has given the namespace's key.
pub(crate) async fn fetch_key(mut store: StoreClient, state_dir: &Path) -> NamespaceKey {
    let mut backoff = Backoff::up_to(Duration::from_secs(4));
    loop {
        if let Ok(key) = store.ask::<NamespaceKey>(Method::GET, ingest::KEY_PATH, Vec::new()).await {
            // Without the file, a restart only has to ask again.
            _ = files::write(&state_dir.join(KEY_FILE), serde_json::json!(key).to_string(), Readers::Owner);
            return key;
        }
        backoff.wait().await;
    }
}

impl Destination for StoreClient {
    async fn deliver(&mut self, spooled: Bytes) -> Result<(), DeliveryError> {
        let mut batch = Batch::decode(spooled).map_err(DeliveryError::rejected)?;
        let needs = batch.needs();
        let is_stored = |message: &mut ingest::Message| {
            let id = MessageId::try_from(&*message.id).unwrap_or_default();
            self.stored.get(&id) >= needs.get(&id)
        };
        let mut left_out: Vec<_> = batch.messages.extract_if(.., is_stored).collect();
        if !self.post(&batch).await?.missing.is_empty() {
            // The store has lost or erased something, so our memory of it is worth nothing.
            self.stored.clear();
            batch.messages.append(&mut left_out);
            if !self.post(&batch).await?.missing.is_empty() {
                return Err(DeliveryError::Rejected(anyhow!("the batch refers to messages that it does not hold")));
            }
        }
        for (id, until) in needs {
            let known = self.stored.get_or_insert_mut(id, || until);
            *known = until.max(*known);
        }
        Ok(())
    }
}
