//! One item of the list that `parent` names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Record, json};
use tidepoll_store::codec::pack;
use xxhash_rust::xxh3::xxh3_128;

/// Before a field's name in a slot of `url`.
pub const SLOT: &str = "parent.";

#[derive(Serialize, Deserialize)]
pub struct Parent {
    /// The values of its key, after those of the parents above it.
    key: Vec<String>,
    /// Its record, with its own parent as the field `parent`.
    json: String,
}

impl Parent {
    /// `key` names the fields that tell it from the other items under `above`.
    pub fn new(record: Record<'_>, key: &[String], above: Option<&Self>) -> Result<Self> {
        let mut parent = Self { key: above.map(|above| above.key.clone()).unwrap_or_default(), json: record.to_json() };
        if let Some(above) = above {
            parent.json = with_member(&parent.json, "parent", &above.json).unwrap_or(parent.json);
        }
        for field in key {
            let value = parent.field(field).filter(|value| !value.is_empty()).ok_or_else(|| {
                Error::needs_person(format!("an item of the list has no \"{field}\""))
                    .with_help("check `records` and `key` in `parent`")
            })?;
            parent.key.push(value);
        }
        Ok(parent)
    }

    pub fn id(&self) -> u128 {
        id_of(&self.key)
    }

    /// The text of a field, which may be a dotted path.
    pub fn field(&self, path: &str) -> Option<String> {
        json::member(&self.json, path)?.as_text().map(str::to_owned)
    }

    /// `$meta` for the source's expressions, as JSON.
    pub fn meta(&self) -> String {
        format!("{{\"parent\":{}}}", self.json)
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// Names it in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.at(format!("parent {:?}", self.key.join("/")))
    }
}

pub fn id_of(key: &[String]) -> u128 {
    xxh3_128(&pack(key))
}

/// `None` unless `object` is one. Its other members keep their spelling.
fn with_member(object: &str, name: &str, value: &str) -> Option<String> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.insert(name.to_owned(), serde_json::from_str(value).ok()?);
    serde_json::to_string(&members).ok()
}
