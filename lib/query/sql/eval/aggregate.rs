//! Aggregates as partial results. Merging them in order gives the same answer wherever the rows were split.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::{Arithmetic, Number};
use xxhash_rust::xxh3::xxh3_128;

use super::expr::{Expr, all_hold};
use super::row::Row;
use super::total::Total;
use super::value::{Owned, Value};

/// The most distinct values that one group may count.
pub const MAX_DISTINCT: usize = 10_000_000;
const DISTINCT_VALUE_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Count,
    CountDistinct,
    Sum,
    Average,
    Min,
    Max,
    First,
    Last,
    Variance { of_sample: bool, as_deviation: bool },
}

pub const STATISTICS: [(&str, Statistic); 13] = [
    ("COUNT", Statistic::Count),
    ("SUM", Statistic::Sum),
    ("AVG", Statistic::Average),
    ("MIN", Statistic::Min),
    ("MAX", Statistic::Max),
    ("FIRST_VALUE", Statistic::First),
    ("LAST_VALUE", Statistic::Last),
    ("STDDEV_POP", Statistic::Variance { of_sample: false, as_deviation: true }),
    ("STDDEV_SAMP", Statistic::Variance { of_sample: true, as_deviation: true }),
    ("STDDEV", Statistic::Variance { of_sample: true, as_deviation: true }),
    ("VAR_POP", Statistic::Variance { of_sample: false, as_deviation: false }),
    ("VAR_SAMP", Statistic::Variance { of_sample: true, as_deviation: false }),
    ("VARIANCE", Statistic::Variance { of_sample: true, as_deviation: false }),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub statistic: Statistic,
    pub argument: Expr,
    pub filter: Vec<Expr>,
}

/// What some rows add to an aggregate. Stored without names, so a variant may only be added at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Partial {
    #[default]
    Empty,
    Count(u64),
    /// The hashes of the values. It stops growing once it is past the limit.
    Distinct(BTreeSet<u128>),
    Sum(Total, u64),
    /// The sum, and the sum of the squares.
    Spread(Box<[Total; 2]>, u64),
    Min(Owned),
    Max(Owned),
    /// With its event time.
    First(i64, Owned),
    Last(i64, Owned),
}

impl Aggregate {
    pub fn new(statistic: Statistic, argument: Expr, filter: Vec<Expr>) -> Self {
        Self { statistic, argument, filter }
    }

    /// What one row adds.
    pub fn of_row(&self, row: &Row<'_>, micros: i64) -> Result<Partial> {
        if all_hold(&self.filter, row)? { self.of_argument(row, micros) } else { Ok(Partial::Empty) }
    }

    /// What a row adds that has passed the filter.
    pub(super) fn of_argument(&self, row: &Row<'_>, micros: i64) -> Result<Partial> {
        let value = self.argument.eval(row)?;
        let total = |value: Value<'_>| value.number()?.map(|number| Total::of(&number)).transpose();
        Ok(match self.statistic {
            Statistic::First => Partial::First(micros, value.into_owned()),
            Statistic::Last => Partial::Last(micros, value.into_owned()),
            _ if value.is_null() => Partial::Empty,
            Statistic::Count => Partial::Count(1),
            Statistic::CountDistinct => {
                let mut key = Vec::with_capacity(64);
                value.write_key(&mut key);
                Partial::Distinct(BTreeSet::from([xxh3_128(&key)]))
            }
            Statistic::Sum | Statistic::Average => total(value)?.map_or(Partial::Empty, |total| Partial::Sum(total, 1)),
            Statistic::Variance { .. } => total(value)?.map_or(Partial::Empty, |total| {
                let square = total.squared();
                Partial::Spread(Box::new([total, square]), 1)
            }),
            Statistic::Min => Partial::Min(value.into_owned()),
            Statistic::Max => Partial::Max(value.into_owned()),
        })
    }

    pub fn result(&self, partial: &Partial) -> Result<Owned> {
        match (partial, self.statistic) {
            (Partial::Empty, Statistic::Count | Statistic::CountDistinct) => Ok(Value::int(0)),
            (Partial::Count(count), _) => Ok(Value::int(count.cast_signed())),
            (Partial::Distinct(values), _) if values.len() > MAX_DISTINCT => {
                Err(Error::bad_record(format!("COUNT(DISTINCT) has met more than {MAX_DISTINCT} values in one group")))
            }
            (Partial::Distinct(values), _) => Ok(Value::int(values.len() as i64)),
            (Partial::Sum(total, count), Statistic::Average) => total
                .number()
                .calculate(Arithmetic::Divide, &Number::Int(*count as isize))
                .map_or(Ok(Value::Null), Value::calculated),
            (Partial::Sum(total, _), _) => Ok(Value::Number(total.number())),
            (Partial::Spread(totals, count), Statistic::Variance { of_sample, as_deviation }) => {
                let freedom = count - u64::from(of_sample);
                if freedom == 0 {
                    return Ok(Value::Null);
                }
                let variance = totals[0].spread(&totals[1], *count) / (*count as f64 * freedom as f64);
                Value::calculated(Number::Float(if as_deviation { variance.sqrt() } else { variance }))
            }
            (Partial::Min(value) | Partial::Max(value) | Partial::First(_, value) | Partial::Last(_, value), _) => {
                Ok(value.clone())
            }
            (Partial::Empty | Partial::Spread(..), _) => Ok(Value::Null),
        }
    }
}

impl Partial {
    /// Adds the rows of `later`, which came after its own.
    #[inline]
    pub fn merge(&mut self, later: &Self) {
        let is_replaced = match (&mut *self, later) {
            (Self::Count(count), Self::Count(more)) => {
                *count += more;
                false
            }
            (Self::Distinct(values), Self::Distinct(more)) => {
                if values.len() <= MAX_DISTINCT {
                    values.extend(more);
                }
                false
            }
            (Self::Sum(total, count), Self::Sum(other, more)) => {
                total.add(other);
                *count += more;
                false
            }
            (Self::Spread(totals, count), Self::Spread(others, more)) => {
                totals.iter_mut().zip(others.iter()).for_each(|(total, other)| total.add(other));
                *count += more;
                false
            }
            (own, _) => own.yields_to(later),
        };
        if is_replaced {
            self.clone_from(later);
        }
    }

    /// Whether it is the value of one of its rows, so that the order of merges decides a tie.
    pub fn is_one_value(&self) -> bool {
        matches!(self, Self::Min(_) | Self::Max(_) | Self::First(..) | Self::Last(..))
    }

    /// Whether `later` takes its place in a merge.
    #[inline]
    pub fn yields_to(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Empty, _) => true,
            (Self::Min(best), Self::Min(value)) => value.beats(best, Ordering::Less),
            (Self::Max(best), Self::Max(value)) => value.beats(best, Ordering::Greater),
            (Self::First(first, _), Self::First(micros, _)) => micros < first,
            (Self::Last(last, _), Self::Last(micros, _)) => micros >= last,
            _ => false,
        }
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Empty | Self::Count(_) | Self::Sum(..) => 0,
                Self::Distinct(values) => 200 + values.len() * DISTINCT_VALUE_BYTES,
                Self::Spread(..) => size_of::<[Total; 2]>(),
                Self::Min(value) | Self::Max(value) | Self::First(_, value) | Self::Last(_, value) => {
                    value.size_bytes()
                }
            }
    }
}
