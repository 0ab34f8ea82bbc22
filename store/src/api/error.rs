//! What can go wrong with a request, and the status that says so.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tracekeep_protocol::credential::CredentialError;
use tracekeep_protocol::feedback::InvalidFeedback;
use tracekeep_protocol::ingest::DecodeError;
use tracekeep_service::Causes;

use crate::ingest::IngestError;
use crate::ledger::LedgerError;
use crate::query::QueryError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("send a bearer token")]
    NoToken,
    #[error("this token may not read the store")]
    WrongToken,
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("the store is busy; try again")]
    Busy,
    #[error("the request broke off")]
    Interrupted,
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Ingest(#[from] IngestError),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Feedback(#[from] InvalidFeedback),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// ClickHouse's own words on a user's query.
    #[error("{0}")]
    Sql(String),
}

impl ApiError {
    pub(super) fn from_sql(error: clickhouse::error::Error) -> Self {
        let clickhouse::error::Error::BadResponse(text) = error else { return QueryError::from(error).into() };
        let cause = text.split_once("DB::Exception: ").map_or(&*text, |(_, cause)| cause);
        Self::Sql(cause.split(" (version ").next().unwrap_or(cause).to_owned())
    }

    fn status(&self) -> StatusCode {
        match self {
            Self::NoToken | Self::WrongToken | Self::Credential(_) => StatusCode::UNAUTHORIZED,
            Self::Decode(DecodeError::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Query(QueryError::NotFound(_)) => StatusCode::NOT_FOUND,
            Self::Ledger(LedgerError::Overtaken) => StatusCode::CONFLICT,
            Self::Decode(_)
            | Self::Sql(_)
            | Self::Ledger(LedgerError::TooMuch)
            | Self::Feedback(_)
            | Self::Ingest(IngestError::Invalid(_))
            | Self::Query(QueryError::BadId | QueryError::Ambiguous(_) | QueryError::TooLarge) => {
                StatusCode::BAD_REQUEST
            }
            Self::Busy
            | Self::Interrupted
            | Self::Ledger(LedgerError::Database(_))
            | Self::Ingest(IngestError::Database(_))
            | Self::Query(QueryError::Database(_) | QueryError::Answer(_)) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub(super) fn label(&self) -> &'static str {
        match self.status() {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "invalid",
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status().is_server_error() {
            tracing::warn!("a request failed: {}", Causes(&self));
        }
        (self.status(), format!("{self}\n")).into_response()
    }
}
