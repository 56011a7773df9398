//! What passes from a sink's columns to the writer of one file.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_record::{Batch, Cell};

use super::stored::ParquetType;

/// What `max_size` counts for a cell besides its text.
const CELL_BYTES: usize = 5;

/// The columns of the files under way. Until those end, columns are only added, and a type that is given stays.
#[derive(Clone, Default)]
pub struct FileColumns(pub(super) Arc<[FileColumn]>);

impl FileColumns {
    /// For a caller that keeps the types itself.
    pub fn fixed(columns: impl Iterator<Item = (String, ParquetType)>) -> Self {
        let column = |(name, stored)| FileColumn { name, chosen: Some(stored), if_only_nulls: ParquetType::Text };
        Self(columns.map(column).collect())
    }
}

pub(super) struct FileColumn {
    pub name: String,
    /// `None` while it has had only nulls.
    pub chosen: Option<ParquetType>,
    pub if_only_nulls: ParquetType,
}

impl FileColumn {
    /// Its type if it is written now.
    pub fn stored(&self) -> &ParquetType {
        self.chosen.as_ref().unwrap_or(&self.if_only_nulls)
    }
}

/// Records that fit their columns' types.
#[derive(Clone)]
pub struct Rows {
    pub(super) table: Arc<Batch>,
    /// The index that the table's first row has among the records that were offered.
    pub(super) first: usize,
    /// For each of the `FileColumns`, the table's column that fills it. Those past the end are null.
    pub(super) sources: Arc<[Option<usize>]>,
}

impl Rows {
    /// For a caller that has seen to it that the cells of `table` fit.
    pub fn of(table: Arc<Batch>, sources: Arc<[Option<usize>]>) -> Self {
        Self { table, first: 0, sources }
    }

    /// The size of a record before encoding.
    #[inline]
    pub(super) fn bytes_of(&self, record: usize) -> usize {
        self.table
            .record(record - self.first)
            .stored_cells()
            .map(|(_, text)| text.bytes().len() + CELL_BYTES)
            .sum::<usize>()
            .max(1)
    }

    /// The cells of the file's column `place`.
    #[inline]
    pub(super) fn column(&self, place: usize, records: Range<usize>) -> impl Iterator<Item = Cell<'_>> {
        let source = self.sources.get(place).copied().flatten();
        records
            .map(move |record| source.map_or(Cell::Null, |column| self.table.record(record - self.first).cell(column)))
    }
}
