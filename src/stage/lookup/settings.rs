//! The keys of `lookup`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Period, Secret, Size};
use crate::format::settings::{CsvReading, FixedReading, Format, SheetChoice};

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
    /// With `file`: as for a source. Default: by extension, else content.
    pub format: Option<Format>,
    /// With `file`: as for a source. Default: detected.
    pub encoding: Option<String>,
    /// With `file`: as for a source. Default: the top array, or the root's children.
    pub records: Option<String>,
    /// With `file`: as for a source. Default: detected.
    pub csv: Option<CsvReading>,
    /// With `file` and format = "fixed": as for a source.
    pub fixed: Option<FixedReading>,
    /// With `file`: as for a source. Default: the only visible sheet with data.
    pub sheet: Option<SheetChoice>,
    /// With `file`: as for a source. Default: all.
    #[serde(default)]
    pub members: crate::config::Names,
    /// A database to ask instead of a file, as for a `sql` source.
    pub url: Option<Secret>,
    /// With `url`: the password. Default: the URL's.
    pub password: Option<Secret>,
    /// With `url`: the certificates to trust. Default: the system's.
    pub ca_file: Option<PathBuf>,
    /// With `url`: a query that uses `:key`. Its first row counts.
    pub query: Option<String>,
    /// With `url`: the most memory for rows that were found. Default: `8MiB`.
    pub cache_size: Option<Size>,
    /// With `url`: how long a row that was found is used again. Default: `1m`.
    pub cache_for: Option<Period>,
}
