//! Writes one Parquet file. Its columns are those of its first batch; a record that needs others ends it.
//! Only the row group under way is held, and that is compressed as it grows.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Compression as Codec, Encoding};
use parquet::column::page::PageWriter;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::Type;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cell, DataType, Record, Schema};

use super::column::ColumnBuffer;
use super::types::{Basis, Stored};
use crate::limits::MAX_COLUMNS;
use crate::settings::Compression;
use crate::writing::{Encoded, Stop};

/// Each column ends a page once all together have so many bytes.
const PAGES_BYTES: usize = 4 << 20;
/// Compressed.
const GROUP_BYTES: usize = 8 << 20;
const GROUP_ROWS: u64 = 1 << 20;
const MAX_THREADS: usize = 4;

pub struct ParquetWriter {
    compression: Compression,
    names: Vec<String>,
    positions: HashMap<String, usize>,
    /// What the source said of each column.
    declared: Vec<Option<DataType>>,
    columns: Vec<ColumnBuffer>,
    /// From the first row group on.
    file: Option<SerializedFileWriter<Vec<u8>>>,
    /// Before compression: of the pages under way, and of the whole file.
    open_bytes: usize,
    total_bytes: u64,
    packed_bytes: usize,
    group_rows: u64,
    has_looked: bool,
}

impl ParquetWriter {
    pub fn new(compression: Compression) -> Self {
        let (names, positions, declared, columns) = Default::default();
        Self {
            compression,
            names,
            positions,
            declared,
            columns,
            file: None,
            open_bytes: 0,
            total_bytes: 0,
            packed_bytes: 0,
            group_rows: 0,
            has_looked: false,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.open_bytes + self.packed_bytes
    }

    /// For a file that may get no record.
    pub fn set_columns(&mut self, schema: &Arc<Schema>) {
        if self.total_bytes == 0 {
            self.choose_columns(&Batch::table(Arc::clone(schema), tidepoll_record::Cells::default(), 0), 0..0);
        }
    }

    pub fn look_ahead(&mut self, records: &Batch) {
        self.choose_columns(records, 0..records.len());
        self.has_looked = true;
    }

    fn choose_columns(&mut self, batch: &Batch, records: Range<usize>) {
        *self = Self::new(self.compression);
        let mut values: Vec<Vec<Cell<'_>>> = Vec::new();
        if let Some(schema) = batch.schema() {
            self.names = schema.names().to_vec();
            self.positions = self.names.iter().cloned().zip(0..).collect();
            values = (0..self.names.len())
                .map(|column| records.clone().map(|index| batch.record(index).cell(column)).collect())
                .collect();
        } else {
            for (name, cell) in records.filter_map(|index| batch.record(index).fields()).flatten() {
                if !self.positions.contains_key(&*name) && self.names.len() < MAX_COLUMNS {
                    self.positions.insert(name.to_string(), self.names.len());
                    self.names.push(name.to_string());
                    values.push(Vec::new());
                }
                self.positions.get(&*name).into_iter().for_each(|column| values[*column].push(cell.clone()));
            }
        }
        self.declared = self.names.iter().map(|name| Some(batch.column_type(name)?.data.clone())).collect();
        let choose = |(declared, cells): (&Option<DataType>, Vec<Cell<'_>>)| {
            ColumnBuffer::new(Stored::choose(declared.as_ref(), cells.into_iter()))
        };
        self.columns = self.declared.iter().zip(values).map(choose).collect();
    }

    pub fn encode(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        if !std::mem::take(&mut self.has_looked) && self.total_bytes == 0 {
            self.choose_columns(batch, records.clone());
        }
        let names = batch.schema().map_or(&[][..], |schema| schema.names());
        let has_other_type = |(column, name): (usize, &String)| {
            let known = self.positions.get(name).map(|own| self.declared[*own].as_ref());
            declared(batch, column).zip(known).is_some_and(|(new, known)| Some(new) != known)
        };
        let is_retyped = |(name, known): (&String, &Option<DataType>)| {
            batch.column_type(name).is_some_and(|new| Some(&new.data) != known.as_ref())
        };
        let has_new_type = match batch.schema() {
            Some(_) => names.iter().enumerate().any(has_other_type),
            None => self.names.iter().zip(&self.declared).any(is_retyped),
        };
        if !records.is_empty() && has_new_type {
            return Ok(Encoded { taken: 0, stop: Some(Stop::FileFull) });
        }
        let is_in_order = !names.is_empty() && names == self.names;
        for (taken, index) in records.clone().enumerate() {
            let record = batch.record(index);
            let pushed = match is_in_order {
                true => self.push_row(record.stored_cells().map(|(kind, text)| (kind, text.bytes())), max_bytes),
                false => self.push_by_name(record, max_bytes),
            };
            if let Err(stop) = pushed {
                return Ok(Encoded { taken, stop: Some(stop) });
            }
            if self.group_rows >= GROUP_ROWS || self.packed_bytes >= GROUP_BYTES {
                self.flush(out)?;
            } else if self.open_bytes >= PAGES_BYTES {
                self.end_pages()?;
            }
        }
        Ok(Encoded { taken: records.len(), stop: None })
    }

    fn push_by_name(&mut self, record: Record<'_>, max_bytes: Option<u64>) -> Result<(), Stop> {
        let reject = |message: &str, help: &str| Err(Stop::Rejected(Error::bad_record(message).with_help(help)));
        let Some(fields) = record.fields() else {
            return reject("only an object can be a row of Parquet", "name the value with a `map`: {value: .}");
        };
        if self.names.is_empty() {
            return reject("a record without fields cannot be a row of Parquet", "drop it with a `filter`");
        }
        let mut row = vec![Cell::Null; self.names.len()];
        for (name, cell) in fields {
            match self.positions.get(&*name) {
                Some(&column) => row[column] = cell,
                None if self.total_bytes == 0 => return reject("the row has too many columns", "write it as JSON"),
                None => return Err(Stop::FileFull),
            }
        }
        self.push_row(row.iter().map(|cell| (cell.kind(), cell.as_text().unwrap_or("").as_bytes())), max_bytes)
    }

    #[inline]
    fn push_row<'a>(
        &mut self,
        cells: impl Iterator<Item = (tidepoll_record::Kind, &'a [u8])>,
        max_bytes: Option<u64>,
    ) -> Result<(), Stop> {
        let (mut bytes, is_first) = (0, self.total_bytes == 0);
        for (index, (kind, text)) in cells.enumerate() {
            let column = &mut self.columns[index];
            bytes += text.len() + 5;
            if !column.push(kind, text) {
                let (stored, basis) = (column.stored, column.basis);
                self.columns[..=index].iter_mut().for_each(ColumnBuffer::take_back);
                if basis != Basis::Declared && !is_first {
                    return Err(Stop::FileFull);
                }
                let name = &self.names[index];
                let error = Error::bad_record(format!("{name:?} has a value that Parquet's {stored:?} cannot hold"));
                return Err(Stop::Rejected(error.with_help("fix the value, or `cast` the field to text")));
            }
        }
        if !is_first && max_bytes.is_some_and(|most| self.total_bytes + bytes as u64 > most) {
            self.columns.iter_mut().for_each(ColumnBuffer::take_back);
            return Err(Stop::FileFull);
        }
        self.open_bytes += bytes;
        self.total_bytes += bytes as u64;
        self.group_rows += 1;
        Ok(())
    }

    /// Compression takes longer than all the rest of a job, so full pages share the cores.
    fn end_pages(&mut self) -> Result<()> {
        let is_worth_threads = self.open_bytes >= PAGES_BYTES / 2;
        let threads = if is_worth_threads { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        let (compression, failure) = (self.compression, Mutex::new(None));
        let columns = Mutex::new(self.columns.iter_mut());
        let work = || {
            for column in std::iter::from_fn(|| columns.lock().next()) {
                if let Err(error) = column.end_page(compression) {
                    *failure.lock() = Some(error);
                }
            }
        };
        std::thread::scope(|scope| {
            // Without a thread, the others do its share.
            (1..threads.min(MAX_THREADS)).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        self.open_bytes = 0;
        self.packed_bytes =
            self.columns.iter().flat_map(|column| &column.pages).map(|page| page.compressed_size()).sum();
        failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Ends the row group, and appends it to `out`.
    pub fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.group_rows > 0 {
            self.end_pages()?;
            self.write_group(out).map_err(unwritable)?;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        self.flush(out)?;
        out.extend(self.take_file().and_then(SerializedFileWriter::into_inner).map_err(unwritable)?);
        Ok(())
    }

    fn take_file(&mut self) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
        if let Some(file) = self.file.take() {
            return Ok(file);
        }
        let fields = self.names.iter().zip(&self.columns).map(|(name, column)| column.stored.field(name).map(Arc::new));
        let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_, _>>()?).build()?;
        let properties =
            WriterProperties::builder().set_created_by(format!("tidepoll version {}", env!("CARGO_PKG_VERSION")));
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))
    }

    fn write_group(&mut self, out: &mut Vec<u8>) -> Result<(), ParquetError> {
        let mut file = self.take_file()?;
        let codec = match self.compression {
            Compression::Zstd => Codec::ZSTD(Default::default()),
            Compression::Gzip => Codec::GZIP(Default::default()),
            Compression::Snappy => Codec::SNAPPY,
        };
        let descriptors = file.schema_descr().columns().to_vec();
        let mut group = file.next_row_group()?;
        for (column, descriptor) in self.columns.iter_mut().zip(descriptors) {
            let (mut chunk, mut unpacked_bytes) = (TrackedWrite::new(Vec::new()), 0);
            for page in column.pages.drain(..) {
                unpacked_bytes += SerializedPageWriter::new(&mut chunk).write_page(page)?.uncompressed_size;
            }
            let chunk = Bytes::from(chunk.into_inner()?);
            let mut metadata = ColumnChunkMetaData::builder(descriptor)
                .set_compression(codec)
                .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
                .set_num_values(self.group_rows as i64)
                .set_total_compressed_size(chunk.len() as i64)
                .set_total_uncompressed_size(unpacked_bytes as i64)
                .set_data_page_offset(0);
            if let Some(statistics) = column.end_group() {
                metadata = metadata.set_statistics(statistics);
            }
            let closed = ColumnCloseResult {
                bytes_written: chunk.len() as u64,
                rows_written: self.group_rows,
                metadata: metadata.build()?,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(&chunk, closed)?;
        }
        group.close()?;
        file.flush()?;
        match std::mem::take(file.inner_mut()) {
            written if out.is_empty() => *out = written,
            written => out.extend(written),
        }
        (self.file, self.group_rows, self.packed_bytes) = (Some(file), 0, 0);
        Ok(())
    }
}

fn declared(batch: &Batch, column: usize) -> Option<&DataType> {
    batch.schema()?.column_type(column).map(|own| &own.data)
}

fn unwritable(error: ParquetError) -> Error {
    Error::needs_person(format!("cannot write Parquet: {error}"))
}
