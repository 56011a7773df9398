//! A `Partial` as windows hold it in memory. Counts, and aggregates of short numbers, need no allocation and no text.
//!
//! A tally stands for exactly one `Partial`, as which it is stored. Where its own arithmetic ends, it becomes that.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use tidepoll_base::error::Result;
use tidepoll_record::Cell;
use tidepoll_value::{Decimal, Number, TextType};

use super::aggregate::{Aggregate, Partial, Statistic};
use super::expr::{Expr, all_hold};
use super::row::Row;
use super::short::{Short, Shorts};
use super::total::Total;
use super::value::{Owned, Value};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Partial")]
pub enum Tally {
    #[default]
    Empty,
    Count(u64),
    Sum(Short, u64),
    Spread(Spread),
    Min(Picked),
    Max(Picked),
    First(i64, Picked),
    Last(i64, Picked),
    /// Shared, since one long text may be the result of very many sliding rows.
    Other(Arc<Partial>),
}

/// The sum of some numbers, and that of their squares, which has twice the scale.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    sum: i64,
    squares: i64,
    count: u32,
    scale: u32,
}

impl Spread {
    #[inline]
    fn of(Short { digits, scale }: Short) -> Option<Self> {
        Some(Self { sum: digits, squares: digits.checked_mul(digits)?, count: 1, scale })
    }

    fn of_totals([sum, squares]: &[Total; 2], count: u64) -> Option<Self> {
        let (sum, squares) = (Short::of(sum.decimal()?)?, Short::of(squares.decimal()?)?);
        let spread = Self { sum: sum.digits, squares: squares.digits, count: count.try_into().ok()?, scale: sum.scale };
        (squares.scale == 2 * sum.scale).then_some(spread)
    }

    /// `None` if the scales differ, or a sum does not fit.
    #[inline]
    fn plus(self, other: Self) -> Option<Self> {
        let (sum, squares) = (self.sum.checked_add(other.sum)?, self.squares.checked_add(other.squares)?);
        (self.scale == other.scale).then_some(Self {
            sum,
            squares,
            count: self.count.checked_add(other.count)?,
            ..self
        })
    }

    fn partial(self) -> Partial {
        let total = |digits: i64, scale| Total::of_decimal(Decimal { digits: digits.into(), scale });
        Partial::Spread(Box::new([total(self.sum, self.scale), total(self.squares, 2 * self.scale)]), self.count.into())
    }
}

/// The value of one row: a short number, or the untyped text that spells it.
#[derive(Clone, Copy, Debug)]
pub struct Picked {
    digits: i64,
    scale: u32,
    is_text: bool,
}

impl Picked {
    #[inline(always)]
    fn of(argument: &Expr, row: &Row<'_>, shorts: &mut Shorts<'_>) -> Option<Self> {
        let is_text = match argument {
            Expr::Field(field) if matches!(row.cells[*field], Cell::Text(_)) => {
                (row.text_types[*field] == TextType::Untyped).then_some(true)?
            }
            _ => false,
        };
        shorts.of(argument).map(|Short { digits, scale }| Self { digits, scale, is_text })
    }

    fn of_value(value: &Value<'_>) -> Option<Self> {
        let (Short { digits, scale }, is_text) = match value {
            Value::Number(number) => (Short::of_number(number)?, false),
            Value::Typed(text, TextType::Untyped) => (Short::parse(text)?, true),
            _ => return None,
        };
        Some(Self { digits, scale, is_text })
    }

    #[inline(always)]
    fn short(self) -> Short {
        Short { digits: self.digits, scale: self.scale }
    }

    /// As `Value::order`, for two numbers or two texts. Of two texts that spell one number, the shorter comes first.
    #[inline(always)]
    fn order(self, other: Self) -> Ordering {
        let by_value = self.short().compare(other.short());
        if self.is_text { by_value.then(self.scale.cmp(&other.scale)) } else { by_value }
    }

    fn value(self) -> Owned {
        let number = self.short().decimal().into_number();
        if self.is_text { Value::Typed(number.to_string().into(), TextType::Untyped) } else { Value::Number(number) }
    }
}

impl Tally {
    /// Becomes what one row adds, as `Aggregate::of_row` gives it. `shorts` are of that row.
    ///
    /// It is set in place, since moving a tally that has just been built field by field stalls the processor.
    #[inline(always)]
    pub fn set(&mut self, aggregate: &Aggregate, row: &Row<'_>, shorts: &mut Shorts<'_>, micros: i64) -> Result<()> {
        // With nothing left to drop, the new value is written straight into its place.
        *self = Self::Empty;
        if !aggregate.filter.is_empty() && !all_hold(&aggregate.filter, row)? {
            return Ok(());
        }
        let argument = &aggregate.argument;
        match aggregate.statistic {
            Statistic::Count if matches!(argument, Expr::Literal(value) if !value.is_null()) => *self = Self::Count(1),
            Statistic::Sum | Statistic::Average if let Some(short) = shorts.of(argument) => *self = Self::Sum(short, 1),
            Statistic::Variance { .. } if let Some(spread) = shorts.of(argument).and_then(Spread::of) => {
                *self = Self::Spread(spread);
            }
            Statistic::Min if let Some(picked) = Picked::of(argument, row, shorts) => *self = Self::Min(picked),
            Statistic::Max if let Some(picked) = Picked::of(argument, row, shorts) => *self = Self::Max(picked),
            Statistic::First if let Some(it) = Picked::of(argument, row, shorts) => *self = Self::First(micros, it),
            Statistic::Last if let Some(it) = Picked::of(argument, row, shorts) => *self = Self::Last(micros, it),
            _ => *self = aggregate.of_argument(row, micros)?.into(),
        }
        Ok(())
    }

    /// As `Partial::merge`. Says by how much `heap_bytes` has grown.
    #[inline(always)]
    pub fn merge(&mut self, later: &Self) -> isize {
        match (&mut *self, later) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(total, count), Self::Sum(other, more)) => match total.plus(*other) {
                Some(sum) => (*total, *count) = (sum, *count + more),
                None => return self.merge_as_partials(later),
            },
            (Self::Spread(own), Self::Spread(more)) => match own.plus(*more) {
                Some(sum) => *own = sum,
                None => return self.merge_as_partials(later),
            },
            (Self::Min(best), Self::Min(value)) if best.is_text == value.is_text => {
                if value.order(*best).is_lt() {
                    *best = *value;
                }
            }
            (Self::Max(best), Self::Max(value)) if best.is_text == value.is_text => {
                if value.order(*best).is_gt() {
                    *best = *value;
                }
            }
            (Self::First(first, own), Self::First(micros, value)) => {
                if *micros < *first {
                    (*first, *own) = (*micros, *value);
                }
            }
            (Self::Last(last, own), Self::Last(micros, value)) => {
                if *micros >= *last {
                    (*last, *own) = (*micros, *value);
                }
            }
            (_, Self::Empty) => {}
            _ => return self.merge_as_partials(later),
        }
        0
    }

    #[inline(never)]
    fn merge_as_partials(&mut self, later: &Self) -> isize {
        let before = self.heap_bytes();
        match self {
            Self::Empty => self.clone_from(later),
            // One odd value, such as an empty cell, should not slow down all the rows after it.
            Self::Other(own) if own.is_one_value() => {
                if own.yields_to(&later.partial()) {
                    self.clone_from(later);
                }
            }
            Self::Other(own) => Arc::make_mut(own).merge(&later.partial()),
            _ => {
                let mut own = self.partial().into_owned();
                if !own.is_one_value() {
                    own.merge(&later.partial());
                    *self = own.into();
                } else if own.yields_to(&later.partial()) {
                    self.clone_from(later);
                }
            }
        }
        self.heap_bytes().cast_signed() - before.cast_signed()
    }

    pub fn partial(&self) -> Cow<'_, Partial> {
        Cow::Owned(match self {
            Self::Empty => Partial::Empty,
            Self::Count(count) => Partial::Count(*count),
            Self::Sum(total, count) => Partial::Sum(Total::of_decimal(total.decimal()), *count),
            Self::Spread(spread) => spread.partial(),
            Self::Min(picked) => Partial::Min(picked.value()),
            Self::Max(picked) => Partial::Max(picked.value()),
            Self::First(micros, picked) => Partial::First(*micros, picked.value()),
            Self::Last(micros, picked) => Partial::Last(*micros, picked.value()),
            Self::Other(partial) => return Cow::Borrowed(partial),
        })
    }

    /// As `Aggregate::result`.
    #[inline]
    pub fn result(&self, aggregate: &Aggregate) -> Result<Owned> {
        Ok(match (self, aggregate.statistic) {
            (Self::Count(count), _) => Value::int(count.cast_signed()),
            (Self::Sum(total, _), Statistic::Sum) => Value::Number(total.decimal().into_number()),
            (Self::Sum(total, count), Statistic::Average) if let Some(mean) = total.endless_quotient(*count) => {
                Value::Number(Number::Float(mean))
            }
            (Self::Min(picked) | Self::Max(picked) | Self::First(_, picked) | Self::Last(_, picked), _) => {
                picked.value()
            }
            _ => return aggregate.result(&self.partial()),
        })
    }

    /// The memory that it holds beyond its own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if let Self::Other(partial) = self { partial.size_bytes() } else { 0 }
    }
}

impl From<Partial> for Tally {
    fn from(partial: Partial) -> Self {
        let compact = match &partial {
            Partial::Empty => Some(Self::Empty),
            Partial::Count(count) => Some(Self::Count(*count)),
            Partial::Sum(total, count) => total.decimal().and_then(Short::of).map(|short| Self::Sum(short, *count)),
            Partial::Spread(totals, count) => Spread::of_totals(totals, *count).map(Self::Spread),
            Partial::Min(value) => Picked::of_value(value).map(Self::Min),
            Partial::Max(value) => Picked::of_value(value).map(Self::Max),
            Partial::First(micros, value) => Picked::of_value(value).map(|picked| Self::First(*micros, picked)),
            Partial::Last(micros, value) => Picked::of_value(value).map(|picked| Self::Last(*micros, picked)),
            Partial::Distinct(_) => None,
        };
        compact.unwrap_or_else(|| Self::Other(Arc::new(partial)))
    }
}

impl From<Tally> for Partial {
    fn from(tally: Tally) -> Self {
        if let Tally::Other(partial) = tally { Arc::unwrap_or_clone(partial) } else { tally.partial().into_owned() }
    }
}

impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.partial().serialize(out)
    }
}
