//! Makes a table of another by changing some of its cells. The two share one arena until the text of a cell changes.

use std::sync::Arc;

use super::{Batch, Cell, Cells, Kind, Schema, Span};

pub struct TableEditor<'a> {
    input: &'a Batch,
    text: &'a Arc<Cells>,
    /// Its arena is empty until a text changes, and then starts with a copy of the input's.
    cells: Cells,
    width: usize,
}

impl<'a> TableEditor<'a> {
    /// Starts with the columns `picked` of every row. `None` unless `input` is a table.
    pub fn new(input: &'a Batch, picked: &[usize]) -> Option<Self> {
        let (text, mut cells) = (input.text()?, input.gather(0..input.len(), picked));
        cells.kinds.resize(cells.spans.len(), Kind::Text);
        Some(Self { input, text, cells, width: picked.len() })
    }

    /// Leaves the cell its text, which must be valid for `kind`.
    #[inline]
    pub fn set_kind(&mut self, row: usize, column: usize, kind: Kind) {
        self.cells.kinds[row * self.width + column] = kind;
    }

    #[inline]
    pub fn set(&mut self, row: usize, column: usize, cell: &Cell<'_>) {
        self.set_kind(row, column, cell.kind());
        let (Cells { arena, spans, .. }, shared) = (&mut self.cells, &self.text.arena);
        spans[row * self.width + column] = match cell.as_text() {
            None | Some("") => Span::default(),
            Some(text) => {
                if arena.is_empty() {
                    arena.reserve(shared.len() + shared.len() / 2);
                    arena.push_str(shared);
                }
                Span::append(arena, |arena| arena.push_str(text))
            }
        };
    }

    /// `schema` names the columns that were picked.
    pub fn finish(self, schema: Arc<Schema>) -> Batch {
        let cells = Arc::new(self.cells);
        let text = Arc::clone(if cells.arena.is_empty() { self.text } else { &cells });
        Batch::table_over(schema, text, cells, self.input.len()).made_from(self.input)
    }
}
