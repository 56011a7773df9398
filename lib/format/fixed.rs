//! Reads `fixed`: each line is a record, whose fields stand at fixed places, counted in characters.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Schema;

use super::bookmark::Layout;
use super::footer::Footer;
use super::limits::{MAX_COLUMNS, too_large};
use super::settings::FixedReading;
use super::text::parser::{Parsed, Parser, Passed, Step, View, pass_line};

pub struct FixedOptions {
    schema: Arc<Schema>,
    /// From 0, in the order of their starts.
    columns: Vec<Range<usize>>,
    /// Where the column that ends last does so.
    width: usize,
    pub skip_lines: usize,
    pub footer: Footer,
}

impl FixedOptions {
    pub fn new(config: &FixedReading) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, place) in &config.columns {
            let (first, last) = place.0.split_once('-').unwrap_or((&place.0, &place.0));
            match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
                (Ok(first @ 1..), Ok(last)) if first <= last && last < 1 << 30 => {
                    columns.push((first - 1..last, name.clone()))
                }
                _ => {
                    return Err(Error::setting("columns", format!("{name} = {:?} is no place in a line", place.0))
                        .with_help("give its first and last character, from 1, such as \"2-11\""));
                }
            }
        }
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            return Err(Error::setting("columns", format!("list from 1 to {MAX_COLUMNS} fields")));
        }
        columns.sort_by_key(|(place, _)| (place.start, place.end));
        let (columns, names): (Vec<Range<usize>>, _) = columns.into_iter().unzip();
        Ok(Self {
            schema: Schema::new(names),
            width: columns.iter().map(|place| place.end).max().unwrap_or(0),
            columns,
            skip_lines: config.skip_rows.unwrap_or(0),
            footer: Footer::new(config.skip_footer, config.footer_check.as_deref())?,
        })
    }
}

pub struct FixedParser {
    options: Arc<FixedOptions>,
    /// Where each character starts, in a line that is not ASCII.
    starts: Vec<usize>,
}

impl FixedParser {
    pub fn new(options: Arc<FixedOptions>) -> Self {
        Self { options, starts: Vec::new() }
    }

    /// Pushes the cells of `line`, which stands at `at` in the view.
    fn push(&mut self, line: &str, at: usize, out: &mut Parsed) -> Result<()> {
        let FixedOptions { schema, columns, width, .. } = &*self.options;
        if line.len() > out.max_record_bytes {
            return Err(too_large(out.max_record_bytes));
        }
        let is_ascii = line.is_ascii();
        self.starts.clear();
        if !is_ascii {
            self.starts.extend(line.char_indices().take(width + 1).map(|(start, _)| start));
        }
        let byte = |character: usize| match is_ascii {
            true => character.min(line.len()),
            false => self.starts.get(character).copied().unwrap_or(line.len()),
        };
        if let Some((last, name)) =
            columns.last().zip(schema.names().last()).filter(|(last, _)| byte(last.start) == line.len())
        {
            let (length, start) = (line.chars().count(), last.start + 1);
            return Err(Error::bad_record(format!("the line has {length} characters, but {name:?} starts at {start}"))
                .with_help(
                    "fix the line; if it is a header or trailer, set `skip_rows` or `skip_footer` under [source.fixed]",
                ));
        }
        if line[..byte(*width)].contains('\t') {
            return Err(Error::bad_record("the line holds a tab, so the places of its columns are not known")
                .with_help("have it saved with spaces, or set decode_command = [\"expand\"]"));
        }
        let length = if is_ascii { line.len() } else { self.starts.len() };
        if length < *width {
            let is_cut = |place: &Range<usize>| place.end > length && is_figure(&line[byte(place.start)..]);
            if let Some((place, name)) = columns.iter().zip(schema.names()).find(|(place, _)| is_cut(place)) {
                let end = place.end;
                return Err(Error::bad_record(format!(
                    "the line ends after {length} characters, inside the digits of {name:?}, which ends at {end}"
                ))
                .with_help(
                    "have the file sent again, or fix the line or the column's place; if the sender drops the spaces \
                     after a number, set decode_command = [\"sed\", 's/\\r*$/ /']",
                ));
            }
        }
        if !is_ascii && line[..byte(*width)].contains(|character| matches!(character, '\u{300}'..='\u{36f}')) {
            return Err(Error::bad_record(
                "an accent is a character of its own, so the places of the columns are not known",
            )
            .with_help("have it saved in Unicode's form NFC, or set decode_command = [\"uconv\", \"-x\", \"nfc\"]"));
        }
        for place in columns {
            let cell = &line[byte(place.start)..byte(place.end)];
            let start = at + byte(place.end) - cell.trim_start_matches(PADDING).len();
            out.push(start..start + cell.trim_matches(PADDING).len());
        }
        Ok(())
    }
}

const PADDING: [char; 3] = [' ', '\u{a0}', '\0'];

/// Whether a cell is a number or a date up to its very end, so that more digits may be missing.
fn is_figure(cell: &str) -> bool {
    let cell = cell.trim_start_matches(PADDING);
    cell.bytes().any(|byte| byte.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,/:".contains(&byte))
}

/// The first line from `at` on that is not blank: its start, its end, and the start of the next.
fn filled_line(view: View<'_>, mut at: usize) -> Option<(usize, usize, usize)> {
    loop {
        let (end, next) = view.line(at)?;
        if !is_blank(&view.text[at..end]) {
            return Some((at, end, next));
        }
        at = next;
    }
}

fn is_blank(line: &str) -> bool {
    line.bytes().all(|byte| matches!(byte, b' ' | b'\t' | 0x0C | 0x1A))
}

impl Parser for FixedParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let options = Arc::clone(&self.options);
        let after_next = |at: usize| filled_line(view, at).map(|(.., next)| next);
        // Stays as many lines ahead as the footer has: a line is a record only if that many more follow it.
        let mut ahead = (0..options.footer.rows).try_fold(0, |at, _| after_next(at));
        let mut at = 0;
        while let Some((end, next)) = view.line(at).filter(|_| !out.is_full()) {
            let line = &view.text[at..end];
            if is_blank(line) {
                return out.stop_at(0, || Ok(Step::Skip(next)));
            }
            ahead = ahead.and_then(after_next);
            if ahead.is_none() {
                break;
            }
            let is_only_line = out.before == 0 && at == 0 && view.last && next == view.text.len();
            if is_only_line && end == next && line.trim_end().chars().count() > options.width * 2 {
                return Err(Error::bad_record("the file is one long line, which may hold many records")
                    .with_help("give each its own line, as with decode_command = [\"fold\", \"-w\", \"LENGTH\"]"));
            }
            if let Err(error) = self.push(line, at, out) {
                return out.stop_at(at, || Ok(Step::Bad(next, error)));
            }
            out.end_row(next, u64::from(next > end));
            at = next;
        }
        out.stop_at(at, || {
            if view.last {
                let lines: Vec<&str> = view.text.split(['\n', '\r']).filter(|line| !is_blank(line)).collect();
                options.footer.verify(&lines, view.text, out.before)?;
            }
            Ok(Step::More)
        })
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        Ok(pass_line(view))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::Fixed)
    }

    fn schema(&self) -> Option<Arc<Schema>> {
        Some(Arc::clone(&self.options.schema))
    }
}
