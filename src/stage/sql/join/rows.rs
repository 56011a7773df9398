//! The rows of one side as the state holds them: in compressed blocks, each in order of time and stored under the due time of
//! its first row. Blocks may overlap in time.
//!
//! A row is its time, its number, the length of its values, and those. A value is a tag and what follows from that. Neither
//! may change between releases.

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::value::{Owned, Value};
use tidepoll_store::Txn;
use tidepoll_store::codec::{damaged, numbered, pack, unpack};
use tidepoll_value::{Number, TextType};

use crate::stage::keyed::timed;
use crate::stage::sql::windows::stored::WINDOWS;

pub const BLOCK_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 20;

const NULL: u8 = 0;
const INT: u8 = 1;
const NUMBER: u8 = 2;
const STRING: u8 = 3;
const UNTYPED: u8 = 4;
const JSON: u8 = 5;
/// Any other value, as `pack` spells it.
const PACKED: u8 = 6;
/// In place of a length of one byte: four more follow.
const LONG: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub struct StoredRow<'a> {
    pub micros: i64,
    /// Counts the rows of its side, in the order in which they came.
    pub number: u64,
    pub values: &'a [u8],
}

impl<'a> StoredRow<'a> {
    #[inline]
    pub fn order(&self) -> (i64, u64) {
        (self.micros, self.number)
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.micros.to_le_bytes());
        out.extend_from_slice(&self.number.to_le_bytes());
        out.extend_from_slice(&(self.values.len() as u32).to_le_bytes());
        out.extend_from_slice(self.values);
    }

    /// Appends its first `count` values to `slots`.
    #[inline]
    pub fn read(&self, count: usize, slots: &mut Vec<Value<'a>>) -> Result<()> {
        let mut rest = self.values;
        for _ in 0..count {
            slots.push(read_value(&mut rest).ok_or_else(|| damaged("a row of a join is cut short"))?);
        }
        Ok(())
    }
}

#[inline]
pub fn write_value(value: &Value<'_>, out: &mut Vec<u8>) {
    let mut write = |tag: u8, bytes: &[u8]| {
        out.extend_from_slice(&[tag, u8::try_from(bytes.len()).unwrap_or(LONG)]);
        if bytes.len() >= usize::from(LONG) {
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        }
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => write(NULL, &[]),
        Value::Number(Number::Int(int)) => write(INT, &(*int as i64).to_le_bytes()),
        Value::Number(Number::Written(digits)) => write(NUMBER, digits.bytes()),
        Value::Typed(text, TextType::String) => write(STRING, text.as_bytes()),
        Value::Typed(text, TextType::Untyped) => write(UNTYPED, text.as_bytes()),
        Value::Json(json) => write(JSON, json.as_bytes()),
        other => write(PACKED, &pack(other)),
    }
}

#[inline]
fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*taken)
}

#[inline]
fn read_value<'a>(rest: &mut &'a [u8]) -> Option<Value<'a>> {
    let [tag, length] = take(rest)?;
    let length = if length == LONG { u32::from_le_bytes(take(rest)?) as usize } else { length.into() };
    let bytes = rest.split_off(..length)?;
    let text = || str::from_utf8(bytes).ok();
    Some(match tag {
        NULL => Value::Null,
        INT => Value::Number(Number::Int(i64::from_le_bytes(bytes.try_into().ok()?) as isize)),
        NUMBER => Value::Number(Number::from_json(text()?)),
        STRING => Value::Typed(text()?.into(), TextType::String),
        UNTYPED => Value::Typed(text()?.into(), TextType::Untyped),
        JSON => Value::Json(text()?.into()),
        _ => unpack::<Owned>(bytes).ok()?,
    })
}

/// Of a block that has been unpacked, or is being filled.
#[inline]
pub fn rows_in(mut rest: &[u8]) -> impl Iterator<Item = StoredRow<'_>> {
    std::iter::from_fn(move || {
        let (micros, number) = (i64::from_le_bytes(take(&mut rest)?), u64::from_le_bytes(take(&mut rest)?));
        let length = u32::from_le_bytes(take(&mut rest)?) as usize;
        Some(StoredRow { micros, number, values: rest.split_off(..length)? })
    })
}

pub fn unpack_block(stored: &[u8]) -> Result<Vec<u8>> {
    lz4_flex::block::decompress_size_prepended(stored).map_err(damaged)
}

/// That of a block which starts with `row`. Keys sort as `StoredRow::order` does.
pub fn block_key(row: &StoredRow<'_>, hold_micros: i64) -> Vec<u8> {
    numbered(&timed(WINDOWS, row.micros + hold_micros), row.number)
}

/// `rows` are in order.
pub fn store(mut rows: &[StoredRow<'_>], hold_micros: i64, txn: &mut Txn) {
    let mut block = Vec::new();
    while let Some(first) = rows.first() {
        block.clear();
        while let Some((row, later)) = rows.split_first()
            && block.len() + HEADER_BYTES < BLOCK_BYTES * 5 / 4
        {
            row.write(&mut block);
            rows = later;
        }
        let mut packed = lz4_flex::block::compress_prepend_size(&block);
        packed.shrink_to_fit();
        txn.put(block_key(first, hold_micros), packed);
    }
}
