//! What people and their tools call, with a token.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use tracekeep_policy::{Call, EffectivePolicy};
use tracekeep_protocol::feedback::{self, Feedback, Record};
use tracekeep_protocol::query::{SQL_PATH, SqlFormat, SqlQuery, TRACES_PATH, Trace, TraceFilter, TraceList};
use tracekeep_redact::Redactor;

use super::error::ApiError;
use super::{Api, Shared};
use crate::ingest::{IngestError, write_hindsight};
use crate::query;
use crate::rows::Hindsight;

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(TRACES_PATH, get(traces))
        .route(&format!("{TRACES_PATH}/{{id}}"), get(trace))
        .route(SQL_PATH, post(sql))
        .route(feedback::PATH, post(give_feedback).layer(DefaultBodyLimit::max(feedback::MAX_REQUEST_BYTES)))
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

/// A whole id need not be known yet, since feedback can overtake its turn's facts.
async fn give_feedback(State(api): Shared, Json(mut given): Json<Feedback>) -> Result<StatusCode, ApiError> {
    if let Some(start) = &mut given.trace_id {
        *start = query::complete(&api.database, start.replace('-', "").to_ascii_lowercase()).await?;
    }
    let lifetime = EffectivePolicy::default().treatment(&Call::default()).facts_lifetime;
    let record = Record::new(&Redactor::default().redact(given.check()?), SystemTime::now(), lifetime);
    write_hindsight(&api.database, &Hindsight::of_feedback(record)).await.map_err(IngestError::from)?;
    api.recalls.news.notify_one();
    Ok(StatusCode::ACCEPTED)
}
