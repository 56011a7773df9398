//! What jq's operators and paths do to a `Value`.

use std::mem;
use std::ops::{Add, Div, Mul, Neg, Range, Rem, Sub};
use std::rc::Rc;

use jaq_core::ops::Math;
use jaq_core::path::Opt;
use jaq_core::{Exn, ValX, val};
use tidepoll_value::{Arithmetic, Number, Text, TextType};

use super::budget;
use super::value::{Value, get, set};

pub type Failure = jaq_core::Error<Value>;
pub type Outcome<T = Value> = Result<T, Failure>;

const MAX_REPEATED_BYTES: usize = 1 << 27;

#[inline]
pub fn arithmetic(operator: Math) -> Arithmetic {
    match operator {
        Math::Add => Arithmetic::Add,
        Math::Sub => Arithmetic::Subtract,
        Math::Mul => Arithmetic::Multiply,
        Math::Div => Arithmetic::Divide,
        Math::Rem => Arithmetic::Remainder,
    }
}

fn is_untyped(text: &Text) -> bool {
    text.text_type() == TextType::Untyped
}

/// A part of untyped text is untyped too.
pub fn part_of(whole: &Text, part: &str) -> Value {
    Value::Text(Text::of(part, if is_untyped(whole) { TextType::Untyped } else { TextType::Open }))
}

fn calculate(left: Value, operator: Math, right: Value) -> Outcome {
    let number = |text: &Text| Number::parse(text.as_str()).filter(|_| is_untyped(text)).map(Value::Number);
    match (&left, &right) {
        (Value::Number(one), Value::Number(other)) => one
            .calculate(arithmetic(operator), other)
            .map(Value::Number)
            .ok_or_else(|| Failure::str(format_args!("cannot divide {left} by zero"))),
        (Value::Text(text), Value::Number(_)) if let Some(left) = number(text) => calculate(left, operator, right),
        (Value::Number(_), Value::Text(text)) if let Some(right) = number(text) => calculate(left, operator, right),
        (Value::Text(text), _) | (_, Value::Text(text)) if Number::parse(text.as_str()).is_some() => {
            let cause = Failure::math(left, operator, right);
            Err(Failure::str(format_args!("{cause}: text is not a number until `tonumber` or a `cast`")))
        }
        _ => Err(Failure::math(left, operator, right)),
    }
}

impl Add for Value {
    type Output = Outcome;

    fn add(self, other: Self) -> Outcome {
        match (self, other) {
            (Self::Null, value) | (value, Self::Null) => Ok(value),
            (Self::Text(left), Self::Text(right)) => Ok([left.as_str(), right.as_str()].concat().into()),
            (Self::Array(mut left), Self::Array(right)) => {
                Rc::make_mut(&mut left).extend(right.iter().cloned());
                Ok(Self::Array(left))
            }
            (Self::Object(mut left), Self::Object(right)) => {
                // A search for each name would take quadratic time.
                if right.len() > 32 {
                    return Ok(Self::object(left.iter().chain(right.iter()).cloned()));
                }
                let members = Rc::make_mut(&mut left);
                right.iter().cloned().for_each(|(name, value)| set(members, name, value));
                Ok(Self::Object(left))
            }
            (left, right) => calculate(left, Math::Add, right),
        }
    }
}

impl Sub for Value {
    type Output = Outcome;

    fn sub(self, other: Self) -> Outcome {
        match (self, other) {
            (Self::Array(left), Self::Array(right)) => {
                Ok(left.iter().filter(|item| !right.contains(item)).cloned().collect())
            }
            (left, right) => calculate(left, Math::Sub, right),
        }
    }
}

impl Mul for Value {
    type Output = Outcome;

    fn mul(self, other: Self) -> Outcome {
        match (self, other) {
            (Self::Text(text), Self::Number(Number::Int(count)))
            | (Self::Number(Number::Int(count)), Self::Text(text)) => {
                // `"0" * 3` pads, but `.quantity * 3` must never give "121212".
                if is_untyped(&text) || (text.bytes() != b"0" && Number::parse(text.as_str()).is_some()) {
                    return calculate(Self::Text(text), Math::Mul, count.into());
                }
                match usize::try_from(count) {
                    Ok(count) if count.saturating_mul(text.bytes().len()) > MAX_REPEATED_BYTES => {
                        Err(Failure::str("the repeated text would be too long"))
                    }
                    Ok(count) => Ok(text.as_str().repeat(count).into()),
                    Err(_) => Ok(Self::Null),
                }
            }
            (Self::Object(mut left), Self::Object(right)) => {
                let members = Rc::make_mut(&mut left);
                for (name, value) in right.iter().cloned() {
                    let merged = match (get(members, &name), value) {
                        (Some(old @ Self::Object(_)), new @ Self::Object(_)) => (old.clone() * new)?,
                        (_, new) => new,
                    };
                    set(members, name, merged);
                }
                Ok(Self::Object(left))
            }
            (left, right) => calculate(left, Math::Mul, right),
        }
    }
}

/// `.total / .count` of two cells must never split the one at the other.
fn is_divisor(separator: &Text, text: &Text) -> bool {
    let number = if separator.as_str().is_empty() { text } else { separator };
    is_untyped(separator) && Number::parse(number.as_str()).is_some()
}

impl Div for Value {
    type Output = Outcome;

    fn div(self, other: Self) -> Outcome {
        match (self, other) {
            (Self::Text(text), Self::Text(separator)) if !is_divisor(&separator, &text) => {
                let (whole, text, separator) = (&text, text.as_str(), separator.as_str());
                let keeps_empty = !text.is_empty() && !separator.is_empty();
                Ok(text
                    .split(separator)
                    .filter(|part| keeps_empty || !part.is_empty())
                    .map(|part| part_of(whole, part))
                    .collect())
            }
            (left, right) => calculate(left, Math::Div, right),
        }
    }
}

impl Rem for Value {
    type Output = Outcome;

    fn rem(self, other: Self) -> Outcome {
        calculate(self, Math::Rem, other)
    }
}

impl Neg for Value {
    type Output = Outcome;

    fn neg(self) -> Outcome {
        match self {
            Self::Number(number) => Ok(Self::Number(number.negated())),
            other => Err(Failure::typ(other, "number")),
        }
    }
}

/// The position that `index` means among `len` items, counted from the end if it is negative.
pub fn position(index: &Number, len: usize) -> Option<usize> {
    let index = index.as_f64().floor() as isize;
    if index < 0 { len.checked_sub(index.unsigned_abs()) } else { Some(index.unsigned_abs()) }
}

pub fn slice(range: val::Range<&Value>, len: usize) -> Outcome<Range<usize>> {
    let bound = |bound: Option<&Value>, default: usize| match bound {
        None | Some(Value::Null) => Ok(default),
        Some(Value::Number(index)) => Ok(position(index, len).unwrap_or(0).min(len)),
        Some(other) => Err(Failure::typ(other.clone(), "integer")),
    };
    let start = bound(range.start, 0)?;
    let end = match range.end {
        Some(Value::Number(end)) if !end.is_integer() => bound(Some(&end.as_f64().ceil().into()), len)?,
        end => bound(end, len)?,
    };
    Ok(start..end.max(start))
}

/// A slice in a path is `{"start": …, "end": …}`.
pub fn bounds(members: &[(Text, Value)]) -> val::Range<&Value> {
    get(members, &Text::new("start"))..get(members, &Text::new("end"))
}

fn not_iterable(value: Value) -> Failure {
    Failure::typ(value, "an array or object")
}

impl jaq_core::ValT for Value {
    fn from_num(text: &str) -> Outcome {
        Number::parse(text).map(Self::Number).ok_or_else(|| Failure::typ(Self::text(text), "number"))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Outcome {
        let named = |(name, value)| match name {
            Self::Text(name) => Ok((name, value)),
            other => Err(Failure::typ(other, "the name of a field")),
        };
        Ok(Self::object(members.into_iter().map(named).collect::<Outcome<Vec<_>>>()?))
    }

    fn key_values(self) -> Box<dyn Iterator<Item = Outcome<(Self, Self)>>> {
        budget::step();
        match self {
            Self::Array(items) => Box::new((0_usize..).map(Self::from).zip(Rc::unwrap_or_clone(items)).map(Ok)),
            Self::Object(members) => {
                Box::new(Rc::unwrap_or_clone(members).into_iter().map(|(name, value)| Ok((Self::Text(name), value))))
            }
            other => Box::new([Err(not_iterable(other))].into_iter()),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = Outcome>> {
        Box::new(self.key_values().map(|member| member.map(|(_, value)| value)))
    }

    fn index(self, index: &Self) -> Outcome {
        match (&self, index) {
            (Self::Object(members), Self::Text(name)) => Ok(get(members, name).cloned().unwrap_or_default()),
            (Self::Array(items), Self::Number(index)) => {
                Ok(position(index, items.len()).and_then(|at| items.get(at)).cloned().unwrap_or_default())
            }
            (Self::Array(_) | Self::Text(_), Self::Object(range)) => self.range(bounds(range)),
            (Self::Null, _) => Ok(Self::Null),
            _ => Err(Failure::index(self, index.clone())),
        }
    }

    fn range(self, range: val::Range<&Self>) -> Outcome {
        match self {
            Self::Null => Ok(Self::Null),
            Self::Array(items) => Ok(items[slice(range, items.len())?].iter().cloned().collect()),
            Self::Text(text) => {
                let range = slice(range, text.as_str().chars().count())?;
                Ok(part_of(&text, &text.as_str().chars().take(range.end).skip(range.start).collect::<String>()))
            }
            other => Err(Failure::typ(other, "an array or string")),
        }
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match self {
            Self::Array(items) => Rc::unwrap_or_clone(items).into_iter().flat_map(update).collect(),
            Self::Object(members) => {
                let updated = Rc::unwrap_or_clone(members)
                    .into_iter()
                    .filter_map(|(name, value)| Some(update(value).next()?.map(|value| (name, value))));
                Ok(Self::Object(Rc::new(updated.collect::<Result<_, _>>()?)))
            }
            other => opt.fail(other, |value| Exn::from(not_iterable(value))),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        const MAX_GAP: usize = 1 << 20;
        match (self, index) {
            (Self::Null, Self::Text(_)) => Self::object([]).map_index(index, opt, update),
            (Self::Null, Self::Number(_)) => Self::Array(Rc::default()).map_index(index, opt, update),
            (Self::Object(mut shared), Self::Text(name)) => {
                let members = Rc::make_mut(&mut shared);
                let at = members.iter().position(|(known, _)| known == name);
                let old = at.map(|at| mem::take(&mut members[at].1)).unwrap_or_default();
                match (at, update(old).next().transpose()?) {
                    (Some(at), Some(new)) => members[at].1 = new,
                    (Some(at), None) => drop(members.remove(at)),
                    (None, new) => members.extend(new.map(|new| (name.clone(), new))),
                }
                Ok(Self::Object(shared))
            }
            (Self::Array(mut shared), Self::Number(number)) => {
                let Some(at) = position(number, shared.len()).filter(|at| *at < shared.len() + MAX_GAP) else {
                    let failure = Failure::str(format_args!("the index {index} is out of bounds"));
                    return opt.fail(Self::Array(shared), |_| failure.into());
                };
                let items = Rc::make_mut(&mut shared);
                match update(items.get_mut(at).map(mem::take).unwrap_or_default()).next().transpose()? {
                    Some(new) => {
                        items.resize(items.len().max(at + 1), Self::Null);
                        items[at] = new;
                    }
                    None if at < items.len() => drop(items.remove(at)),
                    None => {}
                }
                Ok(Self::Array(shared))
            }
            (array @ Self::Array(_), Self::Object(range)) => array.map_range(bounds(range), opt, update),
            (other, _) => opt.fail(other, |value| Failure::index(value, index.clone()).into()),
        }
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: val::Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let Self::Array(mut items) = self else { return opt.fail(self, |value| Failure::typ(value, "array").into()) };
        let range = slice(range, items.len())?;
        let new = match update(items[range.clone()].iter().cloned().collect()).next().transpose()? {
            Some(Self::Array(new)) => Rc::unwrap_or_clone(new),
            Some(other) => return Err(Failure::typ(other, "array").into()),
            None => Vec::new(),
        };
        Rc::make_mut(&mut items).splice(range, new);
        Ok(Self::Array(items))
    }

    /// Only `//` gives this anything but a boolean: see `program::call_for_conditions`.
    fn as_bool(&self) -> bool {
        self.is_present()
    }

    fn into_string(self) -> Self {
        Self::Text(match self {
            Self::Text(text) => text.with_type(TextType::String),
            other => Text::of(&other.to_string(), TextType::String),
        })
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        let Self::Array(items) = self else { return Err(self) };
        Ok(Rc::unwrap_or_clone(items).into_iter().collect())
    }

    fn is_int(&self) -> bool {
        matches!(self, Self::Number(number) if number.is_integer())
    }

    fn as_isize(&self) -> Option<isize> {
        if let Self::Number(number) = self { number.as_isize() } else { None }
    }

    fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.as_f64()) } else { None }
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Text(text) = self { Some(text.bytes()) } else { None }
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        let part = String::from_utf8_lossy(part);
        if let Self::Text(whole) = self { part_of(whole, &part) } else { Self::text(&part) }
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::text(&String::from_utf8_lossy(bytes.as_ref()))
    }
}
