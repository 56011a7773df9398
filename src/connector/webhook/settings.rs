//! The keys of a webhook source.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Secret, Size};
use tidepoll_format::settings::{CsvReading, Format, XmlReading};

/// Receives records as requests to `POST /hooks/{job}`. See [Webhook source](http.md#webhook-source).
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
    /// The dotted path to the records, such as `data.items`. Default: the top-level array of JSON, or the children of
    /// XML's root element.
    pub records: Option<String>,
    /// Whether a document that lacks the last part of the `records` path, such as `{}`, counts as empty, rather than
    /// unreadable. Default: false.
    pub allow_empty: Option<bool>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
}
