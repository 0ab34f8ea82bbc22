//! What sidecars call, each with its signed credential.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::body::{Body, to_bytes};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use tracekeep_protocol::budget::{Answer, MAX_SYNC_BYTES, SYNC_PATH, Sync};
use tracekeep_protocol::credential::Identity;
use tracekeep_protocol::ingest::{self, Ack, Batch, MAX_BATCH_BYTES, NamespaceKey};
use tracekeep_protocol::recall::{self, Listener};

use super::error::ApiError;
use super::{Api, Shared};
use crate::recall::Holder;

/// The bytes of batches that may be in progress at once. Beyond that, sidecars wait with their spools.
pub(super) const INGEST_ROOM: usize = 2 * MAX_BATCH_BYTES;
/// Roughly how much larger a batch is as rows than on the wire.
const EXPANSION: usize = 16;
const INGEST_TIMEOUT: Duration = Duration::from_secs(50);
/// After this long a listener has to show its credential again.
const LISTENING_TIME: Duration = Duration::from_secs(600);

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(ingest::PATH, post(ingest))
        .route(ingest::KEY_PATH, get(key))
        .route(recall::PATH, get(recalls))
        .route(SYNC_PATH, post(leases).layer(DefaultBodyLimit::max(MAX_SYNC_BYTES)))
}

async fn key(State(api): Shared, headers: HeaderMap) -> Result<Json<NamespaceKey>, ApiError> {
    Ok(Json(NamespaceKey::derive(1, &api.secrets.pseudonyms, &api.sender(&headers)?.namespace)))
}

async fn ingest(State(api): Shared, headers: HeaderMap, body: Body) -> Result<Json<Ack>, ApiError> {
    let arrived = Instant::now();
    let written =
        tokio::time::timeout(INGEST_TIMEOUT, write(&api, &headers, body)).await.unwrap_or(Err(ApiError::Busy));
    let result = match &written {
        Ok(ack) if ack.missing.is_empty() => "written",
        Ok(_) => "missing_messages",
        Err(error) => error.label(),
    };
    api.recalls.news.notify_one();
    api.metrics.batches.get_or_create(&[("result", result)]).inc();
    api.metrics.ingest_seconds.observe(arrived.elapsed().as_secs_f64());
    written.map(Json)
}

async fn write(api: &Api, headers: &HeaderMap, body: Body) -> Result<Ack, ApiError> {
    let sender = api.sender(headers)?;
    let size = axum::body::HttpBody::size_hint(&body).exact().map_or(MAX_BATCH_BYTES, |size| size as usize);
    if size > MAX_BATCH_BYTES {
        return Err(ingest::DecodeError::TooLarge.into());
    }
    let _room =
        api.ingest_room.0.acquire_many(INGEST_ROOM.min(size * EXPANSION) as u32).await.map_err(|_| ApiError::Busy)?;
    let compressed = to_bytes(body, size).await.map_err(|_| ApiError::Interrupted)?;
    let batch = tokio::task::spawn_blocking(move || Batch::decompress(&compressed))
        .await
        .map_err(|_| ApiError::Interrupted)??;
    Ok(crate::ingest::write(&api.database, &api.metrics, &sender, batch).await?)
}

async fn leases(State(api): Shared, headers: HeaderMap, Json(sync): Json<Sync>) -> Result<Json<Answer>, ApiError> {
    let sender = api.sender(&headers)?;
    // A sidecar that gives up must not cut the transaction, or the timing of it, short.
    let synced = tokio::spawn(async move { api.ledger.sync(&sender, &sync, SystemTime::now()).await });
    Ok(Json(synced.await.map_err(|_| ApiError::Interrupted)??))
}

async fn recalls(State(api): Shared, headers: HeaderMap, Query(listener): Query<Listener>) -> Result<Body, ApiError> {
    let Identity { cluster, namespace, pod, .. } = api.sender(&headers)?;
    let holder = Holder { cluster, namespace, pod, run: listener.run };
    let lines = api.recalls.mail.listen(holder, Duration::from_secs(listener.missed));
    let over = tokio::time::timeout(LISTENING_TIME, api.stop.clone().cancelled_owned());
    Ok(Body::from_stream(lines.take_until(over).map(Ok::<_, Infallible>)))
}
