//! A report's name, and its records in the format that the name asks for.

use std::ops::Range;
use std::sync::Arc;

use chrono::Utc;
use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Raw};
use tidepoll_format::settings::{Compression, CsvWriting, OutputFormat, WriteFormat};
use tidepoll_format::{Encoder, SheetWriter, Stop, WriteOptions};
use tidepoll_record::Batch;

use super::settings::MailSink;
use crate::connector::sink::Written;

/// It waits in memory and then in the state, and few servers take more.
const MAX_REPORT_BYTES: usize = 32 << 20;
/// A workbook's rows before they are compressed.
const MAX_ROWS_BYTES: usize = 4 * MAX_REPORT_BYTES;
const MAX_FILES: usize = 100;

pub struct AttachmentName {
    template: Template,
    zone: Tz,
}

impl AttachmentName {
    /// `None` without `attach`.
    pub fn new(config: &MailSink, context: &Context) -> Result<Option<Self>> {
        if config.csv != CsvWriting::default() && (config.attach.is_none() || context.raw != Raw::No) {
            return Err(Error::setting("csv", "`csv` is for records in an attachment").with_help("set `attach`"));
        }
        let Some(name) = &config.attach else { return Ok(None) };
        if name.contains(['/', '\\']) {
            return Err(Error::setting("attach", "`attach` names an attachment, and no path"));
        }
        Ok(Some(Self { template: Template::parse_with("attach", name, &["date"])?, zone: context.time_zone }))
    }

    pub fn today(&self) -> Result<String> {
        self.template.fill(|_| Ok(Utc::now().with_timezone(&self.zone).date_naive().to_string()))
    }
}

pub fn format_of(name: &str, csv: &CsvWriting, time_zone: Tz) -> Result<Arc<WriteOptions>> {
    let name = name.to_lowercase();
    let (name, compress) = name.strip_suffix(".gz").map_or((&*name, None), |name| (name, Some(Compression::Gzip)));
    let format = Some(match name.rsplit_once('.').unwrap_or_default().1 {
        "csv" => OutputFormat::Csv,
        "json" => OutputFormat::Json,
        "jsonl" | "ndjson" => OutputFormat::Jsonl,
        "xml" => OutputFormat::Xml,
        "xlsx" if compress.is_none() => OutputFormat::Xlsx,
        _ => {
            return Err(Error::setting("attach", "`attach` must end in .csv, .xlsx, .json, .jsonl or .xml")
                .with_help("all but .xlsx may be followed by .gz"));
        }
    });
    WriteOptions::new(&WriteFormat { format, compress, csv: csv.clone(), time_zone, ..WriteFormat::default() })
}

/// The files of one mail. A record with a field that a CSV header lacks begins a further one. Every method blocks.
pub struct ReportFiles {
    format: Arc<WriteOptions>,
    zone: Tz,
    ended: Vec<Vec<u8>>,
    open: Option<FileWriter>,
    /// What `open` has given.
    bytes: Vec<u8>,
    open_records: usize,
}

enum FileWriter {
    Text(Box<Encoder>),
    Workbook(Box<SheetWriter>),
}

impl ReportFiles {
    pub fn new(format: &Arc<WriteOptions>, zone: Tz) -> Self {
        Self { format: Arc::clone(format), zone, ended: Vec::new(), open: None, bytes: Vec::new(), open_records: 0 }
    }

    pub fn write(&mut self, batch: &Batch, records: Range<usize>) -> Result<Written> {
        let mut taken = 0;
        loop {
            let writer = match &mut self.open {
                Some(writer) => writer,
                none if self.format.is_workbook() => {
                    none.insert(FileWriter::Workbook(Box::new(SheetWriter::new(self.zone))))
                }
                none => none.insert(FileWriter::Text(Box::new(Encoder::new(&self.format)?))),
            };
            let rest = records.start + taken..records.end;
            let (encoded, most) = match writer {
                FileWriter::Text(text) => (text.encode(batch, rest, None, &mut self.bytes)?, MAX_REPORT_BYTES),
                FileWriter::Workbook(sheet) => (sheet.encode(batch, rest, &mut self.bytes), MAX_ROWS_BYTES),
            };
            taken += encoded.taken;
            self.open_records += encoded.taken;
            self.refuse_above(most)?;
            match encoded.stop {
                None => return Ok(Written { taken, rejected: None }),
                Some(Stop::Rejected(error)) => return Ok(Written { taken, rejected: Some(error) }),
                Some(Stop::FileFull) if self.ended.len() + 1 < MAX_FILES => self.end_file()?,
                Some(Stop::FileFull) => {
                    return Err(Error::needs_person(format!("the report would take over {MAX_FILES} attachments"))
                        .with_help("its records keep bringing new fields: name the columns in `csv.columns`"));
                }
            }
        }
    }

    pub fn finish(mut self) -> Result<Vec<Vec<u8>>> {
        self.end_file().map(|()| self.ended)
    }

    fn end_file(&mut self) -> Result<()> {
        let (mut bytes, has_records) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.open_records) > 0);
        match self.open.take().filter(|_| has_records) {
            None => return Ok(()),
            Some(FileWriter::Text(text)) => text.finish(&mut bytes)?,
            Some(FileWriter::Workbook(sheet)) => {
                let rows = std::mem::take(&mut bytes);
                sheet.finish(rows.as_slice(), &mut bytes)?;
            }
        }
        self.ended.push(bytes);
        self.refuse_above(MAX_REPORT_BYTES)
    }

    fn refuse_above(&self, most_bytes: usize) -> Result<()> {
        if self.bytes.len() + self.ended.iter().map(Vec::len).sum::<usize>() <= most_bytes {
            return Ok(());
        }
        Err(Error::needs_person(format!(
            "the report is too large for a mail, which takes {} MiB",
            MAX_REPORT_BYTES >> 20
        ))
        .with_help("nothing of it was sent. Let `attach` end in .csv.gz, leave out fields, or use a file sink"))
    }
}
