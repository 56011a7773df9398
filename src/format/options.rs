//! Checks the settings for reading once, when the job is loaded.

use std::sync::Arc;

use super::csv::CsvOptions;
use super::text::{Charset, DecodeCommand};
use crate::config::Context;
use crate::error::{Error, Result};
use crate::format::settings::{CsvReading, Format, ReadFormat, XmlReading};
use crate::record::Batch;

/// With the spans of its cells, about the size of a batch.
const BLOCK_BYTES: usize = Batch::TARGET_BYTES / 2;
/// To start and end a COPY takes PostgreSQL as long as 500 rows do.
const LARGE_BLOCK_BYTES: usize = 1 << 20;

/// A checked `ReadFormat`.
pub struct ReadOptions {
    pub(super) format: Option<Format>,
    pub(super) charset: Option<Charset>,
    /// The steps of `records`. Empty if it is not set.
    pub(super) path: Vec<String>,
    pub(super) command: Option<DecodeCommand>,
    pub(super) csv: CsvOptions,
    pub(super) xml: XmlReading,
    pub(super) growing: bool,
    pub(super) max_record_bytes: usize,
    /// The most that is read at a time.
    pub(super) block_bytes: usize,
}

impl ReadOptions {
    pub fn new(format: &ReadFormat, context: &Context) -> Result<Arc<Self>> {
        let rules: [(&str, bool, &[Format]); 3] = [
            ("records", format.records.is_some(), &[Format::Json, Format::Jsonl, Format::Xml]),
            ("csv", format.csv != CsvReading::default(), &[Format::Csv]),
            ("xml", format.xml != XmlReading::default(), &[Format::Xml]),
        ];
        for (key, is_set, applies_to) in rules {
            if let Some(chosen) = format.format.filter(|chosen| is_set && !applies_to.contains(chosen)) {
                return Err(no_meaning(key, chosen));
            }
        }
        if format.format == Some(Format::Raw) && format.encoding.is_some() {
            return Err(no_meaning("encoding", Format::Raw));
        }
        let csv = CsvOptions::new(&format.csv).map_err(|error| error.under("csv"))?;
        if format.growing && csv.footer_rows > 0 {
            return Err(Error::setting("csv", "a file that is still growing has no footer yet")
                .with_help("remove `skip_footer` and `footer_check`, or on_change = \"append\""));
        }
        Ok(Arc::new(Self {
            format: format.format,
            charset: format.encoding.as_deref().map(charset).transpose()?,
            path: format.records.as_deref().map(path).transpose()?.unwrap_or_default(),
            command: format.decode_command.as_deref().map(|words| DecodeCommand::new(words, context)).transpose()?,
            csv,
            xml: format.xml.clone(),
            growing: format.growing,
            max_record_bytes: context.max_record_bytes,
            block_bytes: if context.wants_large_batches { LARGE_BLOCK_BYTES } else { BLOCK_BYTES },
        }))
    }
}

pub(super) fn no_meaning(key: &str, format: Format) -> Error {
    let format = format!("{format:?}").to_lowercase();
    Error::setting(key, format!("`{key}` has no meaning for format = \"{format}\""))
        .with_help("remove it, or change `format`")
}

fn charset(label: &str) -> Result<Charset> {
    Charset::for_label(label).ok_or_else(|| {
        Error::setting("encoding", format!("\"{label}\" is not an encoding that tidepoll can read")).with_help(
            "use a name such as \"utf-8\", \"utf-16le\", \"windows-1252\" or \"shift_jis\"; \
             for any other, set decode_command = [\"iconv\", \"-f\", \"NAME\", \"-t\", \"UTF-8\"]",
        )
    })
}

fn path(dotted: &str) -> Result<Vec<String>> {
    let steps: Vec<String> = dotted.strip_prefix('.').unwrap_or(dotted).split('.').map(str::to_owned).collect();
    if steps.iter().any(|step| step.is_empty() || step == "$" || step.contains(['[', '*'])) || dotted.starts_with('/') {
        return Err(Error::setting("records", format!("\"{dotted}\" is not a dotted path"))
            .with_help("name each step, as in \"data.items\""));
    }
    Ok(steps)
}
