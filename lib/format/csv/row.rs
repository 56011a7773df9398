//! The plain parser of one row. It defines the grammar; `fast` may only agree with it or give way to it.
//!
//! A quote opens a cell only at the cell's start, and is an ordinary character anywhere else.

use std::borrow::Cow;
use std::ops::Range;

use crate::bookmark::Dialect;
use crate::limits::MAX_COLUMNS;
use crate::text::parser::{View, past_line_end};

#[derive(Clone, Debug)]
pub struct RawCell {
    /// Without the quotes around it.
    pub range: Range<usize>,
    pub quoted: bool,
    /// It holds doubled quotes or escapes.
    pub escaped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    /// The next row starts here.
    Whole(usize),
    /// The view ends before the row does, or holds no row.
    Partial,
    /// A quote is still open at the end of the file.
    Unclosed,
    /// Text follows a closing quote, here.
    Stray(usize),
}

impl Dialect {
    #[inline]
    pub fn delimits(&self, bytes: &[u8], at: usize) -> bool {
        bytes[at] == self.delimiter && self.long_delimiter.is_none_or(|long| bytes[at..].starts_with(long.bytes()))
    }

    pub fn delimiter_bytes(&self) -> usize {
        self.long_delimiter.map_or(1, |long| long.bytes().len())
    }

    /// A comment is a row without cells. Past `MAX_COLUMNS`, one more cell is kept and the rest are not.
    pub fn split(self, view: View<'_>, start: usize, cells: &mut Vec<RawCell>) -> Row {
        let bytes = view.text.as_bytes();
        let is_padding = |byte: &u8| matches!(byte, b' ' | b'\t') && *byte != self.delimiter;
        let past_padding = |from: usize| from + bytes[from..].iter().take_while(|byte| is_padding(byte)).count();
        cells.clear();
        if start == bytes.len() {
            return Row::Partial;
        }
        if self.comment.is_some_and(|comment| bytes[start..].starts_with(comment.bytes())) {
            return view.line(start).map_or(Row::Partial, |(_, next)| Row::Whole(next));
        }
        let mut at = start;
        loop {
            if self.trim {
                at = past_padding(at);
            }
            let quoted = self.quote.is_some() && bytes.get(at).copied() == self.quote;
            at += usize::from(quoted);
            let mut cell = RawCell { range: at..at, quoted, escaped: false };
            while let Some(&byte) = bytes.get(at) {
                let closes = quoted && Some(byte) == self.quote;
                if at + 1 < bytes.len() && (Some(byte) == self.escape || (closes && bytes[at + 1] == byte)) {
                    cell.escaped = true;
                    at += 2;
                } else if closes || (!quoted && (self.delimits(bytes, at) || byte == b'\n' || byte == b'\r')) {
                    break;
                } else {
                    at += 1;
                }
            }
            cell.range.end = at;
            if quoted && at == bytes.len() {
                return if view.last { Row::Unclosed } else { Row::Partial };
            } else if quoted {
                at = past_padding(at + 1);
            } else if self.trim {
                cell.range.end -= bytes[cell.range.clone()].iter().rev().take_while(|byte| is_padding(byte)).count();
            }
            if cells.len() <= MAX_COLUMNS {
                cells.push(cell);
            }
            match bytes.get(at) {
                None if view.last => return Row::Whole(at),
                None => return Row::Partial,
                Some(b'\n' | b'\r') => return Row::Whole(past_line_end(bytes, at)),
                Some(_) if self.delimits(bytes, at) => at += self.delimiter_bytes(),
                Some(_) => return Row::Stray(at),
            }
        }
    }

    pub fn unescape(self, text: &str, cell: &RawCell, out: &mut String) {
        let mut characters = text[cell.range.clone()].chars();
        while let Some(character) = characters.next() {
            let is = |byte: Option<u8>| byte.map(char::from) == Some(character);
            let escapes = is(self.escape) || (cell.quoted && is(self.quote));
            out.push(if escapes { characters.next().unwrap_or(character) } else { character });
        }
    }

    pub fn value<'a>(self, text: &'a str, cell: &RawCell) -> Cow<'a, str> {
        if !cell.escaped {
            return text[cell.range.clone()].into();
        }
        let mut value = String::new();
        self.unescape(text, cell, &mut value);
        value.into()
    }
}

/// Spaces, and the Ctrl-Z with which DOS programs end a file.
#[inline]
pub fn is_filler(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x1A)
}

/// A row with nothing in it. Quotes make a cell count, so that an empty record can be written.
pub fn is_blank(text: &str, cells: &[RawCell]) -> bool {
    cells.iter().all(|cell| !cell.quoted && text[cell.range.clone()].bytes().all(is_filler))
}
