//! A JSON value as jq sees it. Objects keep the order of their fields.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::Stretch;
use tidepoll_record::{Cell, FieldType, Kind, MAX_DEPTH, Span, TableBuilder, json};
use tidepoll_value::{Number, Text};

use super::budget;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Text),
    Array(Rc<Vec<Value>>),
    /// Each name occurs once. Records have few fields, so a search is quicker than a hash.
    Object(Rc<Vec<(Text, Value)>>),
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(Text::new(text))
    }

    /// Of a name that is repeated, the last value counts.
    pub fn object(members: impl IntoIterator<Item = (Text, Self)>) -> Self {
        let mut members: Vec<_> = members.into_iter().collect();
        let has_repeats = if members.len() <= 32 {
            (1..members.len()).any(|at| members[..at].iter().any(|(name, _)| *name == members[at].0))
        } else {
            let mut names: Vec<_> = members.iter().map(|(name, _)| name).collect();
            names.sort_unstable();
            names.windows(2).any(|pair| pair[0] == pair[1])
        };
        if has_repeats {
            let mut places = BTreeMap::new();
            for (name, value) in std::mem::take(&mut members) {
                match *places.entry(name.clone()).or_insert(members.len()) {
                    place if place < members.len() => members[place].1 = value,
                    _ => members.push((name, value)),
                }
            }
        }
        Self::Object(Rc::new(members))
    }

    pub fn parse(json: &str) -> Result<Self> {
        let checked: &serde_json::value::RawValue =
            serde_json::from_str(json).map_err(|error| Error::bad_record(format!("not valid JSON: {error}")))?;
        Self::from_valid_json(checked.get(), &FieldType::Json)
    }

    pub(super) fn from_valid_json(json: &str, own: &FieldType) -> Result<Self> {
        let cell =
            json::cell(json).ok_or_else(|| Error::bad_record("the JSON holds an escape that is no character"))?;
        Self::from_cell(&cell, own, 0)
    }

    pub(super) fn from_cell(cell: &Cell<'_>, own: &FieldType, depth: usize) -> Result<Self> {
        Ok(match cell {
            Cell::Null => Self::Null,
            Cell::Bool(value) => Self::Bool(*value),
            Cell::Number(digit @ ("0" | "1")) if own.is_truth() => Self::Number(Number::of_truth(*digit == "1")),
            Cell::Number(digits) => Self::Number(Number::from_json(digits)),
            Cell::Text(text) => Self::Text(Text::of(text, own.text_type())),
            Cell::Json(_) if depth >= MAX_DEPTH => return Err(too_deep()),
            Cell::Json(nested) => match json::each_member(nested) {
                Some(members) => {
                    let mut parsed = Vec::with_capacity(if depth == 0 { 16 } else { 0 });
                    for (name, cell) in members {
                        parsed.push((Text::new(&name), Self::from_cell(&cell, own.field(&name), depth + 1)?));
                    }
                    Self::object(parsed)
                }
                None => {
                    let (items, item) = (json::each_item(nested).into_iter().flatten(), own.item());
                    items.map(|cell| Self::from_cell(&cell, &item, depth + 1)).collect::<Result<Self>>()?
                }
            },
        })
    }

    /// Null unless it is an object that has `name`.
    #[inline]
    pub fn member(&self, name: &Text) -> &Self {
        match self {
            Self::Object(members) => get(members, name).unwrap_or(&Self::Null),
            _ => &Self::Null,
        }
    }

    /// Sets the member `name` of an object, or with `None` removes it.
    pub fn set_member(&mut self, name: &str, value: Option<Self>) {
        let Self::Object(members) = self else { return };
        let (members, name) = (Rc::make_mut(members), Text::new(name));
        match value {
            Some(value) => set(members, name, value),
            None => members.retain(|(known, _)| *known != name),
        }
    }

    /// Adds it to the row that is being built.
    #[inline]
    pub fn push_cell(&self, rows: &mut TableBuilder) -> Result<()> {
        match self {
            Self::Null => rows.push(&Cell::Null),
            Self::Bool(value) => rows.push(&Cell::Bool(*value)),
            Self::Text(text) => rows.push(&Cell::text(text.as_str())),
            Self::Number(Number::Int(int)) => rows.push(&Cell::Number(itoa::Buffer::new().format(*int))),
            Self::Number(Number::Written(digits)) => rows.push(&Cell::Number(digits.as_str())),
            Self::Number(Number::Float(_)) => rows.push(&Cell::Number(&self.to_json()?)),
            Self::Array(_) | Self::Object(_) => {
                let mut json = Vec::new();
                self.write(1, &mut json)?;
                rows.push_with(Kind::Json, |arena| arena.push_str(&String::from_utf8_lossy(&json)));
            }
        }
        Ok(())
    }

    /// As a condition takes it. The 0 that a database stores for `false` is false.
    pub fn is_true(&self) -> bool {
        self.is_present() && self.truth() != Some(false)
    }

    /// Whether `//` passes it on. That 0 is a number there, and so is not replaced.
    pub(super) fn is_present(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    /// `None` unless it is a boolean, or the number that a database stores for one.
    #[inline]
    pub(super) fn truth(&self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(*truth),
            Self::Number(number) => number.truth(),
            _ => None,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::Text(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }

    /// Appends JSON on one line. After an error, part of it may have been appended.
    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<()> {
        self.write(0, out)
    }

    pub(super) fn write(&self, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        // Parts that are shared can make a small value endlessly long.
        if depth > 1 {
            budget::check()?;
        }
        let write_text = |text: &Text, out: &mut Vec<u8>| {
            json::write_stretch(Stretch::within(text.bytes(), Span { start: 0, end: text.bytes().len() as u32 }), out);
        };
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
            Self::Number(Number::Int(int)) => out.extend_from_slice(itoa::Buffer::new().format(*int).as_bytes()),
            Self::Number(Number::Written(digits)) => out.extend_from_slice(digits.bytes()),
            Self::Number(Number::Float(float)) if !float.is_finite() => {
                return Err(Error::bad_record(format!("the result holds {float}, which JSON has no number for")));
            }
            Self::Number(number) => out.extend_from_slice(number.to_string().as_bytes()),
            Self::Text(text) => write_text(text, out),
            Self::Array(_) | Self::Object(_) if depth >= MAX_DEPTH => return Err(too_deep()),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.write(depth + 1, out)?;
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (index, (name, value)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    write_text(name, out);
                    out.push(b':');
                    value.write(depth + 1, out)?;
                }
                out.push(b'}');
            }
        }
        Ok(())
    }

    pub fn to_json(&self) -> Result<String> {
        let mut out = Vec::new();
        self.write_json(&mut out)?;
        Ok(String::from_utf8(out).expect("JSON is written from UTF-8 text"))
    }

    /// Text as it is, and anything else as JSON.
    pub(super) fn to_plain(&self) -> String {
        match self {
            Self::Text(text) => text.as_str().to_owned(),
            other => other.to_string(),
        }
    }
}

pub(super) fn get<'a>(members: &'a [(Text, Value)], name: &Text) -> Option<&'a Value> {
    members.iter().find(|(known, _)| known == name).map(|(_, value)| value)
}

pub(super) fn set(members: &mut Vec<(Text, Value)>, name: Text, value: Value) {
    match members.iter_mut().find(|(known, _)| *known == name) {
        Some(member) => member.1 = value,
        None => members.push((name, value)),
    }
}

pub(super) fn too_deep() -> Error {
    Error::bad_record(format!("a value is nested more than {MAX_DEPTH} deep"))
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            _ => out.write_str(&self.to_json().unwrap_or_else(|error| format!("({})", error.message()))),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<isize> for Value {
    fn from(value: isize) -> Self {
        Self::Number(Number::Int(value))
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Number(value.try_into().map_or_else(|_| Number::from_json(&value.to_string()), Number::Int))
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Number(Number::Float(value))
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::text(&value)
    }
}

impl From<jaq_core::val::Range<Self>> for Value {
    fn from(range: jaq_core::val::Range<Self>) -> Self {
        let bounds = [("start", range.start), ("end", range.end)];
        Self::object(bounds.into_iter().filter_map(|(name, bound)| Some((Text::new(name), bound?))))
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<T: IntoIterator<Item = Self>>(items: T) -> Self {
        Self::Array(Rc::new(items.into_iter().collect()))
    }
}
