//! A row of the table of routes: its handler, and all that the router enforces and OpenAPI describes.

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::access::Api;
use crate::state::tokens::Role;

/// Gives OpenAPI's `content` of a request or an answer.
pub type Content = fn(&mut SchemaGenerator) -> Value;

pub struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    pub id: &'static str,
    pub summary: &'static str,
    /// The lowest role that may use it. Only a route outside `/v1` has none.
    pub role: Option<Role>,
    /// `None` if it changes nothing.
    pub change: Option<Change>,
    pub handler: MethodRouter<Api>,
    pub answer: Content,
    /// Under `/v1`, any other parameter is refused, and so is a body that the row does not name.
    pub parameters: Vec<Parameter>,
    pub body: Option<Content>,
}

/// How a route that changes something is written down in `actions`.
#[derive(Clone, Copy)]
pub struct Change {
    pub action: &'static str,
    /// The option of its command that the route stands for.
    pub flag: Option<&'static str>,
    pub has_job: bool,
    pub names_token: bool,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: ParameterKind,
    pub description: &'static str,
    /// For a flag: the role that it needs, if that is higher than its route's.
    pub role: Option<Role>,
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

/// For `Role::Viewer`, the handler answers through `Person::show`.
pub fn get<T: 'static>(role: Role, path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    Operation { role: Some(role), ..Operation::new("get", path, id, routing::get(handler)) }
}

/// Each request gets a line in `actions`, under the path's last word. The handler answers 400 or 409 only before it has
/// changed anything, since the line is then removed.
pub fn post<T: 'static>(role: Role, path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    let action = path.rsplit('/').next().unwrap_or(path);
    let change = Change { action, flag: None, has_job: path.contains("{job}"), names_token: path.contains("/tokens/") };
    Operation { role: Some(role), change: Some(change), ..Operation::new("post", path, id, routing::post(handler)) }
}

/// A route that needs no token, and so shows no record.
pub fn open<T: 'static>(path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    Operation::new("get", path, id, routing::get(handler))
}

/// A route whose handler checks a webhook's own token.
pub fn hook<T: 'static>(path: &'static str, id: &'static str, handler: impl Handler<T, Api>) -> Operation {
    Operation::new("post", path, id, routing::post(handler))
}

impl Operation {
    fn new(method: &'static str, path: &'static str, id: &'static str, handler: MethodRouter<Api>) -> Self {
        let (role, change, parameters) = (None, None, Vec::new());
        Self { method, path, id, summary: "", role, change, handler, answer: json_of::<Value>, parameters, body: None }
    }

    pub fn gives(self, answer: Content, summary: &'static str) -> Self {
        Self { answer, summary, ..self }
    }

    pub fn with(mut self, name: &'static str, kind: ParameterKind, description: &'static str) -> Self {
        self.parameters.push(Parameter { name, kind, description, role: None });
        self
    }

    /// A flag that needs a higher role than the route.
    pub fn with_flag_for(mut self, role: Role, name: &'static str, description: &'static str) -> Self {
        self.parameters.push(Parameter { name, kind: ParameterKind::Flag, description, role: Some(role) });
        self
    }

    /// For a POST that only asks.
    pub fn changes_nothing(self) -> Self {
        Self { change: None, ..self }
    }

    /// For a route whose command is `action --flag`.
    pub fn recorded_as(self, action: &'static str, flag: &'static str) -> Self {
        Self { change: self.change.map(|change| Change { action, flag: Some(flag), ..change }), ..self }
    }

    pub fn with_body(self, body: Content) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Whether it takes a person's token.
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
