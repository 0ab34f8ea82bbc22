//! Sends batches to the store, leaving out the messages that it already has.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use lru::LruCache;
use prost::Message as _;
use tokio::sync::watch;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::ingest::{self, Ack, Batch, MessageId};
use tracekeep_service::tls;

use super::sender::{DeliveryError, Destination};

const REMEMBERED_MESSAGES: NonZeroUsize = NonZeroUsize::new(30_000).unwrap();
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
        let access = self.access.wait_for(Option::is_some).await?.clone().expect("it was waited for");
        let client = match self.client.take().filter(|(ca, _)| *ca == access.ca) {
            Some((_, client)) => client,
            None => {
                tls::private_client(&access.ca)?.connect_timeout(Duration::from_secs(2)).timeout(TIMEOUT).build()?
            }
        };
        let request = client.post(format!("{}{}", access.url, ingest::PATH)).bearer_auth(&access.token);
        self.client = Some((access.ca, client));
        Ok(DeliveryError::check(request.body(batch.compress()?).send().await?).await?.json().await?)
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
