//! One value, and the arena that holds a batch's values.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    /// A valid JSON number, with every digit.
    Number(&'a str),
    Text(Cow<'a, str>),
    /// An array or object, as valid JSON on one line.
    Json(&'a str),
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn text(text: &'a str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    /// From the text that an arena holds for it.
    #[inline(always)]
    pub fn of(kind: Kind, text: &'a str) -> Self {
        match kind {
            Kind::Null => Self::Null,
            Kind::Bool => Self::Bool(text == "true"),
            Kind::Number => Self::Number(text),
            Kind::Text => Self::text(text),
            Kind::Json => Self::Json(text),
        }
    }

    /// The value as a person would type it, without quotes. `None` for null.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bool(value) => Some(if *value { "true" } else { "false" }),
            Self::Number(text) | Self::Json(text) => Some(text),
            Self::Text(text) => Some(text),
        }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Number(_) => Kind::Number,
            Self::Text(_) => Kind::Text,
            Self::Json(_) => Kind::Json,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its text is empty, or `null` where a column of JSON holds that value.
    Null,
    Bool,
    Number,
    Text,
    Json,
}

/// Where a cell's text lies in the arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Of the text that `write` appends to `arena`.
    #[inline(always)]
    pub(super) fn append(arena: &mut String, write: impl FnOnce(&mut String)) -> Self {
        // Batches are cut far below 4 GiB, and `max_record_size` is capped at 1 GiB.
        let offset = |arena: &str| u32::try_from(arena.len()).expect("a batch holds less than 4 GiB");
        let start = offset(arena);
        write(arena);
        Self { start, end: offset(arena) }
    }
}

/// Cells in row order. The arena may hold bytes that no span covers, so a parser can hand over the
/// buffer that it read into.
#[derive(Debug, Default)]
pub struct Cells {
    pub arena: String,
    pub spans: Vec<Span>,
    /// One for each span, or empty if every cell is text.
    pub kinds: Vec<Kind>,
}

impl Cells {
    #[inline]
    pub fn get(&self, index: usize) -> Cell<'_> {
        Cell::of(self.kind(index), self.text(index))
    }

    #[inline(always)]
    pub fn kind(&self, index: usize) -> Kind {
        self.kinds.get(index).copied().unwrap_or(Kind::Text)
    }

    #[inline]
    pub fn text(&self, index: usize) -> &str {
        let Span { start, end } = self.spans[index];
        &self.arena[start as usize..end as usize]
    }

    /// Adds a cell whose text `write` appends to the arena.
    #[inline(always)]
    pub fn push_with(&mut self, kind: Kind, write: impl FnOnce(&mut String)) {
        self.spans.push(Span::append(&mut self.arena, write));
        self.kinds.push(kind);
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.arena.len() + self.spans.len() * size_of::<Span>() + self.kinds.len()
    }
}
