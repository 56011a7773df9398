//! Serves the table of routes. Under `/v1` the token is checked first, even for a path that is no route.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use tidepoll_base::error::Error;

use super::access::Api;
use super::operation::Operation;
use super::problem::{Answer, Problem};
use super::request::{self, Parameters};
use super::server::Caller;
use super::{dashboard, local, routes};

/// Of a request under `/v1`. The longest query fits, also with its escapes.
const MAX_BODY_BYTES: usize = 256 << 10;

impl Api {
    /// For `--listen`.
    pub fn public(&self) -> Router {
        self.finish(outside_v1(|_| true).merge(self.v1()).merge(dashboard::routes()))
    }

    /// For `--hooks-listen`.
    pub fn hooks(&self) -> Router {
        self.finish(outside_v1(Operation::is_hook))
    }

    /// For the command line.
    pub fn local(&self) -> Router {
        self.finish(self.v1().merge(local::routes()))
    }

    fn v1(&self) -> Router<Self> {
        let router = routes::table().into_iter().filter(Operation::is_v1).fold(Router::new(), |router, operation| {
            let parameters = operation.parameters.iter().map(|parameter| parameter.name).collect();
            let takes = Arc::new(Takes { parameters, body: operation.body.is_some() });
            let handler = operation.handler.route_layer(middleware::from_fn_with_state(takes, refuse_extras));
            router.route(&operation.path["/v1".len()..], handler)
        });
        Router::new().nest("/v1", refusing(router).layer(middleware::from_fn_with_state(self.clone(), check_token)))
    }

    fn finish(&self, routes: Router<Self>) -> Router {
        refusing(routes).layer(middleware::map_response(add_headers)).with_state(self.clone())
    }
}

fn outside_v1(is_wanted: fn(&Operation) -> bool) -> Router<Api> {
    let wanted = routes::table().into_iter().filter(|operation| !operation.is_v1() && is_wanted(operation));
    wanted.fold(Router::new(), |router, operation| router.route(operation.path, operation.handler))
}

fn refusing(routes: Router<Api>) -> Router<Api> {
    let wrong_method = async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method");
    let unknown = async || Problem::new(StatusCode::NOT_FOUND, "there is no such route");
    routes.method_not_allowed_fallback(wrong_method).fallback(unknown)
}

async fn check_token(State(api): State<Api>, request: Request, next: Next) -> Answer<Response> {
    let is_local = matches!(request.extensions().get(), Some(Caller::Local));
    if !is_local && !request::bearer(request.headers()).is_some_and(|token| api.accepts(token)) {
        let error = Error::invalid("the token is missing or wrong")
            .with_help("send `Authorization: Bearer TOKEN`; `tidepoll token` prints it");
        return Err(Problem::of(StatusCode::UNAUTHORIZED, &error));
    }
    Ok(next.run(request).await)
}

struct Takes {
    parameters: Vec<&'static str>,
    body: bool,
}

/// Ignoring `?dryrun=true` or `{"id": 7}` would do more than was asked.
async fn refuse_extras(
    State(takes): State<Arc<Takes>>,
    given: Parameters,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let (parts, body) = request.into_parts();
    let body = request::read_body(body, MAX_BODY_BYTES).await?;
    // Some clients always send a small body.
    if !takes.body && !matches!(body.trim_ascii(), b"" | b"{}" | b"null") {
        return Err(Error::invalid("this route takes no body").with_help("put parameters in the query string").into());
    }
    given.allow(&takes.parameters)?;
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
