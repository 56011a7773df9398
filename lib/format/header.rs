//! Finds the header among the first rows of a table, be it CSV or a sheet.
//!
//! The first row is the header unless there is evidence that it is a title. A wrong header makes bad
//! records, which are seen, whereas a wrong title would drop rows unseen.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::limits::excerpt;
use super::shape::{Shape, are_like_codes, is_one_of, shape};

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
        return confirm_first_record(&rows[header..], has_header);
    };
    Err(Error::bad_record(format!("the first row, {}, {doubt}", excerpt(shown)))
        .with_public_cause(format!("the first row {doubt}"))
        .with_help(format!("under [source.csv], {help}")))
}

/// Stops if the header seems to go on in a second row. `rows` start with the header.
pub fn confirm_first_record(rows: &[Sample<'_>], has_header: Option<bool>) -> Result<()> {
    if has_header.is_some() || !rows.get(1).is_some_and(|row| row.looks_like_units(&rows[2..])) {
        return Ok(());
    }
    Err(Error::bad_record("the row below the header looks like units or more names, rather than a record").with_help(
        "under [source.csv], set header = true if it is a record; if not, name the `columns`, and set `skip_rows` to \
         that row's line",
    ))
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

    fn contrasts_with(&self, body: &[Self]) -> bool {
        self.contrasts(body) > 0
    }

    /// How many columns hold values of one shape below, and something else in this row.
    fn contrasts(&self, body: &[Self]) -> usize {
        let others = self.other_rows(body);
        let is_contrast = |(column, name): &(usize, &Cow<'_, str>)| {
            let mut shapes = cells_of(*column, &others).map(shape);
            let Some(below) = shapes.next() else { return false };
            // A table with years for names starts with a column of labels, so a year there is an ID.
            let is_id = *column == 0 && (shape(name), below) == (Shape::Year, Shape::Number);
            let is_a_year = below == Shape::Year && shape(name) == Shape::Number;
            ![Shape::Text, shape(name)].contains(&below)
                && shape(name) != Shape::Empty
                && !is_a_year
                && !is_id
                && shapes.all(|shape| shape != Shape::Text)
        };
        self.cells.iter().enumerate().filter(is_contrast).count()
    }

    /// The rows of `body` that do not repeat this one, as joined files repeat a header.
    fn other_rows<'b>(&self, body: &'b [Self]) -> Vec<&'b Self> {
        let is_same = |(one, other): (&Cow<'_, str>, &Cow<'_, str>)| one.trim_start_matches('\u{feff}') == *other;
        let repeats =
            |row: &Self| row.cells.len() == self.cells.len() && row.cells.iter().zip(&self.cells).all(is_same);
        body.iter().filter(|row| self.cells.len() == 1 || !repeats(row)).collect()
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
        // A list of settings has `name` both in its header and below it.
        const USUAL_NAMES: &[&str] = &["id", "name", "key", "value", "field", "type", "column", "title", "description"];
        let cells = || self.cells.iter().map(|cell| cell.trim()).enumerate();
        let others = self.other_rows(body);
        let follows_pattern = |&(column, cell): &(usize, &str)| {
            let most = |is_alike: &dyn Fn(&str) -> bool| {
                cells_of(column, &others).filter(|below| is_alike(below)).count() * 2
                    > cells_of(column, &others).count()
            };
            match shape(cell) {
                Shape::Text if cell.bytes().any(|byte| byte.is_ascii_digit()) => {
                    most(&|below| shape(below) == Shape::Text && are_like_codes(cell, below))
                }
                own @ (Shape::Date | Shape::Address) => most(&|below| shape(below) == own),
                // Other columns may well have numbers for names.
                Shape::Number if column == 0 => most(&|below| shape(below) == Shape::Number),
                _ => false,
            }
        };
        let comes_again = |(column, cell): (usize, &str)| cells_of(column, &others).any(|below| below == cell);
        let is_like_year = |(column, cell): (usize, &str)| {
            shape(cell) == Shape::Year && cells_of(column, &others).any(|below| shape(below) != Shape::Text)
        };
        match (self.contrasts(body), cells().filter(follows_pattern).count()) {
            (0, 0) => {
                self.has_values()
                    || cells().any(is_like_year)
                    || (cells().any(comes_again) && !cells().any(|(_, cell)| is_one_of(cell, USUAL_NAMES)))
            }
            (contrasts, patterns) => patterns >= contrasts,
        }
    }

    /// Whether it has only words, of which some stand above numbers, dates or addresses.
    pub fn looks_like_names(&self, body: &[Self]) -> bool {
        !self.has_values() && self.contrasts_with(body) && !self.looks_like_data(body)
    }

    /// Such as `,kg,EUR`. One word among numbers may be a typing error, in a row that has other cells too.
    fn looks_like_units(&self, body: &[Self]) -> bool {
        let contrasts = self.contrasts(body);
        let has_digits = self.cells.iter().any(|cell| cell.starts_with(|first: char| first.is_ascii_digit()));
        self.cells.len() > 1
            && !has_digits
            && self.looks_like_names(body)
            && (contrasts > 1 || contrasts == self.cells.iter().filter(|cell| shape(cell) != Shape::Empty).count())
    }
}

/// Those that are not empty.
fn cells_of<'a>(column: usize, rows: &'a [&'a Sample<'a>]) -> impl Iterator<Item = &'a str> {
    rows.iter().filter_map(move |row| Some(row.cells.get(column)?.trim())).filter(|cell| shape(cell) != Shape::Empty)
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

/// For a last row that looks like totals, in a job that says nothing of a footer.
pub fn unexpected_totals() -> Error {
    Error::bad_record("the last row looks like totals rather than a record")
        .with_help("under [source.csv], set skip_footer = 1 to leave it out, or skip_footer = 0 to deliver it")
}
