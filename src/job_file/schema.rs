//! The job file's JSON Schema, made from the same types that read it.

use serde_json::{Value, json};
use tidepoll_config::schema::of;
use tidepoll_config::settings::Settings;

use super::joined;
use crate::catalog::{CATALOG, Kind};
use crate::engine::Event;

pub fn job_file() -> Value {
    let timeout = json!({ "type": "string", "description": "Replaces the job's `timeout` here." });
    let name = json!({
        "type": "string",
        "description": "The name under which the sink's state is kept. Default: made from its type and target.",
    });
    let shared = json!({
        "type": "string",
        "description": "A TOML file, in a subfolder, that holds shared keys. Keys given here override them. Default: none.",
    });
    let follows = json!({
        "type": "string",
        "description": "Another sink's `name`. This one gets a record only after that one has succeeded with it, and its \
                        transforms see the reply as `$meta.reply`. Default: none.",
    });
    let otherwise = json!({
        "type": "boolean",
        "description": "Whether this sink gets only the records that every other sink's filters dropped. Default: false.",
    });
    let events = json!({
        "type": "array",
        "items": { "enum": Event::ALL },
        "description": "Only for an `[[alert]]`: the events that it gets, among `blocked`, `failing`, `late`, `recovered`, \
                        `dead-letters` and `audit`. Default: all.",
    });
    let sink_transform = one_or_more("transform", "Transforms for this sink alone, after the job's.");

    let mut job = of::<Settings>();
    job["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    job["title"] = "tidepoll job".into();
    job["anyOf"] = json!([{ "required": ["source", "sink"] }, { "required": ["use"] }]);
    let keys = &mut job["properties"];
    keys["each"] = json!({
        "type": ["array", "string"],
        "description": "Makes a family of jobs from a list of tables or a file of rows: one job for each, named by \
                        its `name`. Default: one job.",
    });
    keys["use"] = shared.clone();
    keys["source"] = one("source", "Where records come from.");
    keys["transform"] = one_or_more("transform", "Changes to each record, in order.");
    keys["sink"] = one_or_more("sink", "Where records go. Each sink gets all of them, unless it filters them.");
    keys["dead_letter"] = one("sink", "A sink that also gets each dead letter. Needs `on_error = \"dead-letter\"`.");
    keys["alert"] =
        one_or_more("sink", "Sinks that are told of events, such as that the job is blocked. Each may set `events`.");
    job["$defs"] = json!({
        "source": by_type(&CATALOG.sources, &[("use", &shared), ("timeout", &timeout)]),
        "transform": by_type(&CATALOG.stages, &[("use", &shared)]),
        "sink": by_type(&CATALOG.sinks, &[("use", &shared), ("name", &name), ("follows", &follows), ("otherwise", &otherwise), ("events", &events), ("timeout", &timeout), ("transform", &sink_transform)]),
    });
    if let Some(sql) = job["$defs"]["transform"]["oneOf"]
        .as_array_mut()
        .and_then(|kinds| kinds.iter_mut().find(|kind| kind["title"] == "sql"))
    {
        sql["properties"][joined::KEY] =
            joined::schema(one_or_more("transform", "Transforms for this source's records, before the join."));
    }
    job
}

fn by_type<S: ?Sized>(kinds: &[Kind<S>], shared: &[(&str, &Value)]) -> Value {
    let tagged = |kind: &Kind<S>| {
        let (kind, mut schema) = (kind.name, kind.schema());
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
    json!({ "oneOf": kinds.iter().map(tagged).collect::<Vec<_>>() })
}

/// With `use`, any key may stand in the other file.
fn choices(definition: &str) -> Value {
    json!([{ "$ref": format!("#/$defs/{definition}") }, { "type": "object", "required": ["use"] }])
}

fn one(definition: &str, description: &str) -> Value {
    json!({ "description": description, "anyOf": choices(definition) })
}

fn one_or_more(definition: &str, description: &str) -> Value {
    let item = json!({ "anyOf": choices(definition) });
    json!({ "description": description, "anyOf": [{ "type": "array", "items": item }, item] })
}
