//! Writes `fixed`. Each value stands whole in its place, counted in characters, or its record is refused.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_record::{Batch, Cell, DELETED_FIELD, Kind, Record};
use tidepoll_value::Number;

use super::columns::place;
use crate::limits::MAX_COLUMNS;
use crate::settings::{Align, FixedColumn, FixedColumnKeys, FixedWriting};
use crate::writing::{Stop, Writer, line_end};

const MAX_LINE_CHARS: usize = 1 << 20;

struct Column {
    name: String,
    /// From 0.
    place: Range<usize>,
    align: Align,
    pad: u8,
}

pub struct FixedStyle {
    /// In the order of their places.
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// A line in which each column holds only its padding, with the line's end.
    blank_line: Vec<u8>,
}

impl FixedStyle {
    pub fn new(config: &FixedWriting) -> Result<Self> {
        let columns = config.columns.iter().map(|(name, column)| Column::new(name, column));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            return Err(Error::setting("columns", format!("list from 1 to {MAX_COLUMNS} fields")));
        }
        columns.sort_by_key(|column| column.place.start);
        if let Some([left, right]) = columns.windows(2).find(|pair| pair[0].place.end > pair[1].place.start) {
            let message = format!("{:?} and {:?} overlap at place {}", left.name, right.name, right.place.start + 1);
            return Err(Error::setting("columns", message).with_help("places count from 1, and include both ends"));
        }
        let mut blank_line = Vec::new();
        for Column { place, pad, .. } in &columns {
            blank_line.resize(place.start, b' ');
            blank_line.resize(place.end, *pad);
        }
        blank_line.extend_from_slice(line_end(config.crlf));
        let by_name = columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        Ok(Self { columns, by_name, blank_line })
    }
}

impl Column {
    fn new(name: &str, config: &FixedColumn) -> Result<Self> {
        let FixedColumnKeys { at, align, pad } = &config.0;
        let wrong = |why: String| Error::setting("columns", format!("{name:?} {why}"));
        let place = place(name, at)?;
        if place.end > MAX_LINE_CHARS {
            return Err(wrong(format!("ends past place {MAX_LINE_CHARS}, the last of a line")));
        }
        let pad = match pad.as_ref().map_or(&b" "[..], |pad| pad.0.as_bytes()) {
            [pad] if !pad.is_ascii_control() => *pad,
            _ => return Err(wrong("has a `pad` that is not one printable ASCII character".into())),
        };
        if pad.is_ascii_digit() && align.is_none() {
            return Err(wrong("is padded with a digit, which would come after the value and change a number".into())
                .with_help("add align = \"right\", or align = \"left\" if that is meant"));
        }
        Ok(Self { name: name.to_owned(), place, align: align.unwrap_or(Align::Left), pad })
    }

    /// Puts the value into the blank line that starts at `*start`. It moves `*start` on by the bytes that its characters
    /// take beyond one each, so that the places of the later columns still count from there.
    #[inline]
    fn fill(&self, kind: Kind, text: &str, start: &mut usize, out: &mut Vec<u8>) -> Result<()> {
        let text = match kind {
            Kind::Null => return Ok(()),
            Kind::Json => return Err(self.unfit("is a list or an object", "make text of it with a `map`")),
            Kind::Number if text.contains(['e', 'E']) => Cow::Owned(self.without_exponent(text)?),
            _ => Cow::Borrowed(text),
        };
        let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte));
        let length = if is_plain { text.len() } else { self.count_characters(&text)? };
        let Some(spare) = self.place.len().checked_sub(length) else {
            let why = format!("has {length} characters, but its column has room for {}", self.place.len());
            return Err(self.unfit(&why, "fix the value, widen the column, or shorten the value with a `map`"));
        };
        if self.pad == b'0' && self.align == Align::Right && kind == Kind::Text && !may_follow_zeros(&text) {
            let why = "is padded with zeros, but holds a space, a bracket, a currency or another symbol";
            return Err(self.unfit(why, "make a number of it with `cast`, or remove those with a `map`"));
        }
        let first = *start + self.place.start;
        let at = if self.align == Align::Right { first + spare } else { first };
        if is_plain {
            out[at..at + length].copy_from_slice(text.as_bytes());
        } else {
            out.splice(at..at + length, text.bytes());
            *start += text.len() - length;
        }
        // A sign goes before the zeros: -0012.
        if self.pad == b'0' && matches!(text.as_bytes(), [b'-' | b'+', b'0'..=b'9' | b'.' | b',', ..]) {
            out.swap(first, at);
        }
        Ok(())
    }

    fn without_exponent(&self, number: &str) -> Result<String> {
        let spelled = Number::from_json(number).spelled_decimal().map(|decimal| decimal.into_number().to_string());
        spelled.ok_or_else(|| self.unfit("is a number that needs an exponent", "round it with a `map`"))
    }

    /// Fails at a character that a reader would not take for one place.
    fn count_characters(&self, text: &str) -> Result<usize> {
        let help = "fix the value, or replace that with a `map`";
        text.chars().try_fold(0, |count, character| match character {
            '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' => Err(self.unfit("holds a line break", help)),
            _ if character.is_control() => Err(self.unfit("holds a tab or another control character", help)),
            '\u{300}'..='\u{36f}' => Err(self.unfit("holds an accent that is a character of its own", help)),
            _ => Ok(count + 1),
        })
    }

    fn unfit(&self, why: &str, help: &str) -> Error {
        Error::bad_record(format!("the field {:?} {why}", self.name)).with_help(help)
    }

    fn missing_in(&self, record: Record<'_>) -> Error {
        let fields = record.fields().unwrap_or_default();
        let near = nearest(&self.name, fields.iter().map(|(name, _)| &**name));
        let help = match near.first() {
            Some(near) => format!("the record has {near:?}: spell it so in `columns`, or rename the field"),
            None => "set it with a `map`; null leaves the column blank".into(),
        };
        self.unfit("is missing, and `columns` lists it", &help)
    }
}

/// Nobody reads `0000(3)` or `0000 8` as the amount that `totals` has added. Letters and braces may be overpunched signs.
fn may_follow_zeros(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.,/:{}".contains(&byte))
}

pub struct FixedWriter {
    style: Arc<FixedStyle>,
    /// For a table without deletes that has every column: where it has each.
    positions: Option<Vec<usize>>,
}

impl FixedWriter {
    pub fn new(style: Arc<FixedStyle>) -> Self {
        Self { style, positions: None }
    }

    fn fill_by_name(&self, record: Record<'_>, start: &mut usize, out: &mut Vec<u8>) -> Result<()> {
        let FixedStyle { columns, by_name, .. } = &*self.style;
        let Some(fields) = record.fields() else {
            return Err(Error::bad_record("only an object can be a line of fixed width")
                .with_help("name the value with a `map`: {value: .}"));
        };
        let is_delete = fields.iter().any(|(name, cell)| name == DELETED_FIELD && *cell == Cell::Bool(true));
        if is_delete && !by_name.contains_key(DELETED_FIELD) {
            return Err(Error::bad_record("the record is a delete, and its line would not show that")
                .with_help(format!("give {DELETED_FIELD} a column, or drop deletes with a `filter`")));
        }
        let mut cells = vec![None; columns.len()];
        for (name, cell) in fields {
            if let Some(&column) = by_name.get(&*name) {
                cells[column] = Some(cell);
            }
        }
        for (column, cell) in columns.iter().zip(cells) {
            // A delete holds only its key, and only a delete has the field that says so.
            let may_lack = || (is_delete || column.name == DELETED_FIELD).then_some(Cell::Null);
            let cell = cell.or_else(|| record.field(&column.name)).or_else(may_lack);
            let cell = cell.ok_or_else(|| column.missing_in(record))?;
            column.fill(cell.kind(), cell.as_text().unwrap_or(""), start, out)?;
        }
        Ok(())
    }
}

impl Writer for FixedWriter {
    fn prepare(&mut self, batch: &Batch, _records: Range<usize>) {
        let table = batch.schema().filter(|schema| schema.position(DELETED_FIELD).is_none());
        self.positions =
            table.and_then(|schema| self.style.columns.iter().map(|column| schema.position(&column.name)).collect());
    }

    fn record(&mut self, record: Record<'_>, _first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        let mut start = out.len();
        out.extend_from_slice(&self.style.blank_line);
        let filled = match &self.positions {
            Some(positions) => self.style.columns.iter().zip(positions).try_for_each(|(column, &position)| {
                let (kind, text) = record.kind_and_text(position);
                column.fill(kind, text, &mut start, out)
            }),
            None => self.fill_by_name(record, &mut start, out),
        };
        filled.map_err(Stop::Rejected)
    }

    fn ending(&self, _is_empty: bool) -> Vec<u8> {
        Vec::new()
    }
}
