//! Compiles `JOIN … ON`: finds the keys and the bound in time among its conditions, and lays out the slots of a pair.

use std::cmp::Ordering;

use sqlparser::ast::{self, JoinConstraint, JoinOperator};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::Arithmetic;

use super::relation::{Pair, Relation};
use crate::sql::eval::expr::{Expr, Op, Type};
use crate::sql::eval::row::Row;
use crate::sql::eval::value::Value;
use crate::sql::join::{Join, LEFT, RIGHT, Side};
use crate::sql::plan::Plan;

/// Gives the condition, and whether it is a `LEFT JOIN`.
pub fn condition(operator: &JoinOperator) -> Result<(&ast::Expr, bool)> {
    let (constraint, keeps_unmatched) = match operator {
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (constraint, false),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (constraint, true),
        _ => {
            return Err(Error::invalid("only JOIN and LEFT JOIN are supported")
                .with_help("for a RIGHT JOIN, swap the sides: either source may stand first"));
        }
    };
    match constraint {
        JoinConstraint::On(condition) => Ok((condition, keeps_unmatched)),
        _ => Err(Error::invalid("a join needs ON, with equal keys and a bound in time")),
    }
}

pub fn relation(sides: [Relation; 2], keeps_unmatched: bool) -> Result<Relation> {
    if sides.iter().any(|side| side.plan.operator.is_some() || side.window.is_some() || side.pair.is_some()) {
        return Err(Pair::with_window());
    }
    if sides[LEFT].is_input == sides[RIGHT].is_input {
        return Err(Error::invalid("one side of a join is `input`, and the other the transform's own source")
            .with_help("to join a feed with itself, name it again under [transform.sources.NAME]"));
    }
    if sides[LEFT].alias.is_none() || sides[RIGHT].alias.is_none() || sides[RIGHT].is_called(sides[LEFT].name()) {
        return Err(Error::invalid("each side of a join needs a name of its own").with_help("give it one with AS"));
    }
    let join = Join {
        sides: Default::default(),
        keys: 0,
        bound: i64::MIN..=i64::MAX,
        conditions: Vec::new(),
        keeps_unmatched,
        plan: Plan::default(),
        normal_form: String::new(),
    };
    Ok(Relation::of_pair(Pair { sides, kept: Vec::new(), is_selected: false, join }))
}

/// Takes in the compiled condition of `ON`.
pub fn restrict(pair: &mut Pair, condition: Expr) -> Result<()> {
    add_condition(pair, condition);
    let (left, right, bound) = (pair.sides[LEFT].name(), pair.sides[RIGHT].name(), &pair.join.bound);
    if pair.join.keys == 0 {
        return Err(Error::invalid("a join needs equal keys")
            .with_help(format!("add a condition such as {right}.id = {left}.id to ON, with AND")));
    }
    if *bound.start() == i64::MIN || *bound.end() == i64::MAX {
        let help = format!(
            "add {right}.ROWTIME BETWEEN {left}.ROWTIME AND {left}.ROWTIME + INTERVAL '1' HOUR to ON, in days or less; to add \
             fields from a table or a file, use a `lookup` transform"
        );
        return Err(Error::invalid("a join needs a bound in time, at both ends").with_help(help));
    }
    if bound.is_empty() {
        return Err(Error::invalid("the bound in time ends before it starts, so no rows could match"));
    }
    Ok(())
}

fn add_condition(pair: &mut Pair, mut condition: Expr) {
    match &mut condition {
        Expr::Call(Op::And, parts) => return parts.drain(..).for_each(|part| add_condition(pair, part)),
        Expr::Call(Op::Compare(order, holds), args) => {
            if let Some((from, to)) = bound(pair, (*order, *holds), args) {
                pair.join.bound = from.max(*pair.join.bound.start())..=to.min(*pair.join.bound.end());
                return;
            }
            if let (Ordering::Equal, true, Some(one), Some(other)) =
                (*order, *holds, only_side(pair, &args[0]), only_side(pair, &args[1]))
                && one != other
            {
                for (side, mut key) in [one, other].into_iter().zip(args.drain(..)) {
                    of_record(&mut key, pair);
                    pair.join.sides[side].values.push(key);
                }
                pair.join.keys += 1;
                return;
            }
        }
        _ => {}
    }
    // A row that can match nothing need not be stored, unless it comes out all the same.
    match only_side(pair, &condition).filter(|side| *side == RIGHT || !pair.join.keeps_unmatched) {
        Some(side) => {
            of_record(&mut condition, pair);
            pair.sides[side].restrict(condition);
        }
        None => pair.join.conditions.push(condition),
    }
}

fn only_side(pair: &Pair, expr: &Expr) -> Option<usize> {
    let reads = |side| expr.any(&|part| matches!(part, Expr::Slot(slot) if pair.kept[*slot].0 == side));
    (reads(LEFT) != reads(RIGHT)).then(|| if reads(LEFT) { LEFT } else { RIGHT })
}

fn each_slot(expr: &mut Expr, replace: &mut impl FnMut(usize) -> Expr) {
    match expr {
        Expr::Slot(slot) => *expr = replace(*slot),
        Expr::Call(_, args) => args.iter_mut().for_each(|arg| each_slot(arg, replace)),
        _ => {}
    }
}

/// Makes an expression over the slots of one side read that side's record.
fn of_record(expr: &mut Expr, pair: &Pair) {
    each_slot(expr, &mut |slot| pair.kept[slot].1.clone());
}

/// So many times the event time of each side, plus a length of time.
#[derive(Clone, Copy, Default)]
struct TimeSum {
    times: [i64; 2],
    micros: i64,
}

impl TimeSum {
    /// `side` is given for an expression over that side's record.
    fn of(pair: &Pair, expr: &Expr, side: Option<usize>) -> Option<Self> {
        let event_time = |side: usize| Self { times: [(side == LEFT).into(), (side == RIGHT).into()], micros: 0 };
        match expr {
            Expr::Slot(slot) => Self::of(pair, &pair.kept[*slot].1, Some(pair.kept[*slot].0)),
            Expr::RowTime => side.map(event_time),
            Expr::Field(field) => {
                side.filter(|side| pair.sides[*side].plan.fields.event_time == Some(*field)).map(event_time)
            }
            _ if !expr.has_slot() && !expr.reads_record() => match expr.eval(&Row::default()) {
                Ok(Value::Interval(by)) if by.months == 0 => Some(Self { micros: by.micros, ..Self::default() }),
                _ => None,
            },
            Expr::Call(Op::Cast(Type::Timestamp), args) => Self::of(pair, &args[0], side),
            Expr::Call(Op::Math(operator @ (Arithmetic::Add | Arithmetic::Subtract)), args) => {
                let sign = if *operator == Arithmetic::Add { 1 } else { -1 };
                Self::of(pair, &args[0], side)?.plus(Self::of(pair, &args[1], side)?, sign)
            }
            _ => None,
        }
    }

    /// `None` for a length that a time could not be moved by without an overflow.
    fn plus(self, other: Self, sign: i64) -> Option<Self> {
        let times = [LEFT, RIGHT].map(|side| self.times[side] + sign * other.times[side]);
        let micros = self.micros + sign * other.micros;
        (micros.abs() <= i64::MAX / 8).then_some(Self { times, micros })
    }
}

/// The least and the most that a comparison lets the right time be ahead of the left, if that is all it says.
fn bound(pair: &Pair, comparison: (Ordering, bool), args: &[Expr]) -> Option<(i64, i64)> {
    let difference = TimeSum::of(pair, &args[0], None)?.plus(TimeSum::of(pair, &args[1], None)?, -1)?;
    let (least, most) = match comparison {
        (Ordering::Less, true) => (None, Some(-1)),
        (Ordering::Less, false) => (Some(0), None),
        (Ordering::Greater, true) => (Some(1), None),
        (Ordering::Greater, false) => (None, Some(0)),
        (Ordering::Equal, true) => (Some(0), Some(0)),
        (Ordering::Equal, false) => return None,
    };
    let [from, to] = match difference.times {
        [-1, 1] => [least, most].map(|edge| edge.map(|edge: i64| edge - difference.micros)),
        [1, -1] => [most, least].map(|edge| edge.map(|edge: i64| difference.micros - edge)),
        _ => return None,
    };
    Some((from.unwrap_or(i64::MIN), to.unwrap_or(i64::MAX)))
}

/// Has each side keep its keys, and the values that are still read of a pair. `plan` is that of the whole query.
pub fn finish(Pair { sides, kept, mut join, .. }: Pair, mut plan: Plan, normal_form: String) -> Join {
    let mut values = join.sides.map(|side| side.values);
    let columns = plan.columns.iter_mut().map(|column| &mut column.value);
    let mut exprs: Vec<&mut Expr> = columns.chain(&mut plan.filter).chain(&mut join.conditions).collect();
    let mut places = vec![0; kept.len()];
    for (slot, (side, value)) in kept.iter().enumerate() {
        if exprs.iter().any(|expr| expr.any(&|part| *part == Expr::Slot(slot))) {
            let own = &mut values[*side];
            places[slot] = own.iter().position(|known| known == value).unwrap_or(own.len());
            own.extend((places[slot] == own.len()).then(|| value.clone()));
        }
    }
    let starts = [0, values[LEFT].len()];
    for expr in &mut exprs {
        each_slot(expr, &mut |slot| Expr::Slot(starts[kept[slot].0] + places[slot]));
    }
    let mut values = values.into_iter();
    let sides =
        sides.map(|side| Side { is_input: side.is_input, plan: side.plan, values: values.next().unwrap_or_default() });
    Join { sides, plan, normal_form, ..join }
}
