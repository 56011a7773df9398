//! The keys that say how bytes become records, and records bytes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Json,
    Jsonl,
    Xml,
    Lines,
    /// Columns at fixed places in a line.
    Fixed,
    /// A workbook: xlsx, xls or ods.
    #[serde(alias = "xls", alias = "ods")]
    Xlsx,
    Parquet,
    Raw,
}

/// What a sink can write. `raw` is only for the files of a `raw` source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutputFormat {
    Csv,
    Json,
    Jsonl,
    Xml,
    Fixed,
    Xlsx,
    Parquet,
    Delta,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    Zstd,
    /// Only inside a Parquet file.
    Snappy,
}

/// Gathered from a source's own keys of the same names.
#[derive(Clone, Debug, Default)]
pub struct ReadFormat {
    pub format: Option<Format>,
    pub encoding: Option<String>,
    pub records: Option<String>,
    pub allow_empty: Option<bool>,
    pub decode_command: Option<Vec<String>>,
    pub pass_env: Names,
    pub csv: CsvReading,
    pub xml: XmlReading,
    pub fixed: Option<FixedReading>,
    pub sheet: Option<SheetChoice>,
    pub members: Names,
    /// `on_change = "append"`: a last record without its line end is not complete yet.
    pub growing: bool,
}

impl ReadFormat {
    /// Whether the input must be read to its end before a record is delivered, because the end may show that it is bad.
    pub fn needs_check(&self, context: &tidepoll_config::Context) -> bool {
        let footer_check = self.fixed.as_ref().map_or(&self.csv.footer_check, |fixed| &fixed.footer_check);
        context.has_whole_sink || self.decode_command.is_some() || footer_check.is_some()
    }
}

/// `[source.csv]`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvReading {
    /// What stands between cells, such as `";"`, `"\t"` or `"~|~"`. Default: detected.
    pub delimiter: Option<String>,
    /// Lines that start with this, such as `"#"`, are not records. Default: none.
    pub comment: Option<String>,
    /// The character around a cell that holds delimiters or line breaks; `""` for none. Default: `"`.
    pub quote: Option<String>,
    /// A character that takes the special meaning from the next one, such as `'\'`. Default: none.
    pub escape: Option<String>,
    /// Whether the first row names the columns. Default: true; with `columns`, only if it has those names.
    pub header: Option<bool>,
    /// The names of the columns. If the file's header has exactly these names, its order is used. With `header = true`,
    /// they replace a header of other names. Default: the header's.
    pub columns: Option<Vec<String>>,
    /// The header must have these names and no others, in any order and case. Records get them as they are spelled here.
    /// Default: any.
    pub expect_columns: Option<Vec<String>>,
    /// How many lines come before the header. Default: title rows are detected.
    pub skip_rows: Option<usize>,
    /// How many rows at the end are not records. Default: 1 with `footer_check`; else none, and a last row of totals
    /// is a bad record.
    pub skip_footer: Option<usize>,
    /// A jq expression that must be true for the file to be accepted. It gets `{footer, count, totals}`: the footer's
    /// cells, the number of records and their sums. Default: none.
    pub footer_check: Option<String>,
    /// The columns whose exact sums `footer_check` sees. Default: none.
    #[serde(default)]
    pub totals: Names,
    /// What to do with a row that has fewer or more cells than the header. Default: `error`.
    #[serde(default)]
    pub ragged: Ragged,
    /// Whether spaces around a cell are dropped. Default: only if a space follows each delimiter of the header.
    pub trim: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ragged {
    /// The row is a bad record.
    #[default]
    Error,
    /// A short row is filled with empty cells. A long one is a bad record.
    Pad,
    /// As `pad`, and a long row adds columns, named `column_N`.
    Keep,
}

/// `[source.fixed]`
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedReading {
    /// Each field with the positions of its first and last character, counted from 1, such as
    /// `{ account = "2-11", kind = 12 }`. Required without `layouts`.
    #[serde(default)]
    pub columns: BTreeMap<String, Scalar>,
    /// For a file with several kinds of line: each kind, by a name of your choice. Default: none.
    #[serde(default)]
    pub layouts: BTreeMap<String, FixedLayout>,
    /// The layout whose lines are records, or a list of them. A record sees the latest line of each other layout as
    /// `$meta.above.NAME`. Required with `layouts`.
    #[serde(default)]
    pub records: Names,
    /// How many characters each line has. A file without line ends is cut into lines of this length. Default: any
    /// number.
    pub length: Option<usize>,
    /// The fields whose exact sums `footer_check` sees: of the records, or of one layout as `"LAYOUT.FIELD"`.
    /// Default: none.
    #[serde(default)]
    pub totals: Names,
    /// How many lines come before the records. Default: 0.
    pub skip_rows: Option<usize>,
    /// How many lines at the end are not records. Default: 0, or 1 with `footer_check` and no `layouts`.
    pub skip_footer: Option<usize>,
    /// A jq expression that must be true for the file to be accepted. It gets `{footer, count, totals}`: the footer's
    /// lines, the number of records and their sums. With `layouts` it also gets `.counts`, and as `.NAME` the last line
    /// of each layout that `records` does not name. Default: none.
    pub footer_check: Option<String>,
}

/// One kind of line in a file of fixed width.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedLayout {
    /// What such a line starts with, or a list of such texts. If several layouts match, the one with the longest text
    /// wins.
    pub starts: Names,
    /// As `fixed.columns`. Default: none, as for filler lines.
    #[serde(default)]
    pub columns: BTreeMap<String, Scalar>,
}

/// A sheet's name, or its position from 1.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a sheet's name, or its position from 1")]
pub enum SheetChoice {
    Position(usize),
    Name(String),
}

/// `[source.xml]`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XmlReading {
    /// Elements that are always a list, even where there is only one. Default: none.
    #[serde(default)]
    pub arrays: Names,
    /// Whether a field is named `ns:item` rather than `item`. Default: false.
    #[serde(default)]
    pub keep_prefixes: bool,
}

/// Gathered from a sink's own keys of the same names.
#[derive(Clone, Debug, Default)]
pub struct WriteFormat {
    pub format: Option<OutputFormat>,
    pub encoding: Option<String>,
    pub compress: Option<Compression>,
    pub root: Option<String>,
    pub element: Option<String>,
    pub csv: CsvWriting,
    pub fixed: Option<FixedWriting>,
    pub xml: XmlWriting,
    /// The job's, for the local times in a header or footer.
    pub time_zone: chrono_tz::Tz,
}

/// `[sink.fixed]`
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedWriting {
    /// Each field with the positions of its first and last character, counted from 1, such as
    /// `{ account = "1-10", cents = { at = "11-20", align = "right", pad = "0" } }`. Other fields are left out.
    pub columns: BTreeMap<String, FixedColumn>,
    /// A jq expression over `{seq}`, the file's number. Each result is a line before the records. Default: none.
    pub header: Option<String>,
    /// A jq expression over `{seq, count, totals}`. Each result is a line after the records. Default: none.
    pub footer: Option<String>,
    /// The fields whose exact sums `footer` sees. Default: none.
    #[serde(default)]
    pub totals: Names,
    /// Whether lines end in CR LF rather than LF. Default: false.
    #[serde(default)]
    pub crlf: bool,
}

/// A column's keys, or only its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FixedColumn(pub FixedColumnKeys);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedColumnKeys {
    /// The positions of the column's first and last character, counted from 1.
    pub at: Scalar,
    /// Whether the value stands at the column's `left` or `right`. Default: `left`; it must be set if `pad` is a digit.
    pub align: Option<Align>,
    /// The character that fills the rest. Default: a space.
    pub pad: Option<Scalar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Align {
    Left,
    Right,
}

// By hand, since an untagged enum would not say which key is wrong.
impl<'de> Deserialize<'de> for FixedColumn {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let keys = match serde_json::Value::deserialize(input)? {
            keys @ serde_json::Value::Object(_) => keys,
            place => serde_json::json!({ "at": place }),
        };
        FixedColumnKeys::deserialize(keys).map(Self).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for FixedColumn {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "FixedColumn".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [Scalar::json_schema(generator), FixedColumnKeys::json_schema(generator)] })
    }
}

/// `[sink.xml]`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XmlWriting {
    /// Prefixes and their namespaces, declared on the root; `""` is the default one. A field such as `a:Total`
    /// then keeps its prefix. Default: none.
    #[serde(default)]
    pub namespaces: BTreeMap<String, String>,
}

/// `[sink.csv]`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvWriting {
    /// The character between cells. Default: `,`.
    pub delimiter: Option<String>,
    /// Whether the first row names the columns. Default: true.
    pub header: Option<bool>,
    /// The columns, in order. A record with any other field is a bad record. Default: the records' fields.
    pub columns: Option<Vec<String>>,
    /// Whether text that a spreadsheet would run as a formula gets a `'` before it. Default: true.
    pub escape_formulas: Option<bool>,
    /// Whether rows end in CR LF rather than LF. Default: false.
    #[serde(default)]
    pub crlf: bool,
    /// Whether the file starts with a byte order mark, by which Excel knows UTF-8. Default: false.
    #[serde(default)]
    pub bom: bool,
    /// Only for a file: a jq expression over `{seq, count, totals}`. Each result is a row after the records, as a list
    /// of cells or as text. Default: none.
    pub footer: Option<String>,
    /// The fields whose exact sums `footer` sees. Default: none.
    #[serde(default)]
    pub totals: Names,
}
