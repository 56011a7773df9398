//! The type of a field that has none, from its values.

use tidepoll_record::{Cell, DataType, FieldType};

use super::exact::is_beyond_64_bits;

/// What a field's values have been so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guess {
    Nothing,
    Bool,
    Integer,
    Decimal,
    /// A number with more digits than a float holds.
    Long,
    Json,
    Text,
}

/// Whether a column of type `have` is what a guess from values of type `source` may have made, in place of that type.
pub fn stands_in_for(have: &DataType, source: &DataType) -> bool {
    match (have, source) {
        (_, DataType::Text { .. } | DataType::Any) => false,
        (DataType::Text { .. } | DataType::Any, _) | (DataType::Json, DataType::Array(_)) => true,
        (DataType::Integer { bits: 64, .. } | DataType::Decimal(_), DataType::Float { .. }) => true,
        (DataType::Float { bits: 64 }, DataType::Decimal(_)) => true,
        (DataType::Bool | DataType::Integer { .. } | DataType::Decimal(_), DataType::Json) => true,
        _ => false,
    }
}

impl Guess {
    /// Before any value. A type that comes from a database says nothing here.
    pub fn of_type(own: &FieldType) -> Self {
        match own.column().filter(|column| column.in_database().is_none()).map(|column| &column.data) {
            Some(DataType::Bool) => Self::Bool,
            Some(DataType::Integer { .. }) => Self::Integer,
            Some(DataType::Decimal(_) | DataType::Float { .. }) => Self::Decimal,
            Some(DataType::Array(_)) => Self::Json,
            _ if *own == FieldType::Fraction => Self::Decimal,
            _ => Self::Nothing,
        }
    }

    #[must_use]
    pub fn with(self, cell: &Cell<'_>) -> Self {
        let seen = match cell {
            Cell::Null => return self,
            Cell::Bool(_) => Self::Bool,
            Cell::Number(number) if number.parse::<i64>().is_ok() => Self::Integer,
            Cell::Number(number) if is_beyond_64_bits(number) => Self::Long,
            Cell::Number(_) => Self::Decimal,
            Cell::Json(_) => Self::Json,
            Cell::Text(_) => Self::Text,
        };
        match (self, seen) {
            (Self::Integer | Self::Decimal | Self::Long, Self::Integer | Self::Decimal | Self::Long) => self.max(seen),
            _ if self == Self::Nothing || self == seen => seen,
            _ => Self::Text,
        }
    }
}
