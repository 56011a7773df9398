//! Values in the binary form of PostgreSQL's COPY, which spares the server a third of its work.
//!
//! Only the plainest spelling of each type is taken. Any other goes as text, for the server to read or refuse.

use bytes::BufMut;
use tidepoll_value::Digits;
use tidepoll_value::iso::{self, PlainDate, PlainTime};
use tidepoll_value::time::{DAY, SECOND};

/// The signature, no flags, and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xff\xff";
pub const NULL: &[u8] = b"\xff\xff\xff\xff";

/// Dates count from 2000-01-01, which is this many days after 1970-01-01.
const EPOCH_DAYS: i32 = 10_957;
const MOST_DIGITS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Text,
    Date,
    Timestamp,
    Zoned,
}

impl Form {
    /// The built-in types have the same OID on every server.
    pub fn of(oid: u32) -> Option<Self> {
        Some(match oid {
            16 => Self::Bool,
            21 => Self::Int2,
            23 => Self::Int4,
            20 => Self::Int8,
            1700 => Self::Numeric,
            25 | 1042 | 1043 => Self::Text,
            1082 => Self::Date,
            1114 => Self::Timestamp,
            1184 => Self::Zoned,
            _ => return None,
        })
    }

    /// Appends the value's length and bytes. `None`, with nothing appended, if it must go as text.
    #[inline]
    pub fn put(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        let bytes = text.as_bytes();
        match self {
            Self::Text if bytes.iter().fold(false, |has_nul, byte| has_nul | (*byte == 0)) => None,
            Self::Text => put_value(bytes, out),
            Self::Bool => put_value(&[crate::values::boolean(text)?.into()], out),
            Self::Int2 => put_value(&text.parse::<i16>().ok()?.to_be_bytes(), out),
            Self::Int4 => put_value(&text.parse::<i32>().ok()?.to_be_bytes(), out),
            Self::Int8 => put_value(&text.parse::<i64>().ok()?.to_be_bytes(), out),
            Self::Numeric => put_numeric(text, out),
            Self::Date => put_value(&days(bytes)?.to_be_bytes(), out),
            Self::Timestamp => put_value(&micros(bytes)?.to_be_bytes(), out),
            Self::Zoned => put_value(&utc_micros(bytes)?.to_be_bytes(), out),
        }
    }
}

#[inline]
fn put_value(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(&i32::try_from(bytes.len()).ok()?.to_be_bytes());
    out.extend_from_slice(bytes);
    Some(())
}

/// A count of groups of four digits, the power of 10,000 of the first, the sign, the scale, and the groups.
fn put_numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let digits = Digits::of(text).filter(|digits| digits.is_positional() && !text.starts_with('+'))?;
    let (whole, fraction) = (digits.whole.as_bytes(), digits.fraction.as_bytes());
    if whole.is_empty() || text.len() - usize::from(digits.is_negative) > MOST_DIGITS {
        return None;
    }
    let (above, below) = (whole.rchunks(4).rev(), fraction.chunks(4));
    let count = above.len() + below.len();
    out.put_u32(8 + 2 * count as u32);
    for field in [count, above.len() - 1, if digits.is_negative { 0x4000 } else { 0 }, fraction.len()] {
        out.put_u16(field as u16);
    }
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    above.for_each(|digits| out.put_u16(value(digits)));
    below.for_each(|digits| out.put_u16(value(digits) * 10_u16.pow(4 - digits.len() as u32)));
    Some(())
}

/// Of `2026-03-01`.
fn days(date: &[u8]) -> Option<i32> {
    Some(PlainDate::read(date).filter(|date| date.year > 0)?.days_since_1970() - EPOCH_DAYS)
}

/// Of `2026-03-01T12:00:00.123456`, whose fraction may be shorter or missing. Comes with what follows it.
fn micros_and_zone(time: &[u8]) -> Option<(i64, &[u8])> {
    let (time, zone) = PlainTime::read(time).filter(|(time, _)| time.date.year > 0 && time.digits <= 6)?;
    Some((time.micros_since_1970() - i64::from(EPOCH_DAYS) * DAY, zone))
}

fn micros(time: &[u8]) -> Option<i64> {
    micros_and_zone(time).filter(|(_, zone)| zone.is_empty()).map(|(micros, _)| micros)
}

/// Of a time that ends in `Z` or in the like of `+05:30`.
fn utc_micros(time: &[u8]) -> Option<i64> {
    let (local, zone) = micros_and_zone(time)?;
    let offset_seconds = iso::plain_offset(zone).filter(|seconds| seconds.abs() < 16 * 3600)?;
    Some(local - i64::from(offset_seconds) * SECOND)
}
