//! Reads chosen columns of chosen row groups, and touches no other byte of the file but its footer.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type};
use tidepoll_base::error::Result;
use tidepoll_record::Batch;

use super::bounds::Bounds;
use super::meaning::unreadable;
use super::pages::GroupReader;
use super::rows::{self, SpelledRun};
use super::table::Table;
use crate::producer::without_panic;
use crate::seekable::Seekable;

const MAX_ROW_BYTES: usize = 1 << 30;

/// Its methods block.
pub struct ParquetParts {
    file: Seekable,
    /// As if the file had only the chosen columns.
    metadata: ParquetMetaData,
    table: Table,
}

impl ParquetParts {
    /// How many bytes at its end a file must hold for `open`, by its last eight.
    pub fn footer_bytes(end: [u8; 8]) -> Result<u64> {
        super::footer_length(end).map(|length| u64::from(length) + 8)
    }

    pub fn open(file: File, is_chosen: impl Fn(&str) -> bool) -> Result<Self> {
        let file = Seekable::of_file(file)?;
        let whole = without_panic(|| ParquetMetaDataReader::new().parse_and_finish(&file).map_err(unreadable))?;
        let (about, all) = (whole.file_metadata(), whole.file_metadata().schema_descr());
        let roots = all.root_schema().get_fields().iter().filter(|root| is_chosen(root.name())).cloned().collect();
        let root = Type::group_type_builder("schema").with_fields(roots).build().map_err(unreadable)?;
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        let leaves: Vec<usize> =
            (0..all.num_columns()).filter(|at| is_chosen(all.get_column_root(*at).name())).collect();
        let narrowed = |group: &RowGroupMetaData| {
            let chunks = leaves.iter().filter_map(|at| group.columns().get(*at).cloned()).collect();
            let builder = RowGroupMetaData::builder(Arc::clone(&schema)).set_num_rows(group.num_rows());
            builder.set_column_metadata(chunks).build().map_err(unreadable)
        };
        let groups = whole.row_groups().iter().map(narrowed).collect::<Result<_>>()?;
        // Arrow's note describes all the columns, by their place.
        let notes =
            about.key_value_metadata().map(|all| all.iter().filter(|it| it.key != "ARROW:schema").cloned().collect());
        let about = FileMetaData::new(about.version(), about.num_rows(), None, notes, schema, None);
        Ok(Self { file, table: Table::new(&about)?, metadata: ParquetMetaData::new(about, groups) })
    }

    /// Of the chosen columns that the file has.
    pub fn names(&self) -> &[String] {
        self.table.schema.names()
    }

    /// How many rows each row group has.
    pub fn groups(&self) -> Vec<u64> {
        self.metadata.row_groups().iter().map(|group| group.num_rows().try_into().unwrap_or(0)).collect()
    }

    /// The bytes that the file must hold for `read`.
    pub fn stretches(&self, group: usize) -> Result<Vec<Range<u64>>> {
        let ranges = self.metadata.row_group(group).columns().iter().map(|chunk| chunk.byte_range());
        without_panic(|| Ok(ranges.map(|(start, length)| start..start.saturating_add(length)).collect()))
    }

    pub fn bounds(&self, group: usize) -> Vec<Bounds> {
        let chunks = self.metadata.row_group(group).columns().iter().zip(&self.table.meanings);
        chunks.map(|(chunk, meaning)| Bounds::of(chunk, *meaning)).collect()
    }

    /// Gives all rows of the group, in order. The file must have one of the chosen columns.
    pub fn read(&self, group: usize, each: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let mut reader = GroupReader::new(&self.file, &self.metadata, group, &self.table.levels, 0)?;
        while let Some(decoded) = without_panic(|| reader.next_batch())? {
            let mut rest = Some(decoded.batch);
            while let Some(batch) = rest {
                let spelled = without_panic(|| rows::spell(&self.table, &batch, MAX_ROW_BYTES))?;
                for run in spelled.runs {
                    match run {
                        SpelledRun::Rows(rows) => each(rows)?,
                        SpelledRun::Bad(error) => return Err(error),
                    }
                }
                rest = spelled.rest;
            }
        }
        Ok(())
    }
}
