//! The JSON Schema of a table of settings, made from the type that reads it.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::settings::Settings;

/// The keys that stand above the first table.
pub fn job_keys() -> Vec<String> {
    of::<Settings>()["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
}

pub fn of<T: JsonSchema>() -> Value {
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
