//! The HTTP API. Sidecars write with a signed credential; everything else needs the reader's token.

mod error;
mod people;
mod sidecars;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::middleware::{self, Next};
use axum::response::Response;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracekeep_protocol::credential::{Identity, Verifier};
use tracekeep_service::bearer_token;

use self::error::ApiError;
use crate::database::Database;
use crate::identity::Secrets;
use crate::metrics::Metrics;
use crate::recall::Recalls;

pub(crate) struct Api {
    pub(crate) database: Arc<Database>,
    pub(crate) recalls: Arc<Recalls>,
    pub(crate) verifier: Verifier,
    pub(crate) secrets: Secrets,
    pub(crate) metrics: Metrics,
    pub(crate) ingest_room: IngestRoom,
    pub(crate) stop: CancellationToken,
}

pub(crate) struct IngestRoom(Semaphore);

impl Default for IngestRoom {
    fn default() -> Self {
        Self(Semaphore::new(sidecars::INGEST_ROOM))
    }
}

type Shared = State<Arc<Api>>;

impl Api {
    pub(crate) fn router(self) -> Router {
        let api = Arc::new(self);
        let people = people::routes().route_layer(middleware::from_fn_with_state(api.clone(), readers_only));
        people.merge(sidecars::routes()).with_state(api)
    }

    fn sender(&self, headers: &HeaderMap) -> Result<Identity, ApiError> {
        Ok(self.verifier.verify(bearer_token(headers).ok_or(ApiError::NoToken)?, SystemTime::now())?)
    }
}

async fn readers_only(State(api): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    let given = bearer_token(request.headers()).ok_or(ApiError::NoToken)?;
    if given.as_bytes().ct_eq(api.secrets.reader_token.as_bytes()).into() {
        Ok(next.run(request).await)
    } else {
        Err(ApiError::WrongToken)
    }
}
