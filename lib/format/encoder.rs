//! Writes records as one file, in any format of text, compression included.

use std::io::Write;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::{Batch, Record, Schema};

use super::csv::CsvWriter;
use super::encoding_ahead::EncodingAhead;
use super::fixed::FixedWriter;
use super::frame::Frame;
use super::jq_lines::MAX_LINES_BYTES;
use super::json::{JsonArrayWriter, JsonLinesWriter};
use super::settings::Compression;
use super::text::encode::OutputEncoding;
use super::write_options::{Style, WriteOptions, snappy_outside_parquet};
use super::writing::{Encoded, Stop, Writer};
use super::xml::XmlWriter;

/// Writes one file of text, compression included.
pub struct Encoder {
    writer: Box<dyn Writer>,
    frame: Option<Box<Frame>>,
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
            Style::Fixed(style) => Box::new(FixedWriter::new(Arc::clone(style))),
            Style::Workbook | Style::Parquet => {
                return Err(Error::setting("format", "only a file sink can write workbooks and Parquet"));
            }
        };
        let packer = options.compress.map(Packer::new).transpose()?;
        let frame = options.frame.clone().map(Box::new);
        Ok(Self { writer, frame, encoding: options.encoding, packer, written_bytes: 0, has_looked: false, ahead: None })
    }

    /// Before the file has a record: the number that its header and footer see.
    pub fn set_seq(&mut self, seq: u64) {
        if let Some(frame) = &mut self.frame {
            frame.seq = seq;
        }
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
            Some(max) => max.saturating_sub(self.converted(self.writer.ending(false), false)?.len() as u64),
            None => u64::MAX,
        };
        if !mem::take(&mut self.has_looked) {
            self.writer.prepare(batch, records.clone());
        }
        let takes_all =
            max_bytes.is_none() && self.encoding.is_none() && self.frame.is_none() && self.written_bytes > 0;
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
            if first {
                out.extend(self.header()?);
            }
            let record = batch.record(index);
            let mut outcome = self.writer.record(record, first, out);
            if let (Ok(()), Some(encoding)) = (&outcome, &self.encoding) {
                outcome = encoding.convert(out, before, first).map_err(Stop::Rejected);
            }
            let written_bytes = self.written_bytes + (out.len() - before) as u64;
            if outcome.is_ok() && !first && !self.has_room(record, room.checked_sub(written_bytes)) {
                outcome = Err(Stop::FileFull);
            }
            if let (Ok(()), Some(frame)) = (&outcome, &mut self.frame) {
                outcome = frame.add(record).map_err(Stop::Rejected);
            }
            if let Err(stop) = outcome {
                encoded.stop = Some(stop);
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

    /// Whether the file can take `record`, which would leave `spare` bytes for the footer.
    #[inline]
    fn has_room(&self, record: Record<'_>, spare: Option<u64>) -> bool {
        // No encoding takes more than twice the bytes of UTF-8.
        let is_tight = |spare: u64| spare < 2 * MAX_LINES_BYTES as u64;
        spare.is_some_and(|spare| self.frame.is_none() || !is_tight(spare) || self.footer_bytes_after(record) <= spare)
    }

    /// A record that cannot be added, or a footer that fails, is reported in its own turn, and counts for nothing here.
    fn footer_bytes_after(&self, record: Record<'_>) -> u64 {
        let Some(mut frame) = self.frame.clone() else { return 0 };
        let footer = frame.add(record).and_then(|()| self.converted(frame.footer(&*self.writer)?, false));
        footer.map_or(0, |footer| footer.len() as u64)
    }

    /// In UTF-8. It fails here if the encoding lacks a character, so that the first record is not blamed for that.
    fn header(&self) -> Result<Vec<u8>> {
        let Some(frame) = &self.frame else { return Ok(Vec::new()) };
        let header = frame.header(&*self.writer)?;
        self.converted(header.clone(), true).map_err(|error| error.at("`header`")).map(|_| header)
    }

    /// For text that is no record's. `is_first` says that the file starts with it.
    fn converted(&self, mut text: Vec<u8>, is_first: bool) -> Result<Vec<u8>> {
        if let Some(encoding) = &self.encoding {
            encoding.convert(&mut text, 0, is_first).map_err(|error| error.with_class(Class::NeedsPerson))?;
        }
        Ok(text)
    }

    fn ending(&self) -> Result<Vec<u8>> {
        let is_empty = self.written_bytes == 0;
        let mut ending = if is_empty { self.header()? } else { Vec::new() };
        ending.extend(self.writer.ending(is_empty));
        if let Some(frame) = &self.frame {
            ending.extend(frame.footer(&*self.writer)?);
        }
        self.converted(ending, is_empty)
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        while self.append_from_workers(out)? {}
        let start = out.len();
        out.extend(self.ending()?);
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
