//! Finds the header among the first rows of a table, be it CSV or a sheet.
//!
//! The first row is the header unless there is evidence that it is a title. A wrong header makes bad
//! records, which are seen, whereas a wrong title would drop rows unseen.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::limits::excerpt;
use crate::error::{Error, Result};
use crate::record::Batch;

pub const SAMPLE_ROWS: usize = 100;
/// No more rows are sampled once they have so many cells.
pub const SAMPLE_CELLS: usize = 256 * 1024;
pub const MAX_TITLE_ROWS: usize = 20;

/// The lines above a header are stored with each bookmark.
const MAX_TITLE_BYTES: usize = 64 * 1024;

/// The first lines above a header, for `$meta.header`.
#[derive(Default)]
pub struct TitleLines {
    lines: Vec<String>,
    bytes: usize,
}

impl TitleLines {
    pub fn push(&mut self, line: &str) {
        self.bytes = self.bytes.saturating_add(line.len() + size_of::<String>());
        self.lines.extend((self.bytes <= MAX_TITLE_BYTES).then(|| line.to_owned()));
    }

    pub fn finish(self) -> Option<Arc<[String]>> {
        (!self.lines.is_empty()).then(|| self.lines.into())
    }
}

/// A row that is not blank.
pub struct Sample<'a> {
    /// Where it is in its file.
    pub range: Range<usize>,
    /// Empty if its quotes are broken.
    pub cells: Vec<Cow<'a, str>>,
    pub follows_blank: bool,
}

/// The index of a header that has titles above it, and whether that is in doubt.
pub fn below_titles(rows: &[Sample<'_>]) -> Option<(usize, bool)> {
    let mut candidates = (1..rows.len().min(MAX_TITLE_ROWS + 1)).filter_map(|index| Some((index, doubt(rows, index)?)));
    let first = candidates.next()?;
    // One title may pass for the header of the others, but only the real one stands out from the values.
    let is_plain =
        |&(index, is_doubtful): &(usize, bool)| !is_doubtful && rows[index].contrasts_with(&rows[index + 1..]);
    Some([first].into_iter().chain(candidates).find(is_plain).unwrap_or(first))
}

/// `None` if the row at `index` is no header below titles, else whether it is in doubt.
fn doubt(rows: &[Sample<'_>], index: usize) -> Option<bool> {
    let (first, titles, header, body) = (&rows[0], &rows[..index], &rows[index], &rows[index + 1..]);
    let width = header.cells.len();
    let fitting = body.iter().filter(|row| row.fits(width)).count();
    // The rows below must side with this header rather than with the first row. The last may be a footer.
    let is_padded = first.cells.len() == width;
    let rivals = body.iter().rev().skip(1).filter(|row| !is_padded && row.cells.len() == first.cells.len()).count();
    if header.filled() < 2 || fitting * 2 < body.len() || (rivals > 0 && fitting <= rivals * 4) {
        return None;
    }
    let (stands_out, has_values) = (header.contrasts_with(body), header.has_values());
    let is_set_apart = rows[1..=index].iter().any(|row| row.follows_blank);
    // Such as a bank's lines of account and period: nothing above the header is like the rows below it.
    let is_preamble = stands_out && !has_values && !titles.iter().any(|title| title.is_like(body));
    let mut wide_titles = titles.iter().filter(|title| title.filled() >= header.filled()).peekable();
    if wide_titles.peek().is_some() {
        let is_sure = first.has_values() || wide_titles.all(Sample::is_labelled);
        return (is_preamble && (header.follows_blank || (is_sure && !is_padded) || first.is_labelled()))
            .then_some(!is_sure);
    }
    // A title may be centred, or stand at the right.
    if is_preamble && is_set_apart && titles.iter().all(|title| title.filled() == 1) {
        return Some(false);
    }
    let is_caption = first.extent() <= 1;
    let is_prose = first.cells.first().is_none_or(|text| text.trim().contains(' ') || text.starts_with('#'));
    if has_values {
        return (is_caption && is_prose && is_padded && width > 2).then_some(true);
    }
    let is_sure = titles.iter().all(|title| title.extent() < header.extent())
        && match is_caption {
            true => stands_out || is_set_apart || (is_prose && width > 2 && (is_padded || fitting > 0)),
            false => {
                let is_remark = first.cells.iter().any(|cell| !matches!(shape(cell), Shape::Text | Shape::Empty))
                    || first.is_labelled()
                    || first.cells[0].starts_with('#')
                    || first.cells[1].starts_with(' ');
                (header.follows_blank && (stands_out || !is_padded) && fitting > 0)
                    || (stands_out && is_remark)
                    || (is_preamble && (!is_padded || index > 1))
            }
        };
    // Names of groups above the real names look like a header that leaves most columns unnamed.
    let may_be_groups = stands_out && is_padded && first.filled() * 2 <= width;
    let may_be_titles = is_caption || is_preamble || (index > 1 && !is_padded);
    (is_sure || may_be_groups || (may_be_titles && fitting > 0 && fitting == body.len())).then_some(!is_sure)
}

/// Stops where the header is in doubt. `shown` is the first row, and `has_header` the setting.
pub fn confirm(
    rows: &[Sample<'_>],
    (header, is_doubtful): (usize, bool),
    has_header: Option<bool>,
    shown: &str,
) -> Result<()> {
    let (doubt, help) = if is_doubtful {
        ("could be a title or the header", "set `skip_rows` to the number of lines above the header, or to 0")
    } else if has_header.is_none() && rows[header].looks_like_data(&rows[header + 1..]) {
        (
            "looks like a record rather than a header",
            "name the `columns`, or set `header` to true or false; if the header comes later, set `skip_rows`",
        )
    } else {
        return Ok(());
    };
    Err(Error::bad_record(format!("the first row, {}, {doubt}", excerpt(shown)))
        .with_help(format!("under [source.csv], {help}")))
}

/// Whether a row could name columns: it has several cells, and none holds a value.
pub fn may_be_names<'a>(mut cells: impl ExactSizeIterator<Item = &'a str>) -> bool {
    cells.len() > 1 && cells.all(|cell| !shape(cell).is_value())
}

impl Sample<'_> {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// How many cells it has, less the empty ones at its end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn fits(&self, width: usize) -> bool {
        self.cells.len() == width || (self.cells.len() == width + 1 && self.extent() <= width)
    }

    /// Whether some column holds values of one shape below, and something else in this row.
    fn contrasts_with(&self, body: &[Self]) -> bool {
        self.cells.iter().enumerate().any(|(column, name)| {
            let mut shapes = body.iter().filter_map(|row| row.cells.get(column)).map(|cell| shape(cell));
            let Some(below) = shapes.find(|shape| *shape != Shape::Empty) else { return false };
            ![Shape::Text, shape(name)].contains(&below)
                && shape(name) != Shape::Empty
                && !(below == Shape::Year && shape(name) == Shape::Number)
                && shapes.all(|shape| shape != Shape::Text)
        })
    }

    /// Whether it holds a value, and each of its cells has the shape of the values in that column of `body`.
    fn is_like(&self, body: &[Self]) -> bool {
        let mut pairs = self.cells.iter().enumerate().filter_map(|(column, cell)| {
            let mut shapes = body.iter().filter_map(|row| row.cells.get(column)).map(|cell| shape(cell));
            let below = shapes.find(|shape| *shape != Shape::Empty).filter(|shape| *shape != Shape::Text)?;
            Some((shape(cell), below)).filter(|(own, _)| *own != Shape::Empty)
        });
        let is_number = |shape: Shape| matches!(shape, Shape::Number | Shape::Year);
        let is_alike = |(own, below): (Shape, Shape)| own == below || (is_number(own) && is_number(below));
        pairs.next().is_some_and(is_alike) && pairs.all(is_alike)
    }

    /// Such as `Account:,Savings`.
    fn is_labelled(&self) -> bool {
        self.cells.first().is_some_and(|label| label.trim_end().ends_with(':'))
    }

    fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| shape(cell).is_value())
    }

    fn looks_like_data(&self, body: &[Self]) -> bool {
        self.has_values() && !self.contrasts_with(body)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Empty,
    Text,
    Number,
    /// A number that is also a common name for a column.
    Year,
    Date,
    Address,
}

impl Shape {
    /// Whether it would be a strange name for a column.
    fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Date | Self::Address)
    }
}

fn shape(cell: &str) -> Shape {
    let cell = cell.trim();
    let digits = cell.bytes().filter(u8::is_ascii_digit).count();
    let only = |text: &str, marks: &[u8]| text.bytes().all(|byte| byte.is_ascii_digit() || marks.contains(&byte));
    match cell.parse::<u16>() {
        Ok(1900..=2100) => Shape::Year,
        _ if cell.is_empty() => Shape::Empty,
        _ if digits > 0 && only(cell.trim_start_matches(['-', '+', '$', '€', '£']), b".,") => Shape::Number,
        _ if digits >= 6 && only(cell, b"-/.:+ TZ") => Shape::Date,
        _ if !cell.contains(' ') && cell.split_once('@').is_some_and(|(_, host)| host.contains('.')) => Shape::Address,
        _ => Shape::Text,
    }
}

/// An empty name becomes `column_N` and a repeated one `name_N`, never taking a name that the file uses.
pub fn unique_names(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut uses: HashMap<String, usize> = HashMap::new();
    let unique = |(column, name): (usize, String)| {
        let is_own = !name.is_empty();
        let base = if is_own { name } else { format!("column_{}", column + 1) };
        if !is_own && taken.insert(base.clone()) {
            return base;
        }
        let count = uses.entry(base.clone()).or_default();
        if is_own && *count == 0 {
            *count = 1;
            return base;
        }
        (2.max(*count)..)
            .map(|number| (number, format!("{base}_{number}")))
            .find(|(_, name)| taken.insert(name.clone()))
            .map_or(base.clone(), |(number, name)| {
                *count = if is_own { number } else { *count };
                name
            })
    };
    names.into_iter().enumerate().map(unique).collect()
}

/// `batch` ends its file.
pub fn warn_of_totals(batch: &Batch, file: &str) {
    let last = batch.len() - 1;
    if batch.record(last).cell(0).as_text().is_some_and(is_label_of_totals) {
        tracing::warn!(
            file,
            line = batch.line(last),
            "the last row looks like totals, and is delivered as a record; `skip_footer = 1` under [source.csv] leaves it out"
        );
    }
}

fn is_label_of_totals(cell: &str) -> bool {
    let label = cell.trim().trim_end_matches(':');
    ["total", "totals", "grand total", "sum", "summe", "gesamt"].iter().any(|known| known.eq_ignore_ascii_case(label))
}
