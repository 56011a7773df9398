//! The lines of the log. A checkpoint has the same fields, as columns.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize};

const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub type Properties = BTreeMap<String, Option<String>>;

/// One of its fields is set, or none for an action that we can pass over.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

impl Action {
    /// If its entry is a restore: the version that it brings back. One that names a time instead counts as going back to the first.
    pub fn restores(&self) -> Option<u64> {
        let info = self.commit_info.as_ref().filter(|info| info["operation"] == "RESTORE")?;
        let version = &info["operationParameters"]["version"];
        Some(version.as_u64().or_else(|| version.as_str()?.parse().ok()).unwrap_or(0))
    }
}

pub fn parse(entry: &[u8]) -> serde_json::Result<Vec<Action>> {
    serde_json::Deserializer::from_slice(entry).into_iter().collect()
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub format: Format,
    pub schema_string: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub partition_columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
    #[serde(default, deserialize_with = "or_empty")]
    pub configuration: Properties,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Format {
    pub provider: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub options: Properties,
}

/// The number of a writer's latest commit.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub app_id: String,
    pub version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// As a URI.
    pub path: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub partition_values: Properties,
    pub size: u64,
    pub modification_time: i64,
    #[serde(default, deserialize_with = "or_empty")]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Properties>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Vector>,
}

impl Add {
    pub fn file(&self) -> String {
        file_of(&self.path)
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    pub fn removal(&self, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(now_ms()),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.partition_values.clone()),
            size: Some(self.size),
            deletion_vector: self.deletion_vector.clone(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(default, deserialize_with = "or_empty")]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<Properties>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Vector>,
}

/// Says where a file's deletion vector is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

/// With its path, it tells one state of a file from another. Empty without a vector.
pub fn vector_id(vector: Option<&Vector>) -> String {
    let id = |it: &Vector| format!("{}{}@{}", it.storage_type, it.path_or_inline_dv, it.offset.unwrap_or(1));
    vector.map(id).unwrap_or_default()
}

pub fn file_of(uri: &str) -> String {
    percent_decode_str(uri).decode_utf8_lossy().into_owned()
}

pub fn uri_of(file: &str) -> String {
    utf8_percent_encode(file, ESCAPED_IN_PATH).to_string()
}

/// False for the file of another table, as a shallow clone has them.
pub fn is_inside(uri: &str) -> bool {
    tidepoll_volume::path::is_inside(file_of(uri).as_bytes()) && !uri.contains(":/")
}

pub fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}
