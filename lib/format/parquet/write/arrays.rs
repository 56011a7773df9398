//! Turns the cells of one column into the array that Arrow's writer takes.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder};
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType as ArrowType, Field};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parquet::basic::Type as Physical;
use tidepoll_record::{Cell, json};

use super::stored::{ParquetType, WIDE_DECIMAL_BYTES};
use super::values::member_named;

/// `field` is the `arrow_field` of `stored`, and there are `count` cells. `None` unless the type holds them all.
pub fn array<'a>(
    stored: &ParquetType,
    field: &Field,
    count: usize,
    cells: impl Iterator<Item = Cell<'a>>,
) -> Option<ArrayRef> {
    if stored.is_nested() {
        return nested(stored, field, cells.collect());
    }
    Some(match stored.physical() {
        Physical::BOOLEAN => Arc::new(
            cells.map(|cell| cell.as_text().map(|text| matches!(text, "true" | "1"))).collect::<BooleanArray>(),
        ),
        // An unsigned integer is stored as the signed one with the same bits.
        Physical::INT32 => numbers::<Int32Type>(count, cells, |text| Some(stored.integer(text)? as i32))?,
        Physical::INT64 => numbers::<Int64Type>(count, cells, |text| Some(stored.integer(text)? as i64))?,
        Physical::FLOAT => numbers::<Float32Type>(count, cells, |text| text.parse().ok())?,
        Physical::DOUBLE => numbers::<Float64Type>(count, cells, |text| text.parse().ok())?,
        Physical::FIXED_LEN_BYTE_ARRAY => {
            let mut values = FixedSizeBinaryBuilder::with_capacity(count, WIDE_DECIMAL_BYTES);
            for cell in cells {
                match cell.as_text() {
                    Some(text) => values.append_value(stored.integer(text)?.to_be_bytes()).ok()?,
                    None => values.append_null(),
                }
            }
            Arc::new(values.finish())
        }
        _ if *stored == ParquetType::Text => {
            let mut values = BinaryBuilder::with_capacity(count, count * 32);
            // The cells come from several batches, and `for_each` makes a tight loop of each.
            cells.for_each(|cell| values.append_option(cell.as_text()));
            Arc::new(values.finish())
        }
        _ => {
            let (mut values, mut quoted) = (BinaryBuilder::with_capacity(count, count * 32), Vec::new());
            for cell in cells {
                match (cell.as_text(), stored) {
                    (None, _) => values.append_null(),
                    (Some(text), ParquetType::Bytes) => values.append_value(STANDARD.decode(text).ok()?),
                    (Some(_), _) => {
                        quoted.clear();
                        json::write_cell(&cell, &mut quoted);
                        values.append_value(&quoted);
                    }
                }
            }
            Arc::new(values.finish())
        }
    })
}

fn numbers<'a, T: ArrowPrimitiveType>(
    count: usize,
    cells: impl Iterator<Item = Cell<'a>>,
    read: impl Fn(&str) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let mut values = PrimitiveBuilder::<T>::with_capacity(count);
    for cell in cells {
        match cell.as_text() {
            Some(text) => values.append_value(read(text)?),
            None => values.append_null(),
        }
    }
    Some(Arc::new(values.finish()))
}

fn nested(stored: &ParquetType, field: &Field, cells: Vec<Cell<'_>>) -> Option<ArrayRef> {
    let texts: Vec<_> =
        cells.into_iter().map(|cell| if let Cell::Json(text) = cell { Some(text) } else { None }).collect();
    let nulls = Some(texts.iter().map(Option::is_some).collect::<NullBuffer>());
    let inner = |stored, field, cells: Vec<Cell<'_>>| array(stored, field, cells.len(), cells.into_iter());
    let (mut keys, mut items, mut ends) = (Vec::new(), Vec::new(), vec![0]);
    Some(match (stored, field.data_type()) {
        (ParquetType::List(item), ArrowType::List(item_field)) => {
            for text in texts {
                items.extend(json::each_item(text.unwrap_or("[]"))?);
                ends.push(i32::try_from(items.len()).ok()?);
            }
            let items = inner(item, item_field, items)?;
            Arc::new(ListArray::try_new(Arc::clone(item_field), OffsetBuffer::new(ends.into()), items, nulls).ok()?)
        }
        (ParquetType::Map(key, item), ArrowType::Map(entry, _)) => {
            let ArrowType::Struct(pair) = entry.data_type() else { return None };
            for text in texts {
                for (name, cell) in json::each_member(text.unwrap_or("{}"))? {
                    keys.push(Cell::Text(name));
                    items.push(cell);
                }
                ends.push(i32::try_from(items.len()).ok()?);
            }
            let arrays = vec![inner(key, &pair[0], keys)?, inner(item, &pair[1], items)?];
            let entries = StructArray::try_new(pair.clone(), arrays, None).ok()?;
            Arc::new(MapArray::try_new(Arc::clone(entry), OffsetBuffer::new(ends.into()), entries, nulls, false).ok()?)
        }
        (ParquetType::Struct(members), ArrowType::Struct(fields)) => {
            let mut values = vec![vec![Cell::Null; texts.len()]; members.len()];
            for (row, text) in texts.into_iter().enumerate() {
                for (index, (name, cell)) in json::each_member(text.unwrap_or("{}"))?.enumerate() {
                    values[member_named(members, &name, index)?][row] = cell;
                }
            }
            let arrays =
                members.iter().zip(fields).zip(values).map(|(((_, member), field), cells)| inner(member, field, cells));
            Arc::new(StructArray::try_new(fields.clone(), arrays.collect::<Option<_>>()?, nulls).ok()?)
        }
        _ => return None,
    })
}
