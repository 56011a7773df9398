//! What one row adds to an aggregate of a window. Counts, and sums and extremes of short numbers, take a short cut that
//! builds no `Partial`.

use tidepoll_base::error::Result;
use tidepoll_value::Decimal;

use super::aggregate::{Aggregate, Partial, Statistic};
use super::expr::Expr;
use super::row::Row;
use super::total::Total;
use super::value::Value;

pub enum Addend {
    Count,
    Sum(Decimal),
    Min(Decimal),
    Max(Decimal),
    Other(Partial),
}

impl Addend {
    /// Appends it to `out`.
    #[inline(always)]
    pub fn push(aggregate: &Aggregate, row: &Row<'_>, micros: i64, out: &mut Vec<Self>) -> Result<()> {
        let argument = &aggregate.argument;
        match (aggregate.statistic, argument) {
            _ if !aggregate.filter.is_empty() => {}
            (Statistic::Count, Expr::Literal(value)) if !value.is_null() => {
                out.push(Self::Count);
                return Ok(());
            }
            // `MIN` and `MAX` of a bare field may compare text.
            (Statistic::Sum | Statistic::Average, _) | (Statistic::Min | Statistic::Max, Expr::Call(..)) => {
                if let Some(number) = argument.plain_number(row) {
                    out.push(match aggregate.statistic {
                        Statistic::Min => Self::Min(number),
                        Statistic::Max => Self::Max(number),
                        _ => Self::Sum(number),
                    });
                    return Ok(());
                }
            }
            _ => {}
        }
        aggregate.of_row(row, micros).map(|partial| out.push(Self::Other(partial)))
    }

    /// As `Aggregate::of_row` gives it.
    pub fn to_partial(&self) -> Partial {
        match self {
            Self::Count => Partial::Count(1),
            Self::Sum(number) => Partial::Sum(Total::of_decimal(*number), 1),
            Self::Min(number) => Partial::Min(Value::Number(number.into_number())),
            Self::Max(number) => Partial::Max(Value::Number(number.into_number())),
            Self::Other(partial) => partial.clone(),
        }
    }

    /// Merges it into `partial`, and says by how many bytes that has grown.
    #[inline(always)]
    pub fn add_to(&self, partial: &mut Partial) -> isize {
        let is_done = match (self, &mut *partial) {
            (Self::Count, Partial::Count(count)) => {
                *count += 1;
                true
            }
            (Self::Sum(number), Partial::Sum(total, count)) => {
                let is_added = total.add_in_place(*number);
                *count += u64::from(is_added);
                is_added
            }
            (Self::Min(number), Partial::Min(Value::Number(best))) => {
                best.decimal().is_some_and(|best| best.scale == number.scale && best.digits <= number.digits)
            }
            (Self::Max(number), Partial::Max(Value::Number(best))) => {
                best.decimal().is_some_and(|best| best.scale == number.scale && best.digits >= number.digits)
            }
            _ => false,
        };
        if is_done { 0 } else { self.merge_into(partial) }
    }

    fn merge_into(&self, partial: &mut Partial) -> isize {
        let before = partial.size_bytes();
        match self {
            Self::Other(more) => partial.merge(more),
            plain => partial.merge(&plain.to_partial()),
        }
        partial.size_bytes().cast_signed() - before.cast_signed()
    }
}
