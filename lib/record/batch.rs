//! A run of records that travels through a job as one value.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::above::Above;
use super::field_type::FieldType;
use super::schema::Schema;
use super::types::{ColumnType, SourceTable};
use super::vector::{self, Appender};
use super::{Cell, Cells, Kind, Span, json};

/// A stretch of a `raw` file. The file is one record, which its last part carries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePart {
    /// Relative to the source's folder, as the server spells it.
    pub path: Vec<u8>,
    /// Tells this file, as it is now, from any other.
    pub version: u128,
    pub offset: u64,
    pub data: Bytes,
    pub last: bool,
    /// Who may read the file, as for `chmod`, if that is known.
    #[serde(default)]
    pub mode: Option<u32>,
    /// Whether the file leaves its source. The next of its name is then another file, and no newer version of it.
    #[serde(default)]
    pub is_moved: bool,
}

/// The start of a `raw` file that every sink still holds from an earlier poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartialCopy {
    /// `FilePart::version`.
    pub version: u128,
    pub length: u64,
}

#[derive(Clone, Debug)]
enum Body {
    /// Records that share a schema. Column `n` is cell `columns[n]` of a stored row of `width` cells.
    Table {
        cells: Arc<Cells>,
        /// Has the arena that the spans of `cells` point into. It is `cells`, or those of a batch that this was made from.
        text: Arc<Cells>,
        width: usize,
        schema: Arc<Schema>,
        columns: Vec<usize>,
    },
    /// Records of any shape, each one JSON value on one line, and what is known of them all.
    Documents(Arc<Cells>, FieldType),
    File(FilePart),
}

/// A clone shares the cells.
#[derive(Clone, Debug)]
pub struct Batch {
    body: Body,
    len: usize,
    /// The line of its file on which each record starts, from 1. Empty if there are no lines.
    lines: Vec<u64>,
    /// What stands above the header of the records' file.
    title_lines: Option<Arc<[String]>>,
    above: Option<Arc<Above>>,
    /// Each record holds the key of a row that is gone.
    is_deletes: bool,
    /// Those deletes may hold more than their keys.
    keeps_fields: bool,
    /// Counts where the schema names none, as after a `map`.
    source_table: Option<Arc<SourceTable>>,
}

impl Batch {
    /// A source cuts a batch once it is about this large.
    pub const TARGET_BYTES: usize = 512 * 1024;

    fn of(body: Body, len: usize) -> Self {
        Self {
            body,
            len,
            lines: Vec::new(),
            title_lines: None,
            above: None,
            is_deletes: false,
            keeps_fields: false,
            source_table: None,
        }
    }

    pub fn table(schema: Arc<Schema>, cells: impl Into<Arc<Cells>>, len: usize) -> Self {
        let cells = cells.into();
        Self::table_over(schema, Arc::clone(&cells), cells, len)
    }

    /// A table whose `cells` lie in the arena of `text`.
    pub(super) fn table_over(schema: Arc<Schema>, text: Arc<Cells>, cells: Arc<Cells>, len: usize) -> Self {
        let width = schema.names().len();
        debug_assert_eq!(cells.spans.len(), width * len);
        let body = Body::Table { cells, text, width, schema, columns: (0..width).collect() };
        Self::of(body, len)
    }

    pub fn documents(cells: impl Into<Arc<Cells>>) -> Self {
        let cells = cells.into();
        let len = cells.spans.len();
        Self::of(Body::Documents(cells, FieldType::Json), len)
    }

    pub fn file_part(part: FilePart) -> Self {
        let len = usize::from(part.last);
        Self::of(Body::File(part), len)
    }

    #[must_use]
    pub fn with_lines(self, lines: Vec<u64>) -> Self {
        Self { lines, ..self }
    }

    /// Says what is known of its documents. A table's schema says that itself.
    #[must_use]
    pub fn with_record_type(mut self, record_type: FieldType) -> Self {
        if let Body::Documents(_, known) = &mut self.body {
            *known = record_type;
        }
        self
    }

    pub fn record_type(&self) -> FieldType {
        match &self.body {
            Body::Table { schema, .. } => FieldType::object(schema.fields().collect(), None),
            Body::Documents(_, record_type) => record_type.clone(),
            Body::File(_) => FieldType::Json,
        }
    }

    /// The type of the field `name` of its records, if that is known, in a table and in documents alike.
    pub fn field_type(&self, name: &str) -> Option<&FieldType> {
        match &self.body {
            Body::Table { schema, .. } => Some(schema.field_type(schema.position(name)?)),
            Body::Documents(_, FieldType::Object(object)) => object.named(name),
            _ => None,
        }
    }

    pub fn column_type(&self, name: &str) -> Option<&ColumnType> {
        self.field_type(name)?.column()
    }

    #[must_use]
    pub fn into_deletes(self) -> Self {
        Self { is_deletes: true, ..self }
    }

    /// As `into_deletes`, for records that may hold more than their keys.
    #[must_use]
    pub fn into_deletes_with_fields(self) -> Self {
        Self { keeps_fields: true, ..self.into_deletes() }
    }

    /// Whether its records are deletes that may have had more than their keys from the start.
    pub fn keeps_fields(&self) -> bool {
        self.keeps_fields
    }

    /// Whether its records are deletes. No batch holds both kinds.
    pub fn is_deletes(&self) -> bool {
        self.is_deletes
    }

    /// Takes over from `input` whether its records are deletes, and which table they come from.
    #[must_use]
    pub fn made_from(self, input: &Self) -> Self {
        let source_table = self.source_table.or_else(|| input.source_table().cloned());
        Self { is_deletes: input.is_deletes, keeps_fields: input.keeps_fields, source_table, ..self }
    }

    #[must_use]
    pub fn with_source_table(self, source_table: Option<Arc<SourceTable>>) -> Self {
        Self { source_table, ..self }
    }

    /// Notes that a transform has made its documents.
    #[must_use]
    pub fn reshaped(self) -> Self {
        let table = self.source_table.as_deref().map(|table| SourceTable { is_reshaped: true, ..table.clone() });
        Self { source_table: table.map(Arc::new), ..self }
    }

    /// See `SourceTable::is_reshaped`. Records that come from no table may have come from a window.
    pub fn may_meet_guessed_columns(&self) -> bool {
        self.source_table().map_or(self.schema().is_none(), |table| table.is_reshaped)
    }

    /// Whether its origin is the name of a table or query.
    pub fn is_from_table(&self) -> bool {
        self.source_table().is_some_and(|table| !table.is_only_key)
    }

    pub fn source_table(&self) -> Option<&Arc<SourceTable>> {
        self.schema().and_then(|schema| schema.source_table()).or(self.source_table.as_ref())
    }

    #[must_use]
    pub fn with_title_lines(self, lines: Option<Arc<[String]>>) -> Self {
        Self { title_lines: lines, ..self }
    }

    pub fn title_lines(&self) -> Option<&Arc<[String]>> {
        self.title_lines.as_ref()
    }

    #[must_use]
    pub fn with_above(self, above: Above) -> Self {
        Self { above: (above.size_bytes() > 0).then(|| Arc::new(above)), ..self }
    }

    /// `$meta.above` of a record, as JSON.
    pub fn above(&self, index: usize) -> Option<&Arc<str>> {
        self.above.as_ref()?.get(index)
    }

    /// Takes over where in their file its records stand, which are those at `picked` of `whole`.
    #[must_use]
    pub fn placed_as(self, whole: &Self, picked: &[usize]) -> Self {
        let mut above = Above::default();
        for (index, &own) in picked.iter().enumerate() {
            whole.above(own).into_iter().for_each(|json| above.push(index, json));
        }
        let lines = picked.iter().filter_map(|&index| whole.line(index)).collect();
        Self { lines, title_lines: whole.title_lines.clone(), ..self }.with_above(above)
    }

    /// The same rows with only the columns `picked`, under the names of `schema`. Copies no cell.
    /// `None` unless this is a table.
    pub fn project(&self, schema: Arc<Schema>, picked: &[usize]) -> Option<Self> {
        let Body::Table { cells, text, width, columns, .. } = &self.body else { return None };
        let columns = picked.iter().map(|&column| columns[column]).collect();
        let body = Body::Table { cells: Arc::clone(cells), text: Arc::clone(text), width: *width, schema, columns };
        Some(Self::of(body, self.len).made_from(self))
    }

    /// What has the arena of a table.
    pub(super) fn text(&self) -> Option<&Arc<Cells>> {
        if let Body::Table { text, .. } = &self.body { Some(text) } else { None }
    }

    /// The spans and kinds of the columns `picked` in some `rows` of a table, without their arena.
    pub(super) fn gather(&self, rows: impl ExactSizeIterator<Item = usize>, picked: &[usize]) -> Cells {
        let Body::Table { cells, width, columns, .. } = &self.body else { return Cells::default() };
        let stored: Vec<usize> = picked.iter().map(|&column| columns[column]).collect();
        let (count, is_whole_row) = (rows.len() * stored.len(), stored.iter().copied().eq(0..*width));
        let (mut spans, mut kinds) = (Vec::with_capacity(count), Vec::with_capacity(count.min(cells.kinds.len())));
        let mut rows = rows.peekable();
        while let Some(first) = rows.next() {
            let (start, mut end) = (first * width, first + 1);
            if is_whole_row {
                while rows.next_if_eq(&end).is_some() {
                    end += 1;
                }
                spans.extend_from_slice(&cells.spans[start..end * width]);
                kinds.extend_from_slice(cells.kinds.get(start..end * width).unwrap_or(&[]));
            } else {
                spans.extend(stored.iter().map(|column| cells.spans[start + column]));
                kinds.extend(stored.iter().filter_map(|column| cells.kinds.get(start + column)));
            }
        }
        Cells { arena: String::new(), spans, kinds }
    }

    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a part of a `raw` file has no record, but is not empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// `Some` for a table.
    #[inline]
    pub fn schema(&self) -> Option<&Arc<Schema>> {
        match &self.body {
            Body::Table { schema, .. } => Some(schema),
            _ => None,
        }
    }

    pub fn as_file_part(&self) -> Option<&FilePart> {
        match &self.body {
            Body::File(part) => Some(part),
            _ => None,
        }
    }

    pub fn line(&self, index: usize) -> Option<u64> {
        self.lines.get(index).copied()
    }

    /// The memory that it keeps in use, with any that it shares.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let body = match &self.body {
            Body::Table { cells, text, .. } if Arc::ptr_eq(cells, text) => cells.size_bytes(),
            Body::Table { cells, text, .. } => cells.size_bytes() + text.size_bytes(),
            Body::Documents(cells, _) => cells.size_bytes(),
            Body::File(part) => part.data.len(),
        };
        body + self.above.as_deref().map_or(0, Above::size_bytes)
    }

    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { batch: self, index }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len).map(|index| self.record(index))
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    batch: &'a Batch,
    index: usize,
}

impl<'a> Record<'a> {
    /// The cell in a table's column. Null for any other kind of batch.
    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        let (kind, text) = self.kind_and_text(column);
        Cell::of(kind, text)
    }

    /// As `cell`, in the form that it is stored in.
    #[inline(always)]
    pub fn kind_and_text(self, column: usize) -> (Kind, &'a str) {
        let Body::Table { cells, text, width, columns, .. } = &self.batch.body else { return (Kind::Null, "") };
        let index = self.index * width + columns[column];
        let Span { start, end } = cells.spans[index];
        (cells.kind(index), &text.arena[start as usize..end as usize])
    }

    /// Whether a null cell of a table is JSON's `null` in a column of JSON, and not SQL's NULL.
    #[inline]
    pub fn is_json_null(self, column: usize) -> bool {
        self.kind_and_text(column) == (Kind::Null, "null")
    }

    /// A table's cells in column order, in the form that encoders copy fastest. Empty for any other batch.
    #[inline]
    pub fn stored_cells(self) -> impl Iterator<Item = (Kind, vector::Stretch<'a>)> {
        let (arena, spans, kinds, columns): (&[u8], &[_], &[_], &[usize]) = match &self.batch.body {
            Body::Table { cells, text, width, columns, .. } => {
                let row = self.index * width..(self.index + 1) * width;
                (text.arena.as_bytes(), &cells.spans[row.clone()], cells.kinds.get(row).unwrap_or(&[]), columns)
            }
            _ => (&[], &[], &[], &[]),
        };
        columns.iter().map(move |&column| {
            let kind = kinds.get(column).copied().unwrap_or(Kind::Text);
            (kind, vector::Stretch::within(arena, if kind == Kind::Null { Span::default() } else { spans[column] }))
        })
    }

    /// The record's JSON text, if it is held as such.
    #[inline]
    pub fn document(self) -> Option<&'a str> {
        match &self.batch.body {
            Body::Documents(cells, _) => Some(cells.text(self.index)),
            _ => None,
        }
    }

    /// The top-level fields in order. `None` if the record is not an object.
    pub fn fields(self) -> Option<Vec<(Cow<'a, str>, Cell<'a>)>> {
        match self.batch.schema() {
            Some(schema) => {
                Some(schema.names().iter().enumerate().map(|(n, name)| (name.as_str().into(), self.cell(n))).collect())
            }
            None => json::members(self.document()?),
        }
    }

    /// The field `name`; if there is none, `a.b` means the field `b` inside the field `a`.
    pub fn field(self, name: &str) -> Option<Cell<'a>> {
        let Some(schema) = self.batch.schema() else { return json::member(self.document()?, name) };
        if let Some(column) = schema.position(name) {
            return Some(self.cell(column));
        }
        let (outer, inner) = name.split_once('.')?;
        match self.cell(schema.position(outer)?) {
            Cell::Json(nested) => json::member(nested, inner),
            _ => None,
        }
    }

    /// Appends the record as JSON on one line. A `raw` file is described by its path and size.
    pub fn write_json(self, out: &mut Vec<u8>) {
        match &self.batch.body {
            Body::Table { columns, .. } if columns.is_empty() => out.extend_from_slice(b"{}"),
            Body::Table { schema, .. } => {
                let mut out = Appender::new(out);
                for (key, (kind, text)) in schema.json_keys.iter().zip(self.stored_cells()) {
                    out.push(key.stretch());
                    match kind {
                        Kind::Text => {
                            out.put(b"\"", 1);
                            match text.has_any(json::ESCAPED) {
                                true => out.with_vec(|out| json::write_escaped(text.bytes(), out)),
                                false => out.push(text),
                            }
                            out.put(b"\"", 1);
                        }
                        Kind::Null => out.put(b"null", 4),
                        _ => out.push(text),
                    }
                }
                out.put(b"}", 1);
            }
            Body::Documents(cells, _) => out.extend_from_slice(cells.text(self.index).as_bytes()),
            Body::File(part) => {
                let size = part.offset + part.data.len() as u64;
                let about = serde_json::json!({ "path": String::from_utf8_lossy(&part.path), "size": size });
                out.extend_from_slice(about.to_string().as_bytes());
            }
        }
    }

    pub fn to_json(self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        String::from_utf8(out).expect("JSON is written from UTF-8 cells")
    }

    /// The `content_hash` that it would have as a document.
    pub fn json_hash(self) -> u64 {
        let json = self.document().map_or_else(|| Cow::Owned(self.to_json()), Cow::Borrowed);
        xxh3_64_with_seed(json.as_bytes(), 0)
    }

    /// A hash of the values. It is stored in the state, so it must not change between releases.
    pub fn content_hash(self) -> u64 {
        match &self.batch.body {
            Body::Table { columns, .. } => (0..columns.len()).fold(0, |hash, column| {
                let cell = self.cell(column);
                xxh3_64_with_seed(cell.as_text().unwrap_or("").as_bytes(), hash ^ cell.kind() as u64)
            }),
            Body::Documents(cells, _) => xxh3_64_with_seed(cells.text(self.index).as_bytes(), 0),
            Body::File(part) => xxh3_64_with_seed(&part.version.to_be_bytes(), 0),
        }
    }
}
