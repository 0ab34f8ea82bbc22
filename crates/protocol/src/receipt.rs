//! How a call that passes two sidecars, an agent's and a gateway's, is counted only by the first.
//!
//! The agent's sidecar leaves a receipt at the store before it forwards the call, and the gateway's
//! sidecar redeems it. Nothing in the call itself says that it has been counted, so no agent can forge that.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracekeep_policy::GatewayWorkload;

/// `POST` a [`Receipt`] with a sidecar's credential.
pub const PATH: &str = "/v1/receipts";
/// `POST` a [`QuestionHash`] with a gateway's credential, to learn whether there was a receipt for it.
pub const REDEEM_PATH: &str = "/v1/receipts/redeem";
/// A gateway passes a call on well within this time, unless it answers from its cache.
pub const LIFETIME: Duration = Duration::from_secs(60);

/// A hash of the user's question. It is too short for the question to be guessed from it.
pub type QuestionHash = u16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub gateway: GatewayWorkload,
    pub question_hash: QuestionHash,
}
