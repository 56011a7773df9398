//! Makes the bytes of one file, in the sink's format.

use std::io::{BufWriter, Write};
use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::{FileColumns, ParquetWriter, Rows, WaitingRows};
use tidepoll_format::settings::Compression;
use tidepoll_format::{Encoded, Encoder, SheetWriter};
use tidepoll_record::Batch;

use super::options::SinkOptions;
use super::overflow::{HeldContent, Overflow, OverflowFile, OverflowWriter};

/// What is encoded at the end of a file goes to disk in pieces of at least this size.
const PIECE_BYTES: usize = 256 * 1024;

/// Records on their way into files.
pub enum Content<'a> {
    Text(&'a Batch),
    Parquet(&'a Rows, FileColumns),
}

pub enum FileEncoder {
    Text(Box<Encoder>),
    /// Its rows wait in the place of the file's bytes, and become a workbook when it ends.
    Workbook(Box<SheetWriter>),
    Parquet(Box<ParquetWriter>),
    /// A Parquet file of one partition among many, which is encoded when it ends.
    Partition(WaitingRows, Compression),
}

impl FileEncoder {
    pub fn new(options: &SinkOptions) -> Result<Self> {
        Ok(match options.format.parquet_compression() {
            Some(compression) if options.namer.uses_fields() => Self::Partition(WaitingRows::default(), compression),
            Some(compression) => Self::Parquet(Box::new(ParquetWriter::new(compression, FileColumns::default()))),
            None if options.format.is_workbook() => Self::Workbook(Box::new(SheetWriter::new(options.time_zone))),
            None => Self::Text(Box::new(Encoder::new(&options.format)?)),
        })
    }

    /// Appends to `out`, though perhaps not yet.
    pub fn encode(
        &mut self,
        content: &Content<'_>,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        match (self, content) {
            (Self::Text(text), Content::Text(batch)) => text.encode(batch, records, max_bytes, out),
            (Self::Workbook(sheet), Content::Text(batch)) => Ok(sheet.encode(batch, records, out)),
            (Self::Parquet(parquet), Content::Parquet(rows, columns)) => {
                parquet.encode(columns, rows, records, max_bytes, out)
            }
            (Self::Partition(waiting, _), Content::Parquet(rows, _)) => waiting.push(rows, records, max_bytes, out),
            _ => Err(Error::outage("the records were made ready for another format than their file's")),
        }
    }

    /// Whether it has written Parquet with the sink's columns as they are.
    pub fn has_fixed_columns(&self) -> bool {
        matches!(self, Self::Parquet(parquet) if parquet.has_fixed_columns())
    }

    /// The memory that `flush` would free.
    pub fn held_bytes(&self) -> usize {
        if let Self::Partition(waiting, _) = self { waiting.held_bytes() } else { 0 }
    }

    pub fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if let Self::Partition(waiting, _) = self { waiting.flush(out) } else { Ok(()) }
    }

    /// Ends the file. All that `encode` has given is in `start` and `buffer`, unless it has been staged.
    pub fn finish(
        self,
        columns: &FileColumns,
        start: &mut Overflow,
        buffer: &mut Vec<u8>,
        overflow: &mut OverflowFile,
    ) -> Result<()> {
        match self {
            Self::Text(text) => text.finish(buffer),
            Self::Workbook(sheet) => {
                let rows = HeldContent { start: std::mem::take(start), rest: std::mem::take(buffer).into() };
                let mut out = BufWriter::with_capacity(PIECE_BYTES, OverflowWriter(overflow, start));
                sheet.finish(rows, &mut out)?;
                Ok(out.flush()?)
            }
            Self::Parquet(parquet) => parquet.finish(buffer),
            Self::Partition(waiting, compression) => {
                let flushed = HeldContent { start: std::mem::take(start), rest: std::mem::take(buffer).into() };
                waiting.finish(flushed, (columns, compression), buffer, |out| {
                    if out.len() < PIECE_BYTES { Ok(()) } else { overflow.append(start, out).map(|()| out.clear()) }
                })
            }
        }
    }
}
