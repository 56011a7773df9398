//! Numbers of up to 18 digits, which most are, and the expressions that can be computed from them without a `Value`.
//!
//! Whatever is not such a number is left to `Expr::eval`, which gives the same result for those that are.

use std::cmp::Ordering;

use tidepoll_record::Cell;
use tidepoll_value::{Arithmetic, Decimal, Number};

use super::expr::{Expr, Op, Type};
use super::value::Value;

const MAX_SCALE: u32 = 18;

/// `digits` times ten to the power of minus `scale`. It has one spelling, from which it was read if it was read.
#[derive(Clone, Copy, Debug)]
pub struct Short {
    pub digits: i64,
    pub scale: u32,
}

impl Short {
    #[inline(always)]
    pub(super) fn parse(text: &str) -> Option<Self> {
        let short = Self::of(Decimal::of_short(text.as_bytes())?)?;
        // A zero would lose its minus sign.
        (short.digits != 0 || !text.starts_with('-')).then_some(short)
    }

    pub(super) fn of_number(number: &Number) -> Option<Self> {
        match number {
            Number::Int(int) => Some(Self { digits: *int as i64, scale: 0 }),
            Number::Written(text) => Self::parse(text.as_str()),
            Number::Float(_) => None,
        }
    }

    #[inline(always)]
    pub fn of(Decimal { digits, scale }: Decimal) -> Option<Self> {
        (scale <= MAX_SCALE).then_some(Self { digits: digits.try_into().ok()?, scale })
    }

    #[inline(always)]
    pub fn decimal(self) -> Decimal {
        Decimal { digits: self.digits.into(), scale: self.scale }
    }

    #[inline(always)]
    pub fn compare(self, other: Self) -> Ordering {
        // 38 digits hold both at either scale.
        self.decimal().compare(other.decimal()).unwrap_or(Ordering::Equal)
    }

    /// `None` if the sum is not short.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Option<Self> {
        if self.scale == other.scale {
            return Some(Self { digits: self.digits.checked_add(other.digits)?, ..self });
        }
        self.calculate(Arithmetic::Add, other)
    }

    /// `None` if the result is not short, and for a division by zero.
    fn calculate(self, operator: Arithmetic, other: Self) -> Option<Self> {
        Self::of(self.decimal().calculate(operator, other.decimal())?)
    }

    /// Its quotient by `count`, if that has no end in decimal and so is a float.
    #[inline]
    pub fn endless_quotient(self, count: u64) -> Option<f64> {
        let mut divisor = count.checked_shr(count.trailing_zeros())?;
        while divisor.is_multiple_of(5) {
            divisor /= 5;
        }
        // Up to this size both sides of the first division are exact, so it rounds as reading the number's text does.
        let size = self.digits.unsigned_abs();
        (size < 1 << f64::MANTISSA_DIGITS && !size.is_multiple_of(divisor))
            .then(|| self.digits as f64 / 10_i64.pow(self.scale) as f64 / count as f64)
    }
}

/// The cells of one row, as short numbers.
pub struct Shorts<'r> {
    cells: &'r [Cell<'r>],
    /// The field that was read last, since aggregates often share theirs.
    last: (usize, Option<Short>),
}

impl<'r> Shorts<'r> {
    #[inline(always)]
    pub fn new(cells: &'r [Cell<'r>]) -> Self {
        Self { cells, last: (usize::MAX, None) }
    }

    /// The number that `expr` gives, or that its field spells.
    #[inline(always)]
    pub fn of(&mut self, expr: &Expr) -> Option<Short> {
        let (inner, cast) = match expr {
            Expr::Call(Op::Cast(to), args) => (args.first()?, *to),
            other => (other, Type::Number),
        };
        let short = match inner {
            Expr::Field(field) => self.of_field(*field),
            other => self.of_calculation(other),
        };
        match cast {
            Type::Number | Type::Double => short,
            Type::Decimal { precision, scale } => Short::of(short?.decimal().fitted(precision, scale)?),
            _ => None,
        }
    }

    #[inline(always)]
    fn of_field(&mut self, field: usize) -> Option<Short> {
        if self.last.0 != field {
            let cell = &self.cells[field];
            self.last = (field, cell.as_text().and_then(Short::parse));
        }
        self.last.1
    }

    #[inline(never)]
    fn of_calculation(&mut self, expr: &Expr) -> Option<Short> {
        match expr {
            Expr::Literal(Value::Number(number)) => Short::of_number(number),
            Expr::Call(Op::Math(operator), args) => self.of(&args[0])?.calculate(*operator, self.of(&args[1])?),
            Expr::Call(Op::Cast(_), _) => self.of(expr),
            _ => None,
        }
    }
}
