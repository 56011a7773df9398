//! Finds a CSV file's delimiter and header in its first rows.
//!
//! The first row is the header unless there is evidence that it is a title. A wrong header makes bad
//! records, which are seen, whereas a wrong title would drop rows unseen. Where two readings fit
//! equally well, it stops and names the setting that decides.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use super::row::{Dialect, Row, is_blank};
use super::{CsvOptions, Layout, too_many_columns, unique_names};
use crate::error::{Error, Result};
use crate::format::MAX_COLUMNS;
use crate::format::parser::{View, excerpt};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 100;
const MAX_TITLE_ROWS: usize = 20;

pub struct Sniffed {
    pub layout: Layout,
    /// The records start at its end. It is empty if the file has no header.
    pub header: Range<usize>,
    /// Something other than commas and a header on the first line was detected.
    pub is_remarkable: bool,
}

/// A row that is not blank.
struct Sample<'a> {
    range: Range<usize>,
    /// Empty if its quotes are broken.
    cells: Vec<Cow<'a, str>>,
    follows_blank: bool,
}

/// The first rows as one dialect splits them.
struct Reading<'a> {
    dialect: Dialect,
    rows: Vec<Sample<'a>>,
    header: usize,
    /// The rows above `header` may or may not be titles.
    is_doubtful: bool,
}

/// `hint` is the delimiter that the file's name suggests, or `None` if nothing says that it is CSV.
/// Gives `None` if the view holds no whole row.
pub fn sniff(view: View<'_>, hint: Option<u8>, options: &CsvOptions) -> Result<Option<Sniffed>> {
    let (announced, start) = announced_delimiter(view).unzip();
    let (start, fixed) = (start.unwrap_or(0), options.delimiter.or(announced));
    let usual = fixed.or(hint).unwrap_or(b',');
    let others = DELIMITERS.into_iter().filter(|delimiter| {
        fixed.is_none()
            && *delimiter != usual
            && ![options.quote.flatten(), options.escape].contains(&Some(*delimiter))
            && memchr::memchr(*delimiter, view.text.as_bytes()).is_some()
    });
    let mut readings: Vec<Reading<'_>> =
        [usual].into_iter().chain(others).map(|delimiter| Reading::new(view, start, delimiter, options)).collect();
    if !view.last && readings[0].rows.is_empty() {
        return Ok(None);
    }
    readings.sort_by_cached_key(|reading| Reverse(reading.rank()));
    let best = &readings[0];
    let Some(first) = best.rows.first() else { return Ok(None) };
    let first_text = || excerpt(view.text[first.range.clone()].trim_end());
    let undecided = |question: String, mend: &str| Err(Error::bad_record(question).with_help(mend));

    if let Some(rival) = readings.get(1).filter(|rival| rival.rank() == best.rank() && best.rank().0 > 0) {
        let [one, other] = [best, rival].map(|reading| char::from(reading.dialect.delimiter));
        let question = format!("the delimiter could be {one:?} or {other:?}: both fit every row");
        return undecided(question, "set `delimiter` under [source.csv]");
    }
    if best.is_doubtful {
        return undecided(
            format!("the first row, {}, could be a title or the header", first_text()),
            "under [source.csv], set `skip_rows` to the number of lines above the header, or to 0",
        );
    }
    let (header, body) = (&best.rows[best.header], &best.rows[best.header + 1..]);
    if options.header.is_none() && header.looks_like_data(body) {
        return undecided(
            format!("the first row, {}, looks like a record rather than a header", first_text()),
            "under [source.csv], name the `columns`, or set `header` to true or false",
        );
    }
    if hint.is_none() && !options.is_set && header.cells.len() == 1 && header.cells[0].split(' ').count() > 3 {
        return undecided(
            format!("the file starts with {}, which is not CSV, JSON or XML", first_text()),
            "set `format`, such as format = \"lines\", or leave the file out with `exclude`",
        );
    }
    let layout = best.layout(options)?;
    let is_remarkable = best.header > 0
        || (options.delimiter.is_none() && layout.dialect.delimiter != b',')
        || (options.trim.is_none() && layout.dialect.trim);
    let end = if options.header == Some(false) { header.range.start } else { header.range.end };
    Ok(Some(Sniffed { layout, header: header.range.start..end, is_remarkable }))
}

/// Excel's `sep=;` line, and where it ends.
fn announced_delimiter(view: View<'_>) -> Option<(u8, usize)> {
    let (end, next) = view.line(view.text.len() - view.text.trim_start_matches(['\r', '\n']).len())?;
    let line = view.text[..end].trim_start_matches(['\r', '\n', '"']).as_bytes();
    let (key, value) = line.split_at_checked(4)?;
    let (&delimiter, padding) = value.split_first()?;
    let is_line = key.eq_ignore_ascii_case(b"sep=") && padding.iter().all(|byte| b"\" ,;\t|".contains(byte));
    (is_line && delimiter.is_ascii() && delimiter != b'"').then_some((delimiter, next))
}

impl<'a> Reading<'a> {
    fn new(view: View<'a>, start: usize, delimiter: u8, options: &CsvOptions) -> Self {
        let usual = options.over(Dialect { delimiter, quote: Some(b'"'), escape: None, trim: false });
        let reading = Self::split(view, start, usual, options);
        let Some(header) = reading.rows.get(reading.header).filter(|header| header.cells.len() > 1) else {
            return reading;
        };
        let is_quoted = |name: &Cow<'_, str>| name.trim().strip_prefix('\'').is_some_and(|rest| rest.ends_with('\''));
        let refined = options.over(Dialect {
            quote: Some(if header.cells.iter().all(is_quoted) { b'\'' } else { b'"' }),
            trim: header.cells[1..].iter().all(|name| name.starts_with(' ')),
            ..usual
        });
        if refined == usual { reading } else { Self::split(view, start, refined, options) }
    }

    fn split(view: View<'a>, mut at: usize, dialect: Dialect, options: &CsvOptions) -> Self {
        let (mut rows, mut raw, mut follows_blank) = (Vec::new(), Vec::new(), false);
        while rows.len() < SAMPLE_ROWS {
            let (next, cells) = match dialect.split(view, at, &mut raw) {
                Row::Whole(next) if is_blank(view.text, &raw) => {
                    (at, follows_blank) = (next, true);
                    continue;
                }
                Row::Whole(next) => (next, raw.iter().map(|cell| dialect.value(view.text, cell)).collect()),
                Row::Partial => break,
                Row::Unclosed | Row::Stray(_) => match view.line(at) {
                    Some((_, next)) => (next, Vec::new()),
                    None => break,
                },
            };
            rows.push(Sample { range: at..next, cells, follows_blank });
            (at, follows_blank) = (next, false);
        }
        if view.last && at == view.text.len() {
            rows.truncate(rows.len().saturating_sub(options.footer_rows).max(1));
        }
        let may_have_titles = options.skip_lines.is_none() && options.header != Some(false);
        let (header, is_doubtful) = may_have_titles.then(|| below_titles(&rows)).flatten().unwrap_or((0, false));
        Self { dialect, rows, header, is_doubtful }
    }

    /// How many rows fit the header comes first. Tabs are rare inside values, and a comma and a space
    /// are more often prose than a delimiter.
    fn rank(&self) -> (usize, bool, bool, usize, bool) {
        let Some(header) = self.rows.get(self.header) else { return Default::default() };
        let width = header.cells.len();
        if width < 2 {
            return (0, false, false, 0, width == 1);
        }
        let fitting = self.rows[self.header..].iter().filter(|row| row.fits(width)).count();
        (fitting, self.dialect.delimiter == b'\t', !self.dialect.trim, width, true)
    }

    fn layout(&self, options: &CsvOptions) -> Result<Layout> {
        let (header, body) = (&self.rows[self.header], &self.rows[self.header + 1..]);
        let has_header = options.header != Some(false);
        let mut header_width = header.cells.len();
        if header_width > MAX_COLUMNS {
            return Err(too_many_columns());
        }
        if header_width == 0 && (has_header || options.columns.is_none()) {
            return Err(Error::bad_record("the first row has a quote that is not closed, or text after a closing one")
                .with_help("mend it; or, under [source.csv], set `delimiter`, `quote` or `skip_rows`"));
        }
        let names = match &options.columns {
            Some(columns) if has_header && columns.len() != header_width => {
                let count = columns.len();
                return Err(Error::bad_record(format!(
                    "the header has {header_width} fields, but `columns` has {count}"
                ))
                .with_help("list one name for each column of the file"));
            }
            Some(columns) => {
                header_width = columns.len();
                columns.clone()
            }
            None if has_header => {
                let used =
                    self.rows[self.header..].iter().map(Sample::extent).max().unwrap_or(0).clamp(1, header_width);
                unique_names(header.cells[..used].iter().map(|name| name.trim().to_owned()).collect())
            }
            None => unique_names(vec![String::new(); header_width]),
        };
        // One row that ends in a delimiter may be a shifted one. If all do, it is the writer's habit.
        let has_habit = body.len() > 1
            && body.iter().all(|row| row.cells.len() == header_width + 1 && row.extent() <= header_width);
        Ok(Layout { dialect: self.dialect, names, width: header_width + usize::from(has_habit), header_width })
    }
}

/// The index of a header that has titles above it, and whether that is in doubt.
fn below_titles(rows: &[Sample<'_>]) -> Option<(usize, bool)> {
    let first = rows.first()?;
    (1..rows.len().min(MAX_TITLE_ROWS + 1)).find_map(|index| {
        let (titles, header, body) = (&rows[..index], &rows[index], &rows[index + 1..]);
        let width = header.cells.len();
        let fitting = body.iter().filter(|row| row.fits(width)).count();
        if header.filled() < 2 || titles.iter().any(|title| title.filled() >= header.filled()) {
            return None;
        }
        // The rows below must side with this header rather than with the first row. The last may be a footer.
        let is_padded = first.cells.len() == width;
        let rivals = body.iter().rev().skip(1).filter(|row| !is_padded && row.cells.len() == first.cells.len()).count();
        if fitting * 2 < body.len() || (rivals > 0 && fitting <= rivals * 4) {
            return None;
        }
        let is_caption = first.extent() <= 1;
        let is_narrower = titles.iter().all(|title| title.extent() < header.extent());
        let is_prose = first.cells.first().is_none_or(|text| text.trim().contains(' ') || text.starts_with('#'));
        let stands_out = header.contrasts_with(body);
        if header.cells.iter().any(|name| matches!(shape(name), Shape::Number | Shape::Date | Shape::Address)) {
            return (is_caption && is_prose && is_padded && width > 2).then_some((index, true));
        }
        let is_set_apart = rows[1..=index].iter().any(|row| row.follows_blank);
        let is_sure = is_narrower
            && match is_caption {
                true => stands_out || is_set_apart || (is_prose && width > 2 && (is_padded || fitting > 0)),
                false => {
                    let has_values = first.cells.iter().any(|cell| !matches!(shape(cell), Shape::Text | Shape::Empty));
                    let is_remark = has_values || first.cells[0].starts_with('#') || first.cells[1].starts_with(' ');
                    (header.follows_blank && (stands_out || !is_padded) && fitting > 0) || (stands_out && is_remark)
                }
            };
        // Names of groups above the real names look like a header that leaves most columns unnamed.
        let may_be_groups = stands_out && is_padded && first.filled() * 2 <= width;
        (is_sure || may_be_groups || (is_caption && fitting > 0 && fitting == body.len())).then_some((index, !is_sure))
    })
}

impl Sample<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// How many cells it has, less the empty ones at its end.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn fits(&self, width: usize) -> bool {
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

    fn looks_like_data(&self, body: &[Self]) -> bool {
        self.cells.iter().any(|name| matches!(shape(name), Shape::Number | Shape::Date | Shape::Address))
            && !self.contrasts_with(body)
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
