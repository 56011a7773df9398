//! A result as it came from the driver, in one arena.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One value, undecoded. `Number` is for SQLite, whose values carry their own types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raw<'a> {
    Null,
    Text(&'a [u8]),
    Number(&'a [u8]),
    Blob(&'a [u8]),
}

/// A value that can be written into a statement again. It is stored in the state.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// A valid JSON number.
    Number(String),
    /// Times are ISO 8601, as in records.
    Text(String),
    Bytes(Vec<u8>),
}

impl std::fmt::Display for Value {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => out.write_str("NULL"),
            Self::Number(text) | Self::Text(text) => out.write_str(text),
            Self::Bytes(bytes) => write!(out, "0x{}", super::values::hex(bytes)),
        }
    }
}

#[derive(Clone, Copy)]
enum Tag {
    Null,
    Text,
    Number,
    Blob,
}

pub struct Rows {
    pub(super) data: Vec<u8>,
    /// Where each value ends in `data`. It starts where the one before it ends.
    ends: Vec<(usize, Tag)>,
    len: usize,
    width: usize,
    budget_bytes: usize,
}

impl Rows {
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self { data: Vec::new(), ends: Vec::new(), len: 0, width: 0, budget_bytes }
    }

    #[inline]
    pub fn push(&mut self, value: Raw<'_>) {
        let (tag, bytes) = match value {
            Raw::Null => (Tag::Null, &[][..]),
            Raw::Text(bytes) => (Tag::Text, bytes),
            Raw::Number(bytes) => (Tag::Number, bytes),
            Raw::Blob(bytes) => (Tag::Blob, bytes),
        };
        self.data.extend_from_slice(bytes);
        self.ends.push((self.data.len(), tag));
    }

    /// Makes a text of what was appended to `data` since the last value.
    #[inline]
    pub(super) fn end_text(&mut self) {
        self.ends.push((self.data.len(), Tag::Text));
    }

    /// Says whether there is room for another row.
    #[inline]
    pub fn end_row(&mut self) -> bool {
        if self.len == 0 {
            self.width = self.ends.len();
        }
        self.len += 1;
        !self.is_over_budget()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn size_bytes(&self) -> usize {
        self.data.len() + self.ends.len() * size_of::<(usize, Tag)>()
    }

    pub fn data_bytes(&self) -> usize {
        self.data.len()
    }

    /// All values as one text, if they are UTF-8. Checking them at once is far faster than one by one.
    pub fn as_text(&self) -> Option<&str> {
        simdutf8::basic::from_utf8(&self.data).ok()
    }

    /// A `Raw::Text` value within what `as_text` gave.
    #[inline]
    pub fn text_in<'a>(&self, all: &'a str, row: usize, column: usize) -> Option<&'a str> {
        let (range, Tag::Text) = self.locate(row, column) else { return None };
        all.get(range)
    }

    #[inline]
    fn locate(&self, row: usize, column: usize) -> (std::ops::Range<usize>, Tag) {
        let index = row * self.width + column;
        let (end, tag) = self.ends[index];
        (index.checked_sub(1).map_or(0, |before| self.ends[before].0)..end, tag)
    }

    /// If so, the result may have had more rows.
    pub fn is_over_budget(&self) -> bool {
        self.size_bytes() > self.budget_bytes
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Raw<'_> {
        let (range, tag) = self.locate(row, column);
        let bytes = &self.data[range];
        match tag {
            Tag::Null => Raw::Null,
            Tag::Text => Raw::Text(bytes),
            Tag::Number => Raw::Number(bytes),
            Tag::Blob => Raw::Blob(bytes),
        }
    }

    pub fn text(&self, row: usize, column: usize) -> Option<Cow<'_, str>> {
        match self.get(row, column) {
            Raw::Null => None,
            Raw::Text(bytes) | Raw::Number(bytes) | Raw::Blob(bytes) => Some(String::from_utf8_lossy(bytes)),
        }
    }

    /// The text of each row, with NULL as an empty string.
    pub fn texts<const N: usize>(&self) -> impl Iterator<Item = [String; N]> {
        (0..self.len).map(|row| std::array::from_fn(|column| self.text(row, column).unwrap_or_default().into_owned()))
    }
}
