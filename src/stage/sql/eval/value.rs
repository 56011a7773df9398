//! A value of a query. Text is read as a number, a time or a truth wherever one is needed; empty text is then NULL.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io::Write;

use serde::{Deserialize, Serialize};

use super::time::{Interval, Time};
use crate::error::{Error, Result};
use crate::jq::{Fixed, Number};
use crate::record::{Cell, json};
use crate::stage::fields::cast::Cast;

/// Stored without names, so a variant may only be added at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(#[serde(with = "stored_number")] Number),
    Text(Cow<'a, str>),
    /// An array or an object.
    Json(Cow<'a, str>),
    Time(Time),
    Interval(Interval),
}

pub type Owned = Value<'static>;

mod stored_number {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::jq::Number;

    pub fn serialize<S: Serializer>(number: &Number, out: S) -> Result<S::Ok, S::Error> {
        (matches!(number, Number::Float(_)), number.to_string()).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Number, D::Error> {
        let (is_float, text) = <(bool, String)>::deserialize(input)?;
        let number = Number::from_json(&text);
        Ok(if is_float { Number::Float(number.as_f64()) } else { number })
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub fn of(cell: &'a Cell<'_>) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Bool(truth) => Self::Bool(*truth),
            Cell::Number(digits) => Self::Number(Number::from_json(digits)),
            Cell::Text(text) => Self::Text(Cow::Borrowed(text)),
            Cell::Json(json) => Self::Json(Cow::Borrowed(json)),
        }
    }

    pub fn int(int: i64) -> Self {
        Self::Number(Fixed { digits: int.into(), scale: 0 }.into_number())
    }

    /// The result of a calculation, which JSON must be able to hold.
    pub fn calculated(number: Number) -> Result<Self> {
        match number {
            Number::Float(float) if !float.is_finite() => Err(Error::bad_record("a result is not a finite number")),
            number => Ok(Self::Number(number)),
        }
    }

    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Json(json) => Value::Json(Cow::Borrowed(json)),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn into_owned(self) -> Owned {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Number(number) => Value::Number(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(json) => Value::Json(json.into_owned().into()),
            Self::Time(time) => Value::Time(time),
            Self::Interval(interval) => Value::Interval(interval),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) | Self::Json(text) => text.len() + 16,
                _ => 0,
            }
    }

    /// Empty for NULL.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) | Self::Json(text) => Cow::Borrowed(text),
            Self::Time(time) => time.to_string().into(),
            Self::Interval(interval) => interval.to_string().into(),
        }
    }

    #[cold]
    pub fn is_not(&self, wanted: &str) -> Error {
        let text = self.text();
        Error::bad_record(format!("{:?} is not {wanted}", &text[..text.floor_char_boundary(60)]))
    }

    #[inline]
    pub fn number(&self) -> Result<Option<Number>> {
        match self {
            Self::Null => Ok(None),
            Self::Number(number) => Ok(Some(number.clone())),
            Self::Text(text) => match Number::parse(text) {
                None if !text.trim().is_empty() => Err(self
                    .is_not("a number")
                    .with_help("a `fields` transform with `cast` reads separators and currencies")),
                number => Ok(number),
            },
            _ => Err(self.is_not("a number")),
        }
    }

    #[inline]
    pub fn time(&self) -> Result<Option<Time>> {
        match self {
            Self::Null => Ok(None),
            Self::Time(time) => Ok(Some(*time)),
            Self::Text(text) => Time::parse(text),
            Self::Number(_) => Time::parse(&self.text()).map_err(|_| {
                self.is_not("a time").with_help("for seconds since 1970, `cast` the field to \"timestamp:%s\" first")
            }),
            _ => Err(self.is_not("a time")),
        }
    }

    #[inline]
    pub fn truth(&self) -> Result<Option<bool>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(*truth)),
            _ => match Cast::Bool.apply(&Cell::Text(self.text()), &mut String::new())? {
                Cell::Bool(truth) => Ok(Some(truth)),
                _ => Ok(None),
            },
        }
    }

    /// As `=` and `<` compare. `None` if either is NULL.
    #[inline]
    pub fn compare(&self, other: &Value<'_>) -> Result<Option<Ordering>> {
        Ok(match (self, other) {
            (Value::Null, _) | (_, Value::Null) => None,
            (Value::Text(left) | Value::Json(left), Value::Text(right) | Value::Json(right)) => {
                Some(str::cmp(left, right))
            }
            (Value::Interval(left), Value::Interval(right)) if (left.months == 0) == (right.months == 0) => {
                Some(left.cmp(right))
            }
            (Value::Interval(_), odd) => return Err(odd.is_not("an interval of the same kind")),
            (odd, Value::Interval(_)) => return Err(odd.is_not("an interval")),
            (Value::Time(_), _) | (_, Value::Time(_)) => {
                self.time()?.zip(other.time()?).map(|(left, right)| left.micros.cmp(&right.micros))
            }
            (Value::Bool(_), _) | (_, Value::Bool(_)) => {
                self.truth()?.zip(other.truth()?).map(|(left, right)| left.cmp(&right))
            }
            _ => self.number()?.zip(other.number()?).map(|(left, right)| left.compare(&right)),
        })
    }

    /// An order of all values, for sorting and for `MIN` and `MAX`. Values of different kinds go by their kind.
    #[inline]
    pub fn order(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Number(left), Value::Number(right)) => left.compare(right),
            (Value::Text(left), Value::Text(right)) | (Value::Json(left), Value::Json(right)) => str::cmp(left, right),
            (Value::Time(left), Value::Time(right)) => left.micros.cmp(&right.micros),
            (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
            (Value::Interval(left), Value::Interval(right)) => left.cmp(right),
            _ => self.tag().cmp(&other.tag()),
        }
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Bool(_) => 1,
            Self::Number(_) => 2,
            Self::Time(_) => 3,
            Self::Interval(_) => 4,
            Self::Text(_) => 5,
            Self::Json(_) => 6,
            Self::Null => 7,
        }
    }

    /// Appends bytes that are the same for values of one group, such as 1.5 and 1.50, and are the start of no other's.
    /// They are stored, so they must not change between releases.
    #[inline]
    pub fn write_key(&self, key: &mut Vec<u8>) {
        key.push(self.tag());
        match self {
            Self::Null => {}
            Self::Bool(truth) => key.push((*truth).into()),
            Self::Number(number) => match exact(number) {
                Some(Fixed { mut digits, mut scale }) => {
                    while scale > 0 && digits % 10 == 0 {
                        (digits, scale) = (digits / 10, scale - 1);
                    }
                    key.push(scale as u8);
                    key.extend_from_slice(&(digits ^ i128::MIN).to_be_bytes());
                }
                None => key.extend([&[0xff], number.to_string().as_bytes(), &[0xff]].concat()),
            },
            Self::Text(text) | Self::Json(text) => {
                // No UTF-8 holds 0xff, so adding one leaves zero free to end the text.
                key.extend(text.bytes().map(|byte| byte + 1));
                key.push(0);
            }
            Self::Time(time) => key.extend_from_slice(&(time.micros ^ i64::MIN).to_be_bytes()),
            Self::Interval(interval) => {
                key.extend_from_slice(&interval.months.to_be_bytes());
                key.extend_from_slice(&interval.micros.to_be_bytes());
            }
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        let _ = match self {
            Self::Null => out.write_all(b"null"),
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Number(Number::Int(int)) => out.write_all(itoa::Buffer::new().format(*int).as_bytes()),
            Self::Number(Number::Written(digits)) => out.write_all(digits.bytes()),
            Self::Number(number) => write!(out, "{number}"),
            Self::Json(json) => out.write_all(json.as_bytes()),
            Self::Time(time) => write!(out, "\"{time}\""),
            Self::Interval(interval) => write!(out, "\"{interval}\""),
            Self::Text(text) => return json::write_string(text, out),
        };
    }
}

/// Whether two literals are the same.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.order(other).is_eq()
    }
}

/// The digits that `number` is written with. `None` if there are more than 38.
#[inline]
pub fn exact(number: &Number) -> Option<Fixed> {
    match number {
        Number::Float(_) => Number::from_json(&number.to_string()).fixed(),
        _ => number.fixed(),
    }
}
