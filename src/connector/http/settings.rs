//! The keys of HTTP sources and sinks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Period, Scalar, Secret};
use tidepoll_format::settings::{CsvReading, FixedReading, Format, SheetChoice, XmlReading};
use tidepoll_net::http::Auth;
use tidepoll_net::tls::TlsKeys;

/// Polls an HTTP API. See [HTTP](http.md#http-source) and [SaaS APIs](saas.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSource {
    /// The URL of the first page. `{watermark}` in it stands for the watermark, and `{parent.id}` for that field of the
    /// parent, percent-encoded.
    pub url: Secret,
    /// The password of the user that `url` names. Default: the one in `url`.
    pub password: Option<Secret>,
    /// `GET`, `POST` or `QUERY`. Default: `POST` if there is a `body`, else `GET`.
    pub method: Option<String>,
    /// A jq expression that gives the first request's JSON body. It sees `$watermark`, as text, or null at first.
    /// Default: no body.
    pub body: Option<String>,
    /// Headers to send. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// How to sign in. Default: not at all.
    pub auth: Option<Auth>,
    /// The most requests in a period, such as `100/1m`; they are spaced evenly. Default: no limit.
    pub rate_limit: Option<String>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The reply's [format](formats.md): `csv`, `json`, `jsonl`, `xml`, `lines`, `parquet`, `fixed` or `xlsx`. Default:
    /// by the reply's content type, else its content.
    pub format: Option<Format>,
    /// The reply's character encoding. Default: the content type's charset, else detected.
    pub encoding: Option<String>,
    /// The dotted path to the records, such as `data.items`. Default: the top-level array of JSON, or the children of
    /// XML's root element.
    pub records: Option<String>,
    /// Whether a document that lacks the last part of the `records` path, such as `{}`, counts as empty, rather than
    /// unreadable. With `export` or `parent`, a reply without a body then counts as empty too. Default: false.
    pub allow_empty: Option<bool>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
    /// With `format = "fixed"`: the positions of the fields.
    pub fixed: Option<FixedReading>,
    /// The sheet of a workbook: a name, or a position from 1. Default: the only visible one with data.
    pub sheet: Option<SheetChoice>,
    /// Globs of the files to read inside a zip file. They ignore case. Default: all.
    #[serde(default)]
    pub members: Names,
    /// The field whose value grows from record to record. Default: none.
    pub watermark: Option<String>,
    /// Which value of that field becomes the watermark. Default: `max`.
    pub selector: Option<Selector>,
    /// In place of `watermark`: a jq expression over each JSON reply that gives the next watermark, or null to keep it.
    /// If neither `url` nor `body` uses the watermark, it is the URL at which the next poll starts.
    pub update: Option<String>,
    /// The field or fields that identify a record. Default: a record's whole content.
    pub key: Option<Names>,
    /// The first watermark. Default: none, which leaves `{watermark}` empty.
    pub start_after: Option<Scalar>,
    /// A jq expression over each JSON reply that gives the next page's URL or `{url, body}`, or null at the end. Like
    /// `update` and `ok`, it sees `$watermark`, `$page`, `$url`, `$body` and `$headers`. `"null"` reads one page.
    /// Default: the `Link` header, or a URL in the reply. A reply that shows more pages but has no URL blocks the job.
    pub next_page: Option<String>,
    /// A jq expression over each JSON reply. If it is not true, the request is retried as in an outage. Default: true
    /// unless the reply has a non-empty `error` or `errors`, and no list of records.
    pub ok: Option<String>,
    /// A request that lists items, such as projects. `url` is then polled once for each item, with a watermark for
    /// each. Default: none.
    pub parent: Option<ParentSettings>,
    /// For an API that prepares a bulk export: the first request starts it, and the records are in its files. Default:
    /// the records are in the reply.
    pub export: Option<ExportSettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParentSettings {
    /// The URL of the list's first page. It is read whole at each poll, with the source's sign-in, headers and rate
    /// limit.
    pub url: Secret,
    /// A jq expression that gives the first request's JSON body. The request is then a POST. Default: no body.
    pub body: Option<String>,
    /// The dotted path to the items. Default: the top-level array of JSON, or the children of XML's root element.
    pub records: Option<String>,
    /// As the source's `next_page`, with the same default.
    pub next_page: Option<String>,
    /// The field or fields that identify an item. Default: those that the child's `url` names.
    pub key: Option<Names>,
    /// How many of its items are polled at a time, up to 256. Default: 8.
    pub concurrency: Option<usize>,
    /// The list's own parent, with these same keys. This list is then read once for each of its items. Default: none.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub parent: Option<Box<ParentSettings>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportSettings {
    /// A jq expression over the first reply that gives the URL of the export's status.
    pub status: String,
    /// The wait between two requests for the status. Default: `5s`.
    pub every: Option<Period>,
    /// A jq expression over the status: whether the export is done.
    pub ready: String,
    /// A jq expression over the status: whether the export has failed, and must start again. Default: whether it
    /// reports an error, or has a `state` or `status` such as `failed`.
    pub failed: Option<String>,
    /// A jq expression over the final status that gives the URL of the export's file, or a list of them.
    pub download: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    /// The highest value, compared as numbers, times or text.
    #[default]
    Max,
    /// The value of the last record, for cursors that have no order.
    Last,
}

/// Sends records to an HTTP endpoint. See [HTTP](http.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSink {
    /// Where to send. `{field}` in its path or query stands for that field of the record, percent-encoded.
    pub url: Secret,
    /// The password of the user that `url` names. Default: the one in `url`.
    pub password: Option<Secret>,
    /// The HTTP method. Default: `POST`.
    pub method: Option<String>,
    /// Headers to send. A value may hold `{field}`. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The most records in one request. With 1 the body is an object, and with more an array. Default: 1.
    pub batch_size: Option<usize>,
    /// A jq expression that makes the request's body from that object or array. Default: the object or array itself.
    pub body: Option<String>,
    /// The most requests in a period, such as `100/1m`; they are spaced evenly. Default: no limit.
    pub rate_limit: Option<String>,
    /// How to sign in. Default: not at all.
    pub auth: Option<Auth>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The statuses that mean success, such as `["2xx", 409]`. Default: `2xx`.
    pub success_status: Option<Statuses>,
    /// The statuses that make the record a bad record. Default: 400, 409, 410, 413, 422, and 404 if `url` holds a
    /// field.
    pub bad_record_status: Option<Statuses>,
    /// How to read each record's result from a reply whose status means success. Default: all records have succeeded,
    /// unless the reply is a sign-in page or a 207, or reports an error.
    pub reply: Option<ReplySettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplySettings {
    /// A jq expression over the reply's body that gives a list with one item for each record, in order. Default: the
    /// whole body, for each.
    pub items: Option<String>,
    /// A jq expression over an item. Unless it is true, that record is bad, with the item as its error. `"true"` takes
    /// any reply for a success. Default: true unless the item reports an error.
    pub ok: Option<String>,
    /// A jq expression over an item. If it is true, that record is tried again as in an outage, whatever `ok` says.
    /// Default: never.
    pub retry: Option<String>,
}

/// A status such as `404`, a class such as `"2xx"`, a range such as `"200-204"`, or a list of those.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a status such as 404 or \"2xx\", or a list of them")]
pub enum Statuses {
    Many(Vec<Scalar>),
    One(Scalar),
}
