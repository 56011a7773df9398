//! The type that a column is written as: the one that its source declares, or else the one that its values have.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{ColumnDescriptor, Type};
use tidepoll_record::{Cell, DataType, Schema};

use super::leaf::Meaning;

pub const MAX_PRECISION: u8 = 38;
/// A decimal of no stated scale gets at least this one, so that the files of one job agree.
const USUAL_SCALE: u8 = 9;

/// Spark reads no file that has Parquet's UUID, TIME or nanoseconds, so those are text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Bool,
    Integer {
        bits: u8,
        is_signed: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// In microseconds.
    Timestamp {
        is_utc: bool,
    },
    Bytes,
    Json,
    Text,
}

/// How a column came by its type, which says what becomes of a value that does not fit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// The value is a bad record.
    Declared,
    /// The value starts a new file.
    Inferred,
    /// As `Inferred`, but text was chosen because the values have several types, so any fits.
    Mixed,
}

impl Stored {
    /// `cells` are the column's first values.
    pub fn choose<'a>(declared: Option<&DataType>, cells: impl Iterator<Item = Cell<'a>>) -> (Self, Basis) {
        let stored = match declared {
            Some(DataType::Bool) => Self::Bool,
            Some(&DataType::Integer { bits, is_unsigned }) => {
                Self::Integer { bits: bits.next_power_of_two().clamp(8, 64), is_signed: !is_unsigned }
            }
            Some(&DataType::Decimal(Some((precision @ 1..=38, scale)))) if scale <= precision => {
                Self::Decimal { precision: precision as u8, scale: scale as u8 }
            }
            Some(DataType::Float { bits: 32 }) => Self::Float,
            Some(DataType::Float { .. }) => Self::Double,
            Some(DataType::Date) => Self::Date,
            Some(DataType::Timestamp { digits: ..=6 }) => Self::Timestamp { is_utc: false },
            Some(DataType::Zoned { digits: ..=6 }) => Self::Timestamp { is_utc: true },
            Some(DataType::Timestamp { .. }) => return Self::fine_timestamp(cells, false),
            Some(DataType::Zoned { .. }) => return Self::fine_timestamp(cells, true),
            Some(DataType::Bytes { .. }) => Self::Bytes,
            Some(DataType::Json | DataType::Array(_)) => Self::Json,
            Some(DataType::Text { .. } | DataType::Time { .. } | DataType::Uuid | DataType::Other) => Self::Text,
            Some(DataType::Decimal(_)) => return Self::infer(cells, true),
            Some(DataType::Any) | None => return Self::infer(cells, false),
        };
        (stored, Basis::Declared)
    }

    /// For a type that allows digits past the microsecond, which few values have. `cast` gives such a type, and keeps
    /// the zone of a time that has one.
    fn fine_timestamp<'a>(cells: impl Iterator<Item = Cell<'a>>, is_utc: bool) -> (Self, Basis) {
        let mut cells = cells.filter(|cell| *cell != Cell::Null).peekable();
        let is_utc = is_utc || cells.peek().and_then(Cell::as_text).is_some_and(|text| text.ends_with('Z'));
        let is_too_fine = |cell: Cell<'_>| {
            let fraction = cell.as_text().and_then(|text| text.split_once('.')).map_or("", |(_, fraction)| fraction);
            fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
        };
        (if cells.any(is_too_fine) { Self::Text } else { Self::Timestamp { is_utc } }, Basis::Inferred)
    }

    fn infer<'a>(cells: impl Iterator<Item = Cell<'a>>, is_decimal: bool) -> (Self, Basis) {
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
                    are_doubles &= exact_double(text).is_some();
                    let (digits, exponent) =
                        significant(text).map_or((usize::MAX, 0), |(digits, exponent)| (digits.len(), exponent));
                    whole_digits = whole_digits.max(i64::try_from(digits).unwrap_or(1 << 32) + exponent);
                    scale = scale.max(-exponent);
                }
            }
        }
        let room = i64::from(MAX_PRECISION) - whole_digits;
        let stored = match (bools, numbers || is_decimal, texts, nested) {
            (false, false, _, false) => Self::Text,
            (true, false, false, false) => Self::Bool,
            (false, true, false, false) if are_integers => Self::Integer { bits: 64, is_signed: true },
            (false, true, false, false) if are_doubles => Self::Double,
            (false, true, false, false) if scale <= room => {
                Self::Decimal { precision: MAX_PRECISION, scale: scale.max(room.min(USUAL_SCALE.into())) as u8 }
            }
            (.., true) => Self::Json,
            _ => return (Self::Text, Basis::Mixed),
        };
        (stored, Basis::Inferred)
    }

    pub fn physical(self) -> Physical {
        match self {
            Self::Bool => Physical::BOOLEAN,
            Self::Integer { bits: ..=32, .. } | Self::Date | Self::Decimal { precision: ..=9, .. } => Physical::INT32,
            Self::Integer { .. } | Self::Timestamp { .. } | Self::Decimal { precision: ..=18, .. } => Physical::INT64,
            Self::Float => Physical::FLOAT,
            Self::Double => Physical::DOUBLE,
            Self::Decimal { .. } => Physical::FIXED_LEN_BYTE_ARRAY,
            Self::Bytes | Self::Json | Self::Text => Physical::BYTE_ARRAY,
        }
    }

    pub fn field(self, name: &str) -> Result<Type, ParquetError> {
        let mut field = Type::primitive_type_builder(name, self.physical()).with_repetition(Repetition::OPTIONAL);
        if self.physical() == Physical::FIXED_LEN_BYTE_ARRAY {
            field = field.with_length(16);
        }
        let logical = match self {
            Self::Bool | Self::Float | Self::Double | Self::Bytes => None,
            Self::Integer { bits, is_signed } => Some(LogicalType::integer(bits as i8, is_signed)),
            Self::Decimal { precision, scale } => {
                field = field.with_precision(precision.into()).with_scale(scale.into());
                Some(LogicalType::decimal(scale.into(), precision.into()))
            }
            Self::Date => Some(LogicalType::Date),
            Self::Timestamp { is_utc } => Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS)),
            Self::Json => Some(LogicalType::Json),
            Self::Text => Some(LogicalType::String),
        };
        field.with_logical_type(logical).build()
    }
}

/// A number's digits without the zeros at either end, and the power of ten of the last.
pub fn significant(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let mantissa = mantissa.strip_prefix('-').unwrap_or(mantissa);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = all.trim_end_matches('0');
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + (all.len() - digits.len()) as i64 - fraction.len() as i64;
    Some((digits.trim_start_matches('0').to_owned(), if digits.is_empty() { 0 } else { exponent }))
}

/// `None` if the number would read back as another.
pub fn exact_double(number: &str) -> Option<f64> {
    let double: f64 = number.parse().ok()?;
    let is_short = number.len() <= 15 && !number.contains(['e', 'E']);
    (is_short || significant(&format!("{double:e}")).is_some_and(|back| Some(back) == significant(number)))
        .then_some(double)
}

/// The columns of a file that is read. A nested one is `None`.
pub fn schema_of<'a>(
    names: Vec<String>,
    columns: impl Iterator<Item = Option<(&'a ColumnDescriptor, Meaning)>>,
) -> Arc<Schema> {
    let data_type = |column: Option<(&ColumnDescriptor, Meaning)>| {
        let Some((column, meaning)) = column else { return DataType::Json };
        match (meaning, column.physical_type()) {
            (Meaning::Decimal { scale }, _) => DataType::Decimal(
                u16::try_from(column.type_precision()).ok().map(|precision| (precision, scale as u16)),
            ),
            (Meaning::Date | Meaning::OldDate, _) => DataType::Date,
            (Meaning::Time { digits }, _) => DataType::Time { digits: digits as u8 },
            (Meaning::Timestamp { digits, is_utc: true }, _) => DataType::Zoned { digits: digits as u8 },
            (Meaning::OldTimestamp { digits, .. }, Physical::INT64) => DataType::Zoned { digits: digits as u8 },
            (Meaning::Timestamp { digits, .. }, _) => DataType::Timestamp { digits: digits as u8 },
            (Meaning::Text | Meaning::Interval | Meaning::Duration { .. }, _) => DataType::TEXT,
            (Meaning::Json, _) => DataType::Json,
            (Meaning::Uuid, _) => DataType::Uuid,
            (Meaning::HalfFloat, _) | (_, Physical::FLOAT) => DataType::Float { bits: 32 },
            (_, Physical::DOUBLE) => DataType::Float { bits: 64 },
            (_, Physical::BOOLEAN) => DataType::Bool,
            (meaning, physical @ (Physical::INT32 | Physical::INT64)) => DataType::Integer {
                bits: if physical == Physical::INT32 { 32 } else { 64 },
                is_unsigned: matches!(meaning, Meaning::Unsigned),
            },
            (_, Physical::INT96) => DataType::Timestamp { digits: 9 },
            (_, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => DataType::BYTES,
        }
    };
    Schema::typed(names, columns.map(|column| Some(data_type(column).into())).collect(), None)
}
