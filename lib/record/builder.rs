//! Fills a batch one cell, or one document, at a time.

use std::sync::Arc;

use super::{Batch, Cell, Cells, Kind, Record, Schema};

/// Takes cells in row order: one for each column, then `end_record`.
pub struct TableBuilder {
    schema: Arc<Schema>,
    cells: Cells,
    len: usize,
}

impl TableBuilder {
    pub fn new(schema: Arc<Schema>) -> Self {
        Self { schema, cells: Cells::default(), len: 0 }
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell<'_>) {
        self.push_with(cell.kind(), |arena| arena.push_str(cell.as_text().unwrap_or("")));
    }

    /// Copies a cell of another table. Unlike `push`, it keeps JSON's `null` apart from NULL.
    #[inline]
    pub fn push_from(&mut self, record: Record<'_>, column: usize) {
        match record.cell(column) {
            Cell::Null if record.is_json_null(column) => self.push_json_null(),
            cell => self.push(&cell),
        }
    }

    #[inline]
    pub fn push_json_null(&mut self) {
        self.push_with(Kind::Null, |arena| arena.push_str("null"));
    }

    /// Adds a cell whose text `write` appends. The text must be valid for `kind`.
    #[inline]
    pub fn push_with(&mut self, kind: Kind, write: impl FnOnce(&mut String)) {
        self.cells.push_with(kind, write);
    }

    #[inline]
    pub fn end_record(&mut self) {
        self.len += 1;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Keeps only the first `len` records, and no cell after them.
    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        let kept = self.len * self.schema.names().len();
        self.cells.spans.truncate(kept);
        self.cells.kinds.truncate(kept);
        self.cells.arena.truncate(self.cells.spans.last().map_or(0, |span| span.end as usize));
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.cells.size_bytes()
    }

    pub fn finish(self) -> Batch {
        Batch::table(self.schema, self.cells, self.len)
    }
}

#[derive(Default)]
pub struct DocumentBuilder {
    cells: Cells,
}

impl DocumentBuilder {
    /// `json` must be one valid JSON value on one line.
    pub fn push(&mut self, json: &str) {
        self.push_with(|arena| arena.push_str(json));
    }

    /// As `push`, for the text that `write` appends.
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) {
        self.cells.push_with(Kind::Json, write);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.cells.spans.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.cells.size_bytes() >= Batch::TARGET_BYTES
    }

    pub fn finish(self) -> Batch {
        Batch::documents(self.cells)
    }
}

impl Batch {
    /// Only the records at `indexes`, as a batch of the same kind.
    pub fn select(&self, indexes: &[usize]) -> Self {
        let Some(schema) = self.schema() else {
            let mut documents = DocumentBuilder::default();
            indexes.iter().filter_map(|&index| self.record(index).document()).for_each(|json| documents.push(json));
            return documents.finish().with_record_type(self.record_type()).made_from(self);
        };
        if let Some(most) = self.with_rows(indexes) {
            return most;
        }
        let mut rows = TableBuilder::new(Arc::clone(schema));
        for &index in indexes {
            (0..schema.names().len()).for_each(|column| rows.push_from(self.record(index), column));
            rows.end_record();
        }
        rows.finish().made_from(self)
    }
}
