//! The HTTP API. Sidecars write with a signed credential; everything else needs the reader's token.

mod error;
mod people;
mod sidecars;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{Query, Request, State};
use axum::http::HeaderMap;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracekeep_protocol::budget::{self, Standing, StandingFilter};
use tracekeep_protocol::credential::{Identity, Verifier};
use tracekeep_service::bearer_token;

use self::error::ApiError;
use crate::database::Database;
use crate::identity::Secrets;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::recall::Recalls;

pub(crate) struct Api {
    pub(crate) database: Arc<Database>,
    pub(crate) ledger: Arc<Ledger>,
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
        people.merge(sidecars::routes()).route(budget::PATH, get(budgets)).with_state(api)
    }

    fn reader(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let given = bearer_token(headers).ok_or(ApiError::NoToken)?;
        bool::from(given.as_bytes().ct_eq(self.secrets.reader_token.as_bytes()))
            .then_some(())
            .ok_or(ApiError::WrongToken)
    }

    fn sender(&self, headers: &HeaderMap) -> Result<Identity, ApiError> {
        Ok(self.verifier.verify(bearer_token(headers).ok_or(ApiError::NoToken)?, SystemTime::now())?)
    }
}

async fn readers_only(State(api): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    api.reader(request.headers())?;
    Ok(next.run(request).await)
}

/// An operator sees those that its cluster has a part in.
async fn budgets(
    State(api): Shared,
    headers: HeaderMap,
    Query(filter): Query<StandingFilter>,
) -> Result<Json<Vec<Standing>>, ApiError> {
    let operator = api.sender(&headers).ok().filter(Identity::is_operator);
    if operator.is_none() {
        api.reader(&headers)?;
    }
    let mut standings = api.ledger.standings(filter.top.unwrap_or(1).min(budget::MAX_TOP), SystemTime::now()).await?;
    standings
        .retain(|it| operator.as_ref().is_none_or(|operator| it.cluster.is_empty() || it.cluster == operator.cluster));
    standings.retain(|it| filter.namespace.as_ref().is_none_or(|namespace| it.namespace == *namespace));
    Ok(Json(standings))
}
