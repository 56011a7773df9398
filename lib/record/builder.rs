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

    /// With room for so many rows, and so many bytes of their text.
    pub fn with_capacity(schema: Arc<Schema>, rows: usize, text_bytes: usize) -> Self {
        let count = rows * schema.names().len();
        let (spans, kinds) = (Vec::with_capacity(count), Vec::with_capacity(count));
        Self { schema, cells: Cells { arena: String::with_capacity(text_bytes), spans, kinds }, len: 0 }
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell<'_>) {
        self.push_with(cell.kind(), |arena| arena.push_str(cell.as_text().unwrap_or("")));
    }

    /// Copies a cell of another table. Unlike `push`, it keeps JSON's `null` apart from NULL.
    #[inline(always)]
    pub fn push_from(&mut self, record: Record<'_>, column: usize) {
        let (kind, text) = record.kind_and_text(column);
        self.push_with(kind, |arena| arena.push_str(text));
    }

    #[inline]
    pub fn push_json_null(&mut self) {
        self.push_with(Kind::Null, |arena| arena.push_str("null"));
    }

    /// Adds a cell whose text `write` appends. The text must be valid for `kind`.
    #[inline(always)]
    pub fn push_with(&mut self, kind: Kind, write: impl FnOnce(&mut String)) {
        self.cells.push_with(kind, write);
    }

    #[inline]
    pub fn end_record(&mut self) {
        self.len += 1;
    }

    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "callers want the count")]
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
    #[expect(clippy::len_without_is_empty, reason = "callers want the count")]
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
    /// Only the records at `indexes`, as a batch of the same kind. A table shares its arena with the result, unless
    /// that would keep far more in memory than it needs.
    pub fn select(&self, indexes: &[usize]) -> Self {
        let Some(schema) = self.schema() else {
            let mut documents = DocumentBuilder::default();
            documents.cells.arena.reserve(self.size_bytes() / self.len().max(1) * indexes.len());
            indexes.iter().filter_map(|&index| self.record(index).document()).for_each(|json| documents.push(json));
            return documents.finish().with_record_type(self.record_type()).made_from(self);
        };
        let width = schema.names().len();
        if let Some(text) = self.text().filter(|text| 2 * indexes.len() * width > text.spans.len()) {
            let cells = self.gather(indexes.iter().copied(), &Vec::from_iter(0..width));
            return Self::table_over(Arc::clone(schema), Arc::clone(text), cells.into(), indexes.len()).made_from(self);
        }
        let mut rows = TableBuilder::new(Arc::clone(schema));
        for &index in indexes {
            (0..width).for_each(|column| rows.push_from(self.record(index), column));
            rows.end_record();
        }
        rows.finish().made_from(self)
    }
}
