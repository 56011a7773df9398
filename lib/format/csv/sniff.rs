//! Finds a CSV file's delimiter and header in its first rows.
//! Where two readings fit equally well, it stops and names the setting that decides.

use std::cmp::Reverse;
use std::ops::Range;

use tidepoll_base::error::{Error, Result};

use super::options::CsvOptions;
use super::row::{Row, is_blank};
use crate::bookmark::{CsvLayout, Dialect};
use crate::columns::{Naming, naming};
use crate::header::{SAMPLE_CELLS, SAMPLE_ROWS, Sample, unique_names};
use crate::limits::{MAX_COLUMNS, excerpt, too_many_columns};
use crate::text::parser::View;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// What other delimiters are made of.
const SIGNS: &str = ",;\t|~^*#:!@$%&=+¦§\x01\x1f";

pub struct Sniffed {
    pub layout: CsvLayout,
    /// The records start at its end. It is empty if the file has no header.
    pub header: Range<usize>,
    /// What stands above it, from the first row that is not blank.
    pub titles: Range<usize>,
    /// Something other than commas and a header on the first line was detected.
    pub is_remarkable: bool,
}

/// The first rows as one dialect splits them.
struct TrialReading<'a> {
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
    let mut readings: Vec<TrialReading<'_>> =
        [usual].into_iter().chain(others).map(|delimiter| TrialReading::new(view, start, delimiter, options)).collect();
    if !view.last && readings[0].rows.is_empty() {
        return Ok(None);
    }
    readings.sort_by_cached_key(|reading| Reverse(reading.rank()));
    let best = &readings[0];
    let Some(first) = best.rows.first() else { return Ok(None) };
    let first_text = || excerpt(view.text[first.range.clone()].trim_end());
    let undecided = |question: String, fix: &str| Err(Error::bad_record(question).with_help(fix));

    if let Some(other) = best.other_delimiter(view.text).filter(|_| fixed.is_none()) {
        let question = format!("the delimiter seems to be {other:?}, which is never assumed");
        return undecided(question, "set `delimiter` under [source.csv]");
    }
    if options.quote.is_none() && best.mixes_quotes(view.text) {
        return undecided("cells are quoted both with ' and with \"".into(), "set `quote` under [source.csv]");
    }
    if let Some(rival) = readings.get(1).filter(|rival| rival.rank() == best.rank() && best.rank().0 > 0) {
        let [one, other] = [best, rival].map(|reading| char::from(reading.dialect.delimiter));
        let question = format!("the delimiter could be {one:?} or {other:?}: both fit every row");
        return undecided(question, "set `delimiter` under [source.csv]");
    }
    options.confirm_header(&best.rows, (best.header, best.is_doubtful), view.text[first.range.clone()].trim_end())?;
    let header = &best.rows[best.header];
    if hint.is_none() && !options.is_set && header.cells.len() == 1 && header.cells[0].split(' ').count() > 3 {
        return undecided(
            format!("the file starts with {}, which is not CSV, JSON or XML", first_text()),
            "set `format`, such as format = \"lines\", or leave the file out with `exclude`",
        );
    }
    let naming = naming(&best.rows[best.header..], options.columns.as_deref(), options.header_setting)?;
    let end = if naming.has_header { header.range.end } else { header.range.start };
    let layout = best.layout(naming)?;
    let is_remarkable = best.header > 0
        || (options.delimiter.is_none() && layout.dialect.delimiter != b',')
        || (options.trim.is_none() && layout.dialect.trim);
    Ok(Some(Sniffed {
        layout,
        header: header.range.start..end,
        titles: first.range.start..header.range.start,
        is_remarkable,
    }))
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

impl<'a> TrialReading<'a> {
    fn new(view: View<'a>, start: usize, delimiter: u8, options: &CsvOptions) -> Self {
        let usual = options.over(Dialect {
            delimiter,
            quote: Some(b'"'),
            escape: None,
            trim: false,
            long_delimiter: None,
            comment: None,
        });
        let reading = Self::split(view, start, usual, options);
        let Some(header) = reading.rows.get(reading.header) else { return reading };
        let trim = header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(' '));
        let (single, mut names) = (Dialect { quote: Some(b'\''), trim, ..usual }, Vec::new());
        let is_single = matches!(single.split(view, header.range.start, &mut names), Row::Whole(next) if next == header.range.end)
            && names.iter().any(|name| name.quoted);
        let refined = options.over(Dialect { quote: Some(if is_single { b'\'' } else { b'"' }), trim, ..usual });
        if refined == usual { reading } else { Self::split(view, start, refined, options) }
    }

    fn split(view: View<'a>, mut at: usize, dialect: Dialect, options: &CsvOptions) -> Self {
        let (mut rows, mut raw, mut follows_blank) = (Vec::new(), Vec::new(), false);
        let mut cell_count = 0;
        while rows.len() < SAMPLE_ROWS && cell_count < SAMPLE_CELLS {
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
            cell_count += raw.len();
            rows.push(Sample { range: at..next, cells, follows_blank });
            (at, follows_blank) = (next, false);
        }
        if view.last && at == view.text.len() {
            rows.truncate(rows.len().saturating_sub(options.footer.rows).max(1));
        }
        let (header, is_doubtful) = options.find_header(&rows);
        Self { dialect, rows, header, is_doubtful }
    }

    /// A delimiter such as `~|~`, `||` or `^`: the same signs stand between all the names of the header,
    /// and as often in the rows below.
    fn other_delimiter(&self, text: &'a str) -> Option<&'a str> {
        let line = |row: &Sample<'_>| text[row.range.clone()].trim_end_matches(['\r', '\n']);
        let (header, body) = self.rows.get(self.header..)?.split_first()?;
        let is_sign = |character: char| SIGNS.contains(character);
        let own = char::from(self.dialect.delimiter);
        let runs = line(header).trim_matches(is_sign).split(|character| !is_sign(character));
        let mut runs = runs.filter(|run| if header.cells.len() > 1 { run.contains(own) } else { !run.is_empty() });
        let shortest = runs.clone().min_by_key(|run| run.len())?;
        let count = |row: &Sample<'_>| line(row).matches(shortest).count();
        let holds_only_these = |row: &Sample<'_>| count(row) == count(header);
        // `a,,b` is an empty column, which a spreadsheet leaves between others.
        let is_spacer = shortest.chars().all(|sign| sign == own) && (own != '|' || shortest.len() == 1);
        let is_delimiter = !is_spacer
            && runs.all(|run| run.contains(shortest))
            && !body.is_empty()
            && body.iter().filter(|row| holds_only_these(row)).count() * 2 > body.len()
            && !line(header).starts_with('"');
        is_delimiter.then_some(shortest)
    }

    /// Whether `'` was chosen for some names of the header, although `"` is around other cells.
    fn mixes_quotes(&self, text: &str) -> bool {
        let mut raw = Vec::new();
        let mut bare_cells = |row: &Sample<'_>| {
            self.dialect.split(View { text: &text[..row.range.end], last: true }, row.range.start, &mut raw);
            raw.iter().filter(|cell| !cell.quoted).map(|cell| &text[cell.range.clone()]).collect::<Vec<_>>()
        };
        self.dialect.quote == Some(b'\'')
            && self.rows.get(self.header).is_some_and(|header| bare_cells(header).iter().any(|name| !name.is_empty()))
            && self.rows[self.header..].iter().any(|row| bare_cells(row).iter().any(|cell| cell.starts_with('"')))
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

    fn layout(&self, Naming { has_header, names }: Naming) -> Result<CsvLayout> {
        let (header, body) = (&self.rows[self.header], &self.rows[self.header + 1..]);
        let mut header_width = header.cells.len();
        if header_width > MAX_COLUMNS {
            return Err(too_many_columns());
        }
        if header_width == 0 && (has_header || names.is_none()) {
            return Err(Error::bad_record("the first row has a quote that is not closed, or text after a closing one")
                .with_help("fix it; or, under [source.csv], set `delimiter`, `quote` or `skip_rows`"));
        }
        let names = match names {
            Some(columns) if has_header && ![header_width, header.extent()].contains(&columns.len()) => {
                let count = columns.len();
                return Err(Error::bad_record(format!(
                    "the header has {header_width} fields, but `columns` has {count}"
                ))
                .with_help("list one name for each column of the file"));
            }
            Some(columns) => {
                header_width = if has_header { header_width } else { columns.len() };
                columns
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
        Ok(CsvLayout { dialect: self.dialect, names, width: header_width + usize::from(has_habit), header_width })
    }
}
