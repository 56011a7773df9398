//! Reads a run of rows from one column of values, and spells those values.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Cells, Kind};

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
    Duration {
        digits: usize,
    },
    Text,
    Json,
    Uuid,
    HalfFloat,
    Interval,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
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
                (Self::Plain, Physical::INT64, Some(digits), _) => Self::Duration { digits },
                (Self::Date, .., Some(_)) => Self::OldDate,
                (Self::Timestamp { digits, is_utc: true }, .., Some(calendar)) => {
                    Self::OldTimestamp { digits, calendar }
                }
                (_, Physical::INT96, _, Some(calendar)) => Self::OldTimestamp { digits: 9, calendar },
                (meaning, ..) => meaning,
            }
        };
        columns.iter().enumerate().map(meaning).collect()
    }

    /// Why the `column` has a value that cannot be spelled.
    pub fn refusal(self, column: &str) -> Error {
        match self {
            Self::OldDate | Self::OldTimestamp { .. } => Error::bad_record(format!(
                "{column:?} holds a time before 1900 in Spark's old calendar, which has no certain match in today's"
            ))
            .with_help("have it written by Spark 3.1 or later, with both `RebaseModeInWrite` settings as CORRECTED"),
            _ => Error::bad_record(format!("{column:?} holds bytes that are not valid in its type"))
                .with_help("have that value fixed, or the column written as binary"),
        }
    }

    /// `None` if the value has no spelling.
    #[inline]
    fn integer(self, value: i64, unsigned: u64, out: &mut String) -> Option<Kind> {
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
    fn bytes(self, bytes: &[u8], out: &mut String) -> Option<Kind> {
        match self {
            Self::Text => out.push_str(str::from_utf8(bytes).ok()?),
            Self::Json => return Some(json(str::from_utf8(bytes).ok()?, out)),
            Self::Decimal { scale } => {
                return (bytes.len() <= MAX_DECIMAL_BYTES).then(|| spell::wide_decimal(bytes, scale, out));
            }
            Self::HalfFloat => return Some(spell::half_float(u16::from_le_bytes(bytes.try_into().ok()?), out)),
            Self::Uuid => spell::uuid(bytes, out),
            Self::Interval => spell::interval(bytes, out)?,
            _ => STANDARD.encode_string(bytes, out),
        }
        Some(Kind::Text)
    }
}

/// What is not valid JSON stays text.
fn json(text: &str, out: &mut String) -> Kind {
    let (trimmed, mut parsed) = (text.trim_ascii(), Parsed::new(0, 0, 1, usize::MAX));
    let valid = push_line(trimmed, 0, &mut parsed).ok().and_then(|()| {
        let span = parsed.spans.first()?;
        let source = if parsed.rewritten_spans.is_empty() { trimmed } else { parsed.rewritten.as_str() };
        tidepoll_record::json::cell(source.get(span.start as usize..span.end as usize)?)
    });
    out.push_str(valid.as_ref().map_or(text, |cell| cell.as_text().unwrap_or("")));
    valid.map_or(Kind::Text, |cell| cell.kind())
}

pub enum Unfit {
    /// The run's text passes its limit.
    TooLarge,
    /// A value is not what its column says.
    Invalid,
}

/// A run of one column. Its values are the cells that `read` added, and nulls are only in the levels.
#[derive(Default)]
pub struct Levels {
    /// Empty if the column can hold no null.
    pub definitions: Vec<i16>,
    /// Empty if it is in no list.
    pub repetitions: Vec<i16>,
}

pub fn unreadable(error: impl std::fmt::Display) -> Error {
    damaged("Parquet file", error)
}

struct Run<'a> {
    skip: usize,
    rows: usize,
    levels: &'a mut Levels,
    out: &'a mut Cells,
    max_bytes: usize,
}

impl Run<'_> {
    #[inline]
    fn of<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        spell: impl Fn(&T::T, &mut String) -> Option<Kind>,
    ) -> Result<Option<Unfit>> {
        let (Levels { definitions, repetitions }, mut values) = (self.levels, Vec::new());
        definitions.clear();
        repetitions.clear();
        let skipped = if self.skip > 0 { reader.skip_records(self.skip).map_err(unreadable)? } else { 0 };
        let (rows, ..) =
            reader.read_records(self.rows, Some(definitions), Some(repetitions), &mut values).map_err(unreadable)?;
        if (skipped, rows) != (self.skip, self.rows) {
            return Err(unreadable("a column has fewer rows than its row group"));
        }
        for value in &values {
            let start = self.out.arena.len() as u32;
            let Some(kind) = spell(value, &mut self.out.arena) else { return Ok(Some(Unfit::Invalid)) };
            if self.out.arena.len() > self.max_bytes {
                return Ok(Some(Unfit::TooLarge));
            }
            self.out.spans.push(tidepoll_record::Span { start, end: self.out.arena.len() as u32 });
            self.out.kinds.push(kind);
        }
        Ok(None)
    }
}

/// Passes over `skip` rows, and adds the values of so many `rows` to `out`, whose arena may reach `max_bytes`.
pub fn read(
    reader: &mut ColumnReader,
    meaning: Meaning,
    (skip, rows): (usize, usize),
    levels: &mut Levels,
    out: &mut Cells,
    max_bytes: usize,
) -> Result<Option<Unfit>> {
    let run = Run { skip, rows, levels, out, max_bytes };
    match reader {
        ColumnReader::BoolColumnReader(reader) => run.of(reader, |value, out| {
            out.push_str(if *value { "true" } else { "false" });
            Some(Kind::Bool)
        }),
        ColumnReader::Int32ColumnReader(reader) => {
            run.of(reader, |value, out| meaning.integer((*value).into(), value.cast_unsigned().into(), out))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            run.of(reader, |value, out| meaning.integer(*value, value.cast_unsigned(), out))
        }
        ColumnReader::Int96ColumnReader(reader) => run.of(reader, |value, out| {
            let &[low, high, day] = value.data() else { return None };
            let mut days = i64::from(day) - EPOCH_JULIAN_DAY;
            if let Meaning::OldTimestamp { calendar, .. } = meaning {
                days = calendar.day_of_time(days)?;
            }
            spell::day_and_time(days, u64::from(high) << 32 | u64::from(low), 9, false, out);
            Some(Kind::Text)
        }),
        ColumnReader::FloatColumnReader(reader) => run.of(reader, |value, out| Some(spell::float(*value, out))),
        ColumnReader::DoubleColumnReader(reader) => run.of(reader, |value, out| Some(spell::float(*value, out))),
        ColumnReader::ByteArrayColumnReader(reader) => run.of(reader, |value, out| meaning.bytes(value.data(), out)),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            run.of(reader, |value, out| meaning.bytes(value.data(), out))
        }
    }
}
