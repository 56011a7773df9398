//! Writes records as one file, in any format, compression included.

use std::io::Write;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::csv::{CsvStyle, CsvWriter};
use super::json::{JsonArrayWriter, JsonLinesWriter};
use super::options::no_meaning;
use super::writing::{Stop, Writer};
use super::xml::{XmlNames, XmlWriter};
use crate::error::{Error, Result};
use crate::format::settings::{Compression, CsvWriting, Format, WriteFormat};
use crate::record::Batch;

enum Style {
    JsonLines,
    Json,
    Csv(CsvStyle),
    Xml(XmlNames),
}

/// A checked `WriteFormat`.
pub struct WriteOptions {
    style: Style,
    compress: Option<Compression>,
}

impl WriteOptions {
    pub fn new(config: &WriteFormat) -> Result<Arc<Self>> {
        let format = config.format.unwrap_or(Format::Jsonl);
        let rules = [
            ("root", config.root.is_some(), Format::Xml),
            ("element", config.element.is_some(), Format::Xml),
            ("csv", config.csv != CsvWriting::default(), Format::Csv),
        ];
        if let Some((key, ..)) = rules.iter().find(|(_, is_set, applies_to)| *is_set && *applies_to != format) {
            return Err(no_meaning(key, format));
        }
        let style = match format {
            Format::Jsonl => Style::JsonLines,
            Format::Json => Style::Json,
            Format::Csv => Style::Csv(CsvStyle::new(&config.csv).map_err(|error| error.under("csv"))?),
            Format::Xml => Style::Xml(XmlNames::new(config.root.as_deref(), config.element.as_deref())?),
            Format::Lines | Format::Raw => {
                return Err(Error::setting("format", "records cannot be written in this format")
                    .with_help("use \"jsonl\", \"json\", \"csv\" or \"xml\""));
            }
        };
        Ok(Arc::new(Self { style, compress: config.compress }))
    }

    /// Such as `jsonl` or `csv.gz`.
    pub fn extension(&self) -> String {
        let format = match self.style {
            Style::JsonLines => "jsonl",
            Style::Json => "json",
            Style::Csv(_) => "csv",
            Style::Xml(_) => "xml",
        };
        let packing = match self.compress {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        format!("{format}{packing}")
    }
}

/// Writes one file, compression included.
pub struct Encoder {
    writer: Box<dyn Writer>,
    packer: Option<Packer>,
    /// Before compression.
    written_bytes: u64,
}

pub struct Encoded {
    pub taken: usize,
    /// Why it stopped before the end of the range.
    pub stop: Option<Stop>,
}

impl Encoder {
    pub fn new(options: &Arc<WriteOptions>) -> Result<Self> {
        let writer: Box<dyn Writer> = match &options.style {
            Style::JsonLines => Box::new(JsonLinesWriter),
            Style::Json => Box::new(JsonArrayWriter),
            Style::Csv(style) => Box::new(CsvWriter::new(style.clone())),
            Style::Xml(names) => Box::new(XmlWriter::new(names.clone())),
        };
        Ok(Self { writer, packer: options.compress.map(Packer::new).transpose()?, written_bytes: 0 })
    }

    /// Appends to `out`. `max_bytes` bounds the whole file, before compression.
    pub fn encode(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        let room = max_bytes.map_or(u64::MAX, |max| max.saturating_sub(self.writer.ending(false).len() as u64));
        let start = out.len();
        let mut encoded = Encoded { taken: 0, stop: None };
        self.writer.prepare(batch, records.clone());
        for index in records {
            let (before, first) = (out.len(), self.written_bytes == 0);
            let outcome = self.writer.record(batch.record(index), first, out);
            let written_bytes = self.written_bytes + (out.len() - before) as u64;
            if outcome.is_err() || (written_bytes > room && !first) {
                encoded.stop = Some(outcome.err().unwrap_or(Stop::FileFull));
                out.truncate(before);
                break;
            }
            self.written_bytes = written_bytes;
            encoded.taken += 1;
        }
        if let Some(packer) = &mut self.packer {
            packer.pack(start, out)?;
        }
        Ok(encoded)
    }

    pub fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.extend(self.writer.ending(self.written_bytes == 0));
        if let Some(mut packer) = self.packer {
            packer.pack(start, out)?;
            out.extend(match packer {
                Packer::Gzip(encoder) => encoder.finish()?,
                Packer::Zstd(encoder) => encoder.finish()?,
            });
        }
        Ok(())
    }
}

enum Packer {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Packer {
    fn new(compression: Compression) -> Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default())),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Replaces `out` from `start` on with what is ready of its compressed form.
    fn pack(&mut self, start: usize, out: &mut Vec<u8>) -> Result<()> {
        let packed = match self {
            Self::Gzip(encoder) => encoder.write_all(&out[start..]).map(|()| mem::take(encoder.get_mut())),
            Self::Zstd(encoder) => encoder.write_all(&out[start..]).map(|()| mem::take(encoder.get_mut())),
        };
        out.truncate(start);
        out.extend(packed?);
        Ok(())
    }
}
