//! The operator's own requests to the store.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tracekeep_protocol::control::StoreAccess;
use tracekeep_protocol::credential::{Identity, Issuer};
use tracekeep_service::tls;

/// Long enough to ride out an operator's outage, short enough to be of little use if stolen.
const CREDENTIAL_LIFETIME: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Store {
    url: String,
    ca: String,
    cluster: String,
    issuer: Issuer,
    client: reqwest::Client,
}

impl Store {
    pub(crate) fn new(url: String, ca: &str, cluster: &str, issuer: Issuer) -> Result<Self> {
        let client = tls::private_client(ca)?.timeout(TIMEOUT).build()?;
        Ok(Self { url, ca: ca.to_owned(), cluster: cluster.to_owned(), issuer, client })
    }

    pub(crate) fn access_for(&self, identity: Identity) -> StoreAccess {
        let token = self.issuer.issue(identity, SystemTime::now() + CREDENTIAL_LIFETIME);
        StoreAccess { url: self.url.clone(), ca: self.ca.clone(), token }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let StoreAccess { url, token, .. } = self.access_for(Identity::operator(&self.cluster));
        Ok(self.client.get(url + path).bearer_auth(token).send().await?.error_for_status()?.json().await?)
    }
}
