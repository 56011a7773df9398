//! What is known of a record or of one of its fields, so that a value which a transform passes on keeps its type.
//!
//! A type comes from the source and the job's settings, never from the values at hand. So it does not depend on where
//! batches are cut. The built-in queue stores these types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_value::time::{Form, SECOND};
use tidepoll_value::{Arithmetic, Number, TextType, Time};

use super::cell::Cell;
use super::types::{ColumnType, DataType, NativeType};

/// A value of any type may also be null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FieldType {
    /// Its JSON says all that is known.
    #[default]
    Json,
    /// It is always null, or missing.
    Null,
    /// All text in it, at any depth, comes from a format that has no types.
    Untyped,
    /// A time in ISO 8601, which may have a zone or not. It compares as a time, but no column type says that.
    Time,
    Column(ColumnType),
    List(Arc<FieldType>),
    Object(Arc<ObjectType>),
    /// A boolean that may be spelled as 1 or 0. It compares as one, but no column type says that.
    Truth,
    /// The result of a calculation that may give a fraction. A sink must not take it for whole by its first values.
    Fraction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectType {
    pub fields: Vec<(String, FieldType)>,
    /// Of every other field. `None` if there is no other.
    pub others: Option<FieldType>,
}

impl ObjectType {
    pub fn named(&self, name: &str) -> Option<&FieldType> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, found)| found)
    }
}

/// A column without a type holds untyped text.
impl From<Option<ColumnType>> for FieldType {
    fn from(column: Option<ColumnType>) -> Self {
        column.map_or(Self::Untyped, Self::Column)
    }
}

impl From<DataType> for FieldType {
    fn from(data: DataType) -> Self {
        Self::Column(data.into())
    }
}

impl FieldType {
    /// Names no field that is of the same type as the `others`.
    pub fn object(mut fields: Vec<(String, Self)>, others: Option<Self>) -> Self {
        fields.retain(|(_, own)| Some(own) != others.as_ref());
        match others {
            Some(plain @ (Self::Json | Self::Untyped)) if fields.is_empty() => plain,
            others => Self::Object(Arc::new(ObjectType { fields, others })),
        }
    }

    /// The type of a literal.
    pub fn of_constant(cell: &Cell<'_>) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Bool(_) => DataType::Bool.into(),
            Cell::Number(digits) if digits.parse::<i64>().is_ok() => DataType::BIGINT.into(),
            Cell::Number(_) => DataType::Decimal(None).into(),
            Cell::Text(_) => DataType::TEXT.into(),
            Cell::Json(_) => Self::Json,
        }
    }

    pub fn column(&self) -> Option<&ColumnType> {
        if let Self::Column(column) = self { Some(column) } else { None }
    }

    pub fn data(&self) -> Option<&DataType> {
        self.column().map(|column| &column.data)
    }

    /// The type of the field `name` inside it.
    #[inline]
    pub fn field(&self, name: &str) -> &Self {
        match self {
            Self::Object(object) => object.named(name).or(object.others.as_ref()).unwrap_or(&Self::Null),
            Self::Null | Self::Untyped => self,
            _ => &Self::Json,
        }
    }

    /// The fields that it names, and the type of any others.
    pub fn to_object(&self) -> ObjectType {
        match self {
            Self::Object(object) => ObjectType::clone(object),
            _ => ObjectType { fields: Vec::new(), others: Some(self.field("").clone()) },
        }
    }

    /// With one more field, which takes the place of any of its name.
    #[must_use]
    pub fn with_field(&self, name: &str, added: Self) -> Self {
        let ObjectType { mut fields, others } = self.to_object();
        fields.retain(|(known, _)| known != name);
        fields.push((name.to_owned(), added));
        Self::object(fields, others)
    }

    /// The type of its items, if it is a list.
    #[must_use]
    pub fn item(&self) -> Self {
        match (self, self.data()) {
            (Self::List(item), _) => Self::clone(item),
            (Self::Null | Self::Untyped, _) => self.clone(),
            // An item of a database's array may be an array too, so only how its text compares is kept.
            (_, Some(DataType::Array(_))) if self.text_type() != TextType::String => self.clone(),
            _ => Self::Json,
        }
    }

    /// What a text of this type stands for.
    #[inline]
    pub fn text_type(&self) -> TextType {
        match self {
            Self::Untyped => TextType::Untyped,
            Self::Time => TextType::Time,
            Self::Truth => TextType::Truth,
            Self::Column(column) if column.data == DataType::Any && is_declared_as_time(column) => TextType::Time,
            Self::Column(ColumnType { native: Some(NativeType { text_type: Some(own), .. }), .. }) => *own,
            Self::Column(column) => column.data.text_type(),
            _ => TextType::String,
        }
    }

    /// Whether a 1 or a 0 of this type stands for `true` or `false`.
    pub fn is_truth(&self) -> bool {
        self.text_type() == TextType::Truth
    }

    pub fn is_number(&self) -> bool {
        *self == Self::Fraction || self.data().is_some_and(DataType::is_number)
    }

    /// Whether it, or any type inside it, passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::List(item) => item.any(test),
                Self::Object(object) => {
                    object.fields.iter().map(|(_, field)| field).chain(&object.others).any(|field| field.any(test))
                }
                _ => false,
            }
    }

    /// For a value that is made of its parts in a way that cannot be followed.
    #[must_use]
    pub fn rearranged(&self) -> Self {
        let is_untyped = self.any(&|part| *part == Self::Untyped) && !self.any(&|part| *part == Self::Json);
        if is_untyped { Self::Untyped } else { Self::Json }
    }

    /// For text that a function makes of it.
    #[must_use]
    pub fn made_text(&self) -> Self {
        if *self == Self::Untyped { Self::Untyped } else { DataType::TEXT.into() }
    }

    /// For a value that is of this type or of the `other`.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Null, Self::Column(column)) | (Self::Column(column), Self::Null) => {
                Self::Column(ColumnType { is_required: false, ..column.clone() })
            }
            (Self::Null, only) | (only, Self::Null) => only.clone(),
            (Self::Column(left), Self::Column(right)) if let Some(wider) = wider(left, right) => Self::Column(wider),
            _ if self.text_type() == TextType::Time && other.text_type() == TextType::Time => Self::Time,
            _ if self.is_truth() && other.is_truth() => Self::Truth,
            _ if self.is_number() && other.is_number() => Self::Fraction,
            (Self::List(left), Self::List(right)) => Self::List(Arc::new(left.or(right))),
            (Self::Object(_), Self::Object(_) | Self::Json | Self::Untyped)
            | (Self::Json | Self::Untyped, Self::Object(_)) => {
                let (left, right) = (self.to_object(), other.to_object());
                let added = right.fields.iter().filter(|(name, _)| left.named(name).is_none());
                let names = left.fields.iter().chain(added).map(|(name, _)| name);
                let fields = names.map(|name| (name.clone(), self.field(name).or(other.field(name)))).collect();
                Self::object(fields, left.others.iter().chain(&right.others).cloned().reduce(|a, b| a.or(&b)))
            }
            (Self::Untyped, typed) | (typed, Self::Untyped) if *typed != Self::Json => Self::Untyped,
            _ => Self::Json,
        }
    }

    /// For a value that is of this type or is the literal `cell`. The literal is read as this type if it fits.
    #[must_use]
    pub fn or_constant(&self, cell: &Cell<'_>) -> Self {
        let fits = match (self.data(), cell) {
            (Some(DataType::Json), _) => true,
            (Some(DataType::Text { max_chars }), Cell::Text(text)) => {
                max_chars.is_none_or(|most| text.chars().count() <= most as usize)
            }
            (Some(data @ (DataType::Date | DataType::Timestamp { .. } | DataType::Zoned { .. })), Cell::Text(text)) => {
                is_spelled_as(text, data)
            }
            (Some(DataType::Any), Cell::Text(_) | Cell::Number(_)) => true,
            (Some(data), Cell::Number(digits)) => data.holds_number(&Number::from_json(digits)),
            _ => false,
        };
        match cell {
            _ if fits => self.clone(),
            Cell::Number("0" | "1") if self.is_truth() => Self::Truth,
            Cell::Text(text) if self.text_type() == TextType::Time && matches!(Time::parse(text), Ok(Some(_))) => {
                Self::Time
            }
            _ => self.or(&Self::of_constant(cell)),
        }
    }

    /// For the result of arithmetic. It has a column type only where it is known to be exact.
    #[must_use]
    pub fn calculated(&self, operator: Arithmetic, other: &Self) -> Self {
        let are_all = |wide: DataType| [self, other].iter().all(|own| own.data().is_some_and(|data| wide.holds(data)));
        let may_be_fraction = |own: &Self| {
            matches!(own, Self::Untyped | Self::Fraction) || matches!(own.data(), Some(DataType::Float { .. }))
        };
        match operator {
            Arithmetic::Divide => Self::Fraction,
            _ if are_all(DataType::BIGINT) => DataType::BIGINT.into(),
            _ if are_all(DataType::Decimal(None)) => DataType::Decimal(None).into(),
            _ if may_be_fraction(self) || may_be_fraction(other) => Self::Fraction,
            _ => Self::Json,
        }
    }
}

/// SQLite has no type for times, but a column's declaration says that it holds them.
fn is_declared_as_time(column: &ColumnType) -> bool {
    let spelling = column.native.as_ref().and_then(|native| native.spelling.as_deref()).unwrap_or_default();
    let starts_with = |word: &&str| spelling.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    ["DATE", "TIMESTAMP"].iter().any(starts_with)
}

/// Whether `text` is a time in the spelling that a column of type `data` has. A sink may take no other.
fn is_spelled_as(text: &str, data: &DataType) -> bool {
    let Ok(Some(time)) = Time::parse(text) else { return false };
    let form = match data {
        DataType::Date => Form::Date,
        DataType::Zoned { .. } => Form::Utc,
        _ => Form::Local,
    };
    Time::new(time.micros - time.micros.rem_euclid(SECOND), form).to_string() == text
}

/// A type that holds the values of both.
fn wider(left: &ColumnType, right: &ColumnType) -> Option<ColumnType> {
    let spelling = |column: &ColumnType| column.native.as_ref().map(|native| native.spelling.clone());
    let (first, second) = if left.native.is_some() { (left, right) } else { (right, left) };
    let holder = match left.data {
        DataType::Other | DataType::Any if spelling(left) != spelling(right) => return None,
        _ if first.data.holds(&second.data) => first,
        _ if second.data.holds(&first.data) => second,
        _ => {
            let holds_both = |wide: &DataType| wide.holds(&left.data) && wide.holds(&right.data);
            return Some(DataType::Decimal(None)).filter(holds_both).map(ColumnType::from);
        }
    };
    Some(ColumnType { is_required: left.is_required && right.is_required, ..holder.clone() })
}
