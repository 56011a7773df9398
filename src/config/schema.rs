//! The job file's JSON Schema, made from the same types that read it.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::settings::Settings;
use super::{files, http, queue, simple, sql, transform};

pub fn job_file() -> Value {
    let timeout = json!({ "type": "string", "description": "Replaces the job's `timeout` here." });
    let name = json!({
        "type": "string",
        "description": "The name under which the sink's state is kept. Default: made from its type and target.",
    });
    let sink_transform = one_or_more("transform", "Transforms for this sink alone, after the job's.");
    let sources = [
        ("file", of::<files::FileSource>()),
        ("sftp", of::<files::FileSource>()),
        ("ftp", of::<files::FileSource>()),
        ("sql", of::<sql::SqlSource>()),
        ("http", of::<http::HttpSource>()),
        ("queue", of::<queue::QueueSource>()),
        ("webhook", of::<simple::WebhookSource>()),
        ("tick", of::<simple::TickSource>()),
    ];
    let transforms = [
        ("fields", of::<transform::Fields>()),
        ("filter", of::<transform::Expression>()),
        ("map", of::<transform::Expression>()),
        ("lookup", of::<transform::Lookup>()),
        ("group", of::<transform::Group>()),
    ];
    let sinks = [
        ("stdout", of::<simple::StdoutSink>()),
        ("file", of::<files::FileSink>()),
        ("sftp", of::<files::FileSink>()),
        ("ftp", of::<files::FileSink>()),
        ("http", of::<http::HttpSink>()),
        ("sql", of::<sql::SqlSink>()),
        ("command", of::<simple::CommandSink>()),
        ("queue", of::<queue::QueueSink>()),
    ];

    let mut job = of::<Settings>();
    job["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    job["title"] = "tidepoll job".into();
    job["required"] = json!(["source", "sink"]);
    let keys = &mut job["properties"];
    keys["source"] = one("source", "Where records come from.");
    keys["transform"] = one_or_more("transform", "Changes to each record, in order.");
    keys["sink"] = one_or_more("sink", "Where records go. Each sink gets all of them.");
    keys["dead_letter"] = one("sink", "A sink that also gets each dead letter. Needs `on_error = \"dead-letter\"`.");
    keys["alert"] = one("sink", "A sink that is told when the job becomes blocked, failing, late or recovered.");
    job["$defs"] = json!({
        "source": by_type(sources, &[("timeout", &timeout)]),
        "transform": by_type(transforms, &[]),
        "sink": by_type(sinks, &[("name", &name), ("timeout", &timeout), ("transform", &sink_transform)]),
    });
    job
}

/// The keys that stand above the first table.
pub fn job_keys() -> Vec<String> {
    of::<Settings>()["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
}

fn of<T: JsonSchema>() -> Value {
    let mut generator = SchemaGenerator::new(SchemaSettings::draft2020_12().with(|set| set.inline_subschemas = true));
    let mut schema = generator.subschema_for::<T>().to_value();
    forbid_null(&mut schema);
    schema
}

/// TOML has no null: a key is left out instead.
fn forbid_null(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            items.retain(|item| !(item.is_null() || item == "null" || item["type"] == "null"));
            items.iter_mut().for_each(forbid_null);
        }
        Value::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(forbid_null);
            if let Some(Value::Array(types)) = keys.get("type")
                && let [only] = types.as_slice()
            {
                keys.insert("type".into(), only.clone());
            }
        }
        _ => {}
    }
}

fn by_type(kinds: impl IntoIterator<Item = (&'static str, Value)>, shared: &[(&str, &Value)]) -> Value {
    let tagged = |(kind, mut schema): (&str, Value)| {
        schema["title"] = kind.into();
        schema["properties"]["type"] = json!({ "const": kind });
        for (key, value) in shared {
            schema["properties"][key] = (*value).clone();
        }
        match schema["required"].as_array_mut() {
            Some(required) => required.push("type".into()),
            None => schema["required"] = json!(["type"]),
        }
        schema
    };
    json!({ "oneOf": kinds.into_iter().map(tagged).collect::<Vec<_>>() })
}

fn one(definition: &str, description: &str) -> Value {
    json!({ "description": description, "$ref": format!("#/$defs/{definition}") })
}

fn one_or_more(definition: &str, description: &str) -> Value {
    let item = json!({ "$ref": format!("#/$defs/{definition}") });
    json!({ "description": description, "anyOf": [{ "type": "array", "items": item }, item] })
}
