//! The HTTP API. Sidecars write with a signed credential; everything else needs the reader's token.

mod error;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::body::{Body, to_bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::HeaderMap;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tracekeep_protocol::credential::{Identity, Verifier};
use tracekeep_protocol::ingest::{self, Ack, Batch, MAX_BATCH_BYTES, NamespaceKey};
use tracekeep_protocol::query::{SQL_PATH, SqlFormat, SqlQuery, TRACES_PATH, Trace, TraceFilter, TraceList};
use tracekeep_service::bearer_token;

use self::error::ApiError;
use crate::database::Database;
use crate::identity::Secrets;
use crate::metrics::Metrics;
use crate::query;

/// The bytes of batches that may be in progress at once. Beyond that, sidecars wait with their spools.
const INGEST_ROOM: usize = 2 * MAX_BATCH_BYTES;
/// Roughly how much larger a batch is as rows than on the wire.
const EXPANSION: usize = 16;
const INGEST_TIMEOUT: Duration = Duration::from_secs(50);

struct Api {
    database: Database,
    verifier: Verifier,
    secrets: Secrets,
    metrics: Metrics,
    ingest_room: Semaphore,
}

impl Api {
    fn sender(&self, headers: &HeaderMap) -> Result<Identity, ApiError> {
        Ok(self.verifier.verify(bearer_token(headers).ok_or(ApiError::NoToken)?, SystemTime::now())?)
    }
}

type Shared = State<Arc<Api>>;

pub(crate) fn router(database: Database, verifier: Verifier, secrets: Secrets, metrics: Metrics) -> Router {
    let api = Arc::new(Api { database, verifier, secrets, metrics, ingest_room: Semaphore::new(INGEST_ROOM) });
    Router::new()
        .route(TRACES_PATH, get(traces))
        .route(&format!("{TRACES_PATH}/{{id}}"), get(trace))
        .route(SQL_PATH, post(sql))
        .route_layer(middleware::from_fn_with_state(api.clone(), readers_only))
        .route(ingest::PATH, post(ingest))
        .route(ingest::KEY_PATH, get(key))
        .with_state(api)
}

async fn readers_only(State(api): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let given = bearer_token(request.headers()).ok_or(ApiError::NoToken)?;
    if given.as_bytes().ct_eq(api.secrets.reader_token.as_bytes()).into() {
        Ok(next.run(request).await)
    } else {
        Err(ApiError::WrongToken)
    }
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
        api.ingest_room.acquire_many(INGEST_ROOM.min(size * EXPANSION) as u32).await.map_err(|_| ApiError::Busy)?;
    let compressed = to_bytes(body, size).await.map_err(|_| ApiError::Interrupted)?;
    let batch = tokio::task::spawn_blocking(move || Batch::decompress(&compressed))
        .await
        .map_err(|_| ApiError::Interrupted)??;
    Ok(crate::ingest::write(&api.database, &api.metrics, &sender, batch).await?)
}

async fn traces(State(api): Shared, Query(filter): Query<TraceFilter>) -> Result<Json<TraceList>, ApiError> {
    Ok(Json(query::traces(&api.database, &filter).await?))
}

async fn trace(State(api): Shared, Path(id): Path<String>) -> Result<Json<Trace>, ApiError> {
    Ok(Json(query::trace(&api.database, &id).await?))
}

/// Streams the result. An error after its first bytes breaks the response off, so that part of a
/// result never passes for all of it.
async fn sql(State(api): Shared, Json(SqlQuery { sql, format }): Json<SqlQuery>) -> Result<Body, ApiError> {
    let format = match format {
        SqlFormat::Cells => "JSONCompactStringsEachRowWithNames",
        SqlFormat::JsonLines => "JSONEachRow",
    };
    let mut cursor = api.database.reader.query_raw(&sql).fetch_bytes(format).map_err(ApiError::from_sql)?;
    let first = cursor.next().await.map_err(ApiError::from_sql)?;
    let rest = futures::stream::poll_fn(move |cx| cursor.poll_next(cx).map(Result::transpose));
    Ok(first.map_or_else(Body::empty, |first| Body::from_stream(futures::stream::iter([Ok(first)]).chain(rest))))
}
