//! Spells a decoded batch row by row, so that a value without a spelling costs only its own row. Lists, structs and
//! maps become JSON.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType as ArrowType;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::json::{self, ESCAPED};
use tidepoll_record::{Batch, Cells, Kind, Span};

use super::meaning::{Meaning, unreadable};
use super::spell;
use super::table::Table;
use crate::limits::too_large;

/// The most text that one call makes, besides its last row.
const MAX_TEXT_BYTES: usize = 2 * Batch::TARGET_BYTES;

pub enum SpelledRun {
    Rows(Batch),
    Bad(Error),
}

pub struct Spelled {
    pub runs: Vec<SpelledRun>,
    /// The rows that there was no room for.
    pub rest: Option<RecordBatch>,
}

pub fn spell(table: &Table, batch: &RecordBatch, max_record_bytes: usize) -> Result<Spelled> {
    let mut meanings = table.meanings.iter().copied();
    let columns: Option<Vec<_>> = batch.columns().iter().map(|array| Column::new(array, &mut meanings)).collect();
    let columns = columns.ok_or_else(|| unreadable("its schema does not match its columns"))?;
    let rows = RowSpeller { table, columns, rows: batch.num_rows(), max_record_bytes };
    let (runs, end) = rows
        .spell(Utf8Check::ByRun)
        .or_else(|| rows.spell(Utf8Check::ByValue))
        .ok_or_else(|| unreadable("it holds text that is not UTF-8"))?;
    Ok(Spelled { runs, rest: (end < rows.rows).then(|| batch.slice(end, rows.rows - end)) })
}

/// Checking all text of a run at once is far quicker, but does not tell which row is bad.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Utf8Check {
    ByRun,
    ByValue,
}

enum Fault {
    TooLarge,
    /// A value is not what its column says.
    Invalid(Meaning),
}

struct RowSpeller<'a> {
    table: &'a Table,
    columns: Vec<Column<'a>>,
    rows: usize,
    max_record_bytes: usize,
}

impl RowSpeller<'_> {
    /// Gives the runs, and the row after them. `None` if a run is not UTF-8.
    fn spell(&self, check: Utf8Check) -> Option<(Vec<SpelledRun>, usize)> {
        let (width, mut runs) = (self.columns.len(), Vec::new());
        let mut text = Vec::with_capacity((self.rows * width * 16).min(MAX_TEXT_BYTES));
        let (mut spans, mut kinds) = (Vec::with_capacity(self.rows * width), Vec::with_capacity(self.rows * width));
        let (mut row, mut given_bytes) = (0, 0);
        let run_of = |text: &[u8], spans: Vec<Span>, kinds| {
            let (arena, rows) = (simdutf8::basic::from_utf8(text).ok()?.to_owned(), spans.len() / width);
            Some(SpelledRun::Rows(Batch::table(Arc::clone(&self.table.schema), Cells { arena, spans, kinds }, rows)))
        };
        while row < self.rows && given_bytes + text.len() < MAX_TEXT_BYTES {
            let (good_bytes, good_cells) = (text.len(), spans.len());
            if let Err(error) = self.row(row, check, &mut text, &mut spans, &mut kinds) {
                if good_cells > 0 {
                    runs.push(run_of(&text[..good_bytes], spans[..good_cells].to_vec(), kinds[..good_cells].to_vec())?);
                }
                runs.push(SpelledRun::Bad(error));
                given_bytes += good_bytes;
                text.clear();
                spans.clear();
                kinds.clear();
            }
            row += 1;
        }
        if !spans.is_empty() {
            runs.push(run_of(&text, spans, kinds)?);
        }
        Some((runs, row))
    }

    #[inline]
    fn row(
        &self,
        row: usize,
        check: Utf8Check,
        text: &mut Vec<u8>,
        spans: &mut Vec<Span>,
        kinds: &mut Vec<Kind>,
    ) -> Result<()> {
        let limit = text.len() + self.max_record_bytes;
        for (index, column) in self.columns.iter().enumerate() {
            let start = text.len() as u32;
            match column.write(row, check, limit, text) {
                Ok(kind) if text.len() <= limit => kinds.push(kind),
                Err(Fault::Invalid(meaning)) => return Err(meaning.refusal(&self.table.schema.names()[index])),
                _ => return Err(too_large(self.max_record_bytes).with_help("raise `max_record_size`")),
            }
            spans.push(Span { start, end: text.len() as u32 });
        }
        Ok(())
    }
}

/// An array of any depth, with its type looked up once.
struct Column<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Text(&'a BinaryViewArray),
    Bytes(&'a BinaryViewArray, Meaning),
    FixedBytes(&'a FixedSizeBinaryArray, Meaning),
    Bool(&'a BooleanArray),
    Int32(&'a [i32], Meaning),
    Int64(&'a [i64], Meaning),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Nested(Box<Nested<'a>>),
}

enum Nested<'a> {
    /// Each member with its name as JSON.
    Struct(Vec<(Vec<u8>, Column<'a>)>),
    /// A list, or with `keys` a map. `offsets` says where each row's items start.
    Items { offsets: &'a [i32], keys: Option<Column<'a>>, items: Column<'a> },
}

impl<'a> Column<'a> {
    /// Takes the meanings of its values from `meanings`.
    fn new(array: &'a dyn Array, meanings: &mut dyn Iterator<Item = Meaning>) -> Option<Self> {
        let nested = |nested| Values::Nested(Box::new(nested));
        let values = match array.data_type() {
            ArrowType::Struct(fields) => {
                let member = |(field, array): (&arrow_schema::FieldRef, &'a arrow_array::ArrayRef)| {
                    let mut name = Vec::new();
                    json::write_string(field.name(), &mut name);
                    Some((name, Self::new(array, meanings)?))
                };
                nested(Nested::Struct(
                    fields.iter().zip(array.as_struct().columns()).map(member).collect::<Option<_>>()?,
                ))
            }
            ArrowType::List(_) => {
                let list = array.as_list::<i32>();
                nested(Nested::Items {
                    offsets: list.value_offsets(),
                    keys: None,
                    items: Self::new(list.values(), meanings)?,
                })
            }
            ArrowType::Map(..) => {
                let map = array.as_map();
                let keys = Some(Self::new(map.keys(), meanings)?);
                nested(Nested::Items { offsets: map.value_offsets(), keys, items: Self::new(map.values(), meanings)? })
            }
            flat => match (flat, meanings.next()?) {
                (ArrowType::BinaryView, Meaning::Text) => Values::Text(array.as_binary_view()),
                (ArrowType::BinaryView, meaning) => Values::Bytes(array.as_binary_view(), meaning),
                (ArrowType::FixedSizeBinary(_), meaning) => Values::FixedBytes(array.as_fixed_size_binary(), meaning),
                (ArrowType::Boolean, _) => Values::Bool(array.as_boolean()),
                (ArrowType::Int32, meaning) => Values::Int32(array.as_primitive::<Int32Type>().values(), meaning),
                (ArrowType::Int64, meaning) => Values::Int64(array.as_primitive::<Int64Type>().values(), meaning),
                (ArrowType::Float32, _) => Values::Float(array.as_primitive::<Float32Type>().values()),
                (ArrowType::Float64, _) => Values::Double(array.as_primitive::<Float64Type>().values()),
                _ => return None,
            },
        };
        Some(Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values })
    }

    /// Appends the text of the cell in `row`. A nested value is given up once `out` is longer than `limit`.
    #[inline(always)]
    fn write(&self, row: usize, check: Utf8Check, limit: usize, out: &mut Vec<u8>) -> Result<Kind, Fault> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(Kind::Null);
        }
        match self.values {
            Values::Text(array) => {
                let bytes = array.value(row);
                // In a run that is UTF-8 as a whole, so is each value that does not start in the middle of a character.
                let is_valid = match check {
                    Utf8Check::ByRun => !matches!(bytes.first(), Some(0x80..0xC0)),
                    Utf8Check::ByValue => str::from_utf8(bytes).is_ok(),
                };
                out.extend_from_slice(bytes);
                if is_valid { Ok(Kind::Text) } else { Err(Fault::Invalid(Meaning::Text)) }
            }
            Values::Bytes(array, meaning) => meaning.bytes(array.value(row), out).ok_or(Fault::Invalid(meaning)),
            Values::FixedBytes(array, meaning) => meaning.bytes(array.value(row), out).ok_or(Fault::Invalid(meaning)),
            Values::Bool(array) => {
                out.extend_from_slice(if array.value(row) { "true" } else { "false" }.as_bytes());
                Ok(Kind::Bool)
            }
            Values::Int32(values, meaning) => meaning
                .integer(values[row].into(), values[row].cast_unsigned().into(), out)
                .ok_or(Fault::Invalid(meaning)),
            Values::Int64(values, meaning) => {
                meaning.integer(values[row], values[row].cast_unsigned(), out).ok_or(Fault::Invalid(meaning))
            }
            Values::Float(values) => Ok(spell::float(values[row], out)),
            Values::Double(values) => Ok(spell::double(values[row], out)),
            Values::Nested(ref nested) => nested.write(row, limit, out).map(|()| Kind::Json),
        }
    }

    /// Appends the value in `row` as JSON. A map's key is a string whatever its type.
    fn write_json(&self, row: usize, is_key: bool, limit: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        let start = out.len();
        let kind = self.write(row, Utf8Check::ByValue, limit, out)?;
        if kind == Kind::Null {
            out.extend_from_slice(b"null");
        }
        if kind == Kind::Text || is_key {
            if ESCAPED.find(out, start).is_some() {
                let text = out.split_off(start);
                json::write_string(&String::from_utf8_lossy(&text), out);
            } else {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }
        if out.len() <= limit { Ok(()) } else { Err(Fault::TooLarge) }
    }
}

impl Nested<'_> {
    #[inline(never)]
    fn write(&self, row: usize, limit: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::Struct(members) => {
                for (index, (name, member)) in members.iter().enumerate() {
                    out.push(if index == 0 { b'{' } else { b',' });
                    out.extend_from_slice(name);
                    out.push(b':');
                    member.write_json(row, false, limit, out)?;
                }
                out.push(b'}');
            }
            Self::Items { offsets, keys, items } => {
                out.push(if keys.is_some() { b'{' } else { b'[' });
                for item in offsets[row]..offsets[row + 1] {
                    out.extend((item > offsets[row]).then_some(b','));
                    if let Some(keys) = keys {
                        keys.write_json(item as usize, true, limit, out)?;
                        out.push(b':');
                    }
                    items.write_json(item as usize, false, limit, out)?;
                }
                out.push(if keys.is_some() { b'}' } else { b']' });
            }
        }
        Ok(())
    }
}
