//! Cells to JSON text and back. Numbers pass as text, so they keep every digit.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Cell;

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

pub fn write_cell(cell: &Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Text(text) => write_string(text, out),
        other => out.extend_from_slice(other.as_text().unwrap_or("null").as_bytes()),
    }
}

/// Views one valid JSON value, with no space around it, as a cell.
pub fn cell(json: &str) -> Option<Cell<'_>> {
    Some(match json.as_bytes().first()? {
        b'n' => Cell::Null,
        b't' => Cell::Bool(true),
        b'f' => Cell::Bool(false),
        b'[' | b'{' => Cell::Json(json),
        b'"' => Cell::Text(unquote(json)?),
        _ => Cell::Number(json),
    })
}

fn unquote(json: &str) -> Option<Cow<'_, str>> {
    if json.contains('\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        json.get(1..json.len() - 1).map(Cow::Borrowed)
    }
}

/// An object's members in order. `None` if `json` is not an object.
pub fn members(json: &str) -> Option<Vec<(Cow<'_, str>, Cell<'_>)>> {
    struct Members;

    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(&'a RawValue, &'a RawValue)>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    let raw = serde_json::Deserializer::from_str(json).deserialize_map(Members).ok()?;
    raw.into_iter().map(|(name, value)| Some((unquote(name.get())?, cell(value.get())?))).collect()
}

/// The member `path` of an object; if there is none, `a.b` means the member `b` of the member `a`.
pub fn member<'a>(json: &'a str, path: &str) -> Option<Cell<'a>> {
    let members = members(json)?;
    let named = |wanted: &str| members.iter().rfind(|(name, _)| name == wanted).map(|(_, cell)| cell.clone());
    named(path).or_else(|| {
        let (outer, inner) = path.split_once('.')?;
        match named(outer)? {
            Cell::Json(nested) => member(nested, inner),
            _ => None,
        }
    })
}
