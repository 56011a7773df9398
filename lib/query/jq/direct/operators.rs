//! jq's operators on slots. Each takes a short cut for the usual operands, and else asks the operator that jaq uses.

use std::cmp::Ordering;

use jaq_core::ValT as _;
use jaq_core::ops::{Cmp, Math};
use tidepoll_record::{FieldType, json};
use tidepoll_value::{Decimal, TextType, TypedStr};

use super::code::Function;
use super::frame::{Frame, Place, Slot};
use crate::jq::compare::accepts;
use crate::jq::operators::{arithmetic, slice};
use crate::jq::value::Value;

pub fn of_math(operator: Math) -> Function {
    match operator {
        Math::Add => |frame, places| calculate(frame, Math::Add, places),
        Math::Sub => |frame, places| calculate(frame, Math::Sub, places),
        Math::Mul => |frame, places| calculate(frame, Math::Mul, places),
        Math::Div => |frame, places| calculate(frame, Math::Div, places),
        Math::Rem => |frame, places| calculate(frame, Math::Rem, places),
    }
}

pub fn of_comparison(operator: Cmp) -> Function {
    match operator {
        Cmp::Eq => |frame, places| equals(frame, places[0], places[1]).map(Slot::Bool),
        Cmp::Ne => |frame, places| equals(frame, places[0], places[1]).map(|is_equal| Slot::Bool(!is_equal)),
        Cmp::Lt => |frame, places| order(frame, Cmp::Lt, places),
        Cmp::Le => |frame, places| order(frame, Cmp::Le, places),
        Cmp::Gt => |frame, places| order(frame, Cmp::Gt, places),
        Cmp::Ge => |frame, places| order(frame, Cmp::Ge, places),
    }
}

/// Two short numbers, of which one may be untyped text.
#[inline(always)]
fn decimals<'a>(frame: &Frame<'a>, left: Slot<'a>, right: Slot<'a>) -> Option<(Decimal, Decimal)> {
    let is_number = |slot| matches!(slot, Slot::Digits(_) | Slot::Exact(..));
    if !is_number(left) && !is_number(right) {
        return None;
    }
    Some((decimal(frame, left)?, decimal(frame, right)?))
}

#[inline(always)]
fn decimal<'a>(frame: &Frame<'a>, slot: Slot<'a>) -> Option<Decimal> {
    match slot {
        Slot::Exact(digits, scale) => Some(Decimal { digits: digits.into(), scale }),
        Slot::Digits(digits) => Decimal::of_short(digits.as_bytes()),
        _ => Decimal::of_short(frame.text(slot).filter(|text| text.1 == TextType::Untyped)?.0.as_bytes()),
    }
}

#[inline(always)]
fn calculate<'a>(frame: &mut Frame<'a>, operator: Math, places: &[Place; 3]) -> Option<Slot<'a>> {
    let (left, right) = (frame.get(places[0]), frame.get(places[1]));
    if let Some((left, right)) = decimals(frame, left, right)
        && let Some(exact) = left.calculate(arithmetic(operator), right).and_then(Slot::of_decimal)
    {
        return Some(exact);
    }
    if matches!(operator, Math::Add) && frame.text(left).and(frame.text(right)).is_some() {
        return frame.join(&places[..2], TextType::Open);
    }
    let result = operator.run(frame.value(left)?, frame.value(right)?).ok()?;
    Some(frame.keep(result))
}

#[inline(always)]
pub fn equals(frame: &Frame<'_>, left: Place, right: Place) -> Option<bool> {
    let (left, right) = (frame.get(left), frame.get(right));
    if let (Some(left), Some(right)) = (frame.text(left), frame.text(right)) {
        return Some(left.equals(right));
    }
    match (left, right) {
        (Slot::Null, other) | (other, Slot::Null) => Some(matches!(other, Slot::Null)),
        _ => match decimals(frame, left, right).and_then(|(left, right)| left.compare(right)) {
            Some(order) => Some(order == Ordering::Equal),
            None => Some(frame.value(left)? == frame.value(right)?),
        },
    }
}

#[inline(always)]
fn order<'a>(frame: &Frame<'a>, operator: Cmp, places: &[Place; 3]) -> Option<Slot<'a>> {
    let (left, right) = (frame.get(places[0]), frame.get(places[1]));
    let order = match (frame.text(left), frame.text(right)) {
        (Some(left), Some(right)) => left.compare(right).ok()?,
        _ => match decimals(frame, left, right).and_then(|(left, right)| left.compare(right)) {
            Some(order) => Some(order),
            None => return frame.value(left)?.compares(operator, &frame.value(right)?).ok().map(Slot::Bool),
        },
    };
    Some(Slot::Bool(order.is_some_and(|order| accepts(operator, order))))
}

pub fn negate<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    let negated = (-frame.value(frame.get(places[0]))?).ok()?;
    Some(frame.keep(negated))
}

/// The second if the first is true, and else the third.
pub fn choose<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    Some(frame.get(places[if frame.get(places[0]).is_true() { 1 } else { 2 }]))
}

pub fn truth<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    Some(Slot::Bool(frame.get(places[0]).is_true()))
}

/// As `Value::is_present`.
pub fn presence<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    Some(Slot::Bool(!matches!(frame.get(places[0]), Slot::Null | Slot::Bool(false))))
}

/// Passes what can be an `Object::base`.
pub fn object<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    Some(frame.get(places[0])).filter(|slot| matches!(slot, Slot::Json(nested, _) if nested.starts_with('{')))
}

/// As `object`, for an assignment, which takes null for an empty object.
pub fn object_or_null<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match frame.get(places[0]) {
        Slot::Null => Some(Slot::Json("{}", &FieldType::Json)),
        _ => object(frame, places),
    }
}

pub fn index<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    let (whole, key) = (frame.get(places[0]), frame.get(places[1]));
    let (cell, own) = match (whole, key) {
        (Slot::Null, _) => return Some(Slot::Null),
        (Slot::Json(nested, own), Slot::Text(name, _)) => {
            let found = json::each_member(nested)?.filter(|(known, _)| known == name).last();
            (found.map(|(_, cell)| cell), own.field(name))
        }
        // The items of these have the type of the whole.
        (Slot::Json(nested, own @ (FieldType::Json | FieldType::Untyped)), Slot::Exact(at @ 0.., 0)) => {
            (json::each_item(nested)?.nth(at as usize), own)
        }
        _ => {
            let found = frame.value(whole)?.index(&frame.value(key)?).ok()?;
            return Some(frame.keep(found));
        }
    };
    Some(cell.map_or(Slot::Null, |cell| frame.slot_of_cell(cell, own)))
}

pub fn range<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    let whole = frame.get(places[0]);
    let (from, to): (Value, Value) = (frame.value(frame.get(places[1]))?, frame.value(frame.get(places[2]))?);
    if let Some(TypedStr(text, _)) = frame.text(whole)
        && text.is_ascii()
    {
        return Frame::part(whole, slice(Some(&from)..Some(&to), text.len()).ok()?);
    }
    let part = frame.value(whole)?.range(Some(&from)..Some(&to)).ok()?;
    Some(frame.keep(part))
}
