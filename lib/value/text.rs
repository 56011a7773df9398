//! A string that knows what it stands for. Most are short, and those need no allocation.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const INLINE_BYTES: usize = 21;

/// What a text stands for. Open windows store it without names, so a variant may only be added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextType {
    /// A literal, or the result of a function. It is read as the type of what it is compared with.
    Open,
    /// A string of JSON, or of a column of text.
    String,
    /// From a format that has no types, such as CSV. It may spell a number.
    Untyped,
    /// A date or a timestamp.
    Time,
    TimeOfDay,
    Uuid,
    /// From a column of numbers: `NaN` or an infinity, which JSON has no number for.
    Number,
    /// From a `char(n)` column. The spaces at its end do not count.
    Padded,
    /// A length of time.
    Interval,
    /// From a column of booleans. SQLite and MySQL spell those as the numbers 1 and 0.
    Truth,
}

#[derive(Clone, Copy, Debug)]
pub struct TypedStr<'a>(pub &'a str, pub TextType);

/// `==` and `<` go by the bytes alone, as for the name of a field. To compare values, use `typed`.
#[derive(Clone, Debug)]
pub struct Text(TextBytes);

/// Text that fits is always inline, and padded with zeros.
#[derive(Clone, Debug)]
enum TextBytes {
    Inline(TextType, u8, [u8; INLINE_BYTES]),
    Shared(TextType, Arc<str>),
}

impl Text {
    #[inline]
    pub fn new(text: &str) -> Self {
        Self::of(text, TextType::Open)
    }

    #[inline]
    pub fn of(text: &str, text_type: TextType) -> Self {
        if text.len() > INLINE_BYTES {
            return Self(TextBytes::Shared(text_type, text.into()));
        }
        let mut inline = [0; INLINE_BYTES];
        inline[..text.len()].copy_from_slice(text.as_bytes());
        Self(TextBytes::Inline(text_type, text.len() as u8, inline))
    }

    #[inline]
    pub fn text_type(&self) -> TextType {
        let (TextBytes::Inline(text_type, ..) | TextBytes::Shared(text_type, _)) = self.0;
        text_type
    }

    #[must_use]
    pub fn with_type(mut self, new: TextType) -> Self {
        let (TextBytes::Inline(text_type, ..) | TextBytes::Shared(text_type, _)) = &mut self.0;
        *text_type = new;
        self
    }

    #[inline]
    pub fn typed(&self) -> TypedStr<'_> {
        TypedStr(self.as_str(), self.text_type())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.as_str().as_bytes()
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            // SAFETY: only `of` fills these bytes, with the whole of a `str`.
            TextBytes::Inline(_, len, bytes) => unsafe { str::from_utf8_unchecked(&bytes[..usize::from(*len)]) },
            TextBytes::Shared(_, text) => text,
        }
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (TextBytes::Inline(_, len, bytes), TextBytes::Inline(_, other_len, others)) => {
                len == other_len && bytes == others
            }
            (TextBytes::Shared(_, text), TextBytes::Shared(_, other)) => text == other,
            _ => false,
        }
    }
}

impl Eq for Text {}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
