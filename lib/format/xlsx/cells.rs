//! What a value becomes in a workbook that is written, and the form in which it waits until the workbook is made.
//!
//! A value that a spreadsheet would change is text.

use std::io::{self, Read};

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use chrono_tz::Tz;
use tidepoll_record::{Kind, TextType};
use tidepoll_value::Digits;
use tidepoll_value::iso::{self, IsoTime};

/// A spreadsheet keeps no more of a number.
const MAX_DIGITS: usize = 15;
/// Without a format, a spreadsheet rounds a longer number for display, or shows it with an exponent.
const GENERAL_CHARS: usize = 11;
/// The most that a number format can have.
const MAX_PLACES: usize = 30;
/// The day that has the number 0.
const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(1899, 12, 30).unwrap();
/// That of 1 March 1900. Programs disagree on earlier days, since Excel has a 29 February in that year.
const FIRST_DAY: i64 = 61;

/// How a number is shown. A code up to `MAX_PLACES` is that many places after the point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shown(pub u8);

impl Shown {
    pub const GENERAL: Self = Self(31);
    const DATE: Self = Self(32);
    const TIMESTAMP: Self = Self(33);
    const TIMESTAMP_MS: Self = Self(34);
    const TIME: Self = Self(35);
    const TIME_MS: Self = Self(36);
    pub const COUNT: u8 = 37;

    pub fn number_format(self) -> String {
        match self {
            Self::GENERAL => "General".into(),
            Self::DATE => "yyyy-mm-dd".into(),
            Self::TIMESTAMP => "yyyy-mm-dd hh:mm:ss".into(),
            Self::TIMESTAMP_MS => "yyyy-mm-dd hh:mm:ss.000".into(),
            Self::TIME => "hh:mm:ss".into(),
            Self::TIME_MS => "hh:mm:ss.000".into(),
            Self(0) => "0".into(),
            Self(places) => format!("0.{}", "0".repeat(places.into())),
        }
    }
}

pub enum SheetCell<'a> {
    Text(&'a str),
    Bool(bool),
    /// With how many characters it takes when it is shown.
    Number(f64, Shown, u8),
}

/// In the place of a column's number.
const END_OF_ROW: u16 = u16::MAX;
/// In the place of a `Shown`.
const TEXT: u8 = 255;
const TRUE: u8 = 254;
const FALSE: u8 = 253;

impl<'a> SheetCell<'a> {
    /// `None` for an empty cell. A time with an offset becomes the time in `zone`.
    pub fn of(kind: Kind, text: &'a str, text_type: TextType, zone: Tz) -> Option<Self> {
        let typed = match (kind, text_type) {
            _ if kind == Kind::Null || text.is_empty() => return None,
            (Kind::Bool, _) => Some(Self::Bool(text == "true")),
            (Kind::Number, TextType::Truth) if matches!(text, "0" | "1") => Some(Self::Bool(text == "1")),
            (Kind::Number, _) => number(text),
            (Kind::Text, TextType::Time) => moment(text, zone),
            (Kind::Text, TextType::TimeOfDay) => time_of_day(text),
            _ => None,
        };
        Some(typed.unwrap_or(Self::Text(text)))
    }

    /// Appends it to a row that waits. A text must be shorter than 4 GiB.
    pub fn store(&self, column: u16, out: &mut Vec<u8>) {
        out.extend_from_slice(&column.to_le_bytes());
        match *self {
            Self::Text(text) => {
                out.push(TEXT);
                out.extend_from_slice(&(text.len() as u32).to_le_bytes());
                out.extend_from_slice(text.as_bytes());
            }
            Self::Bool(truth) => out.push(if truth { TRUE } else { FALSE }),
            Self::Number(number, shown, chars) => {
                out.extend_from_slice(&[shown.0, chars]);
                out.extend_from_slice(&number.to_le_bytes());
            }
        }
    }

    pub fn end_row(out: &mut Vec<u8>) {
        out.extend_from_slice(&END_OF_ROW.to_le_bytes());
    }

    /// The next cell that `store` gave, with its column, or `None` at the end of its row. A text is kept in `buffer`.
    pub fn load(rows: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Option<(u16, Self)>> {
        let column = u16::from_le_bytes(bytes(rows)?);
        if column == END_OF_ROW {
            return Ok(None);
        }
        let cell = match bytes(rows)? {
            [TEXT] => {
                buffer.resize(u32::from_le_bytes(bytes(rows)?) as usize, 0);
                rows.read_exact(buffer)?;
                Self::Text(str::from_utf8(buffer).map_err(io::Error::other)?)
            }
            [code @ (TRUE | FALSE)] => Self::Bool(code == TRUE),
            [shown] => {
                let [chars] = bytes(rows)?;
                Self::Number(f64::from_le_bytes(bytes(rows)?), Shown(shown), chars)
            }
        };
        Ok(Some((column, cell)))
    }
}

fn bytes<const N: usize>(rows: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rows.read_exact(&mut bytes).map(|()| bytes)
}

/// It is shown as it is spelled, so `19.90` keeps its zero. `None` if a spreadsheet cannot hold it.
fn number(text: &str) -> Option<SheetCell<'static>> {
    let (digits, value) = (Digits::of(text)?, text.parse::<f64>().ok()?);
    let (whole, fraction) = (digits.whole.trim_start_matches('0'), digits.fraction.trim_end_matches('0'));
    let count = if whole.is_empty() { fraction.trim_start_matches('0').len() } else { whole.len() + fraction.len() };
    if count > MAX_DIGITS || (count > 0 && !(1e-307..1e308).contains(&value.abs())) {
        return None;
    }
    let places = digits.fraction.len();
    let is_shown_otherwise = text.len() > GENERAL_CHARS || fraction.len() < places;
    let needs_format = is_shown_otherwise && digits.is_positional() && places <= MAX_PLACES;
    let shown = if needs_format { Shown(places as u8) } else { Shown::GENERAL };
    Some(SheetCell::Number(value, shown, text.len().try_into().unwrap_or(u8::MAX)))
}

/// `None` for a day that a spreadsheet does not have.
fn moment(text: &str, zone: Tz) -> Option<SheetCell<'static>> {
    let time: NaiveDateTime = match iso::PlainDate::read(text.as_bytes()) {
        Some(date) => NaiveDate::from_epoch_days(date.days_since_1970())?.into(),
        None => match iso::parse(text)? {
            IsoTime::Local(time) => time,
            IsoTime::Zoned(time) => time.with_timezone(&zone).naive_local(),
        },
    };
    let day = Some((time.date() - EPOCH).num_days()).filter(|day| *day >= FIRST_DAY && time.year() <= 9999)?;
    let (shown, chars) = match time.nanosecond() {
        _ if !text.contains(':') => (Shown::DATE, 10),
        0 => (Shown::TIMESTAMP, 19),
        _ => (Shown::TIMESTAMP_MS, 23),
    };
    Some(SheetCell::Number(day as f64 + part_of_day(time.time())?, shown, chars))
}

fn time_of_day(text: &str) -> Option<SheetCell<'static>> {
    let time = iso::parse_clock(text)?;
    let (shown, chars) = if time.nanosecond() == 0 { (Shown::TIME, 8) } else { (Shown::TIME_MS, 12) };
    Some(SheetCell::Number(part_of_day(time)?, shown, chars))
}

/// `None` after 23:59:59.999, which a spreadsheet would round into the next day.
fn part_of_day(time: NaiveTime) -> Option<f64> {
    let nanos = u64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + u64::from(time.nanosecond());
    (nanos <= 86_399_999_000_000).then(|| nanos as f64 / 86_400e9)
}
