//! An exact number of up to 38 digits, and its arithmetic.

use std::cmp::Ordering;

/// For each precision that a decimal may have.
const POWERS_OF_TEN: [u128; 39] = {
    let (mut powers, mut power) = ([1; 39], 1);
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10;
        power += 1;
    }
    powers
};

/// `digits` times ten to the power of minus `scale`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub digits: i128,
    pub scale: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy)]
pub enum Rounding {
    /// A half goes away from zero.
    Nearest,
    ToZero,
    Down,
    Up,
}

impl Arithmetic {
    pub(crate) fn of_floats(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}

/// A checked product of 128 bits is a slow call, and two factors of 64 bits need no check.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `digits` with so many `zeros` after them.
#[inline]
fn shifted(digits: i128, zeros: u32) -> Option<i128> {
    product(digits, POWERS_OF_TEN.get(zeros as usize)?.cast_signed())
}

/// With the fewest digits that hold it exactly. `None` if there are too many, or no end of them.
fn quotient(left: i128, right: i128) -> Option<Decimal> {
    // Zeros after the dividend bring only the factors 2 and 5, so it must already hold all others of the divisor.
    let mut others = right.unsigned_abs().checked_shr(right.trailing_zeros())?;
    while others.is_multiple_of(5) {
        others /= 5;
    }
    if !left.unsigned_abs().is_multiple_of(others) {
        return None;
    }
    let mut candidates = (0..).map_while(|scale| Some((shifted(left, scale)?, scale)));
    let (left, scale) = candidates.find(|(left, _)| left.checked_rem(right) == Some(0))?;
    Some(Decimal { digits: left / right, scale })
}

impl Decimal {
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

    pub(crate) fn of_json(text: &[u8]) -> Option<Self> {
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
        (scale <= 76).then_some(Decimal { digits, scale: scale.max(0).unsigned_abs() })
    }

    #[inline]
    pub(crate) fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        if self.scale == other.scale {
            return Some((self.digits, other.digits, self.scale));
        }
        let scale = self.scale.max(other.scale);
        let scaled = |number: Self| shifted(number.digits, scale - number.scale);
        Some((scaled(self)?, scaled(other)?, scale))
    }

    /// `None` if one has too many digits at the scale of the other.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        self.aligned(other).map(|(left, right, _)| left.cmp(&right))
    }

    /// `None` if the result has too many digits, and for a division by zero.
    #[inline]
    pub fn calculate(self, operator: Arithmetic, other: Self) -> Option<Self> {
        if matches!(operator, Arithmetic::Multiply) {
            return Some(Self { digits: product(self.digits, other.digits)?, scale: self.scale + other.scale });
        }
        let (left, right, scale) = self.aligned(other)?;
        let digits = match operator {
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Subtract => left.checked_sub(right),
            Arithmetic::Remainder => left.checked_rem(right),
            Arithmetic::Divide | Arithmetic::Multiply => return quotient(left, right),
        };
        Some(Self { digits: digits?, scale })
    }

    /// With exactly `places` digits after the point, or none if that is negative. `None` if it then has too many.
    #[inline]
    pub fn round(self, places: i32, rounding: Rounding) -> Option<Self> {
        let (dropped, scale) = (self.scale.cast_signed() - places, places.max(0).unsigned_abs());
        if dropped == 0 && places >= 0 {
            return Some(self);
        } else if dropped <= 0 {
            return Some(Self {
                digits: self.digits.checked_mul(10_i128.checked_pow(dropped.unsigned_abs())?)?,
                scale,
            });
        }
        let unit = 10_i128.checked_pow(dropped.unsigned_abs()).unwrap_or(i128::MAX);
        let rest = self.digits % unit;
        let carry = match rounding {
            Rounding::Nearest => rest.signum() * i128::from(rest.abs() >= unit / 2),
            Rounding::ToZero => 0,
            Rounding::Down => rest.signum().min(0),
            Rounding::Up => rest.signum().max(0),
        };
        let zeros = 10_i128.checked_pow(places.min(0).unsigned_abs())?;
        Some(Self { digits: (self.digits / unit + carry).checked_mul(zeros)?, scale })
    }

    /// As `DECIMAL(precision, scale)` holds it, rounded. `None` if it is too large. `precision` is at most 38.
    #[inline]
    pub fn fitted(self, precision: u32, scale: u32) -> Option<Self> {
        let rounded = self.round(scale.cast_signed(), Rounding::Nearest);
        rounded.filter(|it| it.digits.unsigned_abs() < POWERS_OF_TEN[precision as usize])
    }
}
