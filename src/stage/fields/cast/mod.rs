//! Gives a value a type. It takes values as people type them, and refuses any that can be read in
//! two ways rather than pick one.

mod number;
mod refusal;
#[cfg(test)]
mod tests;
mod time;

use self::refusal::Refusal;
use super::settings::DecimalMark;
use crate::error::{Error, Result};
use crate::record::Cell;

#[derive(Clone)]
pub enum Cast {
    Int(Option<DecimalMark>),
    Decimal(Option<DecimalMark>),
    Bool,
    Date(Option<time::Pattern>),
    Timestamp(Option<time::Pattern>),
    Text,
}

impl Cast {
    pub fn new(name: &str, mark: Option<DecimalMark>) -> Result<Self> {
        Ok(match name.split_once(':').map_or((name, None), |(kind, pattern)| (kind, Some(pattern))) {
            ("int", None) => Self::Int(mark),
            ("decimal", None) => Self::Decimal(mark),
            ("bool", None) => Self::Bool,
            ("text", None) => Self::Text,
            ("date", pattern) => Self::Date(pattern.map(time::Pattern::new).transpose()?),
            ("timestamp", pattern) => Self::Timestamp(pattern.map(time::Pattern::new).transpose()?),
            _ => {
                return Err(Error::invalid(format!("{name:?} is not a type")).with_help(
                    "use int, decimal, bool, text, date, timestamp, or a pattern such as \"date:%d.%m.%Y\"",
                ));
            }
        })
    }

    /// The result's text is put in `out`.
    pub fn apply<'a>(&self, cell: &Cell<'_>, out: &'a mut String) -> Result<Cell<'a>> {
        let Some(written) = cell.as_text() else { return Ok(Cell::Null) };
        let text = unwrapped(written);
        // A number that already is one has a point, whatever the file's text has.
        let mark =
            |mark: &Option<DecimalMark>| if let Cell::Number(_) = cell { Some(DecimalMark::Point) } else { *mark };
        out.clear();
        let outcome = match self {
            Self::Text => {
                out.push_str(written);
                return Ok(Cell::text(out));
            }
            _ if text.is_empty() => return Ok(Cell::Null),
            Self::Int(set) => number::int(text, mark(set), out).map(|()| Cell::Number(out)),
            Self::Decimal(set) => number::decimal(text, mark(set), out).map(|()| Cell::Number(out)),
            Self::Bool => boolean(text).map(Cell::Bool),
            Self::Date(pattern) => time::date(text, pattern.as_ref(), out).map(|()| Cell::text(out)),
            Self::Timestamp(pattern) => time::timestamp(text, pattern.as_ref(), out).map(|()| Cell::text(out)),
        };
        outcome.map_err(|Refusal(cause, help)| {
            Error::bad_record(format!("{:?} {cause}", &written[..written.floor_char_boundary(60)])).with_help(help)
        })
    }
}

/// Without the space around it, and without `="…"` or `'`, which keep a spreadsheet from changing it.
fn unwrapped(text: &str) -> &str {
    let text = text.trim();
    let formula = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    formula.or(text.strip_prefix('\'').filter(|rest| !rest.is_empty())).unwrap_or(text)
}

fn boolean(text: &str) -> Result<bool, Refusal> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_any(&["true", "t", "yes", "y", "on", "1"]), is_any(&["false", "f", "no", "n", "off", "0"])) {
        (false, false) => Err(Refusal("is not true or false", "use true, yes, y, on or 1, or their opposites")),
        (value, _) => Ok(value),
    }
}
