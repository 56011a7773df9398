//! A cell as its column takes it. A field from a database keeps its type; the rules for text apply to the others.

use std::borrow::Cow;

use super::destination::{Bits, TargetColumn};
use super::exact;
use crate::database::values::{Type, hex, iso, parse_time, unbase64};
use crate::error::{Error, Result};
use crate::record::{Cell, ColumnType, DataType, json};

pub enum Given<'a> {
    Null,
    Text(Cow<'a, str>),
    Number(Cow<'a, str>),
    Bytes(Vec<u8>),
}

/// What a field's cells stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    /// Text may stand for anything, and empty text for nothing.
    Untyped,
    Json,
    Bytes,
    /// The text that its own database gave, such as a string of bits.
    Spelled,
    Typed,
}

/// How one field goes into one column.
#[derive(Clone, Copy)]
pub struct Conversion {
    meaning: Meaning,
    /// A value that the column would round or cut is refused.
    is_exact: bool,
}

impl Conversion {
    /// `database` names the column's. With `is_exact`, no untyped value may be rounded either.
    pub fn new(source: Option<&ColumnType>, column: &TargetColumn, database: &str, is_exact: bool) -> Self {
        let target = &column.declared.column_type.data;
        let Some((data, native)) = source.and_then(|source| Some((&source.data, source.native.as_ref()?))) else {
            return Self { meaning: Meaning::Untyped, is_exact };
        };
        let meaning = match data {
            DataType::Any if native.database != database => Meaning::Untyped,
            DataType::Json if matches!(column.declared.kind, Type::Json | Type::Text) => Meaning::Json,
            DataType::Bytes { .. } => Meaning::Bytes,
            DataType::Other => Meaning::Spelled,
            _ => Meaning::Typed,
        };
        // Other types are checked even so, since the source's column may be widened while it is read.
        Self { meaning, is_exact: !(matches!(data, DataType::Float { bits: 64 }) && target.holds(data)) }
    }

    pub fn is_json(self) -> bool {
        self.meaning == Meaning::Json
    }

    #[inline]
    pub fn apply<'a>(self, cell: Cell<'a>, column: &TargetColumn) -> Result<Given<'a>> {
        let (kind, habits) = (&column.declared.kind, column.habits);
        let is_untyped = self.meaning == Meaning::Untyped;
        let given = match (cell, kind) {
            (Cell::Null, _) => Given::Null,
            (Cell::Text(text), _) if self.meaning == Meaning::Json => string(&text),
            (Cell::Text(text), _) if self.meaning == Meaning::Bytes && habits.keeps_any_type => bytes(&text)?,
            (Cell::Text(text), Type::Text) => Given::Text(text),
            (Cell::Text(text), _) if text.is_empty() && is_untyped => Given::Null,
            (Cell::Text(text), Type::Bytes) => bytes(&text)?,
            (Cell::Text(text), Type::Json) if !is_untyped || !text.trim_start().starts_with(['{', '[']) => {
                string(&text)
            }
            (Cell::Text(text), _) if habits.drops_offset => Given::Text(in_utc(text)),
            (Cell::Text(text), Type::Number | Type::Bool)
                if habits.lacks_booleans && (text == "true" || text == "false") =>
            {
                digit(text == "true")
            }
            (Cell::Text(text), _) if matches!(habits.bits, Some(Bits::Number)) => {
                let number = u64::from_str_radix(&text, if self.meaning == Meaning::Spelled { 2 } else { 10 });
                let number =
                    number.map_err(|_| Error::bad_record(format!("{text:?} is no value for a column of bits")))?;
                Given::Number(number.to_string().into())
            }
            (Cell::Text(text), _) => Given::Text(text),
            (Cell::Bool(value), Type::Number | Type::Bool) => digit(value),
            (Cell::Bool(value), _) => Given::Text(if value { "true" } else { "false" }.into()),
            (Cell::Number(number), Type::Number | Type::Bool) => Given::Number(number.into()),
            (Cell::Number(number), _) => self.number_elsewhere(number, column)?,
            (Cell::Json(items), Type::Array(item, delimiter)) if items.starts_with('[') => {
                Given::Text(array(items, item, char::from(*delimiter)).into())
            }
            (Cell::Json(text), _) => Given::Text(text.into()),
        };
        match &given {
            Given::Null if column.is_key => Err(Error::bad_record("a key cannot be empty")),
            Given::Text(text) | Given::Number(text) => self.verify(text, column).map(|()| given),
            Given::Null | Given::Bytes(_) => Ok(given),
        }
    }

    /// A number for a column that is not one of exact numbers.
    fn number_elsewhere<'a>(self, number: &'a str, column: &TargetColumn) -> Result<Given<'a>> {
        let habits = column.habits;
        Ok(match (habits.bits, self.meaning) {
            (Some(Bits::Digits(width)), Meaning::Typed) => {
                let value: u64 = number
                    .parse()
                    .map_err(|_| Error::bad_record(format!("{number} is no value for a column of bits")))?;
                Given::Text(format!("{value:0width$b}").into())
            }
            (_, Meaning::Typed) if habits.keeps_any_type && !exact::is_beyond_64_bits(number) => {
                Given::Number(number.into())
            }
            _ if habits.keeps_integers && number.parse::<i64>().is_ok() => Given::Number(number.into()),
            _ => Given::Text(number.into()),
        })
    }

    #[inline]
    fn verify(self, text: &str, column: &TargetColumn) -> Result<()> {
        if column.habits.rounds_fractions && exact::decimals(text) > 0 {
            return Err(Error::bad_record(format!("{text} is not a whole number")));
        } else if column.habits.has_only_64_bits && exact::is_beyond_64_bits(text) {
            return Err(Error::bad_record(format!("the column would round {text}; one of type TEXT keeps it")));
        }
        match self.is_exact.then(|| exact::loss(text, &column.declared.column_type.data)).flatten() {
            None => Ok(()),
            Some(loss) => Err(Error::bad_record(format!("its type, {}, {loss}", column.declared.spelling))
                .with_help("widen the column, or shorten the value in a `map`")),
        }
    }
}

fn digit(value: bool) -> Given<'static> {
    Given::Number(if value { "1" } else { "0" }.into())
}

fn string(text: &str) -> Given<'static> {
    let mut string = String::new();
    json::push_string(text, &mut string);
    Given::Text(string.into())
}

fn bytes(base64: &str) -> Result<Given<'static>> {
    unbase64(base64).map(Given::Bytes).ok_or_else(|| Error::bad_record("bytes must be given as base64"))
}

fn in_utc(text: Cow<'_, str>) -> Cow<'_, str> {
    let may_have_offset = text.get(11..).is_some_and(|clock| clock.contains(['Z', 'z', '+', '-']));
    match may_have_offset.then(|| parse_time(&text)).flatten() {
        Some((time, true)) => iso(time).into(),
        _ => text,
    }
}

/// A JSON array as the text of a `Type::Array`: `{"1",NULL}`.
fn array(items: &str, kind: &Type, delimiter: char) -> String {
    let item = |cell: Cell<'_>| {
        let mut text = String::new();
        match (&cell, kind) {
            (Cell::Null, _) => return "NULL".into(),
            (Cell::Json(inner), _) if inner.starts_with('[') && *kind != Type::Json => {
                return array(inner, kind, delimiter);
            }
            (Cell::Text(string), Type::Json) => json::push_string(string, &mut text),
            (Cell::Text(base64), Type::Bytes) => {
                text = format!("\\x{}", unbase64(base64).map_or("?".into(), |bytes| hex(&bytes)))
            }
            _ => text.push_str(cell.as_text().unwrap_or("")),
        }
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    };
    let items: Vec<String> = json::each_item(items).into_iter().flatten().map(item).collect();
    format!("{{{}}}", items.join(&delimiter.to_string()))
}
