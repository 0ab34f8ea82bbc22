//! Holds the receipts of counted calls until their gateways redeem them.

use sqlx::{AnyPool, Result, query};
use tracekeep_protocol::credential::Identity;
use tracekeep_protocol::receipt::{LIFETIME, QuestionHash, Receipt};

/// Another replica may redeem the same receipt first, and another is then tried.
const MAX_ATTEMPTS: usize = 16;

pub(super) async fn insert(
    state: &AnyPool,
    sender: &Identity,
    receipt: &Receipt,
    now: i64,
) -> Result<()> {
    query("INSERT INTO receipts VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING")
        .bind(receipt.id.to_string())
        .bind(&sender.cluster)
        .bind(&receipt.gateway.namespace)
        .bind(&receipt.gateway.workload)
        .bind(i64::from(receipt.question_hash))
        .bind(now + LIFETIME.as_secs() as i64)
        .execute(state)
        .await?;
    Ok(())
}

/// Returns whether the gateway had a receipt, which is then gone.
pub(super) async fn redeem(
    state: &AnyPool,
    gateway: &Identity,
    question_hash: QuestionHash,
    now: i64,
) -> Result<bool> {
    for _ in 0..MAX_ATTEMPTS {
        let found: Option<String> = sqlx::query_scalar(include_str!("receipts/any_match.sql"))
            .bind(i64::from(question_hash))
            .bind(now)
            .bind(&gateway.cluster)
            .bind(&gateway.namespace)
            .bind(&gateway.workload)
            .fetch_optional(state)
            .await?;
        let Some(id) = found else {
            break;
        };
        if delete(state, &id).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns whether the receipt was still there.
pub(super) async fn delete(state: &AnyPool, id: &str) -> Result<bool> {
    let deleted = query("DELETE FROM receipts WHERE id = $1")
        .bind(id)
        .execute(state)
        .await?;
    Ok(deleted.rows_affected() > 0)
}

pub(super) async fn delete_expired(state: &AnyPool, now: i64) -> Result<()> {
    query("DELETE FROM receipts WHERE expires_at <= $1")
        .bind(now)
        .execute(state)
        .await?;
    Ok(())
}
