//! A compiled expression. Its value depends on its row alone, so a record that is read again gives the same.

use std::cmp::Ordering;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Cell;
use tidepoll_value::time::{DAY, Form, Interval, Time};
use tidepoll_value::{Arithmetic, Number};

use super::functions::Function;
use super::row::{Row, inside};
use super::value::{Owned, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Literal(Owned),
    /// By its place in `Fields::names`.
    Field(usize),
    RowTime,
    /// The whole record, for `*`.
    Record,
    /// What a window has computed or kept.
    Slot(usize),
    Call(Op, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    And,
    Or,
    Not,
    /// Conditions and their results in turn, and last the result for none.
    Case,
    Coalesce,
    /// A value, and then the list.
    In,
    IsNull,
    /// `IS NOT DISTINCT FROM`.
    IsSame,
    /// True if the two compare as this, or with `false` if they do not.
    Compare(Ordering, bool),
    Math(Arithmetic),
    Cast(Type),
    /// NULL where its argument fails.
    Try,
    /// The start of the window of this size that holds a time.
    Step(Interval),
    Member(String),
    Function(&'static Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    /// Any number, as it is written.
    Number,
    /// The same, for a sink that has floats to keep as one.
    Double,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Text {
        max_chars: Option<usize>,
    },
    Date,
    Timestamp,
}

impl Expr {
    /// Whether it, or any part of it, passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || matches!(self, Self::Call(_, args) if args.iter().any(|arg| arg.any(test)))
    }

    pub fn has_slot(&self) -> bool {
        self.any(&|part| matches!(part, Self::Slot(_)))
    }

    pub fn reads_record(&self) -> bool {
        self.any(&|part| matches!(part, Self::Field(_) | Self::RowTime | Self::Record))
    }

    #[inline]
    pub fn holds(&self, row: &Row<'_>) -> Result<bool> {
        Ok(self.eval(row)?.truth()? == Some(true))
    }

    #[inline(always)]
    pub fn eval<'a>(&'a self, row: &Row<'a>) -> Result<Value<'a>> {
        Ok(match self {
            Self::Literal(value) => value.borrowed(),
            Self::Field(field) => Value::of_typed(&row.cells[*field], row.text_types[*field]),
            Self::RowTime => row.time()?.map_or(Value::Null, Value::Time),
            Self::Record => row.record.map_or(Value::Null, |record| Value::Json(record.to_json().into())),
            Self::Slot(slot) => row.slots[*slot].borrowed(),
            Self::Call(op, args) => return call(op, args, row),
        })
    }
}

/// Whether every one of `conditions` holds. Each is evaluated only if those before it do.
#[inline]
pub fn all_hold(conditions: &[Expr], row: &Row<'_>) -> Result<bool> {
    for condition in conditions {
        if !condition.holds(row)? {
            return Ok(false);
        }
    }
    Ok(true)
}

#[inline(never)]
fn call<'a>(op: &Op, args: &'a [Expr], row: &Row<'a>) -> Result<Value<'a>> {
    let arg = |n: usize| args[n].eval(row);
    let truth = |truth: Option<bool>| truth.map_or(Value::Null, Value::Bool);
    Ok(match op {
        Op::And => truth(decide(false, args.iter().map(|arg| arg.eval(row)?.truth()))?),
        Op::Or => truth(decide(true, args.iter().map(|arg| arg.eval(row)?.truth()))?),
        Op::Not => truth(arg(0)?.truth()?.map(|truth| !truth)),
        Op::Case => {
            for pair in args.chunks_exact(2) {
                if pair[0].holds(row)? {
                    return pair[1].eval(row);
                }
            }
            arg(args.len() - 1)?
        }
        Op::Coalesce => {
            let mut values = args.iter().map(|arg| arg.eval(row));
            values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))?
        }
        Op::In => {
            let value = arg(0)?;
            truth(decide(true, args[1..].iter().map(|item| value.equals(&item.eval(row)?)))?)
        }
        Op::IsNull => Value::Bool(arg(0)?.is_null()),
        Op::IsSame => {
            let (left, right) = (arg(0)?, arg(1)?);
            let is_void = |value: &Value<'_>| value.text().trim().is_empty();
            Value::Bool(match (left.is_null(), right.is_null()) {
                (false, false) => left.equals(&right)?.unwrap_or_else(|| is_void(&left) == is_void(&right)),
                (left, right) => left == right,
            })
        }
        Op::Compare(Ordering::Equal, wanted) => truth(arg(0)?.equals(&arg(1)?)?.map(|found| found == *wanted)),
        Op::Compare(order, wanted) => truth(arg(0)?.compare(&arg(1)?)?.map(|found| (found == *order) == *wanted)),
        Op::Math(operator) => calculate(&arg(0)?, *operator, &arg(1)?)?,
        Op::Cast(to) => cast(&arg(0)?, *to)?,
        Op::Try => arg(0).unwrap_or(Value::Null),
        Op::Step(size) => arg(0)?.time()?.map(|time| time.floor(*size)).transpose()?.map_or(Value::Null, Value::Time),
        Op::Member(path) => match arg(0)? {
            Value::Json(json) => Value::of(&inside(&Cell::Json(&json), path)).into_owned(),
            _ => Value::Null,
        },
        Op::Function(function) => function.call(&args.iter().map(|arg| arg.eval(row)).collect::<Result<Vec<_>>>()?)?,
    })
}

/// `decisive` as soon as one of `truths` is; else NULL if one was, and else its opposite.
fn decide(decisive: bool, truths: impl Iterator<Item = Result<Option<bool>>>) -> Result<Option<bool>> {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

fn calculate(left: &Value<'_>, operator: Arithmetic, right: &Value<'_>) -> Result<Owned> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    let shift = |time: &Value<'_>, by: Interval| -> Result<Owned> {
        Ok(time.time()?.map(|time| time.plus(by)).transpose()?.map_or(Value::Null, Value::Time))
    };
    let scale = |interval: Interval, by: &Value<'_>| -> Result<Owned> {
        let Some(by) = by.number()?.map(|by| by.as_f64()) else { return Ok(Value::Null) };
        Ok(Value::Interval(interval.times(if operator == Divide { by.recip() } else { by })?))
    };
    match (left, operator, right) {
        (Value::Null, ..) | (.., Value::Null) => Ok(Value::Null),
        (Value::Interval(left), Add, Value::Interval(right)) => Ok(Value::Interval(left.plus(*right)?)),
        (Value::Interval(left), Subtract, Value::Interval(right)) => Ok(Value::Interval(left.plus(right.negated())?)),
        (time, Add, Value::Interval(by)) => shift(time, *by),
        (Value::Interval(by), Add, time) => shift(time, *by),
        (time, Subtract, Value::Interval(by)) => shift(time, by.negated()),
        (Value::Interval(interval), Multiply | Divide, by) => scale(*interval, by),
        (by, Multiply, Value::Interval(interval)) => scale(*interval, by),
        _ => {
            let numbers = left.number().and_then(|left| Ok(left.zip(right.number()?)));
            if let (Err(_), Subtract) = (&numbers, operator)
                && let (Ok(left), Ok(right)) = (left.time(), right.time())
            {
                let between = left.zip(right).map(|(left, right)| Interval::of_micros(left.micros - right.micros));
                return Ok(between.map_or(Value::Null, Value::Interval));
            }
            let Some((left, right)) = numbers? else { return Ok(Value::Null) };
            let by_zero = || Error::bad_record("division by zero").with_help("divide by NULLIF(x, 0) to get NULL");
            Value::calculated(left.calculate(operator, &right).ok_or_else(by_zero)?)
        }
    }
}

fn cast(value: &Value<'_>, to: Type) -> Result<Owned> {
    let number = || match value {
        Value::Bool(truth) => Ok(Some(Number::Int((*truth).into()))),
        _ => value.number(),
    };
    let cast = match to {
        Type::Bool => value.truth()?.map(Value::Bool),
        Type::Number | Type::Double => number()?.map(Value::Number),
        Type::Decimal { precision, scale } => {
            let Some(number) = number()? else { return Ok(Value::Null) };
            let fitting = number.spelled_decimal().and_then(|it| it.fitted(precision, scale));
            let fitting = fitting.ok_or_else(|| value.is_not(&format!("within DECIMAL({precision},{scale})")))?;
            Some(Value::Number(fitting.into_number()))
        }
        Type::Text { .. } if value.is_null() => None,
        Type::Text { max_chars } => {
            Some(Value::Text(value.text().chars().take(max_chars.unwrap_or(usize::MAX)).collect()))
        }
        Type::Date => {
            value.time()?.map(|time| Value::Time(Time::new(time.micros - time.micros.rem_euclid(DAY), Form::Date)))
        }
        Type::Timestamp => value
            .time()?
            .map(|time| Value::Time(if time.form == Form::Date { Time::new(time.micros, Form::Local) } else { time })),
    };
    Ok(cast.unwrap_or(Value::Null))
}
