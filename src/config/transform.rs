//! The keys of transforms.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::format::{CsvReading, Format};
use super::{Names, Period, Secret, Size};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    /// The fields to keep, in this order. Default: all.
    pub select: Option<Names>,
    /// The fields to remove. Default: none.
    #[serde(default)]
    pub drop: Names,
    /// Field = type: `int`, `decimal`, `bool`, `text`, `date`, `timestamp`, or one of the last two with a
    /// pattern, such as `date:%d.%m.%Y`. An empty cell becomes null. Default: none.
    #[serde(default)]
    pub cast: BTreeMap<String, String>,
    /// `","` reads `1.234,50`. Default: a point, and a number that could be read both ways is a bad record.
    pub decimal_mark: Option<DecimalMark>,
    /// Old name = new name. Applied last. Default: none.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// jq over the record. `$meta` has `job`, `id`, `origin` and `line`.
    pub expr: String,
}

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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The fields whose values make a group.
    pub by: Names,
    /// The field that holds a group's members. Default: `records`.
    pub into: Option<String>,
}
