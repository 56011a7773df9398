//! Who made a request, and the only way for an answer to reach a viewer.

use axum::extract::FromRequestParts;
use axum::extract::rejection::ExtensionRejection;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use crate::control::viewer::ForViewer;
use crate::state::tokens::Role;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Person {
    /// The token's name, or the system user.
    pub name: String,
    pub role: Role,
}

/// Marks a response that was made for its person's role. A viewer gets no other.
#[derive(Clone, Copy)]
pub(super) struct Screened;

impl Person {
    pub fn show<T: ForViewer + Serialize>(&self, answer: T) -> Response {
        let answer = if self.role == Role::Viewer { answer.for_viewer() } else { answer };
        (Extension(Screened), Json(answer)).into_response()
    }
}

impl ForViewer for Person {
    fn for_viewer(self) -> Self {
        Self { name: self.name, role: self.role }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Person {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Extension::<Self>::from_request_parts(parts, state).await.map(|Extension(person)| person)
    }
}

/// A person's name.
pub struct Who(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Who {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Person::from_request_parts(parts, state).await.map(|person| Self(person.name))
    }
}
