//! The keys of the connectors that have few.

use schemars::JsonSchema;
use serde::Deserialize;

use super::format::{CsvReading, CsvWriting, Format, XmlReading};
use super::{Secret, Size};

/// Requests to `POST /hooks/{job}`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSource {
    /// What senders must give as `Authorization: Bearer TOKEN`.
    pub token: Secret,
    /// The largest body. Default: the job's `max_record_size`.
    pub max_size: Option<Size>,
    /// `json`, `jsonl`, `csv`, `xml` or `lines`. Default: by the request's content type, else its content.
    pub format: Option<Format>,
    /// The body's character encoding. Default: the content type's charset, else detected.
    pub encoding: Option<String>,
    /// The dotted path to the records, such as `data.items`. Default: the top array, or the root's children.
    pub records: Option<String>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
}

/// One record a poll: `{"event_time": …}`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TickSource {}

/// Standard output.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutSink {
    /// `jsonl`, `json`, `csv` or `xml`. Default: `jsonl`; a `raw` source is copied as it is.
    pub format: Option<Format>,
    /// XML: the name of the outer element. Default: `records`.
    pub root: Option<String>,
    /// XML: the name of each record's element. Default: `record`.
    pub element: Option<String>,
    /// How CSV is written.
    #[serde(default)]
    pub csv: CsvWriting,
}

/// A program that is run for each batch.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandSink {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<Secret>,
    /// Records on each run's stdin, as JSON Lines. Default: 1.
    pub batch_size: Option<usize>,
}
