//! Checks the settings for writing once, when the job is loaded.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::csv::CsvStyle;
use super::fixed::FixedStyle;
use super::frame::Frame;
use super::jq_lines::JqLines;
use super::options::no_meaning;
use super::settings::{Compression, CsvWriting, FixedWriting, OutputFormat, WriteFormat, XmlWriting};
use super::text::encode::OutputEncoding;
use super::writing::line_end;
use super::xml::XmlNames;

pub enum Style {
    JsonLines,
    Json,
    Csv(CsvStyle),
    Fixed(Arc<FixedStyle>),
    Xml(XmlNames),
    Workbook,
    Parquet,
}

/// A checked `WriteFormat`.
pub struct WriteOptions {
    pub(crate) style: Style,
    pub(crate) frame: Option<Frame>,
    pub(crate) compress: Option<Compression>,
    /// `None` for UTF-8.
    pub(crate) encoding: Option<OutputEncoding>,
}

impl WriteOptions {
    pub fn new(config: &WriteFormat) -> Result<Arc<Self>> {
        let format = config.format.unwrap_or(OutputFormat::Jsonl);
        let rules = [
            ("root", config.root.is_some(), format == OutputFormat::Xml),
            ("element", config.element.is_some(), format == OutputFormat::Xml),
            ("xml", config.xml != XmlWriting::default(), format == OutputFormat::Xml),
            ("csv", config.csv != CsvWriting::default(), format == OutputFormat::Csv),
            ("fixed", config.fixed.is_some(), format == OutputFormat::Fixed),
            ("encoding", config.encoding.is_some(), !matches!(format, OutputFormat::Parquet | OutputFormat::Xlsx)),
            ("compress", config.compress.is_some(), format != OutputFormat::Xlsx),
        ];
        if let Some((key, ..)) = rules.iter().find(|(_, is_set, applies)| *is_set && !applies) {
            return Err(no_meaning(key, format));
        }
        if config.compress == Some(Compression::Snappy) && format != OutputFormat::Parquet {
            return Err(snappy_outside_parquet());
        }
        let encoding = config.encoding.as_deref().map(OutputEncoding::new).transpose()?.flatten();
        if config.csv.bom && encoding.as_ref().is_some_and(|encoding| !encoding.is_unicode()) {
            return Err(Error::setting("encoding", "this encoding has no byte order mark").with_help("remove `bom`"));
        }
        let style = match format {
            OutputFormat::Jsonl => Style::JsonLines,
            OutputFormat::Json => Style::Json,
            OutputFormat::Csv => Style::Csv(CsvStyle::new(&config.csv).map_err(|error| error.under("csv"))?),
            OutputFormat::Xml => {
                Style::Xml(XmlNames::new(config, encoding.as_ref().map_or("UTF-8", OutputEncoding::name))?)
            }
            OutputFormat::Fixed => {
                let fixed = config.fixed.as_ref().ok_or_else(fixed_without_columns)?;
                Style::Fixed(Arc::new(FixedStyle::new(fixed).map_err(|error| error.under("fixed"))?))
            }
            OutputFormat::Xlsx => Style::Workbook,
            OutputFormat::Parquet => Style::Parquet,
            OutputFormat::Delta => {
                return Err(Error::setting("format", "a Delta table needs a sink of type file, s3 or azure"));
            }
            OutputFormat::Raw => {
                return Err(Error::setting("format", "only the files of a `raw` source can be written raw")
                    .with_help("use \"jsonl\", \"json\", \"csv\", \"fixed\", \"xml\", \"xlsx\" or \"parquet\""));
            }
        };
        Ok(Arc::new(Self { style, frame: frame(config)?, compress: config.compress, encoding }))
    }

    /// Such as `jsonl` or `csv.gz`.
    pub fn extension(&self) -> String {
        let format = match self.style {
            Style::JsonLines => "jsonl",
            Style::Json => "json",
            Style::Csv(_) => "csv",
            Style::Fixed(_) => "txt",
            Style::Xml(_) => "xml",
            Style::Workbook => "xlsx",
            Style::Parquet => return "parquet".into(),
        };
        let packing = match self.compress {
            None | Some(Compression::Snappy) => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        format!("{format}{packing}")
    }

    /// How a Parquet file is compressed inside. `None` for the formats that `Encoder` writes.
    pub fn parquet_compression(&self) -> Option<Compression> {
        matches!(self.style, Style::Parquet).then(|| self.compress.unwrap_or(Compression::Zstd))
    }

    /// Whether its files are for `SheetWriter`.
    pub fn is_workbook(&self) -> bool {
        matches!(self.style, Style::Workbook)
    }

    /// Whether a file takes its columns from its first records, so that `Encoder::look_ahead` is of use.
    pub fn has_header(&self) -> bool {
        matches!(self.style, Style::Csv(_))
    }

    /// Whether even a small file may take long to end.
    pub fn is_compressed(&self) -> bool {
        self.compress.is_some() || matches!(self.style, Style::Parquet | Style::Workbook)
    }
}

fn frame(config: &WriteFormat) -> Result<Option<Frame>> {
    if let Some(FixedWriting { header, footer, totals, crlf, .. }) = &config.fixed {
        let compile = |key: &'static str, expression: &str| JqLines::of_fixed_width(key, expression, config.time_zone);
        return Frame::new(header.as_deref(), footer.as_deref(), totals, line_end(*crlf), compile)
            .map_err(|error| error.under("fixed"));
    }
    let CsvWriting { footer, totals, crlf, .. } = &config.csv;
    let compile = |key: &'static str, expression: &str| JqLines::new(key, expression, config.time_zone);
    Frame::new(None, footer.as_deref(), totals, line_end(*crlf), compile).map_err(|error| error.under("csv"))
}

fn fixed_without_columns() -> Error {
    Error::setting("format", "format = \"fixed\" needs the places of its columns")
        .with_help("add [sink.fixed], with columns = { account = \"1-10\" } or the like")
}

pub fn snappy_outside_parquet() -> Error {
    Error::setting("compress", "\"snappy\" is only for format = \"parquet\"").with_help("use \"gzip\" or \"zstd\"")
}
