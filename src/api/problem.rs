//! Errors as RFC 9457 problem documents, and back again for the command line.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error};

pub type Answer<T> = Result<T, Problem>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Always `about:blank`: the status tells the kind.
    r#type: String,
    title: String,
    status: u16,
    detail: String,
    /// The way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    #[serde(skip)]
    public_detail: Box<str>,
}

impl Problem {
    /// For the API's own words. A viewer gets them too, so they must hold no value of a record.
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let (status, detail): (_, String) = (status.as_u16(), detail.into());
        Self { r#type: "about:blank".into(), title, status, public_detail: detail.as_str().into(), detail, help: None }
    }

    pub fn of(status: StatusCode, error: &Error) -> Self {
        let (detail, help) = (error.message().to_owned(), error.help().map(str::to_owned));
        Self { detail, help, ..Self::new(status, error.public_message()) }
    }

    /// What a viewer is told.
    pub(super) fn into_public(self) -> Self {
        Self { detail: self.public_detail.to_string(), help: None, ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.class() {
            Class::Invalid => StatusCode::BAD_REQUEST,
            Class::NeedsPerson | Class::Superseded => StatusCode::CONFLICT,
            Class::BadRecord => StatusCode::UNPROCESSABLE_ENTITY,
            Class::Outage => StatusCode::SERVICE_UNAVAILABLE,
            Class::Fatal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::of(status, &error)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let class = match problem.status {
            400 | 404 => Class::Invalid,
            503 => Class::Outage,
            _ => Class::NeedsPerson,
        };
        problem.help.into_iter().fold(Self::new(class, problem.detail), Self::with_help)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(&self)).into_response();
        response.extensions_mut().insert(self);
        match status {
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            StatusCode::SERVICE_UNAVAILABLE => response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(5)),
            _ => None,
        };
        response
    }
}
