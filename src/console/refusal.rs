//! Why a request gets no answer. [`super::access`] turns it into a page or into JSON.

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::token::TokenError;
use crate::{
    domain::target::BadTarget,
    ops::{OpsError, contents::NoContent},
};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn of_crash(error: tokio::task::JoinError) -> Self {
        tracing::error!(%error, "a task has ended early");
        Self::unavailable("the console could not work this out. Its log says why")
    }

    pub fn no_such_version() -> Self {
        Self::not_found("the site has no such version: it is no longer kept, or never was")
    }

    pub fn letter_is_not_open(number: u64) -> Self {
        Self::not_found(format!("letter {number} is not open: it has closed or expired, or never was"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

impl From<OpsError> for Refusal {
    fn from(error: OpsError) -> Self {
        let status = match &error {
            OpsError::NoSuchSite(_)
            | OpsError::NoVersions(_)
            | OpsError::NoSuchVersion { .. }
            | OpsError::NoContent { cause: NoContent::Gone | NoContent::OtherSite(_), .. } => StatusCode::NOT_FOUND,
            OpsError::UnknownCluster { .. } | OpsError::AmbiguousRevision(_) => StatusCode::BAD_REQUEST,
            OpsError::NoContent { .. }
            | OpsError::NothingEarlier(..)
            | OpsError::ClustersDisagree(_)
            | OpsError::NothingToPromote(_)
            | OpsError::Unexpected { .. } => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        if matches!(error, OpsError::Nats(_)) {
            tracing::debug!(%error, "a read has failed");
        }
        Self::new(status, error.plain_words())
    }
}

impl From<BadTarget> for Refusal {
    fn from(error: BadTarget) -> Self {
        Self::bad_request(error)
    }
}

impl From<TokenError> for Refusal {
    fn from(error: TokenError) -> Self {
        tracing::error!(%error, "nobody can sign in");
        Self::unavailable("the console cannot read its token, so nobody can sign in. Its log says why")
    }
}
