//! Writes one Parquet file. The workers encode one run of rows while the next is gathered, and only the row group under
//! way is held. Its bytes depend on its rows, and not on the number of workers.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use tidepoll_base::error::{Error, Result};
use tidepoll_base::workers::{self, Task};
use tidepoll_record::TableBuilder;

use super::row_group::{MAX_RUN_ROWS, RowGroup, RowRun, properties, start_file};
use super::rows::{FileColumn, FileColumns, Rows};
use crate::parquet::read::bounds::Bounds;
use crate::settings::Compression;
use crate::writing::{Encoded, Stop};

/// Before encoding.
const RUN_BYTES: usize = 2 << 20;
/// A smaller file is not worth the workers.
const SMALL_FILE_BYTES: u64 = 256 * 1024;

type Closed = Option<Vec<ArrowColumnChunk>>;

/// All of its methods block.
pub struct ParquetWriter {
    compression: Compression,
    columns: FileColumns,
    run: RowRun,
    group: RowGroup,
    /// Has the group meanwhile.
    task: Option<Task<(RowGroup, Result<Closed, ParquetError>)>>,
    /// From the first row group on.
    file: Option<SerializedFileWriter<Vec<u8>>>,
    /// Before encoding.
    total_bytes: u64,
}

impl ParquetWriter {
    pub fn new(compression: Compression, columns: FileColumns) -> Self {
        let (run, group) = Default::default();
        Self { compression, columns, run, group, task: None, file: None, total_bytes: 0 }
    }

    /// Whether a row group has been written, so that a column which has had only nulls has been given a type.
    pub fn has_fixed_columns(&self) -> bool {
        self.file.is_some()
    }

    /// Appends to `out`, though perhaps not yet. Once the file has fixed columns, other `columns` end it.
    pub fn encode(
        &mut self,
        columns: &FileColumns,
        rows: &Rows,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        if !Arc::ptr_eq(&self.columns.0, &columns.0) {
            self.await_task(out)?;
            let is_same = self.columns.0.iter().map(FileColumn::stored).eq(columns.0.iter().map(FileColumn::stored));
            if self.has_fixed_columns() && !is_same {
                return Ok(Encoded { taken: 0, stop: Some(Stop::FileFull) });
            }
            self.columns = columns.clone();
        }
        let (mut start, mut piece_bytes) = (records.start, 0);
        for record in records.clone() {
            let bytes = rows.bytes_of(record);
            if self.total_bytes > 0 && max_bytes.is_some_and(|most| self.total_bytes + bytes as u64 > most) {
                self.gather(rows, start..record, piece_bytes);
                return Ok(Encoded { taken: record - records.start, stop: Some(Stop::FileFull) });
            }
            self.total_bytes += bytes as u64;
            piece_bytes += bytes;
            if self.run.bytes + piece_bytes >= RUN_BYTES || self.run.rows + record + 1 - start >= MAX_RUN_ROWS {
                self.gather(rows, start..record + 1, piece_bytes);
                self.start_task(out)?;
                (start, piece_bytes) = (record + 1, 0);
            }
        }
        self.gather(rows, start..records.end, piece_bytes);
        Ok(Encoded { taken: records.len(), stop: None })
    }

    fn gather(&mut self, rows: &Rows, records: Range<usize>, bytes: usize) {
        if records.is_empty() {
            return;
        }
        self.run.rows += records.len();
        self.run.bytes += bytes;
        let mut rows = rows.clone();
        // A few cells must not keep a large batch in memory.
        if let Some(schema) = rows.table.schema().filter(|_| rows.table.size_bytes() > bytes * 4) {
            let mut copy = TableBuilder::new(Arc::clone(schema));
            for record in records.clone().map(|record| rows.table.record(record - rows.first)) {
                (0..schema.names().len()).for_each(|column| copy.push(&record.cell(column)));
                copy.end_record();
            }
            (rows.table, rows.first) = (Arc::new(copy.finish()), records.start);
        }
        self.run.pieces.push((rows, records));
    }

    fn start_task(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.await_task(out)?;
        let (run, mut group) = (mem::take(&mut self.run), mem::take(&mut self.group));
        let (columns, compression) = (self.columns.clone(), self.compression);
        self.task = Some(workers::spawn(move || {
            let closed = group.add(&run, &columns, compression, false, true);
            (group, closed)
        }));
        // The sink must know at once if this gives a type to a column that has had only nulls.
        if self.columns.0.iter().any(|column| column.chosen.is_none()) { self.await_task(out) } else { Ok(()) }
    }

    fn await_task(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let Some(task) = self.task.take() else { return Ok(()) };
        let closed;
        (self.group, closed) = task.wait();
        closed.and_then(|closed| self.append(closed, out)).map_err(unwritable)
    }

    /// Ends the row group, and appends it to `out`.
    pub fn end_row_group(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.await_task(out)?;
        let run = mem::take(&mut self.run);
        if self.group.rows + run.rows == 0 {
            return Ok(());
        }
        let closed = self.group.add(&run, &self.columns, self.compression, true, self.total_bytes >= SMALL_FILE_BYTES);
        closed.and_then(|closed| self.append(closed, out)).map_err(unwritable)
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        self.end_row_group(out)?;
        out.extend(self.take_file().and_then(SerializedFileWriter::into_inner).map_err(unwritable)?);
        Ok(())
    }

    /// Of each column of values in each row group that has ended.
    pub fn bounds(&self) -> Vec<Vec<Bounds>> {
        let groups = self.file.iter().flat_map(SerializedFileWriter::flushed_row_groups);
        groups.map(|group| group.columns().iter().map(Bounds::of_own).collect()).collect()
    }

    fn take_file(&mut self) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
        self.file.take().map_or_else(|| start_file(Vec::new(), &self.columns.0, properties(self.compression, true)), Ok)
    }

    fn append(&mut self, closed: Closed, out: &mut Vec<u8>) -> Result<(), ParquetError> {
        let Some(chunks) = closed else { return Ok(()) };
        let mut file = self.take_file()?;
        // The file writes straight to the end of `out`. It counts its offsets by itself.
        mem::swap(file.inner_mut(), out);
        let mut group = file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        file.flush()?;
        mem::swap(file.inner_mut(), out);
        self.file = Some(file);
        Ok(())
    }
}

fn unwritable(error: ParquetError) -> Error {
    Error::needs_person(format!("cannot write Parquet: {error}"))
}
