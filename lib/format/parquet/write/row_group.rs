//! The row group under way. Its columns are encoded side by side, and where it ends depends only on its rows.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::{FieldRef, Schema as ArrowSchema};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression as Codec, Repetition, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use tidepoll_base::workers;
use tidepoll_record::Cell;

use super::arrays::array;
use super::rows::{FileColumn, FileColumns, Rows};
use crate::settings::Compression;

pub const MAX_RUN_ROWS: usize = 32 * 1024;
const MAX_GROUP_ROWS: usize = 1 << 20;
/// A group ends once it takes so much in the file, or in memory.
const GROUP_BYTES: usize = 8 << 20;
const GROUP_MEMORY_BYTES: usize = 24 << 20;
/// Before compression.
const PAGE_BYTES: usize = 256 * 1024;
/// A dictionary of numbers takes 72 KiB from the start, so a wider file has dictionaries only for text.
const MAX_NUMBER_DICTIONARIES: usize = 128;
/// So many of a group's first values show whether a dictionary will pay.
const SAMPLE_VALUES: usize = 2048;

/// Rows that are encoded in one go.
#[derive(Default)]
pub struct RowRun {
    pub pieces: Vec<(Rows, Range<usize>)>,
    pub rows: usize,
    pub bytes: usize,
}

impl RowRun {
    fn column(&self, place: usize) -> impl Iterator<Item = Cell<'_>> {
        self.pieces.iter().flat_map(move |(rows, records)| rows.column(place, records.clone()))
    }
}

pub fn properties(compression: Compression, has_dictionary: bool) -> WriterPropertiesPtr {
    let codec = match compression {
        Compression::Zstd => Codec::ZSTD(Default::default()),
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Snappy => Codec::SNAPPY,
    };
    let properties = WriterProperties::builder()
        .set_created_by(format!("tidepoll version {}", env!("CARGO_PKG_VERSION")))
        .set_compression(codec)
        .set_dictionary_enabled(has_dictionary)
        .set_data_page_size_limit(PAGE_BYTES)
        // An index of pages would stay in memory until the file ends.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    Arc::new(properties.build())
}

pub fn start_file<W: std::io::Write + Send>(
    out: W,
    columns: &[FileColumn],
    properties: WriterPropertiesPtr,
) -> Result<SerializedFileWriter<W>> {
    let fields = columns.iter().map(|column| column.stored().parquet_field(&column.name, Repetition::OPTIONAL));
    let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()?;
    SerializedFileWriter::new(out, Arc::new(schema), properties)
}

#[derive(Default)]
pub struct RowGroup {
    /// `None` for a column that has no type yet, and so only nulls.
    chunks: Vec<Option<OpenChunk>>,
    pub rows: usize,
}

impl RowGroup {
    /// Adds the run, and gives the group's columns if it `is_last` or has filled the group. The next group then begins.
    pub fn add(
        &mut self,
        run: &RowRun,
        columns: &FileColumns,
        compression: Compression,
        is_last: bool,
        uses_workers: bool,
    ) -> Result<Option<Vec<ArrowColumnChunk>>> {
        let (columns, earlier_rows) = (&columns.0, self.rows);
        self.rows += run.rows;
        self.chunks.resize_with(columns.len(), || None);
        let extend = |(place, chunk): (usize, &mut Option<OpenChunk>)| {
            let column = &columns[place];
            if column.chosen.is_none() && !is_last {
                return Ok(Vec::new());
            }
            let open = match chunk {
                Some(open) => open,
                None => {
                    let may_have =
                        column.stored().physical() == Physical::BYTE_ARRAY || columns.len() <= MAX_NUMBER_DICTIONARIES;
                    let has_dictionary = may_have && (column.stored().is_nested() || has_repeats(run.column(place)));
                    chunk.insert(OpenChunk::new(column, properties(compression, has_dictionary), earlier_rows)?)
                }
            };
            let values = array(column.stored(), &open.field, run.rows, run.column(place));
            open.write(
                &values.ok_or_else(|| ParquetError::General(format!("{:?} does not fit its type", column.name)))?,
            )?;
            chunk.take_if(|_| is_last).map_or(Ok(Vec::new()), OpenChunk::close)
        };
        let chunks: Vec<_> = self.chunks.iter_mut().enumerate().collect();
        let closed = if uses_workers { workers::map(chunks, extend) } else { chunks.into_iter().map(extend).collect() };
        let closed = closed.into_iter().collect::<Result<Vec<_>>>()?;
        if is_last {
            self.rows = 0;
            return Ok(Some(closed.into_iter().flatten().collect()));
        }
        let total = |size: fn(&ArrowColumnWriter) -> usize| -> usize {
            self.chunks.iter().flatten().flat_map(|chunk| &chunk.writers).map(size).sum()
        };
        let is_full = self.rows + MAX_RUN_ROWS > MAX_GROUP_ROWS
            || total(ArrowColumnWriter::get_estimated_total_bytes) >= GROUP_BYTES
            || total(ArrowColumnWriter::memory_size) >= GROUP_MEMORY_BYTES;
        if is_full {
            self.add(&RowRun::default(), &FileColumns(Arc::clone(columns)), compression, true, uses_workers)
        } else {
            Ok(None)
        }
    }
}

/// Whether at least one in eight of the first values is a repeat. Too few to tell count as such.
fn has_repeats<'a>(cells: impl Iterator<Item = Cell<'a>>) -> bool {
    let sample: Vec<_> = cells.filter(|cell| *cell != Cell::Null).take(SAMPLE_VALUES).collect();
    sample.len() < SAMPLE_VALUES / 8
        || sample.iter().map(Cell::as_text).collect::<HashSet<_>>().len() * 8 <= sample.len() * 7
}

/// One column of the group. It has a writer for each column of values inside it.
struct OpenChunk {
    field: FieldRef,
    writers: Vec<ArrowColumnWriter>,
}

impl OpenChunk {
    /// Starts with so many `nulls`. Writers are made as for a file of this column alone, since the others may have no
    /// types yet.
    fn new(column: &FileColumn, properties: WriterPropertiesPtr, nulls: usize) -> Result<Self> {
        let field = column.stored().arrow_field(&column.name, true);
        let file = start_file(std::io::sink(), std::slice::from_ref(column), properties)?;
        let factory = ArrowRowGroupWriterFactory::try_new(&file, Arc::new(ArrowSchema::new([Arc::clone(&field)])))?;
        let mut chunk = Self { field, writers: factory.create_column_writers(0)? };
        for start in (0..nulls).step_by(MAX_RUN_ROWS) {
            chunk.write(&new_null_array(chunk.field.data_type(), MAX_RUN_ROWS.min(nulls - start)))?;
        }
        Ok(chunk)
    }

    fn write(&mut self, values: &ArrayRef) -> Result<()> {
        let leaves = if values.is_empty() { Vec::new() } else { compute_leaves(&self.field, values)? };
        self.writers.iter_mut().zip(leaves).try_for_each(|(writer, leaf)| writer.write(&leaf))
    }

    fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        self.writers.into_iter().map(ArrowColumnWriter::close).collect()
    }
}
