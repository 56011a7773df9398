//! The types that columns are written as.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, Field, FieldRef, Fields};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};

pub const MAX_PRECISION: u8 = 38;
/// Of a decimal that has more than 18 digits.
pub const WIDE_DECIMAL_BYTES: i32 = 16;

/// Spark reads no file that has Parquet's UUID, TIME or nanoseconds, so those are text. A sink's state holds these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParquetType {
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
    List(Box<Self>),
    Struct(Vec<(String, Self)>),
    /// The types of its keys and of its values.
    Map(Box<Self>, Box<Self>),
    /// Times with a zone, as UTC's clock shows them, in a column that a file of only nulls has given no zone.
    UtcClock,
}

impl ParquetType {
    pub const BIGINT: Self = Self::Integer { bits: 64, is_signed: true };

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Struct(_) | Self::Map(..))
    }

    /// Of a type that is not nested.
    pub fn physical(&self) -> Physical {
        match self {
            Self::Bool => Physical::BOOLEAN,
            Self::Integer { bits: ..=32, .. } | Self::Date | Self::Decimal { precision: ..=9, .. } => Physical::INT32,
            Self::Integer { .. } | Self::Timestamp { .. } | Self::UtcClock | Self::Decimal { precision: ..=18, .. } => {
                Physical::INT64
            }
            Self::Float => Physical::FLOAT,
            Self::Double => Physical::DOUBLE,
            Self::Decimal { .. } => Physical::FIXED_LEN_BYTE_ARRAY,
            _ => Physical::BYTE_ARRAY,
        }
    }

    /// What the file's schema says of the column.
    pub fn parquet_field(&self, name: &str, repetition: Repetition) -> Result<TypePtr, ParquetError> {
        let group = |name: &str, repetition, logical, fields| {
            let group = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
            group.with_fields(fields).build().map(Arc::new)
        };
        let mut value = Type::primitive_type_builder(name, self.physical()).with_repetition(repetition);
        if self.physical() == Physical::FIXED_LEN_BYTE_ARRAY {
            value = value.with_length(WIDE_DECIMAL_BYTES);
        }
        let logical = match self {
            Self::Bool | Self::Float | Self::Double | Self::Bytes => None,
            &Self::Integer { bits, is_signed } => Some(LogicalType::integer(bits as i8, is_signed)),
            &Self::Decimal { precision, scale } => {
                value = value.with_precision(precision.into()).with_scale(scale.into());
                Some(LogicalType::decimal(scale.into(), precision.into()))
            }
            Self::Date => Some(LogicalType::Date),
            &Self::Timestamp { is_utc } => Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS)),
            Self::UtcClock => Some(LogicalType::timestamp(false, TimeUnit::MICROS)),
            Self::Json => Some(LogicalType::Json),
            Self::Text => Some(LogicalType::String),
            Self::List(item) => {
                let item = vec![item.parquet_field("element", Repetition::OPTIONAL)?];
                let items = vec![group("list", Repetition::REPEATED, None, item)?];
                return group(name, repetition, Some(LogicalType::List), items);
            }
            Self::Map(key, item) => {
                let pair = vec![
                    key.parquet_field("key", Repetition::REQUIRED)?,
                    item.parquet_field("value", Repetition::OPTIONAL)?,
                ];
                let entries = vec![group("key_value", Repetition::REPEATED, None, pair)?];
                return group(name, repetition, Some(LogicalType::Map), entries);
            }
            Self::Struct(members) => {
                let members = members.iter().map(|(name, member)| member.parquet_field(name, Repetition::OPTIONAL));
                return group(name, repetition, None, members.collect::<Result<_, _>>()?);
            }
        };
        value.with_logical_type(logical).build().map(Arc::new)
    }

    /// The array that Arrow's writer is given. It has the values as they are stored, and `parquet_field` says what they mean.
    pub fn arrow_field(&self, name: &str, is_nullable: bool) -> FieldRef {
        let data = match (self, self.physical()) {
            (Self::List(item), _) => ArrowType::List(item.arrow_field("element", true)),
            (Self::Struct(members), _) => {
                ArrowType::Struct(members.iter().map(|(name, member)| member.arrow_field(name, true)).collect())
            }
            (Self::Map(key, item), _) => {
                let pair = Fields::from([key.arrow_field("key", false), item.arrow_field("value", true)]);
                ArrowType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
            }
            (_, Physical::BOOLEAN) => ArrowType::Boolean,
            (_, Physical::INT32) => ArrowType::Int32,
            (_, Physical::INT64) => ArrowType::Int64,
            (_, Physical::FLOAT) => ArrowType::Float32,
            (_, Physical::DOUBLE) => ArrowType::Float64,
            (_, Physical::FIXED_LEN_BYTE_ARRAY) => ArrowType::FixedSizeBinary(WIDE_DECIMAL_BYTES),
            _ => ArrowType::Binary,
        };
        Arc::new(Field::new(name, data, is_nullable))
    }
}

impl fmt::Display for ParquetType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => out.write_str("BOOLEAN"),
            Self::Integer { bits, is_signed } => write!(out, "{}INT{bits}", if *is_signed { "" } else { "U" }),
            Self::Float => out.write_str("FLOAT"),
            Self::Double => out.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(out, "DECIMAL({precision}, {scale})"),
            Self::Date => out.write_str("DATE"),
            Self::Timestamp { is_utc } => {
                write!(out, "TIMESTAMP {}", if *is_utc { "in UTC" } else { "without a zone" })
            }
            Self::UtcClock => out.write_str("TIMESTAMP by UTC's clock"),
            Self::Bytes => out.write_str("bytes"),
            Self::Json => out.write_str("JSON"),
            Self::Text => out.write_str("text"),
            Self::List(item) => write!(out, "a list of {item}"),
            Self::Struct(members) => write!(out, "a struct of {} fields", members.len()),
            Self::Map(key, item) => write!(out, "a map from {key} to {item}"),
        }
    }
}
