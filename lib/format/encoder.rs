//! Writes records as one file, in any format of text, compression included.

use std::io::Write;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Schema};

use super::csv::{CsvStyle, CsvWriter};
use super::encoding_ahead::EncodingAhead;
use super::json::{JsonArrayWriter, JsonLinesWriter};
use super::options::no_meaning;
use super::settings::{Compression, CsvWriting, OutputFormat, WriteFormat, XmlWriting};
use super::text::encode::OutputEncoding;
use super::writing::{Encoded, Stop, Writer};
use super::xml::{XmlNames, XmlWriter};

enum Style {
    JsonLines,
    Json,
    Csv(CsvStyle),
    Xml(XmlNames),
    Parquet,
}

/// A checked `WriteFormat`.
pub struct WriteOptions {
    style: Style,
    compress: Option<Compression>,
    /// `None` for UTF-8.
    encoding: Option<OutputEncoding>,
}

impl WriteOptions {
    pub fn new(config: &WriteFormat) -> Result<Arc<Self>> {
        let format = config.format.unwrap_or(OutputFormat::Jsonl);
        let rules = [
            ("root", config.root.is_some(), format == OutputFormat::Xml),
            ("element", config.element.is_some(), format == OutputFormat::Xml),
            ("xml", config.xml != XmlWriting::default(), format == OutputFormat::Xml),
            ("csv", config.csv != CsvWriting::default(), format == OutputFormat::Csv),
            ("encoding", config.encoding.is_some(), format != OutputFormat::Parquet),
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
            OutputFormat::Parquet => Style::Parquet,
            OutputFormat::Raw => {
                return Err(Error::setting("format", "only the files of a `raw` source can be written raw")
                    .with_help("use \"jsonl\", \"json\", \"csv\", \"xml\" or \"parquet\""));
            }
        };
        Ok(Arc::new(Self { style, compress: config.compress, encoding }))
    }

    /// Such as `jsonl` or `csv.gz`.
    pub fn extension(&self) -> String {
        let format = match self.style {
            Style::JsonLines => "jsonl",
            Style::Json => "json",
            Style::Csv(_) => "csv",
            Style::Xml(_) => "xml",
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

    /// Whether a file takes its columns from its first records, so that `Encoder::look_ahead` is of use.
    pub fn has_header(&self) -> bool {
        matches!(self.style, Style::Csv(_))
    }

    /// Whether even a small file may take long to end.
    pub fn is_compressed(&self) -> bool {
        self.compress.is_some() || matches!(self.style, Style::Parquet)
    }
}

fn snappy_outside_parquet() -> Error {
    Error::setting("compress", "\"snappy\" is only for format = \"parquet\"").with_help("use \"gzip\" or \"zstd\"")
}

/// Writes one file of text, compression included.
pub struct Encoder {
    writer: Box<dyn Writer>,
    encoding: Option<OutputEncoding>,
    packer: Option<Packer>,
    /// Before compression. It leaves out what the workers encode, which they do only if the file's size has no bound.
    written_bytes: u64,
    has_looked: bool,
    ahead: Option<Box<EncodingAhead>>,
}

impl Encoder {
    pub fn new(options: &Arc<WriteOptions>) -> Result<Self> {
        let writer: Box<dyn Writer> = match &options.style {
            Style::JsonLines => Box::new(JsonLinesWriter),
            Style::Json => Box::new(JsonArrayWriter),
            Style::Csv(style) => Box::new(CsvWriter::new(style.clone())),
            Style::Xml(names) => Box::new(XmlWriter::new(names.clone())),
            Style::Parquet => return Err(Error::setting("format", "only a file sink can write Parquet")),
        };
        let packer = options.compress.map(Packer::new).transpose()?;
        Ok(Self { writer, encoding: options.encoding, packer, written_bytes: 0, has_looked: false, ahead: None })
    }

    /// Before the first `encode`: takes the columns from these records, rather than from the few that it will be given.
    pub fn look_ahead(&mut self, records: &Batch) {
        self.writer.prepare(records, 0..records.len());
        self.has_looked = true;
    }

    /// Gives a file without records its header. Only `finish` may follow.
    pub fn set_columns(&mut self, schema: &Arc<Schema>) {
        self.writer.set_columns(schema.names());
    }

    /// From now on, large batches may be encoded on the workers. Their bytes then come with a later `encode`, or with `finish`.
    pub fn use_workers(&mut self, worker_count: usize) {
        if self.ahead.is_none() {
            self.ahead = EncodingAhead::new(worker_count).map(Box::new);
        }
    }

    /// Appends to `out`, though perhaps not yet. `max_bytes` bounds the whole file, before compression.
    pub fn encode(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        let room = match max_bytes {
            Some(max) => max.saturating_sub(self.ending(false)?.len() as u64),
            None => u64::MAX,
        };
        if !mem::take(&mut self.has_looked) {
            self.writer.prepare(batch, records.clone());
        }
        let takes_all = max_bytes.is_none() && self.encoding.is_none() && self.written_bytes > 0;
        if let Some(ahead) = self.ahead.as_mut().filter(|_| takes_all)
            && self.writer.for_batch().is_some_and(|writer| ahead.begin(writer, batch, records.clone()))
        {
            if ahead.is_full() {
                self.append_from_workers(out)?;
            }
            return Ok(Encoded { taken: records.len(), stop: None });
        }
        while self.append_from_workers(out)? {}
        let (start, mut encoded) = (out.len(), Encoded { taken: 0, stop: None });
        for index in records {
            let (before, first) = (out.len(), self.written_bytes == 0);
            let mut outcome = self.writer.record(batch.record(index), first, out);
            if let (Ok(()), Some(encoding)) = (&outcome, &self.encoding) {
                outcome = encoding.convert(out, before, first).map_err(Stop::Rejected);
            }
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

    /// Appends the oldest batch that the workers have, if there is one. Each is compressed by itself, as in `encode`.
    fn append_from_workers(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        let has_appended = self.ahead.as_mut().is_some_and(|ahead| ahead.append_oldest(out));
        if let Some(packer) = self.packer.as_mut().filter(|_| has_appended) {
            packer.pack(start, out)?;
        }
        Ok(has_appended)
    }

    fn ending(&self, is_empty: bool) -> Result<Vec<u8>> {
        let mut ending = self.writer.ending(is_empty);
        if let Some(encoding) = &self.encoding {
            encoding
                .convert(&mut ending, 0, is_empty)
                .map_err(|error| error.with_class(tidepoll_base::error::Class::NeedsPerson))?;
        }
        Ok(ending)
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        while self.append_from_workers(out)? {}
        let start = out.len();
        out.extend(self.ending(self.written_bytes == 0)?);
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
            Compression::Snappy => return Err(snappy_outside_parquet()),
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
