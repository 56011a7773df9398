//! The keys that say how bytes become records, and records bytes.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Json,
    Jsonl,
    Xml,
    Lines,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[serde(alias = "gz")]
    Gzip,
    #[serde(alias = "zst")]
    Zstd,
}

/// Gathered from a source's own keys of the same names.
#[derive(Clone, Debug, Default)]
pub struct ReadFormat {
    pub format: Option<Format>,
    pub encoding: Option<String>,
    pub records: Option<String>,
    pub decode_command: Option<Vec<String>>,
    pub csv: CsvReading,
    pub xml: XmlReading,
    /// `on_change = "append"`: a last record without its line end is not complete yet.
    pub growing: bool,
}

/// `[source.csv]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvReading {}

/// `[source.xml]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XmlReading {}

/// Gathered from a sink's own keys of the same names.
#[derive(Clone, Debug, Default)]
pub struct WriteFormat {
    pub format: Option<Format>,
    pub compress: Option<Compression>,
    pub root: Option<String>,
    pub element: Option<String>,
    pub csv: CsvWriting,
}

/// `[sink.csv]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvWriting {}
