//! The sidecar's client for the store, which everything that talks to the store shares.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, RequestBuilder};
use tokio::sync::watch;
use tracekeep_protocol::access::WORKLOAD_HEADER;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::credential::{Identity, read_credential};
use tracekeep_service::tls;

use crate::own_sockets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct StoreClient {
    access: watch::Receiver<Option<StoreAccess>>,
    /// The agent's name, percent-encoded. The store reads it only if the token names no workload.
    workload: Arc<str>,
    cached: Arc<Mutex<Option<CachedClient>>>,
}

/// An HTTP client, which is reused until the store's URL or CA changes.
struct CachedClient {
    url: String,
    ca: String,
    client: Client,
}

impl StoreClient {
    pub(crate) fn new(access: watch::Receiver<Option<StoreAccess>>, agent: &str) -> Self {
        let workload = utf8_percent_encode(agent, NON_ALPHANUMERIC).to_string();
        Self {
            access,
            workload: workload.into(),
            cached: Arc::default(),
        }
    }

    /// Returns who the credential says that this sidecar is. A token says nothing.
    pub(crate) fn identity(&self) -> Option<Identity> {
        let access = self.access.borrow();
        let (identity, _) = read_credential(&access.as_ref()?.token, UNIX_EPOCH).ok()?;
        Some(identity)
    }

    /// Starts a request with the current credential. Waits until there is one.
    pub(crate) async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let access = self.wait_for_access().await?;
        let request = self
            .client_for(&access)?
            .request(method, format!("{}{path}", access.url))
            .bearer_auth(&access.token)
            .header(WORKLOAD_HEADER, &*self.workload);
        Ok(request)
    }

    async fn wait_for_access(&self) -> Result<StoreAccess> {
        let mut updates = self.access.clone();
        let access = updates.wait_for(Option::is_some).await?.clone();
        Ok(access.expect("it was waited for"))
    }

    fn client_for(&self, access: &StoreAccess) -> Result<Client> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = &*cached
            && cached.url == access.url
            && cached.ca == access.ca
        {
            return Ok(cached.client.clone());
        }

        let client = own_sockets::track_client(tls::private_client(&access.ca)?, &access.url)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .build()?;
        *cached = Some(CachedClient {
            url: access.url.clone(),
            ca: access.ca.clone(),
            client: client.clone(),
        });
        Ok(client)
    }
}
