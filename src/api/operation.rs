//! A row of the table of routes: its handler, and all that the router enforces and OpenAPI describes.

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::access::Api;

/// Gives OpenAPI's `content` of a request or an answer.
pub type Content = fn(&mut SchemaGenerator) -> Value;

pub struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    pub id: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Api>,
    pub answer: Content,
    /// Under `/v1`, any other parameter is refused, and so is a body that the row does not name.
    pub parameters: Vec<Parameter>,
    pub body: Option<Content>,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: ParameterKind,
    pub description: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterKind {
    /// The only kind that is required.
    Text,
    OptionalText,
    Flag,
    Integer,
    Integers,
}

pub fn get<T: 'static>(path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    Operation::new("get", path, id, routing::get(handler))
}

pub fn post<T: 'static>(path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    Operation::new("post", path, id, routing::post(handler))
}

impl Operation {
    fn new(method: &'static str, path: &'static str, id: &'static str, handler: MethodRouter<Api>) -> Self {
        Self { method, path, id, summary: "", handler, answer: json_of::<Value>, parameters: Vec::new(), body: None }
    }

    pub fn gives(self, answer: Content, summary: &'static str) -> Self {
        Self { answer, summary, ..self }
    }

    pub fn with(mut self, name: &'static str, kind: ParameterKind, description: &'static str) -> Self {
        self.parameters.push(Parameter { name, kind, description });
        self
    }

    pub fn with_body(self, body: Content) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Whether it takes the API's token.
    pub fn is_v1(&self) -> bool {
        self.path.starts_with("/v1/")
    }

    /// Whether it takes a webhook's token.
    pub fn is_hook(&self) -> bool {
        self.path.starts_with("/hooks/")
    }
}

pub fn json_of<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
}

pub fn text(media_type: &str) -> Value {
    json!({ media_type: { "schema": { "type": "string" } } })
}
