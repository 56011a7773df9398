//! The HTTP API. A route only reads its request and calls `control`; a GET never changes anything.

mod client;
mod dashboard;
mod hooks;
mod jobs;
mod local;
mod metrics;
mod openapi;
mod problem;
mod request;
mod server;
pub mod socket;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub use self::client::{Client, Route};
pub use self::local::SignIn;
use self::problem::{Answer, Problem};
use self::server::Caller;
pub use self::server::{Port, Server, Tls};
use crate::config::Secret;
use crate::control::Control;
use crate::error::Error;

/// No route under `/v1` takes a body, but some clients always send a small one.
const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Api {
    control: Arc<Control>,
    /// The address and token of a daemon that listens.
    listening: Option<Arc<(String, Secret)>>,
}

impl Api {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, listening: None }
    }

    pub fn listening(self, url: String, token: Secret) -> Self {
        Self { listening: Some(Arc::new((url, token))), ..self }
    }

    /// For `--listen`.
    pub fn public(&self) -> Router {
        let open = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics::scrape))
            .route("/openapi.json", get(async || Json(openapi::document())));
        self.finish(open.merge(self.v1()).merge(hooks::routes()).merge(dashboard::routes()))
    }

    /// For `--hooks-listen`.
    pub fn hooks(&self) -> Router {
        self.finish(hooks::routes())
    }

    /// For the command line.
    pub fn local(&self) -> Router {
        self.finish(self.v1().merge(local::routes()))
    }

    fn v1(&self) -> Router<Self> {
        Router::new().nest("/v1", refusing(jobs::routes()).layer(middleware::from_fn_with_state(self.clone(), guard)))
    }

    fn finish(&self, routes: Router<Self>) -> Router {
        refusing(routes).layer(middleware::map_response(mark)).with_state(self.clone())
    }

    /// Hashing first hides the token's length too.
    fn accepts(&self, offered: &str) -> bool {
        let matches = |token: &Secret| Sha256::digest(offered)[..].ct_eq(&Sha256::digest(token.expose())[..]).into();
        self.listening.as_ref().is_some_and(|listening| matches(&listening.1))
    }
}

fn refusing(routes: Router<Api>) -> Router<Api> {
    let wrong_method = async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method");
    let unknown = async || Problem::new(StatusCode::NOT_FOUND, "there is no such route");
    routes.method_not_allowed_fallback(wrong_method).fallback(unknown)
}

async fn guard(State(api): State<Api>, request: Request, next: Next) -> Answer<Response> {
    let (parts, body) = request.into_parts();
    let local = matches!(parts.extensions.get(), Some(Caller::Local));
    if !local && !request::bearer(&parts.headers).is_some_and(|token| api.accepts(token)) {
        let error = Error::invalid("the token is missing or wrong")
            .with_help("send `Authorization: Bearer TOKEN`; `tidepoll token` prints it");
        return Err(Problem::of(StatusCode::UNAUTHORIZED, &error));
    }
    // Ignoring `{"id": 7}` or `{"dry_run": true}` would do more than was asked.
    if !matches!(request::read_body(body, MAX_BODY_BYTES).await?.trim_ascii(), b"" | b"{}" | b"null") {
        return Err(Error::invalid("this route takes no body").with_help("put parameters in the query string").into());
    }
    Ok(next.run(Request::from_parts(parts, Body::empty())).await)
}

async fn mark(mut response: Response) -> Response {
    for (name, value) in [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// It takes no token, so it does not pass on what the state's database has said.
async fn ready(State(api): State<Api>) -> Answer<&'static str> {
    let down = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the state does not answer");
    api.control.is_ready().await.then_some("ok\n").ok_or_else(down)
}
