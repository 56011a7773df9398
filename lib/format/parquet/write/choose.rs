//! Chooses a column's type: the one that its source declares, or else one that keeps all of its first values.

use tidepoll_record::{Cell, ColumnType, DataType, json};

use super::stored::{MAX_PRECISION, ParquetType};
use super::values::{is_exact_double, member_named, significant};
use crate::parquet::source_type::SourceType;

/// A decimal of no stated scale gets at least this one, so that later values fit.
const USUAL_SCALE: u8 = 9;

impl ParquetType {
    /// `cells` are the column's first values.
    pub fn choose(source: Option<&SourceType>, cells: &[Cell<'_>]) -> Self {
        let or_else =
            |chosen: Self, other| if cells.iter().all(|cell| chosen.holds(cell, true)) { chosen } else { other };
        let nested = || cells.iter().filter_map(|cell| if let Cell::Json(text) = cell { Some(*text) } else { None });
        let entries = || nested().filter_map(json::each_member).flatten();
        match source {
            Some(SourceType::Value(data)) if let Some(exact) = Self::exactly(data) => exact,
            Some(SourceType::Value(DataType::Decimal(_))) => Self::infer(cells, true),
            // Such a type allows digits past the microsecond, which few values have. `cast` gives it, and keeps the
            // zone of a time that has one.
            Some(SourceType::Value(data @ (DataType::Timestamp { .. } | DataType::Zoned { .. }))) => {
                let has_zone = cells.iter().find_map(Cell::as_text).is_some_and(|text| text.ends_with('Z'));
                or_else(Self::Timestamp { is_utc: has_zone || matches!(data, DataType::Zoned { .. }) }, Self::Text)
            }
            Some(SourceType::Value(_)) | None => Self::infer(cells, false),
            Some(SourceType::List(item)) => {
                let items: Vec<_> = nested().filter_map(json::each_item).flatten().collect();
                or_else(Self::List(Self::choose(Some(item), &items).into()), Self::Json)
            }
            Some(SourceType::Map(key, item)) => {
                let (keys, items): (Vec<_>, Vec<_>) = entries().map(|(name, cell)| (Cell::Text(name), cell)).unzip();
                or_else(
                    Self::Map(Self::choose(Some(key), &keys).into(), Self::choose(Some(item), &items).into()),
                    Self::Json,
                )
            }
            Some(SourceType::Struct(members)) => {
                let mut values = vec![Vec::new(); members.len()];
                for (index, (name, cell)) in entries().enumerate() {
                    if let Some(at) = member_named(members, &name, index % members.len().max(1)) {
                        values[at].push(cell);
                    }
                }
                let chosen = members
                    .iter()
                    .zip(values)
                    .map(|((name, own), cells)| (name.clone(), Self::choose(Some(own), &cells)));
                or_else(Self::Struct(chosen.collect()), Self::Json)
            }
        }
    }

    /// As `choose`, by what a source declares of the column.
    pub fn for_column(column: Option<&ColumnType>, cells: &[Cell<'_>]) -> Self {
        Self::choose(column.and_then(SourceType::of).as_ref(), cells)
    }

    /// For a field of the type `FieldType::Fraction`, whose first values are `cells`.
    pub fn for_fractions(cells: &[Cell<'_>]) -> Self {
        match Self::infer(cells, false) {
            Self::BIGINT if cells.iter().all(|cell| Self::Double.holds(cell, false)) => Self::Double,
            Self::BIGINT => Self::infer(cells, true),
            other => other,
        }
    }

    /// `None` if the values have a say in it.
    pub fn exactly(data: &DataType) -> Option<Self> {
        Some(match *data {
            DataType::Bool => Self::Bool,
            DataType::Integer { bits, is_unsigned } => {
                Self::Integer { bits: bits.next_power_of_two().clamp(8, 64), is_signed: !is_unsigned }
            }
            DataType::Decimal(Some((precision @ 1..=38, scale))) if scale <= precision => {
                Self::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            DataType::Float { bits: 32 } => Self::Float,
            DataType::Float { .. } => Self::Double,
            DataType::Date => Self::Date,
            DataType::Timestamp { digits: ..=6 } => Self::Timestamp { is_utc: false },
            DataType::Zoned { digits: ..=6 } => Self::Timestamp { is_utc: true },
            DataType::Bytes { .. } => Self::Bytes,
            DataType::Json | DataType::Array(_) => Self::Json,
            DataType::Text { .. } | DataType::Time { .. } | DataType::Uuid | DataType::Other => Self::Text,
            DataType::Decimal(_) | DataType::Timestamp { .. } | DataType::Zoned { .. } | DataType::Any => return None,
        })
    }

    /// Whether it is the type that such a column usually gets. A struct may have further members.
    pub fn is_made_for(&self, source: &SourceType) -> bool {
        match (self, source) {
            (_, SourceType::Value(data)) if let Some(exact) = Self::exactly(data) => exact == *self,
            (Self::Decimal { precision: MAX_PRECISION, .. }, SourceType::Value(DataType::Decimal(_)))
            | (
                Self::Timestamp { .. } | Self::UtcClock,
                SourceType::Value(DataType::Timestamp { .. } | DataType::Zoned { .. }),
            )
            | (_, SourceType::Value(DataType::Any)) => true,
            (Self::List(item), SourceType::List(theirs)) => item.is_made_for_part(theirs),
            (Self::Map(key, item), SourceType::Map(their_key, theirs)) => {
                key.is_made_for_part(their_key) && item.is_made_for_part(theirs)
            }
            (Self::Struct(members), SourceType::Struct(theirs)) => {
                theirs.iter().enumerate().all(|(index, (name, their))| {
                    member_named(members, name, index).is_some_and(|at| members[at].1.is_made_for_part(their))
                })
            }
            _ => false,
        }
    }

    /// A part that is stored as text takes any value, and so does not make the others suspect.
    fn is_made_for_part(&self, source: &SourceType) -> bool {
        *self == Self::Text || self.is_made_for(source)
    }

    /// With the members that only the structs of `other` have, at any depth.
    pub fn with_members_of(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::List(item), Self::List(theirs)) => Self::List(item.with_members_of(theirs).into()),
            (Self::Map(key, item), Self::Map(_, theirs)) => Self::Map(key.clone(), item.with_members_of(theirs).into()),
            (Self::Struct(members), Self::Struct(theirs)) => {
                let mut members = members.clone();
                for (index, (name, their)) in theirs.iter().enumerate() {
                    match member_named(&members, name, index) {
                        Some(at) => members[at].1 = members[at].1.with_members_of(their),
                        None => members.push((name.clone(), their.clone())),
                    }
                }
                Self::Struct(members)
            }
            _ => self.clone(),
        }
    }

    fn infer(cells: &[Cell<'_>], is_decimal: bool) -> Self {
        let (mut bools, mut numbers, mut texts, mut nested) = (false, false, false, false);
        let (mut are_integers, mut are_doubles, mut whole_digits, mut scale) = (!is_decimal, !is_decimal, 0, 0);
        for cell in cells {
            match cell {
                Cell::Null => {}
                Cell::Bool(_) => bools = true,
                Cell::Text(_) => texts = true,
                Cell::Json(_) => nested = true,
                Cell::Number(text) => {
                    numbers = true;
                    are_integers &= text.parse::<i64>().is_ok();
                    are_doubles &= is_exact_double(text);
                    let (digits, exponent) =
                        significant(text).map_or((usize::MAX, 0), |(digits, exponent)| (digits.len(), exponent));
                    whole_digits = whole_digits.max(i64::try_from(digits).unwrap_or(1 << 32) + exponent);
                    scale = scale.max(-exponent);
                }
            }
        }
        let room = i64::from(MAX_PRECISION) - whole_digits;
        match (bools, numbers || is_decimal, texts, nested) {
            (true, false, false, false) => Self::Bool,
            (false, true, false, false) if are_integers => Self::BIGINT,
            (false, true, false, false) if are_doubles => Self::Double,
            (false, true, false, false) if scale <= room => {
                Self::Decimal { precision: MAX_PRECISION, scale: scale.max(room.min(USUAL_SCALE.into())) as u8 }
            }
            (.., true) => Self::Json,
            _ => Self::Text,
        }
    }
}
