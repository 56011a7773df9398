//! Serves the table of routes. Under `/v1` the token is checked first, even for a path that is no route.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, from_fn_with_state};
use axum::response::Response;

use super::access::Api;
use super::guard::{self, Rules};
use super::operation::{Operation, ParameterKind};
use super::problem::Problem;
use super::{dashboard, local, recording, routes};
use crate::state::tokens::Role;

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
        self.finish(self.v1().merge(self.identifying(local::routes())))
    }

    fn v1(&self) -> Router<Self> {
        let router = routes::table().into_iter().filter(Operation::is_v1).fold(Router::new(), |router, operation| {
            let rules = Arc::new(Rules {
                role: operation.role.unwrap_or(Role::Admin),
                raised: operation.parameters.iter().filter_map(|flag| Some((flag.name, flag.role?))).collect(),
                parameters: operation.parameters.iter().map(|parameter| parameter.name).collect(),
                takes_body: operation.body.is_some(),
            });
            let mut handler = operation.handler;
            if let Some(change) = operation.change {
                let flags = operation.parameters.iter().filter(|parameter| parameter.kind == ParameterKind::Flag);
                let flags: Vec<&'static str> = flags.map(|flag| flag.name).collect();
                handler = handler.route_layer(from_fn_with_state((self.clone(), change, flags), recording::record));
            }
            router.route(&operation.path["/v1".len()..], handler.route_layer(from_fn_with_state(rules, guard::enforce)))
        });
        Router::new().nest("/v1", self.identifying(refusing(router)))
    }

    fn identifying(&self, routes: Router<Self>) -> Router<Self> {
        routes.layer(from_fn_with_state(self.clone(), guard::identify))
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

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
