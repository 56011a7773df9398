//! A hash of a record's content, which tells whether it has changed. It is stored, so it must not change between releases.
//!
//! It is the sum of a hash of each field, so their order does not count, and neither does the letter case of their names. Values
//! count by their text. In a format without types, a cell without a value is an empty one, and CRLF inside a cell is LF.

use tidepoll_record::vector::{ByteSet, Stretch};
use tidepoll_record::{Batch, Cell, FieldType, Kind, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::key::folded;

/// No hash is lower, which leaves the lowest numbers for `last_set` to give a meaning.
pub const LOWEST_HASH: u64 = 8;
const RETURN: ByteSet<1> = ByteSet::of([b'\r']);
// No UTF-8 holds these bytes.
const NULL: u8 = 0xff;
const OBJECT: u8 = 0xfe;
const ARRAY: u8 = 0xfd;

pub struct ContentHasher<'a> {
    batch: &'a Batch,
    /// Of a table: each column's seed, and whether it is untyped.
    columns: Vec<(u64, bool)>,
    /// Of documents.
    record_type: FieldType,
}

impl<'a> ContentHasher<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let Some(schema) = batch.schema() else {
            return Self { batch, columns: Vec::new(), record_type: batch.record_type() };
        };
        let seeds: Vec<u64> = schema.names().iter().map(|name| seed_of(name)).collect();
        let mut sorted = seeds.clone();
        sorted.sort_unstable();
        let column = |(at, (seed, name)): (usize, (&u64, &String))| {
            // Two columns whose names differ only in case could otherwise swap their values unseen.
            let is_shared = sorted.get(sorted.partition_point(|other| other < seed) + 1) == Some(seed);
            (if is_shared { xxh3_64(name.as_bytes()) } else { *seed }, *schema.field_type(at) == FieldType::Untyped)
        };
        let columns = seeds.iter().zip(schema.names()).enumerate().map(column).collect();
        Self { batch, columns, record_type: FieldType::Json }
    }

    #[inline]
    pub fn hash(&self, index: usize) -> u64 {
        let record = self.batch.record(index);
        if let Some(document) = record.document() {
            let is_untyped = |name: &str| *self.record_type.field(name) == FieldType::Untyped;
            return of_members(document, &is_untyped).unwrap_or(0).max(LOWEST_HASH);
        }
        let mut sum = 0_u64;
        for (at, ((kind, text), &(seed, is_untyped))) in record.stored_cells().zip(&self.columns).enumerate() {
            let is_plain = !matches!(kind, Kind::Null | Kind::Json) && !text.has_any(RETURN);
            let hash = if is_plain {
                xxh3_64_with_seed(text.bytes(), seed)
            } else {
                of_cell(&record.cell(at), seed, is_untyped)
            };
            sum = sum.wrapping_add(hash);
        }
        sum.max(LOWEST_HASH)
    }
}

fn seed_of(name: &str) -> u64 {
    let is_lower_case = name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    if is_lower_case { xxh3_64(name.as_bytes()) } else { xxh3_64(folded(name).as_bytes()) }
}

/// `None` unless `object` is one.
fn of_members(object: &str, is_untyped: &dyn Fn(&str) -> bool) -> Option<u64> {
    let hashes = json::each_member(object)?.map(|(name, cell)| of_cell(&cell, seed_of(&name), is_untyped(&name)));
    Some(hashes.fold(0, u64::wrapping_add))
}

fn of_cell(cell: &Cell<'_>, seed: u64, is_untyped: bool) -> u64 {
    match cell {
        Cell::Null if !is_untyped => xxh3_64_with_seed(&[NULL], seed),
        Cell::Text(text) if is_untyped && Stretch::new(text).has_any(RETURN) => {
            xxh3_64_with_seed(text.replace("\r\n", "\n").replace('\r', "\n").as_bytes(), seed)
        }
        Cell::Json(nested) => match (of_members(nested, &|_| is_untyped), json::each_item(nested)) {
            (Some(sum), _) => tagged(OBJECT, sum, seed),
            (_, Some(items)) => items.fold(tagged(ARRAY, 0, seed), |hash, item| of_cell(&item, hash, is_untyped)),
            _ => xxh3_64_with_seed(nested.as_bytes(), seed),
        },
        _ => xxh3_64_with_seed(cell.as_text().unwrap_or("").as_bytes(), seed),
    }
}

fn tagged(tag: u8, number: u64, seed: u64) -> u64 {
    let mut bytes = [tag; 9];
    bytes[1..].copy_from_slice(&number.to_le_bytes());
    xxh3_64_with_seed(&bytes, seed)
}
