//! Checks the settings for reading once, when the job is loaded.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_record::Batch;

use super::csv::CsvOptions;
use super::fixed::FixedOptions;
use super::settings::{CsvReading, Format, ReadFormat, SheetChoice, XmlReading};
use super::text::charset::Charset;
use super::text::options::{Neighbours, RecordsPath, TextOptions};
use super::unpack::FilterCommand;
use super::zip::MemberFilter;

/// With the spans of its cells, about the size of a batch.
const BLOCK_BYTES: usize = Batch::TARGET_BYTES / 2;
/// To start and end a COPY takes PostgreSQL as long as 500 rows do.
const LARGE_BLOCK_BYTES: usize = 1 << 20;

/// A checked `ReadFormat`.
#[derive(Clone)]
pub struct ReadOptions {
    pub(super) format: Option<Format>,
    pub(super) text: TextOptions,
    pub(super) path: RecordsPath,
    pub(super) csv: Arc<CsvOptions>,
    pub(super) xml: XmlReading,
    pub(super) fixed: Option<Arc<FixedOptions>>,
    pub(super) sheet: Option<SheetChoice>,
    pub(super) members: MemberFilter,
}

impl ReadOptions {
    pub fn new(format: &ReadFormat, context: &Context) -> Result<Arc<Self>> {
        let rules: [(&str, bool, &[Format]); 6] = [
            ("records", format.records.is_some(), &[Format::Json, Format::Jsonl, Format::Xml]),
            ("csv", format.csv != CsvReading::default(), &[Format::Csv, Format::Xlsx]),
            ("xml", format.xml != XmlReading::default(), &[Format::Xml]),
            ("fixed", format.fixed.is_some(), &[Format::Fixed]),
            ("sheet", format.sheet.is_some(), &[Format::Xlsx]),
            (
                "encoding",
                format.encoding.is_some(),
                &[Format::Csv, Format::Json, Format::Jsonl, Format::Xml, Format::Lines, Format::Fixed],
            ),
        ];
        for (key, is_set, applies_to) in rules {
            if let Some(chosen) = format.format.filter(|chosen| is_set && !applies_to.contains(chosen)) {
                let error = no_meaning(key, chosen);
                let is_misplaced = key == "records" && chosen == Format::Fixed;
                return Err(if is_misplaced {
                    error.with_help("to name layouts, put it under [source.fixed]")
                } else {
                    error
                });
            }
        }
        if (format.format == Some(Format::Fixed)) != format.fixed.is_some() {
            return Err(Error::setting("format", "format = \"fixed\" and [source.fixed] need each other")
                .with_help("set both, with `columns` such as { account = \"2-11\" }"));
        }
        if format.sheet == Some(SheetChoice::Position(0)) {
            return Err(Error::setting("sheet", "sheets are counted from 1"));
        }
        let fixed = format.fixed.as_ref().map(|fixed| FixedOptions::new(fixed, context));
        let fixed = fixed.transpose().map_err(|error| error.under("fixed"))?;
        let csv = CsvOptions::new(&format.csv, context).map_err(|error| error.under("csv"))?;
        let footer = fixed.as_ref().map_or(&csv.footer, |fixed| &fixed.footer);
        let checks_trailer = footer.has_check() && fixed.as_ref().is_some_and(|fixed| fixed.has_layouts);
        if format.growing && (footer.rows > 0 || footer.has_totals() || checks_trailer) {
            return Err(Error::setting(
                if fixed.is_some() { "fixed" } else { "csv" },
                "a file that is still growing has no footer yet",
            )
            .with_help("remove `skip_footer` and `footer_check`, or on_change = \"append\""));
        }
        if format.allow_empty.is_some() && format.records.is_none() {
            return Err(Error::setting("allow_empty", "`allow_empty` has no meaning without `records`")
                .with_help("set `records` to the path of the records, or remove it"));
        }
        let text = TextOptions {
            charset: format.encoding.as_deref().map(charset).transpose()?,
            command: format
                .decode_command
                .as_deref()
                .map(|words| FilterCommand::new("decode_command", words, context))
                .transpose()?
                .map(|command| command.with_pass_env(&format.pass_env)),
            growing: format.growing,
            max_record_bytes: context.max_record_bytes,
            block_bytes: if context.wants_large_batches { LARGE_BLOCK_BYTES } else { BLOCK_BYTES },
        };
        let steps = format.records.as_deref().map(path).transpose()?.unwrap_or_default();
        let path = RecordsPath { steps, allow_empty: format.allow_empty, ..RecordsPath::default() };
        Ok(Arc::new(Self {
            format: format.format,
            text,
            path,
            csv: Arc::new(csv),
            xml: format.xml.clone(),
            fixed: fixed.map(Arc::new),
            sheet: format.sheet.clone(),
            members: MemberFilter::new(&format.members.0)?,
        }))
    }

    /// Whether what a text file gives after a bookmark depends on all lines before it.
    pub(super) fn depends_on_earlier_lines(&self) -> bool {
        let of_fixed = |fixed: &Arc<FixedOptions>| fixed.has_layouts || fixed.footer.has_totals();
        self.fixed.as_ref().map_or(self.csv.footer.has_totals(), of_fixed)
    }

    /// `records`, if it makes a difference whether that path has given a record.
    pub fn path_to_prove(&self) -> Option<String> {
        (self.path.allow_empty.is_none() && !self.path.steps.is_empty()).then(|| self.path.steps.join("."))
    }

    /// With what a job has learned from its earlier files. Once `records` has given it a record, the path `is_proven`. An
    /// XML file that has nothing but `neighbours` where the records should be is then empty.
    pub fn with_proof(&self, is_proven: bool, neighbours: Neighbours) -> Arc<Self> {
        Arc::new(Self { path: RecordsPath { is_proven, neighbours, ..self.path.clone() }, ..self.clone() })
    }
}

pub(super) fn no_meaning(key: &str, format: impl std::fmt::Debug) -> Error {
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
