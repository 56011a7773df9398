//! A value of a query. Text is read as a number, a time or a truth wherever one is needed; empty text is then NULL.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io::Write;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Cell, Kind, TableBuilder, json};
use tidepoll_value::time::{Interval, Time};
use tidepoll_value::{Decimal, Number, TextType, TypedStr, read};

/// Stored without names, so a variant may only be added at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(#[serde(with = "stored_number")] Number),
    /// A literal, or the result of a function.
    Text(Cow<'a, str>),
    /// An array or an object.
    Json(Cow<'a, str>),
    Time(Time),
    Interval(Interval),
    /// The text of a field, with what it stands for.
    Typed(Cow<'a, str>, TextType),
}

pub type Owned = Value<'static>;

const TEXT_TAG: u8 = 5;

mod stored_number {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tidepoll_value::Number;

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

    #[inline]
    pub fn of_typed(cell: &'a Cell<'_>, text_type: TextType) -> Self {
        match cell {
            Cell::Text(text) => Self::Typed(Cow::Borrowed(text), text_type),
            other => Self::of(other),
        }
    }

    pub fn int(int: i64) -> Self {
        Self::Number(Decimal { digits: int.into(), scale: 0 }.into_number())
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
            Self::Typed(text, text_type) => Value::Typed(Cow::Borrowed(text), *text_type),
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
            Self::Typed(text, text_type) => Value::Typed(text.into_owned().into(), text_type),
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
                Self::Text(text) | Self::Typed(text, _) | Self::Json(text) => text.len() + 16,
                _ => 0,
            }
    }

    /// Empty for NULL.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) | Self::Typed(text, _) | Self::Json(text) => Cow::Borrowed(text),
            Self::Time(time) => time.to_string().into(),
            Self::Interval(interval) => interval.to_string().into(),
        }
    }

    /// The message reaches logs and alerts, so it shows only where the value has digits and letters.
    #[cold]
    pub fn is_not(&self, wanted: &str) -> Error {
        let hide = |sign: char| match sign {
            _ if sign.is_numeric() => '9',
            _ if sign.is_alphabetic() => 'x',
            _ => sign,
        };
        let form: String = self.text().chars().take(60).map(hide).collect();
        Error::bad_record(format!("a value of the form {form:?} is not {wanted}"))
    }

    #[inline]
    pub fn number(&self) -> Result<Option<Number>> {
        match self {
            Self::Null => Ok(None),
            Self::Number(number) => Ok(Some(number.clone())),
            Self::Text(text) | Self::Typed(text, _) => match Number::parse(text) {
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
            Self::Text(text) | Self::Typed(text, _) => Ok(Time::parse(text)?),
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
            _ => match read::unwrapped(&self.text()) {
                "" => Ok(None),
                text => Ok(Some(read::boolean(text)?)),
            },
        }
    }

    #[inline]
    fn typed_str(&self) -> Option<TypedStr<'_>> {
        match self {
            Self::Text(text) => Some(TypedStr(text, TextType::Open)),
            Self::Typed(text, text_type) => Some(TypedStr(text, *text_type)),
            _ => None,
        }
    }

    #[inline]
    pub fn is_empty_cell(&self) -> bool {
        self.typed_str().is_some_and(TypedStr::is_empty_cell)
    }

    /// As `=` compares. `None` if either is NULL.
    #[inline]
    pub fn equals(&self, other: &Value<'_>) -> Result<Option<bool>> {
        match self.typed_str().zip(other.typed_str()) {
            Some((left, right)) if left.1 != TextType::Time && right.1 != TextType::Time => {
                Ok(Some(left.equals(right)))
            }
            _ => Ok(self.compare(other)?.map(Ordering::is_eq)),
        }
    }

    /// As `<` compares. `None` if either is NULL.
    #[inline]
    pub fn compare(&self, other: &Value<'_>) -> Result<Option<Ordering>> {
        if let Some((left, right)) = self.typed_str().zip(other.typed_str()) {
            return Ok(left.compare(right)?);
        }
        Ok(match (self, other) {
            (Value::Null, _) | (_, Value::Null) => None,
            (Value::Json(_), Value::Text(_) | Value::Typed(..) | Value::Json(_))
            | (Value::Text(_) | Value::Typed(..), Value::Json(_)) => Some(self.text().cmp(&other.text())),
            (Value::Typed(text, TextType::Number), Value::Number(number)) => {
                TypedStr(text, TextType::Number).compare_with_number(number)?
            }
            (Value::Number(_), Value::Typed(_, TextType::Number)) => other.compare(self)?.map(Ordering::reverse),
            (Value::Typed(text, own), Value::Interval(by)) => TypedStr(text, *own).compare_with_interval(*by)?,
            (Value::Interval(_), Value::Typed(..)) => other.compare(self)?.map(Ordering::reverse),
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

    /// An order of all values, for sorting. Text that stands for a number or a time goes among those, and other values of
    /// different kinds go by their kind.
    #[inline]
    pub fn order(&self, other: &Value<'_>) -> Ordering {
        match (self.typed_str(), other.typed_str(), self, other) {
            (Some(left), Some(right), ..) => left.order(right),
            (Some(text), _, _, Value::Number(number)) => text.order_with_number(number),
            (Some(text), _, _, Value::Time(time)) => text.order_with_time(time.micros),
            (_, Some(text), Value::Number(number), _) => text.order_with_number(number).reverse(),
            (_, Some(text), Value::Time(time), _) => text.order_with_time(time.micros).reverse(),
            (Some(text), _, _, Value::Interval(interval)) => text.order_with_interval(*interval),
            (_, Some(text), Value::Interval(interval), _) => text.order_with_interval(*interval).reverse(),
            (.., Value::Number(left), Value::Number(right)) => left.compare(right),
            (.., Value::Json(left), Value::Json(right)) => str::cmp(left, right),
            (.., Value::Time(left), Value::Time(right)) => left.micros.cmp(&right.micros),
            (.., Value::Bool(left), Value::Bool(right)) => left.cmp(right),
            (.., Value::Interval(left), Value::Interval(right)) => left.span().cmp(&right.span()).then(left.cmp(right)),
            _ => self.tag().cmp(&other.tag()),
        }
    }

    /// Whether it takes the place of `best` in `MIN` or `MAX`. An empty cell counts only if there is nothing else.
    #[inline]
    pub fn beats(&self, best: &Value<'_>, wanted: Ordering) -> bool {
        if let (Value::Number(left), Value::Number(right)) = (self, best) {
            return left.compare(right) == wanted;
        }
        // Text without a type, as an open window may hold it, is read as the text that it meets.
        let (own, theirs) = (self.borrowed().read_as(best.text_type()), best.borrowed().read_as(self.text_type()));
        !own.is_empty_cell() && (theirs.is_empty_cell() || own.order(&theirs) == wanted)
    }

    /// What a literal that is sorted together with it stands for.
    pub fn text_type(&self) -> Option<TextType> {
        match self {
            Self::Typed(_, text_type) => Some(*text_type),
            Self::Time(_) => Some(TextType::Time),
            _ => None,
        }
    }

    /// Gives a type to text that has none.
    #[inline]
    #[must_use]
    pub fn read_as(self, text_type: Option<TextType>) -> Self {
        match (self, text_type) {
            (Self::Text(text), Some(text_type)) => Self::Typed(text, text_type),
            (other, _) => other,
        }
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Bool(_) => 1,
            Self::Number(_) => 2,
            Self::Time(_) => 3,
            Self::Interval(_) => 4,
            Self::Text(_) | Self::Typed(..) => TEXT_TAG,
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
            Self::Number(number) => match number.spelled_decimal() {
                Some(Decimal { mut digits, mut scale }) => {
                    while scale > 0 && digits % 10 == 0 {
                        (digits, scale) = (digits / 10, scale - 1);
                    }
                    key.push(scale as u8);
                    key.extend_from_slice(&(digits ^ i128::MIN).to_be_bytes());
                }
                None => key.extend([&[0xff], number.to_string().as_bytes(), &[0xff]].concat()),
            },
            Self::Text(text) | Self::Typed(text, _) | Self::Json(text) => push_ended(text, key),
            Self::Time(time) => key.extend_from_slice(&(time.micros ^ i64::MIN).to_be_bytes()),
            Self::Interval(interval) => {
                key.extend_from_slice(&interval.months.to_be_bytes());
                key.extend_from_slice(&interval.micros.to_be_bytes());
            }
        }
    }

    /// As `write_key`, for a text of any type.
    #[inline(always)]
    pub fn write_text_key(text: &str, key: &mut Vec<u8>) {
        key.push(TEXT_TAG);
        push_ended(text, key);
    }

    /// Adds it to the row that is being built.
    pub fn push_cell(&self, rows: &mut TableBuilder) {
        let kind = match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Number(_) => Kind::Number,
            Self::Json(_) => Kind::Json,
            Self::Text(_) | Self::Typed(..) | Self::Time(_) | Self::Interval(_) => Kind::Text,
        };
        rows.push_with(kind, |arena| arena.push_str(&self.text()));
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
            Self::Text(text) | Self::Typed(text, _) => return json::write_string(text, out),
        };
    }
}

/// No UTF-8 holds 0xff, so adding one to each byte leaves zero free to end the text.
#[inline(always)]
fn push_ended(text: &str, key: &mut Vec<u8>) {
    key.extend(text.as_bytes().iter().map(|byte| byte + 1));
    key.push(0);
}

/// Whether two literals are the same.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.tag() == other.tag() && self.order(other).is_eq()
    }
}
