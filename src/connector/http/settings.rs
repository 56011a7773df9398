//! The keys of HTTP sources and sinks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Period, Scalar, Secret};
use tidepoll_format::settings::{CsvReading, FixedReading, Format, SheetChoice, XmlReading};
use tidepoll_net::http::Auth;
use tidepoll_net::tls::TlsKeys;

/// An HTTP API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSource {
    /// The first page. `{watermark}` in it stands for the watermark, and `{parent.id}` for that field of the parent,
    /// percent-encoded.
    pub url: Secret,
    /// The password of the user that `url` names. Default: the one in `url`.
    pub password: Option<Secret>,
    /// `GET`, `POST` or `QUERY`. Default: `POST` if there is a `body`, else `GET`.
    pub method: Option<String>,
    /// jq, giving the first request's JSON. It sees `$watermark`, as text, or null at first. Default: no body.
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
    /// Any but `raw`. Default: by the reply's content type, else its content.
    pub format: Option<Format>,
    /// The reply's character encoding. Default: the content type's charset, else detected.
    pub encoding: Option<String>,
    /// The dotted path to the records, such as `data.items`. Default: the top array, or the root's children.
    pub records: Option<String>,
    /// Whether a document that lacks the last step of `records`, such as `{}`, has no records.
    /// With `export` or `parent`, so has a reply without a body. Default: false.
    pub allow_empty: Option<bool>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
    /// With format = "fixed": where its fields stand.
    pub fixed: Option<FixedReading>,
    /// The sheet of a workbook: a name, or a position from 1. Default: the only visible one with data.
    pub sheet: Option<SheetChoice>,
    /// Globs of the members of a zip file to read, blind to case. Default: all.
    #[serde(default)]
    pub members: Names,
    /// The field whose value grows from record to record. Default: none.
    pub watermark: Option<String>,
    /// Which value of that field becomes the watermark. Default: `max`.
    pub selector: Option<Selector>,
    /// Instead of `watermark`: jq over each JSON reply, giving the next watermark, or null to keep it. If neither `url`
    /// nor `body` has a place for it, it is the link at which the next poll starts.
    pub update: Option<String>,
    /// The field or fields that tell records apart. Default: a record's whole content.
    pub key: Option<Names>,
    /// The first watermark. Default: none, which leaves `{watermark}` empty.
    pub start_after: Option<Scalar>,
    /// jq over each JSON reply, giving the next page's URL or `{url, body}`, or null at the end. Like `update` and
    /// `ok`, it sees `$watermark`, `$page`, `$url`, `$body` and `$headers`. `"null"` reads one page.
    /// Default: the `Link` header, or a URL in the reply; a reply that has more pages and gives no URL blocks.
    pub next_page: Option<String>,
    /// jq over each JSON reply. Unless it is true, the reply is an outage. Default: a reply that has a non-empty
    /// `error` or `errors`, and no list of records, is one.
    pub ok: Option<String>,
    /// A list, for each item of which `url` is polled with a watermark of its own. Default: none.
    pub parent: Option<ParentSettings>,
    /// The first request starts an export, whose files hold the records. Default: its reply holds them.
    pub export: Option<ExportSettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParentSettings {
    /// The list's first page. It is read whole at each poll, with the source's sign-in, headers and rate limit.
    pub url: Secret,
    /// jq, giving the first request's JSON, which makes it a POST. Default: no body.
    pub body: Option<String>,
    /// The dotted path to the items. Default: the top array, or the root's children.
    pub records: Option<String>,
    /// As the source's `next_page`, with the same default.
    pub next_page: Option<String>,
    /// The field or fields that tell the items apart. Default: those that the `url` below it names.
    pub key: Option<Names>,
    /// How many of its items are polled at a time, up to 256. Default: 8.
    pub concurrency: Option<usize>,
    /// A table with these same keys, for each item of which this list is read. Default: none.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub parent: Option<Box<ParentSettings>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportSettings {
    /// jq over the first reply, giving the URL that tells how the export is doing.
    pub status: String,
    /// The wait between two requests for that. Default: `5s`.
    pub every: Option<Period>,
    /// jq over its answer: whether the export is done.
    pub ready: String,
    /// jq over its answer: whether the export has failed, and must start again. Default: whether it reports an error,
    /// or has a `state` or `status` such as `failed`.
    pub failed: Option<String>,
    /// jq over the answer that is ready, giving the URL of the export's file, or a list of them.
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

/// An HTTP endpoint.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSink {
    /// Where to send. `{field}` in its path or query stands for that field of the record, percent-encoded.
    pub url: Secret,
    /// The password of the user that `url` names. Default: the one in `url`.
    pub password: Option<Secret>,
    /// Default: `POST`.
    pub method: Option<String>,
    /// Headers to send. A value may hold `{field}`. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// Records in a request. Default: 1, which sends an object; more sends an array.
    pub batch_size: Option<usize>,
    /// jq over that object or array, giving the body. Default: the object or array itself.
    pub body: Option<String>,
    /// The most requests in a period, such as `100/1m`; they are spaced evenly. Default: no limit.
    pub rate_limit: Option<String>,
    /// How to sign in. Default: not at all.
    pub auth: Option<Auth>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The statuses that mean success, such as `["2xx", 409]`. Default: `2xx`.
    pub success_status: Option<Statuses>,
    /// The statuses that blame the record. Default: 400, 409, 410, 413, 422, and 404 if `url` holds a field.
    pub bad_record_status: Option<Statuses>,
    /// How a reply with a status of success tells what became of each record. Default: all have succeeded, unless it is
    /// a sign-in page or a 207, or reports an error.
    pub reply: Option<ReplySettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplySettings {
    /// jq over the reply's body, giving a list with one item for each record, in order. Default: the whole body, for each.
    pub items: Option<String>,
    /// jq over an item. Unless it is true, that record is bad, with the item as its error. `"true"` takes any reply for a
    /// success. Default: true unless the item reports an error.
    pub ok: Option<String>,
    /// jq over an item. If it is true, that record is tried again as in an outage, whatever `ok` says. Default: never.
    pub retry: Option<String>,
}

/// A status such as `404`, a class such as `"2xx"`, a range such as `"200-204"`, or a list of those.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a status such as 404 or \"2xx\", or a list of them")]
pub enum Statuses {
    Many(Vec<Scalar>),
    One(Scalar),
}
