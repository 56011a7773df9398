//! A number of any size. One that passes through keeps its digits as written, and any two compare
//! exactly. Sums, differences, products and remainders are exact up to 38 digits.

use std::cmp::Ordering;
use std::fmt;

use crate::decimal::{Arithmetic, Decimal};
use crate::digits::Digits;
use crate::text::{Text, TextType};

#[derive(Clone, Debug)]
pub enum Number {
    Int(isize),
    /// A valid JSON number.
    Written(Text),
    /// What comes of a division that does not end, or of a function such as `sqrt`.
    Float(f64),
}

impl Number {
    /// `json` must be a valid JSON number.
    #[inline]
    pub fn from_json(json: &str) -> Self {
        match json.parse() {
            Ok(int) if json != "-0" => Self::Int(int),
            _ => Self::Written(Text::new(json)),
        }
    }

    /// The 1 or 0 that a database stores for a boolean. It stays that number, and also knows its `truth`.
    pub fn of_truth(truth: bool) -> Self {
        Self::Written(Text::of(if truth { "1" } else { "0" }, TextType::Truth))
    }

    /// `None` unless it was made by `of_truth`.
    #[inline]
    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Written(text) if text.text_type() == TextType::Truth => Some(text.as_str() == "1"),
            _ => None,
        }
    }

    /// Also takes what JSON does not: space around it, a plus sign, leading zeros, `.5` and `5.`.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        match Decimal::of_short(text.as_bytes()) {
            Some(short @ Decimal { scale: 0, .. }) => Some(short.into_number()),
            Some(_) => Some(Self::Written(Text::new(text))),
            None => Self::parse_loosely(text),
        }
    }

    fn parse_loosely(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        if let Ok(int) = text.parse() {
            return Some(Self::Int(int));
        }
        let digits = Digits::of(text).filter(|digits| i32::try_from(digits.power()).is_ok())?;
        let mut json = String::with_capacity(text.len() + 1);
        digits.push_json(&mut json);
        Some(Self::from_json(&json))
    }

    /// Appends it as it is displayed.
    #[inline]
    pub fn push_to(&self, out: &mut String) {
        match self {
            Self::Int(int) => out.push_str(itoa::Buffer::new().format(*int)),
            Self::Written(text) => out.push_str(text.as_str()),
            Self::Float(_) => out.push_str(&self.to_string()),
        }
    }

    pub fn as_f64(&self) -> f64 {
        match self {
            Self::Int(int) => *int as f64,
            Self::Written(text) => text.as_str().parse().unwrap_or(f64::NAN),
            Self::Float(float) => *float,
        }
    }

    pub fn as_isize(&self) -> Option<isize> {
        match self {
            Self::Int(int) => Some(*int),
            _ => Some(self.as_f64())
                .filter(|float| float.fract() == 0.0 && float.abs() < 9e15)
                .map(|float| float as isize),
        }
    }

    pub fn is_integer(&self) -> bool {
        match self {
            Self::Int(_) => true,
            Self::Written(text) => !text.as_str().contains(['.', 'e', 'E']),
            Self::Float(_) => false,
        }
    }

    #[inline]
    pub fn decimal(&self) -> Option<Decimal> {
        match self {
            Self::Int(int) => Some(Decimal { digits: *int as i128, scale: 0 }),
            Self::Written(text) => Decimal::of_short(text.bytes()).or_else(|| Decimal::of_json(text.bytes())),
            Self::Float(_) => None,
        }
    }

    /// The digits that it is spelled with, even if it is a float. `None` if there are more than 38.
    #[inline]
    pub fn spelled_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Float(float) if !float.is_finite() => None,
            Self::Float(_) => Self::from_json(&self.to_string()).decimal(),
            _ => self.decimal(),
        }
    }

    /// `None` for a division by zero.
    pub fn calculate(&self, operator: Arithmetic, other: &Self) -> Option<Self> {
        let exact = self.decimal().zip(other.decimal()).and_then(|(left, right)| left.calculate(operator, right));
        if exact.is_none() && matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) && other.as_f64() == 0.0 {
            return None;
        }
        Some(exact.map_or_else(|| Self::Float(operator.of_floats(self.as_f64(), other.as_f64())), Decimal::into_number))
    }

    pub fn negated(&self) -> Self {
        match self {
            Self::Float(float) => Self::Float(-float),
            Self::Int(0) => Self::Int(0),
            _ => {
                let text = self.to_string();
                Self::from_json(&text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned))
            }
        }
    }

    /// NaN is less than any other number, as in jq, and equal to itself, so that sorting is sound.
    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        if let Some(order) = self.decimal().zip(other.decimal()).and_then(|(left, right)| left.compare(right)) {
            return order;
        }
        let rank = |number: &Self| match number {
            Self::Float(float) if float.is_nan() => -2,
            Self::Float(float) if float.is_infinite() => float.signum() as i8,
            _ => 0,
        };
        match (rank(self), rank(other)) {
            (0, 0) => {
                let (left, right) = (self.to_string(), other.to_string());
                Digits::of(&left).zip(Digits::of(&right)).map_or(Ordering::Equal, |(left, right)| left.compare(right))
            }
            (left, right) => left.cmp(&right),
        }
    }
}

impl Decimal {
    #[inline]
    pub fn into_number(self) -> Number {
        if let (0, Ok(int)) = (self.scale, self.digits.try_into()) {
            return Number::Int(int);
        }
        if let (1..=18, Ok(size)) = (self.scale, u64::try_from(self.digits.unsigned_abs())) {
            return Number::Written(spell_short(self.digits < 0, size, self.scale as usize));
        }
        let (mut buffer, scale) = (itoa::Buffer::new(), self.scale as usize);
        let digits = buffer.format(self.digits.unsigned_abs());
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        let sign = if self.digits < 0 { "-" } else { "" };
        let (whole, point) = (if whole.is_empty() { "0" } else { whole }, if scale > 0 { "." } else { "" });
        Number::Written(Text::new(&[sign, whole, point, &"0".repeat(scale - fraction.len()), fraction].concat()))
    }
}

/// `scale` is from 1 to 18.
#[inline]
fn spell_short(is_negative: bool, mut size: u64, scale: usize) -> Text {
    let mut text = [b'-'; 22];
    let (mut start, point) = (text.len(), text.len() - scale - 1);
    while size > 0 || start >= point {
        start -= 1;
        (text[start], size) = if start == point { (b'.', size) } else { (b'0' + (size % 10) as u8, size / 10) };
    }
    // SAFETY: these are digits, a point and a minus sign.
    Text::new(unsafe { str::from_utf8_unchecked(&text[start - usize::from(is_negative)..]) })
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(int) => int.fmt(out),
            Self::Written(text) => out.write_str(text.as_str()),
            Self::Float(float) if *float == 0.0 || (1e-7..1e17).contains(&float.abs()) => float.fmt(out),
            Self::Float(float) => write!(out, "{float:e}"),
        }
    }
}
