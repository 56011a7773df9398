//! The type of a field that has none, from its values.

use super::exact::is_beyond_64_bits;
use crate::record::Cell;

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

impl Guess {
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
