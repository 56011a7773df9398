//! Values in the binary form of PostgreSQL's COPY, which spares the server a third of its work.
//!
//! Only the plainest spelling of each type is taken. Any other goes as text, for the server to read or refuse.

use bytes::BufMut;
use chrono::{NaiveDate, NaiveTime, Timelike};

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
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let fraction = if rest.is_empty() { rest } else { rest.strip_prefix(b".")? };
    if whole.is_empty() || unsigned.len() > MOST_DIGITS || !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let (above, below) = (whole.rchunks(4).rev(), fraction.chunks(4));
    let count = above.len() + below.len();
    out.put_u32(8 + 2 * count as u32);
    for field in [count, above.len() - 1, if text.starts_with('-') { 0x4000 } else { 0 }, fraction.len()] {
        out.put_u16(field as u16);
    }
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    above.for_each(|digits| out.put_u16(value(digits)));
    below.for_each(|digits| out.put_u16(value(digits) * 10_u16.pow(4 - digits.len() as u32)));
    Some(())
}

#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0')))
}

/// Of `2026-03-01`.
fn days(date: &[u8]) -> Option<i32> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = date else { return None };
    let year = number(&date[..4]).filter(|year| *year > 0)?.cast_signed();
    Some(NaiveDate::from_ymd_opt(year, number(&date[5..7])?, number(&date[8..])?)?.to_epoch_days() - EPOCH_DAYS)
}

/// Of `2026-03-01T12:00:00.123456`, whose fraction may be shorter or missing.
fn micros(time: &[u8]) -> Option<i64> {
    let (date, clock) = time.split_at_checked(10)?;
    let [b'T' | b' ', _, _, b':', _, _, b':', _, _, rest @ ..] = clock else { return None };
    let clock = NaiveTime::from_hms_opt(number(&clock[1..3])?, number(&clock[4..6])?, number(&clock[7..9])?)?;
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => number(digits)? * 10_u32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let seconds = i64::from(days(date)?) * 86_400 + i64::from(clock.num_seconds_from_midnight());
    Some(seconds * 1_000_000 + i64::from(fraction))
}

/// Of a time that ends in `Z` or in the like of `+05:30`.
fn utc_micros(time: &[u8]) -> Option<i64> {
    match time {
        [local @ .., b'Z'] => micros(local),
        [local @ .., sign @ (b'+' | b'-'), h, hh, b':', m, mm] => {
            let (hours, minutes) = (number(&[*h, *hh])?, number(&[*m, *mm])?);
            let offset = (hours < 16 && minutes < 60).then(|| i64::from(hours * 60 + minutes) * 60_000_000)?;
            Some(micros(local)? + if *sign == b'+' { -offset } else { offset })
        }
        _ => None,
    }
}
