//! The OpenAPI description of the table of routes. Its schemas come from the types that the routes answer with.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::operation::{Operation, Parameter, ParameterKind};
use super::problem::Problem;

pub fn document(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas = settings.with(|set| set.definitions_path = "/components/schemas".into()).into_generator();
    let problem = json!({ "application/problem+json": { "schema": schemas.subschema_for::<Problem>() } });
    let mut paths = json!({});
    for operation in operations {
        let job = json!({ "name": "job", "in": "path", "required": true, "schema": { "type": "string" } });
        let job = operation.path.contains("{job}").then_some(job);
        let parameters: Vec<Value> = job.into_iter().chain(operation.parameters.iter().map(describe)).collect();
        let described = &mut paths[operation.path][operation.method];
        *described = json!({
            "operationId": operation.id,
            "summary": operation.summary,
            "parameters": parameters,
            "security": if operation.is_hook() || operation.is_v1() { json!([{ "token": [] }]) } else { json!([]) },
            "responses": {
                "2XX": { "description": "Done", "content": (operation.answer)(&mut schemas) },
                "default": { "description": "An RFC 9457 problem", "content": problem },
            },
        });
        if let Some(role) = operation.role {
            described["x-role"] = json!(role);
            described["description"] = json!(format!("The lowest role that may use it is `{}`.", role.name()));
        }
        if let Some(change) = operation.change {
            described["x-action"] = json!(change.action);
        }
        if let Some(body) = operation.body {
            described["requestBody"] = json!({ "required": true, "content": body(&mut schemas) });
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "tidepoll", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn describe(Parameter { name, kind, description, role }: &Parameter) -> Value {
    let schema = match kind {
        ParameterKind::Text | ParameterKind::OptionalText => json!({ "type": "string" }),
        ParameterKind::Flag => json!({ "type": "boolean" }),
        ParameterKind::Integer => json!({ "type": "integer" }),
        ParameterKind::Integers => json!({ "type": "array", "items": { "type": "integer" } }),
    };
    let required = *kind == ParameterKind::Text;
    let mut described =
        json!({ "name": name, "in": "query", "required": required, "description": description, "schema": schema });
    if let Some(role) = role {
        described["x-role"] = json!(role);
        described["description"] = json!(format!("{description} It needs the role `{}`.", role.name()));
    }
    described
}
