//! Cuts a line into its fields, unless it is in doubt where they stand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Scalar;
use tidepoll_record::Schema;

use crate::limits::MAX_COLUMNS;

const PADDING: [char; 3] = [' ', '\u{a0}', '\0'];

pub struct Columns {
    pub schema: Arc<Schema>,
    /// From 0, in the order of their starts.
    places: Vec<Range<usize>>,
    /// Each name as JSON, with its colon.
    keys: Vec<String>,
    /// Where the column that ends last does so.
    pub width: usize,
}

/// The fields of the line that was cut last.
#[derive(Default)]
pub struct Cut {
    /// In bytes of the line, without padding.
    pub cells: Vec<Range<usize>>,
    /// Where each character starts, in a line that is not ASCII.
    starts: Vec<usize>,
}

/// The characters of the column `name`, from 0.
pub fn place(name: &str, at: &Scalar) -> Result<Range<usize>> {
    let (first, last) = at.0.split_once('-').unwrap_or((&at.0, &at.0));
    match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
        (Ok(first @ 1..), Ok(last)) if first <= last && last < 1 << 30 => Ok(first - 1..last),
        _ => Err(Error::setting("columns", format!("{name} = {:?} is no place in a line", at.0))
            .with_help("give its first and last character, from 1, such as \"2-11\"")),
    }
}

impl Columns {
    pub fn new(config: &BTreeMap<String, Scalar>) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, at) in config {
            columns.push((place(name, at)?, name.clone()));
        }
        if columns.len() > MAX_COLUMNS {
            return Err(Error::setting("columns", format!("list at most {MAX_COLUMNS} fields")));
        }
        columns.sort_by_key(|(place, _)| (place.start, place.end));
        let (places, names): (Vec<Range<usize>>, Vec<String>) = columns.into_iter().unzip();
        Ok(Self {
            keys: names.iter().map(|name| format!("{}:", serde_json::json!(name))).collect(),
            schema: Schema::new(names),
            width: places.iter().map(|place| place.end).max().unwrap_or(0),
            places,
        })
    }

    /// With `may_end_early`, the columns behind the end of the line are empty.
    pub fn cut(&self, line: &str, may_end_early: bool, cut: &mut Cut) -> Result<()> {
        let (Self { schema, places, width, .. }, Cut { cells, starts }) = (self, cut);
        let is_ascii = line.is_ascii();
        starts.clear();
        if !is_ascii {
            starts.extend(line.char_indices().take(width + 1).map(|(start, _)| start));
        }
        let byte = |character: usize| match is_ascii {
            true => character.min(line.len()),
            false => starts.get(character).copied().unwrap_or(line.len()),
        };
        let is_missing = |last: &&Range<usize>| !may_end_early && byte(last.start) == line.len();
        if let Some((last, name)) = places.last().filter(is_missing).zip(schema.names().last()) {
            let (length, start) = (line.chars().count(), last.start + 1);
            return Err(Error::bad_record(format!("the line has {length} characters, but {name:?} starts at {start}"))
                .with_help(
                    "fix the line; if it is a header or trailer, set `skip_rows`, `skip_footer` or `layouts` under \
                     [source.fixed]",
                ));
        }
        if line[..byte(*width)].contains('\t') {
            return Err(Error::bad_record("the line holds a tab, so the places of its columns are not known")
                .with_help("have it saved with spaces, or set decode_command = [\"expand\"]"));
        }
        let length = if is_ascii { line.len() } else { starts.len() };
        if length < *width {
            let is_cut = |place: &Range<usize>| place.end > length && is_figure(&line[byte(place.start)..]);
            if let Some((place, name)) = places.iter().zip(schema.names()).find(|(place, _)| is_cut(place)) {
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
        cells.clear();
        cells.extend(places.iter().map(|place| unpadded(line, byte(place.start)..byte(place.end), is_ascii)));
        Ok(())
    }

    /// Appends the fields of `line` as an object.
    pub fn write_json(&self, line: &str, cut: &Cut, out: &mut String) {
        out.push('{');
        for (index, (key, cell)) in self.keys.iter().zip(&cut.cells).enumerate() {
            let text = &line[cell.clone()];
            out.extend([if index > 0 { "," } else { "" }, key]);
            match text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
                true => out.push_str(&serde_json::json!(text).to_string()),
                false => out.extend(["\"", text, "\""]),
            }
        }
        out.push('}');
    }
}

#[inline]
fn unpadded(line: &str, cell: Range<usize>, is_ascii: bool) -> Range<usize> {
    if is_ascii {
        let (bytes, is_text) = (&line.as_bytes()[cell.clone()], |byte: &u8| !matches!(byte, b' ' | 0));
        let start = bytes.iter().position(is_text).unwrap_or(bytes.len());
        return cell.start + start..cell.start + bytes.iter().rposition(is_text).map_or(start, |last| last + 1);
    }
    let text = line[cell.clone()].trim_start_matches(PADDING);
    let start = cell.end - text.len();
    start..start + text.trim_end_matches(PADDING).len()
}

/// Whether a cell is a number or a date up to its very end, so that more digits may be missing.
fn is_figure(cell: &str) -> bool {
    let cell = cell.trim_start_matches(PADDING);
    cell.bytes().any(|byte| byte.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,/:".contains(&byte))
}
