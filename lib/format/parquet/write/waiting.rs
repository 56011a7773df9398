//! The rows of a file that is one of thousands under way. They wait as plain bytes, which can go to disk at any time,
//! and are encoded when the file ends. So it has row groups of the usual size, and all columns that have come by then.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cells, Kind, Schema, Span};

use super::file::ParquetWriter;
use super::rows::{FileColumns, Rows};
use crate::settings::Compression;
use crate::writing::{Encoded, Stop};

/// Before compression.
const BLOCK_BYTES: usize = 256 * 1024;
/// A cell starts with its place in this list. Null cells are left out, and so the first stands for the end of a row.
const KINDS: [Kind; 5] = [Kind::Null, Kind::Bool, Kind::Number, Kind::Text, Kind::Json];

/// Its bytes are blocks, each with its length and then whole rows, compressed.
#[derive(Default)]
pub struct WaitingRows {
    /// Each cell is its kind, its column in two bytes, its length in four, and its text.
    block: Vec<u8>,
    /// As `max_size` counts.
    total_bytes: u64,
}

impl WaitingRows {
    /// Appends to `out`, though perhaps not before `flush`.
    pub fn push(
        &mut self,
        rows: &Rows,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        for (taken, record) in records.clone().enumerate() {
            let total_bytes = self.total_bytes + rows.bytes_of(record) as u64;
            if self.total_bytes > 0 && max_bytes.is_some_and(|most| total_bytes > most) {
                return Ok(Encoded { taken, stop: Some(Stop::FileFull) });
            }
            self.total_bytes = total_bytes;
            let row = rows.table.record(record - rows.first);
            for (place, cell) in
                rows.sources.iter().enumerate().filter_map(|(place, source)| Some((place, row.cell((*source)?))))
            {
                let Some(text) = cell.as_text() else { continue };
                self.block.push(KINDS.iter().take_while(|kind| **kind != cell.kind()).count() as u8);
                self.block.extend_from_slice(&(place as u16).to_le_bytes());
                self.block.extend_from_slice(&(text.len() as u32).to_le_bytes());
                self.block.extend_from_slice(text.as_bytes());
            }
            self.block.push(0);
            if self.block.len() >= BLOCK_BYTES {
                self.flush(out)?;
            }
        }
        Ok(Encoded { taken: records.len(), stop: None })
    }

    /// The memory that `flush` would free.
    pub fn held_bytes(&self) -> usize {
        self.block.capacity()
    }

    pub fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !self.block.is_empty() {
            let packed =
                snap::raw::Encoder::new().compress_vec(&std::mem::take(&mut self.block)).map_err(io::Error::from)?;
            out.extend_from_slice(&(packed.len() as u32).to_le_bytes());
            out.extend_from_slice(&packed);
        }
        Ok(())
    }

    /// Makes the Parquet file. `flushed` is all that `push` and `flush` have given. `drain` may empty `out` now and then.
    pub fn finish(
        self,
        flushed: impl Read,
        (columns, compression): (&FileColumns, Compression),
        out: &mut Vec<u8>,
        mut drain: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let schema = Schema::new(columns.0.iter().map(|column| column.name.clone()).collect());
        let (width, mut writer) = (columns.0.len(), ParquetWriter::new(compression, columns.clone()));
        let sources: Arc<[_]> = (0..width).map(Some).collect();
        let mut encode = |mut block: &[u8]| -> Result<()> {
            while !block.is_empty() {
                let mut cells = Cells::default();
                while !block.is_empty() && cells.size_bytes() < Batch::TARGET_BYTES {
                    block = read_row(block, width, &mut cells).ok_or_else(changed)?;
                }
                let count = cells.spans.len() / width;
                let table = Arc::new(Batch::table(Arc::clone(&schema), cells, count));
                writer.encode(
                    columns,
                    &Rows { table, first: 0, sources: Arc::clone(&sources) },
                    0..count,
                    None,
                    out,
                )?;
                drain(out)?;
            }
            Ok(())
        };
        let mut flushed = io::BufReader::new(flushed);
        while !flushed.fill_buf()?.is_empty() {
            let mut length = [0; 4];
            flushed.read_exact(&mut length)?;
            let mut packed = vec![0; u32::from_le_bytes(length) as usize];
            flushed.read_exact(&mut packed)?;
            encode(&snap::raw::Decoder::new().decompress_vec(&packed).map_err(|_| changed())?)?;
        }
        encode(&self.block)?;
        writer.finish(out)
    }
}

/// Adds the first row of `block` to `cells`, and gives the rest.
fn read_row<'a>(mut block: &'a [u8], width: usize, cells: &mut Cells) -> Option<&'a [u8]> {
    let first = cells.spans.len();
    cells.spans.resize(first + width, Span::default());
    cells.kinds.resize(first + width, Kind::Null);
    while let [kind @ 1..=u8::MAX, p0, p1, l0, l1, l2, l3, ref rest @ ..] = *block {
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes([l0, l1, l2, l3]) as usize)?;
        let (at, start) = (first + usize::from(u16::from_le_bytes([p0, p1])), cells.arena.len() as u32);
        cells.arena.push_str(str::from_utf8(text).ok()?);
        *cells.spans.get_mut(at)? = Span { start, end: cells.arena.len() as u32 };
        cells.kinds[at] = *KINDS.get(usize::from(kind))?;
        block = rest;
    }
    block.strip_prefix(&[0])
}

fn changed() -> Error {
    Error::outage("the rows that waited in TMPDIR have changed")
}
