//! Collects what a transform makes of a batch. A record that fails leaves none of its outputs behind.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, Cells, FieldType, Schema, Span, TableBuilder, json};

use super::{Meta, Transformed};

/// A transform stops at the next source record once its output is this large.
pub const FULL_BYTES: usize = 4 << 20;
/// All the outputs of one source record are held at once. It may pass this only with a larger `max_record_size`.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

fn too_much() -> Error {
    Error::bad_record(format!("the results for one source record pass {} MiB", MAX_OUTPUT_BYTES >> 20))
}

fn too_large(max_record_bytes: usize) -> Error {
    Error::bad_record(format!("the result is larger than max_record_size ({max_record_bytes} bytes)"))
        .with_help("raise `max_record_size`")
}

pub fn transformed(
    batch: Arc<Batch>,
    input_count: usize,
    inputs: Vec<usize>,
    faults: Vec<(usize, Error)>,
) -> Transformed {
    let is_one_to_one = inputs.iter().copied().eq(0..input_count);
    Transformed { batch, inputs: (!is_one_to_one).then_some(inputs), faults, stopped_at: None }
}

/// The records of `batch` at the indexes `kept`.
pub fn selected(batch: &Arc<Batch>, kept: Vec<usize>, faults: Vec<(usize, Error)>) -> Transformed {
    let output = if kept.len() == batch.len() { Arc::clone(batch) } else { Arc::new(batch.select(&kept)) };
    transformed(output, batch.len(), kept, faults)
}

pub fn unchanged(batch: Arc<Batch>) -> Transformed {
    Transformed { batch, inputs: None, faults: Vec::new(), stopped_at: None }
}

/// The table with one more column, which takes the place of any of its name. `fill` pushes its cell.
pub fn with_column(
    batch: &Batch,
    meta: &dyn Meta,
    schema: &Schema,
    (name, field_type): (&str, FieldType),
    fill: impl Fn(usize, &mut TableBuilder) -> Result<()>,
) -> Transformed {
    let kept: Vec<usize> = (0..schema.names().len()).filter(|column| schema.names()[*column] != name).collect();
    let columns = schema.fields().filter(|(known, _)| known != name).chain([(name.to_owned(), field_type)]);
    table(batch, meta, schema.derive(columns, schema.source_table().cloned()), |index, rows| {
        kept.iter().for_each(|column| rows.push_from(batch.record(index), *column));
        fill(index, rows)
    })
}

/// One row for each record of `batch`, with the cells that `fill` pushes.
fn table(
    batch: &Batch,
    meta: &dyn Meta,
    schema: Arc<Schema>,
    mut fill: impl FnMut(usize, &mut TableBuilder) -> Result<()>,
) -> Transformed {
    rows_from_each(batch, meta, schema, |index, rows| push_row(rows, usize::MAX, |rows| fill(index, rows)))
}

/// Adds the row whose cells `fill` pushes.
#[inline]
pub fn push_row(
    rows: &mut TableBuilder,
    max_record_bytes: usize,
    fill: impl FnOnce(&mut TableBuilder) -> Result<()>,
) -> Result<()> {
    let start = rows.size_bytes();
    if start > FULL_BYTES + MAX_OUTPUT_BYTES {
        return Err(too_much());
    }
    fill(rows)?;
    rows.end_record();
    if rows.size_bytes() - start > max_record_bytes { Err(too_large(max_record_bytes)) } else { Ok(()) }
}

/// Any number of rows for each record of `batch`, as `each` adds them with `push_row`.
pub fn rows_from_each(
    batch: &Batch,
    meta: &dyn Meta,
    schema: Arc<Schema>,
    mut each: impl FnMut(usize, &mut TableBuilder) -> Result<()>,
) -> Transformed {
    let reserved_rows = batch.len().min(FULL_BYTES / size_of::<Span>() / schema.names().len().max(1));
    let mut rows = TableBuilder::with_capacity(schema, reserved_rows, batch.size_bytes() / 2);
    let (mut inputs, mut faults, mut end) = (Vec::with_capacity(batch.len()), Vec::new(), batch.len());
    for index in 0..batch.len() {
        if rows.size_bytes() >= FULL_BYTES && meta.starts_record(index) {
            end = index;
            break;
        }
        if let Err(error) = each(index, &mut rows) {
            rows.truncate(inputs.len());
            faults.push((index, error));
        }
        inputs.resize(rows.len(), index);
    }
    Transformed {
        stopped_at: (end < batch.len()).then_some(end),
        ..transformed(Arc::new(rows.finish().made_from(batch)), end, inputs, faults)
    }
}

/// Every record of `batch` is bad, for the same reason.
pub fn all_bad(batch: &Batch, error: &Error) -> Transformed {
    let faults = (0..batch.len()).map(|index| (index, error.clone())).collect();
    transformed(Arc::new(batch.select(&[])), batch.len(), Vec::new(), faults)
}

/// Fails if `batch` is a table that has neither the field `name`, nor the one that `name` reaches into.
pub fn require_field(batch: &Batch, key: &str, name: &str) -> Result<()> {
    let outer = name.split_once('.').map_or(name, |(outer, _)| outer);
    match batch.schema().filter(|schema| schema.position(name).or_else(|| schema.position(outer)).is_none()) {
        Some(schema) => Err(missing::no_such_field(key, name, schema.names())),
        None => Ok(()),
    }
}

pub struct Documents {
    arena: Vec<u8>,
    spans: Vec<Span>,
    max_record_bytes: usize,
}

impl Documents {
    /// Any number of documents for each record of `batch`, as `each` pushes them.
    pub fn from_each(
        batch: &Batch,
        meta: &dyn Meta,
        record_type: FieldType,
        max_record_bytes: usize,
        mut each: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<Transformed> {
        let mut documents = Self { arena: Vec::with_capacity(batch.size_bytes()), spans: Vec::new(), max_record_bytes };
        let (mut inputs, mut faults) = (Vec::new(), Vec::new());
        let mut end = batch.len();
        for index in 0..batch.len() {
            let arena_bytes = documents.arena.len();
            if arena_bytes >= FULL_BYTES && meta.starts_record(index) {
                end = index;
                break;
            }
            if let Err(error) = each(index, &mut documents) {
                documents.arena.truncate(arena_bytes);
                documents.spans.truncate(inputs.len());
                faults.push((index, error));
            }
            inputs.resize(documents.spans.len(), index);
        }
        let arena = String::from_utf8(documents.arena).expect("JSON is written from UTF-8 text");
        let output = Batch::documents(Cells { arena, spans: documents.spans, kinds: Vec::new() });
        let output = output.with_record_type(record_type).made_from(batch).reshaped();
        Ok(Transformed {
            stopped_at: (end < batch.len()).then_some(end),
            ..transformed(Arc::new(output), end, inputs, faults)
        })
    }

    /// `write` appends one JSON value on one line.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.arena.len();
        write(&mut self.arena)?;
        if self.arena.len() - start > self.max_record_bytes {
            return Err(too_large(self.max_record_bytes));
        }
        if self.arena.len() > FULL_BYTES + MAX_OUTPUT_BYTES.max(self.max_record_bytes) {
            return Err(too_much());
        }
        self.spans.push(Span { start: start as u32, end: self.arena.len() as u32 });
        Ok(())
    }

    pub fn push_object<'a>(&mut self, members: impl IntoIterator<Item = (&'a str, &'a Cell<'a>)>) -> Result<()> {
        self.push(|out| {
            out.push(b'{');
            for (index, (name, cell)) in members.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                json::write_string(name, out);
                out.push(b':');
                json::write_cell(cell, out);
            }
            out.push(b'}');
            Ok(())
        })
    }
}
