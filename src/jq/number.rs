//! The number of jq values. One that passes through keeps its digits as written, and any two compare
//! exactly. Sums, differences, products and remainders are exact up to 38 digits.

use std::cmp::Ordering;
use std::fmt;

use jaq_core::ops::Math;

use super::text::Text;

#[derive(Clone, Debug)]
pub enum Number {
    Int(isize),
    /// A valid JSON number.
    Written(Text),
    /// What comes of a division that does not end, or of a function such as `sqrt`.
    Float(f64),
}

/// `digits` times ten to the power of minus `scale`.
#[derive(Clone, Copy)]
pub struct Fixed {
    pub digits: i128,
    pub scale: u32,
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

    /// Also takes what JSON does not: space around it, a plus sign, leading zeros, `.5` and `5.`.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        match Fixed::of_short(text.as_bytes()) {
            Some(short @ Fixed { scale: 0, .. }) => Some(short.into_number()),
            Some(_) => Some(Self::Written(Text::new(text))),
            None => Self::parse_loosely(text),
        }
    }

    fn parse_loosely(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        if let Ok(int) = text.parse() {
            return Some(Self::Int(int));
        }
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let is_exponent = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
        if !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 || !is_exponent {
            return None;
        }
        if !text.starts_with('+') && !unsigned.starts_with(['0', '.']) && !mantissa.ends_with('.') {
            return Some(Self::Written(Text::new(text)));
        }
        let significant = Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
        let (sign, point) = (if text.starts_with('-') { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
        Some(Self::from_json(&[sign, significant, point, fraction, exponent].concat()))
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
    pub fn fixed(&self) -> Option<Fixed> {
        match self {
            Self::Int(int) => Some(Fixed { digits: *int as i128, scale: 0 }),
            Self::Written(text) => Fixed::of_short(text.bytes()).or_else(|| Fixed::of_json(text.bytes())),
            Self::Float(_) => None,
        }
    }

    /// `None` for a division by zero.
    pub fn calculate(&self, operator: Math, other: &Self) -> Option<Self> {
        if matches!(operator, Math::Div | Math::Rem) && other.as_f64() == 0.0 {
            return None;
        }
        let exact = self.fixed().zip(other.fixed()).and_then(|(left, right)| left.calculate(operator, right));
        Some(exact.map_or_else(|| Self::Float(operator.run(self.as_f64(), other.as_f64())), Fixed::into_number))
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
        if let Some((left, right, _)) = self.fixed().zip(other.fixed()).and_then(|(left, right)| left.aligned(right)) {
            return left.cmp(&right);
        }
        let rank = |number: &Self| match number {
            Self::Float(float) if float.is_nan() => -2,
            Self::Float(float) if float.is_infinite() => float.signum() as i8,
            _ => 0,
        };
        match (rank(self), rank(other)) {
            (0, 0) => compare_written(&self.to_string(), &other.to_string()),
            (left, right) => left.cmp(&right),
        }
    }
}

/// Compares two JSON numbers of any length.
fn compare_written(left: &str, right: &str) -> Ordering {
    // The sign, the place of the first digit that is not zero, and the digits from there.
    let normal = |number: &str| {
        let (mantissa, exponent) = number.trim_start_matches('-').split_once(['e', 'E']).unwrap_or((number, "0"));
        let mantissa = mantissa.trim_start_matches('-');
        let extreme = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
        let digits = mantissa.replace('.', "");
        let significant = digits.trim_start_matches('0');
        let place = mantissa.find('.').unwrap_or(mantissa.len()) as i64 - (digits.len() - significant.len()) as i64;
        let place = place.saturating_add(exponent.parse().unwrap_or(extreme));
        match significant.trim_end_matches('0') {
            "" => (0, (0, String::new())),
            digits => (if number.starts_with('-') { -1 } else { 1 }, (place, digits.to_owned())),
        }
    };
    let ((left_sign, left), (right_sign, right)) = (normal(left), normal(right));
    left_sign.cmp(&right_sign).then_with(|| if left_sign < 0 { right.cmp(&left) } else { left.cmp(&right) })
}

impl Fixed {
    /// Reads the usual number: valid JSON of up to 18 characters, with no exponent.
    #[inline]
    pub fn of_short(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if !matches!(unsigned, [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]) || unsigned.len() > 18 {
            return None;
        }
        let (mut digits, mut scale) = (0_i64, 0);
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if scale == 0 && at + 1 < unsigned.len() => scale = (unsigned.len() - at - 1) as u32,
                _ => return None,
            }
        }
        Some(Self { digits: (if unsigned.len() < text.len() { -digits } else { digits }).into(), scale })
    }

    fn of_json(text: &[u8]) -> Option<Self> {
        let (mut digits, mut scale, mut in_fraction) = (0_i128, 0_i32, false);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'-' => {}
                b'.' => in_fraction = true,
                b'e' | b'E' => {
                    scale = scale.checked_sub(str::from_utf8(&text[at + 1..]).ok()?.parse().ok()?)?;
                    break;
                }
                digit => {
                    digits = digits.checked_mul(10)?.checked_add((digit - b'0').into())?;
                    scale += i32::from(in_fraction);
                }
            }
        }
        let digits = if text[0] == b'-' { -digits } else { digits };
        let digits = digits.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
        (scale <= 76).then_some(Fixed { digits, scale: scale.max(0).unsigned_abs() })
    }

    #[inline]
    fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        if self.scale == other.scale {
            return Some((self.digits, other.digits, self.scale));
        }
        let scale = self.scale.max(other.scale);
        let scaled = |number: Self| number.digits.checked_mul(10_i128.checked_pow(scale - number.scale)?);
        Some((scaled(self)?, scaled(other)?, scale))
    }

    /// `None` if the result has too many digits.
    fn calculate(self, operator: Math, other: Self) -> Option<Self> {
        if matches!(operator, Math::Mul) {
            return Some(Self { digits: self.digits.checked_mul(other.digits)?, scale: self.scale + other.scale });
        }
        let (left, right, scale) = self.aligned(other)?;
        let digits = match operator {
            Math::Add => left.checked_add(right),
            Math::Sub => left.checked_sub(right),
            Math::Rem => left.checked_rem(right),
            Math::Div | Math::Mul => {
                let mut shifted =
                    (0..).map_while(|scale| Some((left.checked_mul(10_i128.checked_pow(scale)?)?, scale)));
                let (left, scale) = shifted.find(|(left, _)| left.checked_rem(right) == Some(0))?;
                return Some(Self { digits: left / right, scale });
            }
        };
        Some(Self { digits: digits?, scale })
    }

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
    Text::from_utf8(&text[start - usize::from(is_negative)..])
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
