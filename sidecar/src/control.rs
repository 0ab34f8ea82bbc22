//! Follows the operator's stream of policy and credentials. While it is down, the last good policy stays in force.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::channel::Channel;
use tokio::sync::watch;
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::control::{self, Applied, StoreAccess, Update};
use tracekeep_service::files::{self, Readers};
use tracekeep_service::{Backoff, lines, tls};

use crate::metrics::Metrics;

const LAST_GOOD_FILE: &str = "policy.json";
const PING_INTERVAL: Duration = Duration::from_secs(15);

/// How to reach the operator.
#[derive(Clone, Debug)]
pub struct Operator {
    pub url: String,
    /// As PEM.
    pub ca: String,
    /// A pod-bound token, which the kubelet rotates.
    pub token_file: PathBuf,
}

/// The policy that an earlier run of this sidecar last received. It is newer than the one that the
/// webhook put into the pod.
pub(crate) fn last_good_policy(state_dir: &Path) -> Option<EffectivePolicy> {
    serde_json::from_str(&files::read(&state_dir.join(LAST_GOOD_FILE)).ok()?).ok()
}

pub(crate) struct Follower {
    pub(crate) operator: Operator,
    pub(crate) state_dir: PathBuf,
    pub(crate) policy: watch::Sender<Arc<EffectivePolicy>>,
    pub(crate) store: watch::Sender<Option<StoreAccess>>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Follower {
    pub(crate) async fn run(self) -> Result<()> {
        let client = tls::private_client(&self.operator.ca).context("the operator's CA is not usable")?;
        let client = client.connect_timeout(Duration::from_secs(2)).http2_keep_alive_interval(PING_INTERVAL).build()?;
        // Short, since a policy edit must not wait long behind an operator's restart.
        let mut backoff = Backoff::up_to(Duration::from_secs(2));
        loop {
            let ended = self.follow(&client, &mut backoff).await;
            self.metrics.policy_connected.set(0);
            if let (Err(error), true) = (ended, backoff.is_fresh()) {
                tracing::warn!("the policy stream is down; keeping the last good policy: {error:#}");
            }
            backoff.wait().await;
        }
    }

    async fn follow(&self, client: &reqwest::Client, backoff: &mut Backoff) -> Result<()> {
        let token = files::read(&self.operator.token_file)?;
        let (mut confirmations, body) = Channel::<Bytes>::new(1);
        let request = client.post(format!("{}{}", self.operator.url, control::PATH)).bearer_auth(token.trim());
        let response = request.body(reqwest::Body::wrap(body)).send().await?;
        if !response.status().is_success() {
            bail!("the operator answered {}: {}", response.status(), response.text().await?.trim());
        }
        let mut lines = lines(response.bytes_stream(), control::MAX_LINE_BYTES);
        while let Some(line) = lines.next().await {
            let Update { serial, policy, store } = serde_json::from_str(&line?).context("cannot read an update")?;
            self.apply(policy);
            self.store.send_replace(store);
            confirmations.send_data(control::line(&Applied { serial }).into()).await?;
            self.metrics.policy_connected.set(1);
            backoff.reset();
        }
        Ok(())
    }

    fn apply(&self, policy: EffectivePolicy) {
        if **self.policy.borrow() == policy {
            return;
        }
        tracing::info!(hash = policy.hash(), "enforcing a new policy");
        let saved = control::line(&policy);
        self.policy.send_replace(policy.into());
        if let Err(error) = files::write(&self.state_dir.join(LAST_GOOD_FILE), saved, Readers::Owner) {
            tracing::warn!("a restart would fall back to an older policy: {:#}", anyhow::Error::new(error));
        }
    }
}
