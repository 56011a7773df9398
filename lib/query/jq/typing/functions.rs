//! What jq's operators and functions make of shapes.

use jaq_core::ops::Math;
use tidepoll_record::{DataType, FieldType};

use super::shape::Shape;
use crate::jq::operators::arithmetic;
use crate::jq::value::Value;

const GIVE_TEXT: &[&str] = &[
    "ascii_downcase",
    "ascii_upcase",
    "downcase",
    "upcase",
    "trim",
    "ltrim",
    "rtrim",
    "ltrimstr",
    "rtrimstr",
    "trimstr",
    "sub",
    "gsub",
];
const GIVE_STRING: &[&str] = &[
    "tostring",
    "tojson",
    "type",
    "join",
    "implode",
    "todate",
    "todateiso8601",
    "strftime",
    "strflocaltime",
    "lpad",
    "rpad",
    "sha256",
    "hmac_sha256",
    "uuid",
];
const GIVE_TRUTH: &[&str] = &[
    "not",
    "has",
    "in",
    "IN",
    "contains",
    "inside",
    "test",
    "startswith",
    "endswith",
    "any",
    "all",
    "isempty",
    "isnan",
    "toboolean",
];
const GIVE_NUMBER: &[&str] = &["fromdate", "fromdateiso8601", "floor", "ceil", "round"];
const GIVE_FRACTION: &[&str] = &["now", "sqrt", "pow", "log", "log2", "log10", "exp"];
const KEEP_LIST: &[&str] = &["sort", "sort_by", "unique", "unique_by", "reverse"];
const PICK_ITEM: &[&str] = &["min", "max", "min_by", "max_by"];

/// What the function `name` gives, if its arguments have no part in the type.
pub fn result(name: &str, arguments: usize, input: &Shape) -> Option<Shape> {
    let is_among = |names: &[&str]| names.contains(&name);
    let own = input.to_type();
    let is_number = own.data().is_some_and(|data| DataType::Decimal(None).holds(data));
    Some(match name {
        // These leave alone what is not text.
        "ltrimstr" | "rtrimstr" | "trimstr" if !is_text(&own) => own.rearranged().into(),
        _ if is_among(GIVE_TEXT) => own.made_text().into(),
        _ if is_among(GIVE_STRING) || name.starts_with('@') => DataType::TEXT.into(),
        _ if is_among(GIVE_TRUTH) => DataType::Bool.into(),
        "tonumber" if is_number || own == FieldType::Fraction => own.into(),
        "length" if is_text(&own) || matches!(input, Shape::List(_) | Shape::Object(_)) => DataType::BIGINT.into(),
        "tonumber" | "length" | "fromjson" => FieldType::Json.into(),
        _ if is_among(GIVE_NUMBER) => FieldType::Json.into(),
        _ if is_among(GIVE_FRACTION) => FieldType::Fraction.into(),
        "split" => Shape::list(own.made_text().into()),
        _ if is_among(KEEP_LIST) && matches!(input, Shape::List(_)) => input.clone(),
        _ if is_among(PICK_ITEM) || (arguments == 0 && is_among(&["first", "last"])) => input.item().or(&Shape::NULL),
        "group_by" => Shape::list(Shape::list(input.item())),
        _ => return None,
    })
}

fn is_text(own: &FieldType) -> bool {
    own.data().is_some_and(DataType::is_spelled_as_text)
}

/// `None` if it cannot be told.
pub fn calculate(left: &Shape, operator: Math, right: &Shape) -> Option<Shape> {
    let (own, theirs) = (left.to_type(), right.to_type());
    Some(match (left, operator, right) {
        (Shape::Nothing, ..) | (.., Shape::Nothing) => Shape::Nothing,
        (Shape::Constant(Value::Null), Math::Add, only) | (only, Math::Add, Shape::Constant(Value::Null)) => {
            only.clone()
        }
        (Shape::Constant(left @ Value::Text(_)), Math::Add, Shape::Constant(right @ Value::Text(_))) => {
            Shape::Constant((left.clone() + right.clone()).ok()?)
        }
        (Shape::Object(_), Math::Add, _) | (_, Math::Add, Shape::Object(_)) => {
            let mut members = left.members();
            members.merge(&right.members());
            members.into()
        }
        (Shape::Object(_), Math::Mul, Shape::Object(later)) => {
            // Only members that are objects on both sides are merged in depth.
            let is_flat = |shape: &Shape| matches!(shape, Shape::Constant(_)) || is_text(&shape.to_type());
            let mut members = left.members();
            let is_new = |name| members.find(name).is_none();
            let is_like_sum = later.known.iter().all(|it| is_new(&it.name) || is_flat(&it.shape));
            (is_like_sum && later.others.is_none()).then(|| members.merge(later))?;
            members.into()
        }
        (Shape::List(left), Math::Add, Shape::List(right)) => Shape::list(left.or(right)),
        (Shape::Constant(Value::Text(_)), Math::Add, other) | (other, Math::Add, Shape::Constant(Value::Text(_))) => {
            other.to_type().made_text().into()
        }
        (_, Math::Add, _) if is_text(&own) && is_text(&theirs) => DataType::TEXT.into(),
        _ if own.is_number() || theirs.is_number() => own.calculated(arithmetic(operator), &theirs).into(),
        _ => return None,
    })
}
