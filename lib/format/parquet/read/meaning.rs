//! What a column's annotation makes of its stored values: their type, and their spelling.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use tidepoll_base::error::Error;
use tidepoll_record::{DataType, Kind};

use super::calendar::{OldCalendar, gregorian_day};
use super::{durations, spell};
use crate::json::push_line;
use crate::seekable::damaged;
use crate::text::parser::Parsed;

/// The day of 1970-01-01, as INT96 counts.
const EPOCH_JULIAN_DAY: i64 = 2_440_588;
const MAX_DECIMAL_BYTES: usize = 512;

/// What a column's annotation makes of its bits.
#[derive(Clone, Copy)]
pub enum Meaning {
    Plain,
    Unsigned,
    Decimal {
        scale: usize,
    },
    Date,
    Time {
        digits: u32,
    },
    Timestamp {
        digits: u32,
        is_utc: bool,
    },
    /// In Spark's old calendar.
    OldDate,
    OldTimestamp {
        digits: u32,
        calendar: OldCalendar,
    },
    /// A day and its nanoseconds in twelve bytes, perhaps in that calendar.
    Int96(Option<OldCalendar>),
    Duration {
        digits: u32,
    },
    Text,
    Json,
    Uuid,
    HalfFloat,
    Interval,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        let digits = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 3,
            TimeUnit::MICROS => 6,
            TimeUnit::NANOS => 9,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Time(time)), _) => Self::Time { digits: digits(&time.unit) },
            (Some(LogicalType::Timestamp(time)), _) => {
                Self::Timestamp { digits: digits(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::HalfFloat,
            (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Self::Text,
            (_, ConvertedType::JSON) => Self::Json,
            (_, ConvertedType::DECIMAL) => Self::Decimal { scale: column.type_scale().clamp(0, 2000) as usize },
            (_, ConvertedType::INTERVAL) => Self::Interval,
            (_, ConvertedType::DATE) => Self::Date,
            (_, ConvertedType::TIME_MILLIS) => Self::Time { digits: 3 },
            (_, ConvertedType::TIME_MICROS) => Self::Time { digits: 6 },
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Timestamp { digits: 3, is_utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Timestamp { digits: 6, is_utc: true },
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        }
    }

    /// Of each column, with what Arrow and Spark add to its annotation in the file's metadata.
    pub fn of_each(file: &FileMetaData) -> Vec<Self> {
        let metadata = |key: &str| {
            let pair = file.key_value_metadata()?.iter().find(|pair| pair.key == key)?;
            Some(pair.value.as_deref().unwrap_or(""))
        };
        let columns = file.schema_descr().columns();
        let durations = metadata("ARROW:schema").and_then(|schema| durations::digits(schema, columns.len()));
        let [usual, int96] = [false, true].map(|is_int96| OldCalendar::of(metadata, is_int96));
        let meaning = |(index, column): (usize, &ColumnDescPtr)| {
            let duration = durations.as_ref().and_then(|digits| digits[index]);
            let calendar = if column.physical_type() == Physical::INT96 { int96 } else { usual };
            match (Self::of(column), column.physical_type(), duration, calendar) {
                (Self::Plain, Physical::INT64, Some(digits @ ..=9), _) => Self::Duration { digits: digits as u32 },
                (Self::Date, .., Some(_)) => Self::OldDate,
                (Self::Timestamp { digits, is_utc: true }, .., Some(calendar)) => {
                    Self::OldTimestamp { digits, calendar }
                }
                (_, Physical::INT96, _, calendar) => Self::Int96(calendar),
                (meaning, ..) => meaning,
            }
        };
        columns.iter().enumerate().map(meaning).collect()
    }

    pub fn data_type(self, column: &ColumnDescriptor) -> DataType {
        let integer = |bits, is_unsigned| DataType::Integer { bits, is_unsigned };
        match (self, column.physical_type()) {
            // Its writer has seen only nulls.
            _ if column.logical_type_ref() == Some(&LogicalType::Unknown) => DataType::Any,
            (Self::Decimal { scale }, _) => DataType::Decimal(
                u16::try_from(column.type_precision()).ok().map(|precision| (precision, scale as u16)),
            ),
            (Self::Date | Self::OldDate, _) => DataType::Date,
            (Self::Time { digits }, _) => DataType::Time { digits: digits as u8 },
            (Self::Timestamp { digits, is_utc: true } | Self::OldTimestamp { digits, .. }, _) => {
                DataType::Zoned { digits: digits as u8 }
            }
            (Self::Timestamp { digits, .. }, _) => DataType::Timestamp { digits: digits as u8 },
            (Self::Text | Self::Interval | Self::Duration { .. }, _) => DataType::TEXT,
            (Self::Json, _) => DataType::Json,
            (Self::Uuid, _) => DataType::Uuid,
            (Self::HalfFloat, _) | (_, Physical::FLOAT) => DataType::Float { bits: 32 },
            (_, Physical::DOUBLE) => DataType::Float { bits: 64 },
            (_, Physical::BOOLEAN) => DataType::Bool,
            (_, Physical::INT32) => match column.converted_type() {
                small @ (ConvertedType::INT_8 | ConvertedType::UINT_8) => integer(8, small == ConvertedType::UINT_8),
                small @ (ConvertedType::INT_16 | ConvertedType::UINT_16) => {
                    integer(16, small == ConvertedType::UINT_16)
                }
                _ => integer(32, matches!(self, Self::Unsigned)),
            },
            (_, Physical::INT64) => integer(64, matches!(self, Self::Unsigned)),
            (_, Physical::INT96) => DataType::Timestamp { digits: 9 },
            (_, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => DataType::BYTES,
        }
    }

    /// Why the `column` has a value that cannot be spelled.
    pub fn refusal(self, column: &str) -> Error {
        match self {
            Self::OldDate | Self::OldTimestamp { .. } | Self::Int96(_) => Error::bad_record(format!(
                "{column:?} holds a time before 1900 in Spark's old calendar, which has no certain match in today's"
            ))
            .with_help("have it written by Spark 3.1 or later, with both `RebaseModeInWrite` settings as CORRECTED"),
            _ => Error::bad_record(format!("{column:?} holds bytes that are not valid in its type"))
                .with_help("have that value fixed, or the column written as binary"),
        }
    }

    /// `None` if the value has no spelling.
    #[inline]
    pub fn integer(self, value: i64, unsigned: u64, out: &mut Vec<u8>) -> Option<Kind> {
        match self {
            Self::Unsigned => return Some(spell::integer(unsigned, out)),
            Self::Decimal { scale } => return Some(spell::decimal(value.into(), scale, out)),
            Self::Date => drop(spell::date(value, out)),
            Self::OldDate => drop(spell::date(gregorian_day(value)?, out)),
            Self::Time { digits } => spell::time(unsigned, digits, out),
            Self::Duration { digits } => spell::duration(value, digits, out),
            Self::Timestamp { digits, is_utc } => {
                let (days, ticks) = spell::split_day(value, digits);
                spell::day_and_time(days, ticks, digits, is_utc, out);
            }
            Self::OldTimestamp { digits, calendar } => {
                let (days, ticks) = spell::split_day(value, digits);
                spell::day_and_time(calendar.day_of_time(days)?, ticks, digits, true, out);
            }
            _ => return Some(spell::integer(value, out)),
        }
        Some(Kind::Text)
    }

    /// `None` if the bytes are not what the column says.
    #[inline]
    pub fn bytes(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<Kind> {
        match self {
            Self::Text => out.extend_from_slice(str::from_utf8(bytes).ok()?.as_bytes()),
            Self::Int96(calendar) => {
                let (nanos, day) = bytes.split_first_chunk()?;
                let days = i64::from(u32::from_le_bytes(day.try_into().ok()?)) - EPOCH_JULIAN_DAY;
                let days = calendar.map_or(Some(days), |calendar| calendar.day_of_time(days))?;
                spell::day_and_time(days, u64::from_le_bytes(*nanos), 9, false, out);
            }
            Self::Json => return Some(json(str::from_utf8(bytes).ok()?, out)),
            Self::Decimal { scale } => {
                return (bytes.len() <= MAX_DECIMAL_BYTES).then(|| spell::wide_decimal(bytes, scale, out));
            }
            Self::HalfFloat => return Some(spell::half_float(u16::from_le_bytes(bytes.try_into().ok()?), out)),
            Self::Uuid => spell::uuid(bytes, out),
            Self::Interval => spell::interval(bytes, out)?,
            _ => out.extend_from_slice(STANDARD.encode(bytes).as_bytes()),
        }
        Some(Kind::Text)
    }
}

/// What is not valid JSON stays text.
fn json(text: &str, out: &mut Vec<u8>) -> Kind {
    let (trimmed, mut parsed) = (text.trim_ascii(), Parsed::new(0, 0, 1, usize::MAX));
    let valid = push_line(trimmed, 0, &mut parsed).ok().and_then(|()| {
        let span = parsed.spans.first()?;
        let source = if parsed.rewritten_spans.is_empty() { trimmed } else { parsed.rewritten.as_str() };
        tidepoll_record::json::cell(source.get(span.start as usize..span.end as usize)?)
    });
    out.extend_from_slice(valid.as_ref().map_or(text, |cell| cell.as_text().unwrap_or("")).as_bytes());
    valid.map_or(Kind::Text, |cell| cell.kind())
}

pub fn unreadable(error: impl std::fmt::Display) -> Error {
    damaged("Parquet file", error)
}
