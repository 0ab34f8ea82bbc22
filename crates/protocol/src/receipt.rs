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
/// `POST` a [`ReceiptId`] when the call has ended, in case the gateway never passed it on.
pub const WITHDRAW_PATH: &str = "/v1/receipts/withdraw";
/// A gateway passes a call on well within this time.
pub const LIFETIME: Duration = Duration::from_secs(60);

/// A hash of the user's question. It is too short for the question to be guessed from it.
pub type QuestionHash = u16;
pub type ReceiptId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// This is random, so that only the sidecar that left the receipt can withdraw it.
    pub id: ReceiptId,
    pub gateway: GatewayWorkload,
    pub question_hash: QuestionHash,
}
