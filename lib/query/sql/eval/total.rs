//! A sum that never rounds, so that it is the same however its parts were grouped.

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::{Decimal, Number};

/// How far from the point a digit may lie. Every float is within it.
const MAX_PLACES: i64 = 400;

/// The digits, times ten to the power of minus `scale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Total {
    digits: Digits,
    scale: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Digits {
    Small(i128),
    /// Two's complement, the least byte first.
    Large(Vec<u8>),
}

impl Total {
    #[inline]
    pub fn of(number: &Number) -> Result<Self> {
        if let Some(decimal) = number.decimal() {
            return Ok(Self::of_decimal(decimal));
        }
        let text = number.to_string();
        let read = || {
            let written = tidepoll_value::Digits::of(&text)?;
            let scale = (written.fraction.len() as i64).checked_sub(written.power())?;
            if scale.unsigned_abs() > MAX_PLACES.unsigned_abs()
                || (written.whole.len() + written.fraction.len()) as i64 > MAX_PLACES
            {
                return None;
            }
            let sign = if written.is_negative { "-" } else { "" };
            let digits: BigInt = [sign, written.whole, written.fraction].concat().parse().ok()?;
            Some(Self::from_large(digits * power_of_ten(-scale.min(0) as u32), scale.max(0) as u32))
        };
        read().ok_or_else(|| Error::bad_record(format!("a number with more than {MAX_PLACES} digits cannot be summed")))
    }

    #[inline]
    pub fn of_decimal(Decimal { digits, scale }: Decimal) -> Self {
        Self { digits: Digits::Small(digits), scale }
    }

    /// `None` if it has more than 38 digits.
    #[inline]
    pub fn decimal(&self) -> Option<Decimal> {
        self.small(self.scale).map(|digits| Decimal { digits, scale: self.scale })
    }

    fn from_large(digits: BigInt, scale: u32) -> Self {
        let digits = i128::try_from(&digits).map_or_else(|_| Digits::Large(digits.to_signed_bytes_le()), Digits::Small);
        Self { digits, scale }
    }

    /// The digits at a `scale` that is no less than its own.
    fn large(&self, scale: u32) -> BigInt {
        let digits = match &self.digits {
            Digits::Small(digits) => BigInt::from(*digits),
            Digits::Large(bytes) => BigInt::from_signed_bytes_le(bytes),
        };
        digits * power_of_ten(scale - self.scale)
    }

    #[inline]
    fn small(&self, scale: u32) -> Option<i128> {
        match self.digits {
            Digits::Small(digits) if scale == self.scale => Some(digits),
            Digits::Small(digits) => digits.checked_mul(10_i128.checked_pow(scale - self.scale)?),
            Digits::Large(_) => None,
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        let scale = self.scale.max(other.scale);
        *self = match self.small(scale).zip(other.small(scale)).and_then(|(left, right)| left.checked_add(right)) {
            Some(digits) => Self { digits: Digits::Small(digits), scale },
            None => Self::from_large(self.large(scale) + other.large(scale), scale),
        };
    }

    #[must_use]
    pub fn squared(&self) -> Self {
        match self.small(self.scale).and_then(|digits| digits.checked_mul(digits)) {
            Some(digits) => Self { digits: Digits::Small(digits), scale: self.scale * 2 },
            None => Self::from_large(self.large(self.scale).pow(2), self.scale * 2),
        }
    }

    /// The variance of `count` numbers with this sum, times `count` squared.
    pub fn spread(&self, squares: &Self, count: u64) -> f64 {
        let (square, scale) = (self.squared(), squares.scale.max(self.scale * 2));
        Self::from_large(squares.large(scale) * count - square.large(scale), scale).number().as_f64()
    }

    pub fn number(&self) -> Number {
        if let Digits::Small(digits) = self.digits {
            return Decimal { digits, scale: self.scale }.into_number();
        }
        let (text, scale) = (self.large(self.scale).to_string(), self.scale as usize);
        let (sign, digits) = text.strip_prefix('-').map_or(("", &*text), |digits| ("-", digits));
        let padded = format!("{digits:0>width$}", width = scale + 1);
        let (whole, fraction) = padded.split_at(padded.len() - scale);
        Number::from_json(&[sign, whole, if scale > 0 { "." } else { "" }, fraction].concat())
    }
}

fn power_of_ten(power: u32) -> BigInt {
    BigInt::from(10).pow(power)
}
