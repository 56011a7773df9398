//! The keys of `lookup`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Period, Secret, Size};
use tidepoll_format::settings::{CsvReading, FixedReading, Format, SheetChoice};
use tidepoll_net::http::Auth;
use tidepoll_net::tls::TlsKeys;

/// Adds the matching row of a file, a database or an API to each record. See [Transforms](transforms.md#lookup).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The record's field whose value is looked up.
    pub on: String,
    /// The field that gets the whole row, or null if there is none.
    pub into: String,
    /// A file of rows, in any format that a source can read. It is read again when it changes.
    pub file: Option<PathBuf>,
    /// With `file`: the field of its rows that `on` is matched against.
    pub key: Option<String>,
    /// With `file`: `csv`, `json`, `jsonl`, `xml`, `lines`, `parquet`, `fixed` or `xlsx`. Default: by extension, else
    /// by content.
    pub format: Option<Format>,
    /// With `file` or an API: as for a source. Default: detected.
    pub encoding: Option<String>,
    /// With `file`: as for a source. Default: the top-level array of JSON, or the children of XML's root element.
    pub records: Option<String>,
    /// With `file`: as for a source. Default: detected.
    pub csv: Option<CsvReading>,
    /// With `file` and `format = "fixed"`: as for a source.
    pub fixed: Option<FixedReading>,
    /// With `file`: as for a source. Default: the only visible sheet with data.
    pub sheet: Option<SheetChoice>,
    /// With `file`: as for a source. Default: all.
    #[serde(default)]
    pub members: tidepoll_config::Names,
    /// Instead of a file: a database, as for a `sql` source, or an API, such as `https://example.com/customers/{key}`.
    pub url: Option<Secret>,
    /// With `url`: the password. Default: the URL's.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// With an API: headers to send. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// With an API: how to sign in. Default: not at all.
    pub auth: Option<Auth>,
    /// With an API: the most requests in a period, such as `100/1m`. Default: no limit.
    pub rate_limit: Option<String>,
    /// With an API: the most requests at a time, up to 256. Default: 8.
    pub concurrency: Option<usize>,
    /// With an API: a jq expression over each reply. If it is not true, the request is retried as in an outage.
    /// Default: true unless the reply has a non-empty `error` or `errors`.
    pub ok: Option<String>,
    /// With an API: a jq expression over each reply that gives the next page's URL, or null. It sees `$url` and
    /// `$page`. The pages' lists are joined. `"null"` reads one page. Default: as for an `http` source.
    pub next_page: Option<String>,
    /// With a database: a query that uses `:key`. If it can find several different rows, it needs an `order by`, and
    /// the first row is used.
    pub query: Option<String>,
    /// With PostgreSQL: whether rows that row-level security hides from the user may count as missing. If false, such a
    /// table blocks the job. Default: false.
    #[serde(default)]
    pub row_security: bool,
    /// With `url`: the most memory for rows that were found. Default: `8MiB`.
    pub cache_size: Option<Size>,
    /// With `url`: how long a row that was found is used again. Default: `1m`.
    pub cache_for: Option<Period>,
}
