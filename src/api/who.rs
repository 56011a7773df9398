//! Who made a request, as the history of resets and dead letters names them.

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::extract::rejection::ExtensionRejection;
use axum::http::request::Parts;

use super::client::USER_HEADER;
use super::server::Caller;

pub struct Who(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Who {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        let Extension(caller) = Extension::<Caller>::from_request_parts(parts, state).await?;
        let user = || parts.headers.get(USER_HEADER).and_then(|user| user.to_str().ok());
        Ok(Self(match caller {
            Caller::Network(address) => format!("API, from {}", address.ip()),
            Caller::Local => user().unwrap_or("unknown").to_owned(),
        }))
    }
}
