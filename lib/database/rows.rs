//! A result as it came from the driver, in one arena.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::ByteSet;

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
            Self::Bytes(bytes) => write!(out, "0x{}", hex(bytes)),
        }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Tag {
    Null,
    Text,
    Number,
    Blob,
}

#[derive(Serialize, Deserialize)]
pub struct Rows {
    /// A byte of ASCII follows each value, so a line of COPY text can be stored as it is.
    data: Vec<u8>,
    /// Where each value ends in `data`.
    ends: Vec<(usize, Tag)>,
    len: usize,
    width: usize,
    budget_bytes: usize,
    /// Where the rows go whenever they are over their budget.
    #[serde(skip)]
    spool: Option<Box<Spool>>,
}

/// A result of any size, as pages in a temporary file without a name.
pub struct Spool {
    file: File,
    /// Where each page ends.
    ends: Vec<u64>,
    rows: u64,
    failure: Option<io::Error>,
}

fn spool_failed(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("cannot keep rows in a temporary file: {cause}")).with_help("make room in $TMPDIR, or set it")
}

impl Spool {
    /// In pages.
    #[expect(clippy::len_without_is_empty, reason = "callers want the count")]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Blocks.
    pub fn page(&self, page: usize) -> Result<Rows> {
        let start = page.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut bytes = vec![0; (self.ends[page] - start) as usize];
        self.file.read_exact_at(&mut bytes, start).map_err(spool_failed)?;
        postcard::from_bytes(&bytes).map_err(spool_failed)
    }

    fn add(&mut self, page: &Rows) -> io::Result<()> {
        let bytes = postcard::to_stdvec(page).map_err(io::Error::other)?;
        self.file.write_all(&bytes)?;
        self.ends.push(self.ends.last().unwrap_or(&0) + bytes.len() as u64);
        self.rows += page.len as u64;
        Ok(())
    }
}

impl Rows {
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self { data: Vec::new(), ends: Vec::new(), len: 0, width: 0, budget_bytes, spool: None }
    }

    /// Rows that are over their budget only if the file cannot be written.
    pub(super) fn spooling(page_bytes: usize) -> Result<Self> {
        let spool =
            Spool { file: tempfile::tempfile().map_err(spool_failed)?, ends: Vec::new(), rows: 0, failure: None };
        Ok(Self { spool: Some(Box::new(spool)), ..Self::with_budget(page_bytes) })
    }

    pub(super) fn into_spool(mut self) -> Result<Spool> {
        let mut spool = *self.spool.take().ok_or_else(|| spool_failed("there is none"))?;
        let written = spool.failure.take().map_or_else(|| if self.is_empty() { Ok(()) } else { spool.add(&self) }, Err);
        written.map(|()| spool).map_err(spool_failed)
    }

    /// Says whether that has made room.
    #[cold]
    fn spill(&mut self) -> bool {
        let Some(mut spool) = self.spool.take() else { return false };
        spool.failure = spool.add(self).err();
        if spool.failure.is_none() {
            self.data.clear();
            self.ends.clear();
            self.len = 0;
        }
        self.spool.insert(spool).failure.is_none()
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
        self.data.push(b'\t');
    }

    /// Adds the values of one line of PostgreSQL's COPY text.
    #[inline]
    pub(super) fn push_copy_line(&mut self, line: &[u8]) {
        const STOPS: ByteSet<3> = ByteSet::of(*b"\t\n\\");
        let (mut stored, mut from, mut tag) = (0, 0, Tag::Text);
        while let Some(at) = STOPS.find(line, from) {
            if line[at] != b'\\' {
                self.ends.push((self.data.len() + at - stored, std::mem::replace(&mut tag, Tag::Text)));
                from = at + 1;
                continue;
            }
            from = line.len().min(at + 2);
            let meant = match line[from - 1] {
                b'N' => {
                    tag = Tag::Null;
                    continue;
                }
                b'b' => 8,
                b't' => b'\t',
                b'n' => b'\n',
                b'v' => 11,
                b'f' => 12,
                b'r' => b'\r',
                other => other,
            };
            self.data.extend_from_slice(&line[stored..at]);
            self.data.push(meant);
            stored = from;
        }
        self.data.extend_from_slice(&line[stored..]);
    }

    /// Says whether there is room for another row.
    #[inline]
    pub fn end_row(&mut self) -> bool {
        if self.len == 0 {
            self.width = self.ends.len();
        }
        self.len += 1;
        !self.is_over_budget() || self.spill()
    }

    /// Whether no value has ever been added.
    pub(super) fn is_untouched(&self) -> bool {
        self.width == 0 && self.ends.is_empty()
    }

    /// Only these rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let mut selected = Self::with_budget(usize::MAX);
        for row in rows {
            (0..self.width).for_each(|column| selected.push(self.get(*row, column)));
            selected.end_row();
        }
        selected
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

    /// All values as one text, if they are UTF-8. Checking them at once is far faster than one by one.
    pub fn as_text(&self) -> Option<&str> {
        simdutf8::basic::from_utf8(&self.data).ok()
    }

    /// Where a `Raw::Text` value is within what `as_text` gave.
    #[inline]
    pub fn place_of_text(&self, row: usize, column: usize) -> Option<Range<usize>> {
        let (range, Tag::Text) = self.locate(row, column) else { return None };
        Some(range)
    }

    #[inline]
    fn locate(&self, row: usize, column: usize) -> (Range<usize>, Tag) {
        let index = row * self.width + column;
        let (end, tag) = self.ends[index];
        (index.checked_sub(1).map_or(0, |before| self.ends[before].0 + 1)..end, tag)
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

    /// The text of the first value, unless it is NULL or there is no row.
    pub fn first_text(&self) -> Option<String> {
        if self.is_empty() { None } else { self.text(0, 0).map(Into::into) }
    }

    /// The text of each row, with NULL as an empty string.
    pub fn texts<const N: usize>(&self) -> impl Iterator<Item = [String; N]> {
        (0..self.len).map(|row| std::array::from_fn(|column| self.text(row, column).unwrap_or_default().into_owned()))
    }
}
