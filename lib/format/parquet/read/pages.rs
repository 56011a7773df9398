//! Decodes one row group into Arrow's batches. A batch holds on to the pages that it came from, so its rows are as few
//! as keep those small.

use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use tidepoll_base::error::{Error, Result};

use super::meaning::unreadable;
use crate::seekable::Seekable;

/// Past this size, a column may unpack to `MAX_RATIO` times its own.
const ANY_RATIO_BYTES: i64 = 256 << 20;
const MAX_RATIO: i64 = 2000;
/// The most items that a column's lists may have in a row, on average.
const MAX_ITEMS: i64 = 1 << 22;
/// What a batch of average rows should take, and about what a value takes besides its stored bytes.
const BATCH_BYTES: usize = 1 << 20;
const VALUE_BYTES: usize = 32;
const MAX_BATCH_ROWS: usize = 16 * 1024;
/// A batch that uses up more in whole pages is given up for smaller ones.
const MAX_USED_BYTES: usize = 16 << 20;

pub struct Decoded {
    pub batch: RecordBatch,
    /// Of the pages that were read for it.
    pub page_bytes: usize,
}

pub struct GroupReader<'a> {
    file: Arc<Seekable>,
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    levels: &'a FieldLevels,
    rows: usize,
    /// The first row that has not been given, from 0.
    pub next_row: usize,
    batch_rows: usize,
    /// With the row that it decodes next.
    reader: Option<(ParquetRecordBatchReader, usize)>,
    meter: Arc<Mutex<Meter>>,
}

impl<'a> GroupReader<'a> {
    pub fn new(
        file: &Seekable,
        metadata: &'a ParquetMetaData,
        index: usize,
        levels: &'a FieldLevels,
        skipped_rows: u64,
    ) -> Result<Self> {
        let group = metadata.row_group(index);
        let rows = usize::try_from(group.num_rows()).map_err(unreadable)?;
        let mut bytes = 0_usize;
        for column in group.columns() {
            refuse_bomb(column, group.num_rows())?;
            let size = |count: i64| usize::try_from(count).unwrap_or(0);
            let value_bytes = VALUE_BYTES + size(column.column_descr().type_length().into());
            let values = size(column.num_values()).max(rows).saturating_mul(value_bytes);
            bytes = bytes.saturating_add(values).saturating_add(size(column.uncompressed_size()));
        }
        Ok(Self {
            file: Arc::new(file.clone()),
            metadata,
            group,
            levels,
            rows,
            next_row: skipped_rows.min(rows as u64) as usize,
            batch_rows: (BATCH_BYTES / (bytes / rows.max(1)).max(1)).min(rows).clamp(1, MAX_BATCH_ROWS),
            reader: None,
            meter: Arc::default(),
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<Decoded>> {
        while self.next_row < self.rows {
            let (mut reader, start) = match self.reader.take() {
                Some(open) => open,
                None => {
                    let opened =
                        ParquetRecordBatchReader::try_new_with_row_groups(self.levels, self, self.batch_rows, None);
                    (opened.map_err(unreadable)?, 0)
                }
            };
            self.meter.lock().start_batch(self.batch_rows > 1);
            let batch = match reader.next() {
                Some(Ok(batch)) => batch,
                Some(Err(_)) if self.meter.lock().is_over() => {
                    self.batch_rows = self.batch_rows.div_ceil(16);
                    continue;
                }
                Some(Err(error)) => return Err(unreadable(error)),
                None => return Err(unreadable("a column has fewer rows than its row group")),
            };
            let end = (start + batch.num_rows()).min(self.rows);
            self.reader = Some((reader, end));
            if end > self.next_row {
                let batch = batch.slice(self.next_row - start, end - self.next_row);
                self.next_row = end;
                return Ok(Some(Decoded { batch, page_bytes: self.meter.lock().read_bytes }));
            }
        }
        Ok(None)
    }
}

fn refuse_bomb(column: &ColumnChunkMetaData, rows: i64) -> Result<()> {
    if column.uncompressed_size() <= ANY_RATIO_BYTES.max(column.compressed_size().saturating_mul(MAX_RATIO))
        && column.num_values() / rows.max(1) <= MAX_ITEMS
    {
        return Ok(());
    }
    let message = format!("the column {} unpacks to far more than real data does", column.column_path());
    Err(Error::bad_record(message).with_help("if that is right, have it written in smaller row groups"))
}

impl RowGroups for GroupReader<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let pages = SerializedPageReader::new(Arc::clone(&self.file), self.group.column(column), self.rows, None)?;
        let pages = MeteredPages { pages, meter: Arc::clone(&self.meter), last_page: None };
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// What all columns have read for the batch under way.
#[derive(Default)]
struct Meter {
    batch: u64,
    is_limited: bool,
    read_bytes: usize,
    /// Of the data pages that lie wholly inside the batch.
    used_bytes: usize,
}

impl Meter {
    fn start_batch(&mut self, is_limited: bool) {
        *self = Self { batch: self.batch + 1, is_limited, ..Self::default() };
    }

    fn is_over(&self) -> bool {
        self.is_limited && self.used_bytes > MAX_USED_BYTES
    }
}

struct MeteredPages {
    pages: SerializedPageReader<Seekable>,
    meter: Arc<Mutex<Meter>>,
    /// The batch for which the last data page was read, and what that page takes once decoded.
    last_page: Option<(u64, usize)>,
}

impl PageReader for MeteredPages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let mut meter = self.meter.lock();
        if let Some((_, bytes)) = self.last_page.take().filter(|(batch, _)| *batch == meter.batch) {
            meter.used_bytes += bytes;
        }
        if meter.is_over() {
            return Err(ParquetError::General("the batch is too large".into()));
        }
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        meter.read_bytes += page.buffer().len();
        let decoded_bytes = page.buffer().len() + page.num_values() as usize * VALUE_BYTES;
        self.last_page = (!page.is_dictionary_page()).then_some((meter.batch, decoded_bytes));
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for MeteredPages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

impl Length for Seekable {
    fn len(&self) -> u64 {
        self.length()
    }
}

impl ChunkReader for Seekable {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length as u64 > self.length().saturating_sub(start) {
            return Err(ParquetError::EOF("a page lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
