//! The keys of a stdout sink.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_format::settings::{CsvWriting, OutputFormat, XmlWriting};

/// Writes records to standard output.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutSink {
    /// `jsonl`, `json`, `csv` or `xml`. Default: `jsonl`; a `raw` source is copied as it is.
    pub format: Option<OutputFormat>,
    /// XML: the name of the outer element. Default: `records`.
    pub root: Option<String>,
    /// XML: the name of each record's element. Default: `record`.
    pub element: Option<String>,
    /// How CSV is written.
    #[serde(default)]
    pub csv: CsvWriting,
    /// How XML is written.
    #[serde(default)]
    pub xml: XmlWriting,
}
