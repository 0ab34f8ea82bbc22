//! Reading traces and budgets, and giving feedback.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use tracekeep_protocol::access::Permission::{GiveFeedback, ReadFacts};
use tracekeep_protocol::access::Scope;
use tracekeep_protocol::budget::{self, Standing, StandingFilter};
use tracekeep_protocol::feedback::{self, Feedback, Record};
use tracekeep_protocol::query::{SQL_PATH, SqlQuery, TRACES_PATH, Trace, TraceFilter, TraceList};
use tracekeep_redact::Redactor;

use super::{Api, Shared, Visitor, credential_cannot_read, takes};
use crate::error::{Error, Result};
use crate::ingest::feedback::Given;
use crate::query;
use crate::tokens::Caller;

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(TRACES_PATH, takes(ReadFacts, get(traces)))
        .route(&format!("{TRACES_PATH}/{{id}}"), takes(ReadFacts, get(trace)))
        .route(SQL_PATH, takes(ReadFacts, post(sql)))
        .route(budget::PATH, get(budgets))
        .route(
            feedback::PATH,
            takes(GiveFeedback, post(give_feedback).layer(DefaultBodyLimit::max(feedback::MAX_REQUEST_BYTES))),
        )
}

async fn traces(State(api): Shared, caller: Caller, Query(filter): Query<TraceFilter>) -> Result<Json<TraceList>> {
    query::traces(&api.backend.database, &caller.scope, &filter).await.map(Json)
}

async fn trace(State(api): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<Trace>> {
    query::trace(&api.backend, &caller, &id).await.map(Json)
}

async fn sql(State(api): Shared, caller: Caller, Json(asked): Json<SqlQuery>) -> Result<Body> {
    crate::sql::run(&api.backend, &caller, asked.into()).await
}

/// A budget that reaches beyond the caller's scope is left out, except for an operator, whose cluster has a part in it.
async fn budgets(
    State(api): Shared,
    visitor: Visitor,
    Query(filter): Query<StandingFilter>,
) -> Result<Json<Vec<Standing>>> {
    let scope = match visitor {
        Visitor::Token(caller) => caller.needs(ReadFacts).map(|()| caller.info.scope)?,
        Visitor::Signed(it) if it.is_operator() => {
            Scope { clusters: vec![it.cluster, String::new()], namespaces: Vec::new() }
        }
        Visitor::Signed(_) => return Err(credential_cannot_read()),
    };
    let mut standings = api.ledger.standings(filter.top.unwrap_or(1).min(budget::MAX_TOP), SystemTime::now()).await?;
    standings.retain(|it| {
        scope.contains(&it.cluster, &it.namespace)
            && filter.namespace.as_ref().is_none_or(|asked| it.namespace == *asked)
    });
    Ok(Json(standings))
}

/// A whole id need not be known yet, since feedback can overtake its turn's facts.
async fn give_feedback(State(api): Shared, caller: Caller, Json(mut given): Json<Feedback>) -> Result<StatusCode> {
    if let Some(start) = given.trace_id.as_mut().filter(|_| caller.role.may(ReadFacts)) {
        *start = query::complete(&api.backend.database, &caller.scope, start).await?;
    }
    let record = Record::new(&Redactor::default().redact(given.check().map_err(Error::invalid)?), SystemTime::now());
    api.backend.place_feedback(vec![Given::new(&record, caller.info.scope, "")], std::iter::empty()).await?;
    api.recalls.news.notify_one();
    Ok(StatusCode::ACCEPTED)
}
