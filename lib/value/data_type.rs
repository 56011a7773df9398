//! The type of a column, in terms that every database and format shares.
//!
//! A type never changes how a cell is spelled. It says how to read the spelling: that a text is base64, or a JSON
//! string. The built-in queue stores these types.

use serde::{Deserialize, Serialize};

use crate::number::Number;
use crate::text::TextType;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataType {
    Bool,
    Integer {
        bits: u8,
        is_unsigned: bool,
    },
    /// Its precision and scale, unless it takes any number.
    Decimal(Option<(u16, u16)>),
    Float {
        bits: u8,
    },
    Text {
        max_chars: Option<u32>,
    },
    Bytes {
        max_bytes: Option<u32>,
    },
    Date,
    /// `digits` are those of a second's fraction.
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Zoned {
        digits: u8,
    },
    Uuid,
    Json,
    Array(Box<DataType>),
    /// Each value has a type of its own, as in SQLite.
    Any,
    /// One that comes as its database's own text.
    Other,
}

impl DataType {
    pub const TEXT: Self = Self::Text { max_chars: None };
    pub const BYTES: Self = Self::Bytes { max_bytes: None };
    pub const BIGINT: Self = Self::Integer { bits: 64, is_unsigned: false };

    /// Whether every value of `other` is a value of this type too, with the same meaning.
    pub fn holds(&self, other: &Self) -> bool {
        let is_as_long = |a: &Option<u32>, b: &Option<u32>| a.unwrap_or(u32::MAX) >= b.unwrap_or(u32::MAX);
        match (self, other) {
            (Self::Integer { bits, is_unsigned }, Self::Integer { bits: theirs, is_unsigned: are_unsigned }) => {
                if is_unsigned == are_unsigned {
                    bits >= theirs
                } else {
                    *are_unsigned && bits > theirs
                }
            }
            (Self::Decimal(None), Self::Integer { .. } | Self::Decimal(_)) => true,
            (Self::Decimal(Some((precision, scale))), Self::Integer { bits, is_unsigned }) => {
                let most_digits = (1_u128 << (bits - u8::from(!is_unsigned))).ilog10() + 1;
                u32::from(precision.saturating_sub(*scale)) >= most_digits
            }
            (Self::Decimal(Some((precision, scale))), Self::Decimal(Some((digits, decimals)))) => {
                scale >= decimals && precision.saturating_sub(*scale) >= digits.saturating_sub(*decimals)
            }
            (Self::Float { bits }, Self::Float { bits: theirs }) => bits >= theirs,
            (Self::Text { max_chars: a }, Self::Text { max_chars: b })
            | (Self::Bytes { max_bytes: a }, Self::Bytes { max_bytes: b }) => is_as_long(a, b),
            (Self::Time { digits: a }, Self::Time { digits: b })
            | (Self::Timestamp { digits: a }, Self::Timestamp { digits: b })
            | (Self::Zoned { digits: a }, Self::Zoned { digits: b }) => a >= b,
            (Self::Array(item), Self::Array(theirs)) => item.holds(theirs),
            _ => self == other,
        }
    }

    /// What a text in a column of this type stands for.
    #[inline]
    pub fn text_type(&self) -> TextType {
        match self {
            Self::Date | Self::Timestamp { .. } | Self::Zoned { .. } => TextType::Time,
            Self::Time { .. } => TextType::TimeOfDay,
            Self::Uuid => TextType::Uuid,
            Self::Bool => TextType::Truth,
            Self::Array(item) => item.text_type(),
            _ if self.is_number() => TextType::Number,
            _ => TextType::String,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal(_) | Self::Float { .. })
    }

    /// Whether JSON has each of its values as a string.
    pub fn is_spelled_as_text(&self) -> bool {
        !self.is_number() && !matches!(self, Self::Bool | Self::Json | Self::Array(_) | Self::Any)
    }

    /// Whether `number` is one of its values.
    pub fn holds_number(&self, number: &Number) -> bool {
        let Some(decimal) = number.decimal() else { return *self == Self::Decimal(None) };
        match *self {
            Self::Integer { bits, is_unsigned } => {
                let end = 1_i128 << (bits - u8::from(!is_unsigned));
                decimal.scale == 0 && (if is_unsigned { 0 } else { -end }..end).contains(&decimal.digits)
            }
            Self::Decimal(Some((precision, scale))) => {
                let whole_digits = decimal.digits.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
                decimal.scale <= scale.into()
                    && whole_digits.saturating_sub(decimal.scale) <= precision.saturating_sub(scale).into()
            }
            Self::Decimal(None) => true,
            Self::Float { bits } => decimal.digits.unsigned_abs() < 10_u128.pow(if bits == 32 { 6 } else { 15 }),
            _ => false,
        }
    }
}
