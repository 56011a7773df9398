//! How text compares, by what it stands for. jq and SQL both ask here.

use std::cmp::Ordering;

use crate::error::{Result, ValueError};
use crate::number::Number;
use crate::span::nanos_of_interval;
use crate::text::{TextType, TypedStr};
use crate::time::{Interval, nanos_of_day, nanos_since_1970};

impl TextType {
    /// Whether one value can be spelled in several ways.
    #[inline]
    fn has_spellings(self) -> bool {
        matches!(self, Self::Time | Self::TimeOfDay | Self::Uuid | Self::Padded | Self::Interval)
    }

    /// The place in time of `text`, or its length of time, if it is read as this type.
    #[inline]
    fn nanos(self, text: &str) -> Option<i128> {
        match self {
            Self::Time => nanos_since_1970(text),
            Self::TimeOfDay => nanos_of_day(text),
            Self::Interval => nanos_of_interval(text),
            _ => None,
        }
    }
}

/// Where a text goes in a sort.
enum SortKey {
    Number(Number),
    Time(i128),
    Interval(i128),
    Text,
}

impl TypedStr<'_> {
    /// A cell that holds nothing, or only spaces, in a format that has no NULL.
    #[inline]
    pub fn is_empty_cell(self) -> bool {
        self.1 == TextType::Untyped && self.is_blank()
    }

    #[inline]
    fn is_blank(self) -> bool {
        self.0.trim_ascii_start().is_empty()
    }

    /// The number that it is beside a number, if its type lets it be one.
    #[inline]
    pub fn number(self) -> Option<Number> {
        match self.1 {
            TextType::Untyped => Number::parse(self.0),
            TextType::Number => Number::parse(self.0).or_else(|| self.0.parse().ok().map(Number::Float)),
            _ => None,
        }
    }

    /// The type that two texts are compared as.
    #[inline]
    fn shared_type(self, other: TypedStr<'_>) -> TextType {
        match (self.1, other.1) {
            (TextType::Padded, theirs) if theirs.has_spellings() => theirs,
            (own, _) if own.has_spellings() => own,
            (_, theirs) if theirs.has_spellings() => theirs,
            (TextType::Open, theirs) => theirs,
            (own, TextType::Open) => own,
            (own, theirs) if own == theirs => own,
            _ => TextType::String,
        }
    }

    /// Times, intervals, UUIDs and padded texts are equal however they are spelled, and other texts only if they are the same text.
    #[inline]
    pub fn equals(self, other: TypedStr<'_>) -> bool {
        self.0 == other.0
            || ((self.1.has_spellings() || other.1.has_spellings()) && self.compare(other) == Ok(Some(Ordering::Equal)))
    }

    /// For `<` and `>`. `None` if it is neither less, equal nor greater.
    pub fn compare(self, other: TypedStr<'_>) -> Result<Option<Ordering>> {
        let as_text = || Ok(Some(self.0.cmp(other.0)));
        match self.shared_type(other) {
            TextType::Untyped => match (Number::parse(self.0), Number::parse(other.0)) {
                (Some(left), Some(right)) => Ok(Some(left.compare(&right))),
                (Some(_), None) if other.is_empty_cell() => Ok(None),
                (None, Some(_)) if self.is_empty_cell() => Ok(None),
                _ if self.is_empty_cell() && other.is_empty_cell() => Ok(None),
                _ if self.1 == other.1 => Ok(Some(self.order(other))),
                _ => as_text(),
            },
            shared @ (TextType::Time | TextType::TimeOfDay) => match (shared.nanos(self.0), shared.nanos(other.0)) {
                (Some(left), Some(right)) => Ok(Some(left.cmp(&right))),
                _ if self.is_empty_cell() || other.is_empty_cell() => Ok(None),
                // `.at > ""` asks whether there is a value, and SQLite lets a column of times hold any text.
                (None, _) if self.1 == shared || self.0.is_empty() => as_text(),
                (_, None) if other.1 == shared || other.0.is_empty() => as_text(),
                _ => Err(ValueError::new("a time is compared with text that cannot be read as one").with_help(
                    if shared == TextType::Time { "write it as 2026-03-01 14:05:00" } else { "write it as 14:05:00" },
                )),
            },
            TextType::Interval => match (nanos_of_interval(self.0), nanos_of_interval(other.0)) {
                (Some(left), Some(right)) => Ok(Some(left.cmp(&right))),
                _ if self.is_empty_cell() || other.is_empty_cell() => Ok(None),
                _ if self.0.is_empty() || other.0.is_empty() => as_text(),
                _ => Err(not_an_interval()),
            },
            TextType::Padded => Ok(Some(self.0.trim_end_matches(' ').cmp(other.0.trim_end_matches(' ')))),
            TextType::Uuid => Ok(Some(hex_digits(self.0).cmp(hex_digits(other.0)))),
            TextType::Number => match TypedStr(other.0, TextType::Number).number() {
                Some(number) => TypedStr(self.0, TextType::Number).compare_with_number(&number),
                None => as_text(),
            },
            TextType::Open | TextType::String | TextType::Truth => as_text(),
        }
    }

    /// For `<` and `>`. Text of any type that spells a number is that number here. `None` for empty text, and for NaN.
    #[inline]
    pub fn compare_with_number(self, number: &Number) -> Result<Option<Ordering>> {
        match Number::parse(self.0).or_else(|| self.number()) {
            Some(Number::Float(float)) if float.is_nan() => Ok(None),
            Some(own) => Ok(Some(own.compare(number))),
            None if self.is_blank() => Ok(None),
            None => Err(ValueError::new("a number is compared with text that is not a number").with_help(
                "fix the value, or test for it first; a `fields` transform with `cast` reads separators and currencies",
            )),
        }
    }

    /// For `<`, `=` and `>`. Text of any type that spells an interval is that interval here. `None` for empty text.
    pub fn compare_with_interval(self, interval: Interval) -> Result<Option<Ordering>> {
        match nanos_of_interval(self.0) {
            Some(own) => Ok(Some(own.cmp(&interval.span()))),
            None if self.is_blank() => Ok(None),
            None => Err(not_an_interval()),
        }
    }

    #[inline]
    fn unpadded(&self) -> &str {
        if self.1 == TextType::Padded { self.0.trim_end_matches(' ') } else { self.0 }
    }

    #[inline]
    fn sort_key(self) -> SortKey {
        let key = if self.1 == TextType::Interval { SortKey::Interval } else { SortKey::Time };
        let time = || self.1.nanos(self.0).map(key);
        self.number().map(SortKey::Number).or_else(time).unwrap_or(SortKey::Text)
    }

    /// An order of all texts, for sorts: numbers, times, intervals, and then other text. Only texts that are equal tie.
    #[inline]
    pub fn order(self, other: TypedStr<'_>) -> Ordering {
        match (self.sort_key(), other.sort_key()) {
            (SortKey::Number(left), SortKey::Number(right)) => left.compare(&right).then_with(|| self.0.cmp(other.0)),
            (SortKey::Time(left), SortKey::Time(right)) | (SortKey::Interval(left), SortKey::Interval(right)) => {
                left.cmp(&right)
            }
            (SortKey::Text, SortKey::Text) => self.unpadded().cmp(other.unpadded()),
            (SortKey::Number(_), _) | (_, SortKey::Text) | (SortKey::Time(_), SortKey::Interval(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }

    /// Continues `order` to numbers. One comes just before the texts that spell it.
    pub fn order_with_number(self, number: &Number) -> Ordering {
        self.number().map_or(Ordering::Greater, |own| own.compare(number).then(Ordering::Greater))
    }

    /// Continues `order` to times, which are given in microseconds since 1970.
    pub fn order_with_time(self, micros: i64) -> Ordering {
        match self.sort_key() {
            SortKey::Number(_) => Ordering::Less,
            SortKey::Time(nanos) => nanos.cmp(&(i128::from(micros) * 1000)),
            SortKey::Interval(_) | SortKey::Text => Ordering::Greater,
        }
    }

    /// Continues `order` to intervals. One comes just before the texts of its length.
    pub fn order_with_interval(self, interval: Interval) -> Ordering {
        match self.sort_key() {
            SortKey::Number(_) | SortKey::Time(_) => Ordering::Less,
            SortKey::Interval(nanos) => nanos.cmp(&interval.span()).then(Ordering::Greater),
            SortKey::Text => Ordering::Greater,
        }
    }
}

fn not_an_interval() -> ValueError {
    ValueError::new("an interval is compared with text that cannot be read as one")
        .with_help("write it as 1 day 02:30:00, or as 90 minutes")
}

fn hex_digits(uuid: &str) -> impl Iterator<Item = u8> {
    uuid.bytes().filter(|byte| !b"-{}".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}
