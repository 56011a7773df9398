//! How jq compares values. Text goes by what it stands for, so a CSV file's "9" is less than 10.
//!
//! There are three relations: `==`, the order of sorts, and `<`, which alone can fail.

use std::cell::Cell;
use std::cmp::Ordering;

use jaq_core::ops::Cmp;
use tidepoll_value::{Number, Text, TextType, ValueError, read};

use super::budget;
use super::value::Value;

thread_local! {
    /// Whether a literal is read as the number or truth that it is compared with. For plain JSON it is not, as in jq.
    pub static READS_LITERALS: Cell<bool> = const { Cell::new(false) };
    /// A string never equals a number, and `==` cannot fail. So it leaves this note for a warning.
    pub static EQUATED_STRING_WITH_NUMBER: Cell<bool> = const { Cell::new(false) };
}

impl Value {
    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(value) => 1 + u8::from(*value),
            Self::Number(_) => 3,
            Self::Text(_) => 4,
            Self::Array(_) => 5,
            Self::Object(_) => 6,
        }
    }

    /// What `self OPERATOR other` gives.
    #[inline]
    pub(super) fn compares(&self, operator: Cmp, other: &Self) -> Result<bool, ValueError> {
        match operator {
            Cmp::Eq => Ok(self == other),
            Cmp::Ne => Ok(self != other),
            _ => Ok(self.compare(other)?.is_some_and(|order| accepts(operator, order))),
        }
    }

    /// `None` if it is neither less, equal nor greater.
    fn compare(&self, other: &Self) -> Result<Option<Ordering>, ValueError> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => left.typed().compare(right.typed()),
            (Self::Text(text), Self::Number(number)) => text.typed().compare_with_number(number),
            (Self::Number(_), Self::Text(_)) => Ok(other.compare(self)?.map(Ordering::reverse)),
            (Self::Bool(_), _) | (_, Self::Bool(_)) if let Some((left, right)) = self.truth().zip(other.truth()) => {
                Ok(Some(left.cmp(&right)))
            }
            (Self::Array(left), Self::Array(right)) => {
                budget::step();
                let mut orders = left.iter().zip(right.iter()).map(|(left, right)| left.compare(right));
                let by_length = || Ok(Some(left.len().cmp(&right.len())));
                orders.find(|order| *order != Ok(Some(Ordering::Equal))).unwrap_or_else(by_length)
            }
            _ => Ok(Some(self.cmp(other))),
        }
    }

    pub(super) fn is_empty_cell(&self) -> bool {
        matches!(self, Self::Text(text) if text.typed().is_empty_cell())
    }
}

/// Whether `operator` is true of two values that are in this `order`.
#[inline]
pub fn accepts(operator: Cmp, order: Ordering) -> bool {
    operator.run(&order, &Ordering::Equal)
}

/// Has the literals among `items` read as the type of the first text that has one, for a sort.
pub fn with_literals_typed(items: &[Value]) -> Value {
    let type_of = |item: &Value| if let Value::Text(text) = item { Some(text.text_type()) } else { None };
    let shared = items.iter().filter_map(type_of).find(|found| *found != TextType::Open).unwrap_or(TextType::Open);
    let typed = |item: &Value| match item {
        Value::Text(text) if text.text_type() == TextType::Open => Value::Text(text.clone().with_type(shared)),
        other => other.clone(),
    };
    items.iter().map(typed).collect()
}

fn is_read_literal(text: &Text) -> bool {
    text.text_type() == TextType::Open && READS_LITERALS.get()
}

fn truth_of(text: &Text) -> Option<bool> {
    match text.text_type() {
        TextType::Untyped | TextType::Truth => read::boolean(read::unwrapped(text.as_str())).ok(),
        _ => text.as_str().parse().ok().filter(|_| is_read_literal(text)),
    }
}

fn spells(text: &Text, number: &Number) -> bool {
    let is_it = |own: Option<Number>| own.is_some_and(|own| own.compare(number).is_eq());
    if !matches!(text.text_type(), TextType::Open | TextType::String) {
        return is_it(text.typed().number());
    }
    let is_spelled = is_it(Number::parse(text.as_str()));
    if is_spelled && !is_read_literal(text) {
        EQUATED_STRING_WITH_NUMBER.set(true);
        return false;
    }
    is_spelled
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        budget::step();
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => left.typed().equals(right.typed()),
            (Self::Text(text), Self::Number(number)) | (Self::Number(number), Self::Text(text)) => {
                spells(text, number) || number.truth().is_some_and(|truth| truth_of(text) == Some(truth))
            }
            (Self::Number(number), Self::Bool(truth)) | (Self::Bool(truth), Self::Number(number)) => {
                number.truth() == Some(*truth)
            }
            (Self::Text(text), Self::Bool(truth)) | (Self::Bool(truth), Self::Text(text)) => {
                truth_of(text) == Some(*truth)
            }
            (Self::Array(left), Self::Array(right)) => **left == **right,
            (Self::Object(left), Self::Object(right)) => left.len() == right.len() && sorted(left) == sorted(right),
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

/// The order of sorts.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        budget::step();
        match (self, other) {
            (Self::Number(Number::Int(left)), Self::Number(Number::Int(right))) => left.cmp(right),
            (Self::Number(left), Self::Number(right)) => left.compare(right),
            (Self::Text(left), Self::Text(right)) => left.typed().order(right.typed()),
            (Self::Text(text), Self::Number(number)) => text.typed().order_with_number(number),
            (Self::Number(number), Self::Text(text)) => text.typed().order_with_number(number).reverse(),
            (Self::Array(left), Self::Array(right)) => left.cmp(right),
            (Self::Object(left), Self::Object(right)) => sorted(left).cmp(&sorted(right)),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn sorted(members: &[(Text, Value)]) -> (Vec<&Text>, Vec<&Value>) {
    let mut members: Vec<_> = members.iter().map(|(name, value)| (name, value)).collect();
    members.sort_unstable_by_key(|(name, _)| *name);
    members.into_iter().unzip()
}
