//! What it takes for a column of a mirror to hold the values of its source's column.

use tidepoll_database::write::declared::{DeclaredColumn, own_spelling};
use tidepoll_database::write::writer::Writer;
use tidepoll_record::{ColumnType, DataType};

/// Each holds the spelling of the type that the column needs.
pub enum TypeChange {
    None,
    /// Every value stays as it is.
    Widens(String),
    /// Every value has a counterpart, such as a number's text.
    Converts(String),
    /// Some value may have none.
    Loses(String),
}

/// To the type that a new column would get.
pub fn to_match(writer: &dyn Writer, column: &DeclaredColumn, source: &ColumnType, is_key: bool) -> TypeChange {
    let (have, wanted) = (&column.column_type.data, writer.declare(source, is_key));
    let spelled = column.column_type.native.as_ref().and_then(|native| native.spelling.as_deref());
    let (fits, is_wider) = match (have, &wanted.data) {
        (DataType::Other, DataType::Other) => {
            let spelled = spelled.unwrap_or(&column.spelling);
            (writer.extends(spelled, &wanted.spelling), writer.extends(&wanted.spelling, spelled))
        }
        // Someone has made it with a type that we do not know, and the server refuses what that cannot hold.
        (DataType::Other, _) => (spelled.is_none() || own_spelling(source, writer.name()).is_none(), false),
        (DataType::Any, _) => (true, false),
        _ => (have.holds(&wanted.data) || have.holds(&source.data), wanted.data.holds(have)),
    };
    match () {
        () if fits => TypeChange::None,
        () if is_wider => TypeChange::Widens(wanted.spelling),
        () if converts(have, &wanted.data) => TypeChange::Converts(wanted.spelling),
        () => TypeChange::Loses(wanted.spelling),
    }
}

/// As `to_match`, but rather than lose a value it takes any type that holds both the old values and the new.
pub fn to_hold_both(writer: &dyn Writer, column: &DeclaredColumn, source: &ColumnType, is_key: bool) -> TypeChange {
    let change = to_match(writer, column, source, is_key);
    let (TypeChange::Loses(_), have) = (&change, &column.column_type.data) else { return change };
    // The server refuses a text that is too long, and that row then says so.
    let is_text =
        matches!(have, DataType::Text { .. }) && !matches!(source.data, DataType::Text { .. } | DataType::Bytes { .. });
    if is_text || converts(&source.data, have) {
        return TypeChange::None;
    }
    let common = match (digits(have), digits(&source.data), &source.data) {
        (Some((whole, scale)), Some((their_whole, their_scale)), _) => {
            let scale = scale.max(their_scale);
            DataType::Decimal(Some((whole.max(their_whole) + scale, scale)))
        }
        (.., DataType::Text { .. }) => DataType::TEXT,
        _ => return change,
    };
    let wanted = writer.declare(&common.into(), is_key);
    let holds_both = (wanted.data.holds(have) || converts(have, &wanted.data)) && wanted.data.holds(&source.data);
    if holds_both { TypeChange::Converts(wanted.spelling) } else { change }
}

/// Of an exact number: the most digits before the point, and after it.
fn digits(data: &DataType) -> Option<(u16, u16)> {
    match data {
        DataType::Integer { bits, is_unsigned } => {
            Some(((1_u128 << (bits - u8::from(!is_unsigned))).ilog10() as u16 + 1, 0))
        }
        DataType::Decimal(Some((precision, scale))) => Some((precision.saturating_sub(*scale), *scale)),
        _ => None,
    }
}

/// Whether a database turns every value of `from` into one of `to`, and no two into the same.
fn converts(from: &DataType, to: &DataType) -> bool {
    let most_chars = match from {
        DataType::Date => Some(10),
        DataType::Uuid => Some(36),
        number => digits(number).map(|(whole, scale)| u32::from(whole + scale) + if scale > 0 { 3 } else { 1 }),
    };
    match (from, to) {
        (DataType::Bytes { .. } | DataType::Text { .. }, _) => false,
        (_, DataType::Text { max_chars: None } | DataType::Any) => true,
        (_, DataType::Text { max_chars: Some(room) }) => most_chars.is_some_and(|most| most <= *room),
        (DataType::Date, DataType::Timestamp { .. } | DataType::Zoned { .. }) => true,
        (DataType::Integer { bits, .. }, DataType::Float { bits: 64 }) => *bits <= 32,
        _ => false,
    }
}
