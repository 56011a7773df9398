//! The OpenAPI description. Its schemas come from the types that the routes answer with.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::problem::Problem;
use crate::control::views::{
    Explained, History, JobStatus, LettersHandled, Paused, ResetOutcome, Triggered, Watermark,
};

struct Operation {
    method: &'static str,
    path: &'static str,
    id: &'static str,
    summary: &'static str,
    content: Value,
    parameters: Vec<Value>,
}

impl Operation {
    fn new(route: &'static str, id: &'static str, summary: &'static str, content: Value) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let job = json!({ "name": "job", "in": "path", "required": true, "schema": { "type": "string" } });
        Self {
            method,
            path,
            id,
            summary,
            content,
            parameters: path.contains("{job}").then_some(job).into_iter().collect(),
        }
    }

    /// The parameters that are text are the ones that are required.
    fn with(mut self, name: &str, kind: &str, description: &str) -> Self {
        let schema = if kind == "array" {
            json!({ "type": kind, "items": { "type": "integer" } })
        } else {
            json!({ "type": kind })
        };
        let required = kind == "string";
        self.parameters.push(
            json!({ "name": name, "in": "query", "required": required, "description": description, "schema": schema }),
        );
        self
    }
}

fn typed<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
}

fn text(media_type: &str) -> Value {
    json!({ media_type: { "schema": { "type": "string" } } })
}

#[rustfmt::skip]
fn operations(schemas: &mut SchemaGenerator) -> Vec<Operation> {
    let op = Operation::new;
    let ids = "Only these dead letters; all if there is none.";
    vec![
        op("get /v1/jobs", "listJobs", "Every job's status", typed::<Vec<JobStatus>>(schemas)),
        op("get /v1/jobs/{job}", "getJob", "One job's status", typed::<JobStatus>(schemas)),
        op("get /v1/jobs/{job}/watermark", "getWatermark", "The watermark", typed::<Watermark>(schemas)),
        op("post /v1/jobs/{job}/watermark/reset", "resetWatermark", "Move the watermark, durably", typed::<ResetOutcome>(schemas))
            .with("to", "string", "Everything after this value is delivered. Also `start` and `now`.")
            .with("dry_run", "boolean", "Say what would happen, and change nothing."),
        op("get /v1/jobs/{job}/watermark/history", "getHistory", "Resets and recent positions", typed::<History>(schemas)),
        op("get /v1/jobs/{job}/explain", "explain", "Why a file or row was or was not delivered", typed::<Explained>(schemas))
            .with("item", "string", "A file's relative path, or a row's key."),
        op("post /v1/jobs/{job}/trigger", "trigger", "Poll now: 202, or 200 with `wait`", typed::<Triggered>(schemas))
            .with("wait", "boolean", "Answer when the poll has ended, with its outcome."),
        op("post /v1/jobs/{job}/pause", "pause", "Stop polling, also across restarts", typed::<Paused>(schemas)),
        op("post /v1/jobs/{job}/resume", "resume", "Go on polling", typed::<Paused>(schemas)),
        op("get /v1/jobs/{job}/dead-letters", "listDeadLetters", "Dead letters, oldest first; `Link` names the next page", typed::<Vec<Value>>(schemas))
            .with("after", "integer", "Only those with a higher id.")
            .with("limit", "integer", "At most this many, from 1 to 1000."),
        op("post /v1/jobs/{job}/dead-letters/replay", "replayDeadLetters", "Deliver dead letters again", typed::<LettersHandled>(schemas))
            .with("id", "array", ids),
        op("post /v1/jobs/{job}/dead-letters/discard", "discardDeadLetters", "Throw dead letters away", typed::<LettersHandled>(schemas))
            .with("id", "array", ids),
        op("get /v1/jobs/{job}/tail", "tail", "A live sample; each event's data is one record", text("text/event-stream")),
        op("post /hooks/{job}", "feedWebhook", "Feed a webhook source, with that source's own token", typed::<Value>(schemas)),
        op("get /healthz", "health", "The process is alive", text("text/plain")),
        op("get /readyz", "readiness", "The jobs are loaded and the state answers", text("text/plain")),
        op("get /metrics", "metrics", "Prometheus metrics", text("application/openmetrics-text")),
        op("get /openapi.json", "openapi", "This description", typed::<Value>(schemas)),
    ]
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas = settings.with(|set| set.definitions_path = "/components/schemas".into()).into_generator();
    let problem = json!({ "application/problem+json": { "schema": schemas.subschema_for::<Problem>() } });
    let mut paths = json!({});
    for Operation { method, path, id, summary, content, parameters } in operations(&mut schemas) {
        let is_hook = path.starts_with("/hooks");
        let operation = &mut paths[path][method];
        *operation = json!({
            "operationId": id,
            "summary": summary,
            "parameters": parameters,
            "security": if is_hook || path.starts_with("/v1") { json!([{ "token": [] }]) } else { json!([]) },
            "responses": {
                "2XX": { "description": "Done", "content": content },
                "default": { "description": "An RFC 9457 problem", "content": problem },
            },
        });
        if is_hook {
            let content =
                json!({ "application/json": {}, "application/x-ndjson": {}, "text/csv": {}, "application/xml": {} });
            operation["requestBody"] = json!({ "required": true, "content": content });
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
