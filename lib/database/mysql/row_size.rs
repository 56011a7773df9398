//! Chooses columns that fit InnoDB's limits on a row and on a key, which count four bytes for each character.

use tidepoll_record::{ColumnType, DataType};

use crate::write::guess::Guess;
use crate::write::writer::PlannedColumn;

/// The most characters that an index takes.
pub const MOST_KEY_CHARS: u32 = 768;
/// What a key gets whose source declares no length that an index takes.
pub const USUAL_KEY_CHARS: u32 = 255;
/// A row may take 8,126 bytes of its page, and 65,535 in all. The rest is left for columns that are added later.
const MOST_PAGE_BYTES: u32 = 7000;
const MOST_ROW_BYTES: u32 = 60_000;
/// What a long value leaves in the page, and more than most other types take.
const POINTER_BYTES: u32 = 24;

/// Shortens the texts of a key, and turns other texts into `LONGTEXT`, if the table could not be made otherwise.
/// `declared` gives what a column would hold as it is.
pub fn fit(columns: &mut [PlannedColumn<'_>], declared: impl Fn(&ColumnType, bool) -> DataType) {
    let data = |column: &PlannedColumn<'_>| match (&*column.source, column.guess) {
        (Some(source), _) => declared(source, column.is_key),
        (None, Guess::Nothing | Guess::Text) if column.is_key => DataType::Text { max_chars: Some(USUAL_KEY_CHARS) },
        (None, _) => DataType::Other,
    };
    let types: Vec<DataType> = columns.iter().map(data).collect();
    let key: Vec<&DataType> = types.iter().zip(&*columns).filter(|(_, it)| it.is_key).map(|(data, _)| data).collect();
    let most_key_chars = share_of_index(&key);
    let in_page = |data| declared_bytes(data).filter(|bytes| *bytes <= 255).unwrap_or_else(|| other_bytes(data));
    let in_row = |data| declared_bytes(data).unwrap_or(POINTER_BYTES);
    let is_too_wide = types.iter().map(|data| in_page(data) + 1).sum::<u32>() > MOST_PAGE_BYTES
        || types.iter().map(in_row).sum::<u32>() > MOST_ROW_BYTES;
    for (column, data) in columns.iter_mut().zip(&types) {
        let is_moved = is_too_wide && !column.is_key && declared_bytes(data).is_some_and(|it| it > POINTER_BYTES);
        let data = match *data {
            DataType::Text { max_chars: Some(own) } if column.is_key && own > most_key_chars => {
                DataType::Text { max_chars: Some(most_key_chars) }
            }
            DataType::Text { .. } if is_moved => DataType::TEXT,
            DataType::Bytes { .. } if is_moved => DataType::BYTES,
            _ => continue,
        };
        *column.source = Some(data.into());
    }
}

/// `None` for a type of a fixed size, and for a `TEXT` or `BLOB`.
fn declared_bytes(data: &DataType) -> Option<u32> {
    match *data {
        DataType::Text { max_chars: Some(most @ ..65_535) } => Some(most * 4),
        DataType::Bytes { max_bytes: Some(most @ ..65_535) } => Some(most),
        _ => None,
    }
}

fn other_bytes(data: &DataType) -> u32 {
    match *data {
        DataType::Decimal(Some((precision, _))) => u32::from(precision) / 2 + 1,
        DataType::Text { .. } | DataType::Bytes { .. } | DataType::Json | DataType::Other => POINTER_BYTES,
        _ => 8,
    }
}

/// The most characters that each text of `key` may have. A shorter one leaves its share to the others.
fn share_of_index(key: &[&DataType]) -> u32 {
    let chars = |most: u32| {
        let chars = |data: &&DataType| match **data {
            DataType::Text { max_chars } => max_chars.unwrap_or(most).min(most),
            _ => declared_bytes(data).unwrap_or_else(|| other_bytes(data)).div_ceil(4),
        };
        key.iter().map(chars).sum::<u32>()
    };
    (1..=MOST_KEY_CHARS).rev().find(|most| chars(*most) <= MOST_KEY_CHARS).unwrap_or(1)
}
