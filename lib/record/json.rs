//! Cells to JSON text and back. Numbers pass as text, so they keep every digit.

use std::borrow::Cow;

use super::Cell;
use super::vector::{ByteSet, Stretch};

/// What cannot stand for itself inside a JSON string.
pub const ESCAPED: ByteSet<2> = ByteSet { equal: [b'"', b'\\'], below: b' ' };

#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    write_stretch(Stretch::new(text), out);
}

#[inline(always)]
pub fn write_stretch(text: Stretch<'_>, out: &mut Vec<u8>) {
    out.push(b'"');
    if text.has_any(ESCAPED) {
        write_escaped(text.bytes(), out);
    } else {
        text.append_to(out);
    }
    out.push(b'"');
}

#[inline(never)]
pub(super) fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let mut from = 0;
    while let Some(at) = ESCAPED.find(text, from) {
        out.extend_from_slice(&text[from..at]);
        match text[at] {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            control => out.extend_from_slice(format!("\\u{control:04x}").as_bytes()),
        }
        from = at + 1;
    }
    out.extend_from_slice(&text[from..]);
}

/// As `write_string`, for JSON that is being built as a `String`.
pub fn push_string(text: &str, out: &mut String) {
    if Stretch::new(text).has_any(ESCAPED) {
        let mut escaped = Vec::new();
        write_string(text, &mut escaped);
        out.push_str(&String::from_utf8_lossy(&escaped));
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

#[inline]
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
    if json.as_bytes().contains(&b'\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        json.get(1..json.len() - 1).map(Cow::Borrowed)
    }
}

/// Steps through the inside of an object or array that is known to be valid.
pub(super) struct JsonCursor<'a> {
    pub json: &'a str,
    pub at: usize,
}

impl<'a> JsonCursor<'a> {
    fn inside(json: &'a str, bracket: char) -> Option<Self> {
        Some(Self { json: json.trim_ascii_start().strip_prefix(bracket)?, at: 0 })
    }

    /// The next name or value. `None` at the closing bracket.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Cell<'a>> {
        let bytes = self.json.as_bytes();
        while matches!(bytes.get(self.at)?, b',' | b':' | ..=b' ') {
            self.at += 1;
        }
        let start = self.at;
        match bytes[start] {
            b'}' | b']' => return None,
            b'"' => {
                if !self.pass_string()? {
                    return Some(Cell::text(&self.json[start + 1..self.at - 1]));
                }
            }
            b'{' | b'[' => self.pass_nested()?,
            _ => self.at = ByteSet { equal: *b",]}", below: b'!' }.find(bytes, start)?,
        }
        cell(&self.json[start..self.at])
    }

    /// Says whether the string has an escape.
    #[inline(always)]
    fn pass_string(&mut self) -> Option<bool> {
        let bytes = self.json.as_bytes();
        let mut escaped = false;
        self.at += 1;
        loop {
            self.at = ByteSet::of(*b"\"\\").find(bytes, self.at)? + 1;
            if bytes[self.at - 1] == b'"' {
                return Some(escaped);
            }
            escaped = true;
            self.at += 1;
        }
    }

    fn pass_nested(&mut self) -> Option<()> {
        let bytes = self.json.as_bytes();
        let mut depth = 0_usize;
        loop {
            self.at = ByteSet::of(*b"\"[]{}").find(bytes, self.at)?;
            match bytes[self.at] {
                b'"' => {
                    self.pass_string()?;
                    continue;
                }
                b'[' | b'{' => depth += 1,
                _ => depth -= 1,
            }
            self.at += 1;
            if depth == 0 {
                return Some(());
            }
        }
    }
}

/// An object's members in order. `None` if `json` is not an object.
pub fn each_member(json: &str) -> Option<impl Iterator<Item = (Cow<'_, str>, Cell<'_>)>> {
    let mut cursor = JsonCursor::inside(json, '{')?;
    Some(std::iter::from_fn(move || match cursor.next()? {
        Cell::Text(name) => Some((name, cursor.next()?)),
        _ => None,
    }))
}

/// An array's items in order. `None` if `json` is not an array.
pub fn each_item(json: &str) -> Option<impl Iterator<Item = Cell<'_>>> {
    let mut cursor = JsonCursor::inside(json, '[')?;
    Some(std::iter::from_fn(move || cursor.next()))
}

/// An object's members in order. `None` if `json` is not an object.
pub fn members(json: &str) -> Option<Vec<(Cow<'_, str>, Cell<'_>)>> {
    each_member(json).map(Iterator::collect)
}

/// The member `path` of an object; if there is none, `a.b` means the member `b` of the member `a`.
pub fn member<'a>(json: &'a str, path: &str) -> Option<Cell<'a>> {
    let named = |wanted: &str| each_member(json)?.filter(|(name, _)| name == wanted).last().map(|(_, cell)| cell);
    named(path).or_else(|| {
        let (outer, inner) = path.split_once('.')?;
        match named(outer)? {
            Cell::Json(nested) => member(nested, inner),
            _ => None,
        }
    })
}
