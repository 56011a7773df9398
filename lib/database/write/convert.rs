//! A cell as its column takes it. A field from a database keeps its type; the rules for text apply to the others.

use std::borrow::Cow;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Cell, ColumnType, DataType, Kind, json};

use super::destination::{Bits, TargetColumn};
use super::exact;
use super::quirk::Quirk;
use crate::values::{Type, decode_text, hex, iso, parse_time, unbase64};

const NO_BITS: &str = "the value is not valid for a column of bits";
const LOSS: &str = "its type, ";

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
    spaces: Spaces,
}

/// What the spaces at the end of a field's text stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spaces {
    Unknown,
    Padding,
    Text,
}

impl Conversion {
    /// `database` names the column's. Without `is_exact`, the database may round any value but a key's.
    pub fn new(source: Option<&ColumnType>, column: &TargetColumn, database: &str, is_exact: bool) -> Self {
        let is_exact = is_exact || column.is_key;
        let Some((data, native)) = source.and_then(|source| Some((&source.data, source.in_database()?))) else {
            return Self { meaning: Meaning::Untyped, is_exact, spaces: Spaces::Unknown };
        };
        let meaning = match data {
            DataType::Any if native.database != database => Meaning::Untyped,
            DataType::Json if matches!(column.declared.kind, Type::Json | Type::Text) => Meaning::Json,
            DataType::Bytes { .. } => Meaning::Bytes,
            DataType::Other => Meaning::Spelled,
            _ => Meaning::Typed,
        };
        let spaces = match native.spelling.as_deref() {
            Some(own) if ["char(", "character(", "bpchar"].iter().any(|it| own.starts_with(it)) => Spaces::Padding,
            Some(_) => Spaces::Text,
            None => Spaces::Unknown,
        };
        Self { meaning, is_exact, spaces }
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
                let number = number.map_err(|_| Error::bad_record(NO_BITS))?;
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
        match given {
            Given::Null if column.is_key => Err(Error::bad_record("a key cannot be empty")),
            Given::Text(text) => self.fitted(text, column).map(Given::Text),
            Given::Number(number) => self.fitted(number, column).map(Given::Number),
            Given::Bytes(bytes) => match habits.quirk {
                Some(Quirk::PadsBytes(length)) if self.is_exact && bytes.len() < length => {
                    Err(refused("would add zeros to the bytes", column))
                }
                _ => Ok(Given::Bytes(bytes)),
            },
            Given::Null => Ok(given),
        }
    }

    /// A number for a column that is not one of exact numbers.
    fn number_elsewhere<'a>(self, number: &'a str, column: &TargetColumn) -> Result<Given<'a>> {
        let habits = column.habits;
        Ok(match (habits.bits, self.meaning) {
            (Some(Bits::Digits(width)), Meaning::Typed) => {
                let value: u64 = number.parse().map_err(|_| Error::bad_record(NO_BITS))?;
                Given::Text(format!("{value:0width$b}").into())
            }
            (_, Meaning::Typed) if habits.keeps_any_type && !exact::is_beyond_64_bits(number) => {
                Given::Number(number.into())
            }
            _ if habits.keeps_integers && number.parse::<i64>().is_ok() => Given::Number(number.into()),
            _ => Given::Text(number.into()),
        })
    }

    /// Refuses a text that the column would change, and respells one that it would refuse or not find for no reason.
    #[inline]
    fn fitted<'a>(self, text: Cow<'a, str>, column: &TargetColumn) -> Result<Cow<'a, str>> {
        let (data, habits) = (&column.declared.column_type.data, column.habits);
        if habits.lacks_fractions && habits.quirk.is_none() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(text);
        } else if matches!(data, DataType::Date | DataType::Timestamp { .. } | DataType::Zoned { .. })
            && exact::is_ambiguous_date(&text)
        {
            return Err(Error::bad_record("the date's day, month and year can be read in more than one order")
                .with_help("give their order in a `fields` transform, as in cast = { day = \"date:%d/%m/%Y\" }"));
        }
        let is_padded = matches!(habits.quirk, Some(Quirk::PadsText | Quirk::TrimsText)) && text.ends_with(' ');
        let unpadded = if is_padded { text.trim_end_matches(' ') } else { &text };
        let checked = if self.spaces == Spaces::Padding { unpadded } else { &text };
        if let Some(loss) = self.is_exact.then(|| self.loss(checked, column)).flatten() {
            return Err(refused(&loss, column));
        }
        let respelled = match data {
            DataType::Integer { .. } if habits.lacks_fractions => exact::rounded(&text, 0),
            DataType::Date if text.len() > 10 && parse_time(&text).is_some() => {
                text.split([' ', 'T', 't']).next().map(str::to_owned)
            }
            DataType::Float { .. } if habits.quirk == Some(Quirk::ComparesAsDouble) => {
                let single = text.parse::<f32>().ok().filter(|single| single.is_finite());
                single.map(|single| format!("{:e}", f64::from(single)))
            }
            _ if is_padded && column.is_key => Some(unpadded.to_owned()),
            _ => None,
        };
        Ok(respelled.map_or(text, Cow::Owned))
    }

    /// What the column would do to `text`, if it would change it.
    #[inline]
    fn loss(self, text: &str, column: &TargetColumn) -> Option<String> {
        let (declared, habits) = (&column.declared, column.habits);
        match &declared.column_type.data {
            _ if habits.lacks_fractions && exact::decimals(text) > 0 => Some("would round it to a whole number".into()),
            _ if habits.has_only_64_bits && exact::is_beyond_64_bits(text) => {
                Some("would round the number to a 64-bit float, which one of type TEXT does not".into())
            }
            // Two keys would become one.
            DataType::Float { bits } if column.is_key && !exact::fits_float(text, *bits) => {
                Some(format!("would round the key to a {bits}-bit float"))
            }
            DataType::Text { max_chars } if column.is_key && habits.quirk == Some(Quirk::PadsText) => {
                let fills_column = || self.spaces == Spaces::Unknown && *max_chars == Some(text.chars().count() as u32);
                (text.ends_with(' ') && !fills_column()).then(|| "would ignore the spaces at the key's end".into())
            }
            DataType::Array(item) => loss_in_array(text, &declared.kind, item),
            data => exact::loss(text, data).or_else(|| habits.quirk?.loss(text, &declared.spelling)),
        }
    }
}

/// Whether a value was refused because its column would change it.
pub fn is_loss(error: &Error) -> bool {
    error.message().contains(LOSS)
}

fn refused(loss: &str, column: &TargetColumn) -> Error {
    Error::bad_record(format!("{LOSS}{}, {loss}", column.declared.spelling)).with_help(match column.is_key {
        true => "give the column a type that holds the key, or change the key in a `map`",
        false => "give the column a type that holds the value, change the value in a `map`, or set round = true",
    })
}

/// `text` is that of a `Type::Array`, whose items are of type `item`.
fn loss_in_array(text: &str, kind: &Type, item: &DataType) -> Option<String> {
    fn first_loss(cell: &Cell<'_>, item: &DataType, depth: usize) -> Option<String> {
        match cell {
            // PostgreSQL refuses more than six dimensions.
            Cell::Json(_) if depth > 6 => None,
            Cell::Json(items) => json::each_item(items)?.find_map(|cell| first_loss(&cell, item, depth + 1)),
            _ => exact::loss(cell.as_text()?, item),
        }
    }
    use DataType::{Date, Decimal, Text, Time, Timestamp, Zoned};
    let may_lose = matches!(
        item,
        Decimal(Some(_)) | Text { max_chars: Some(_) } | Date | Time { .. } | Timestamp { .. } | Zoned { .. }
    );
    let mut items = String::new();
    let is_list = may_lose && decode_text(text, kind, &mut items) == Kind::Json;
    let is_json = is_list && serde_json::from_str::<serde::de::IgnoredAny>(&items).is_ok();
    if is_json { first_loss(&Cell::Json(&items), item, 0) } else { None }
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
