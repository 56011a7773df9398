//! Gives a value a type. It takes values as people type them, and refuses any that can be read in
//! two ways rather than pick one.

#[cfg(test)]
mod tests;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::{Cell, DataType, FieldType, Kind};
use tidepoll_value::read::{self, Pattern};

use super::settings::DecimalMark;

#[derive(Clone)]
pub enum Cast {
    Int(Option<char>),
    Decimal(Option<char>),
    Bool,
    Date(Option<Pattern>),
    Timestamp(Option<Pattern>),
    Text,
}

impl Cast {
    pub fn new(name: &str, mark: Option<DecimalMark>) -> Result<Self> {
        let mark = mark.map(|mark| if mark == DecimalMark::Comma { ',' } else { '.' });
        let compile = |pattern| Pattern::new(pattern).map_err(|error| Error::from(error).with_class(Class::Invalid));
        Ok(match name.split_once(':').map_or((name, None), |(kind, pattern)| (kind, Some(pattern))) {
            ("int", None) => Self::Int(mark),
            ("decimal", None) => Self::Decimal(mark),
            ("bool", None) => Self::Bool,
            ("text", None) => Self::Text,
            ("date", pattern) => Self::Date(pattern.map(compile).transpose()?),
            ("timestamp", pattern) => Self::Timestamp(pattern.map(compile).transpose()?),
            _ => {
                return Err(Error::invalid(format!("{name:?} is not a type")).with_help(
                    "use int, decimal, bool, text, date, timestamp, or a pattern such as \"date:%d.%m.%Y\"",
                ));
            }
        })
    }

    /// A time keeps the zone that its text had, so its cells may end in `Z` though the type says nothing of it.
    pub fn field_type(&self) -> FieldType {
        FieldType::from(match self {
            Self::Int(_) => DataType::BIGINT,
            Self::Decimal(_) => DataType::Decimal(None),
            Self::Bool => DataType::Bool,
            Self::Date(_) => DataType::Date,
            Self::Timestamp(_) => DataType::Timestamp { digits: 9 },
            Self::Text => DataType::TEXT,
        })
    }

    /// The kind of the result, if that is quickly seen to have the same `text`.
    #[inline]
    pub fn keeps(&self, text: &str) -> Option<Kind> {
        match self {
            Self::Int(_) => read::is_plain_int(text).then_some(Kind::Number),
            Self::Decimal(mark) => read::is_plain_decimal(text, *mark).then_some(Kind::Number),
            Self::Date(None) => read::is_plain_date(text).then_some(Kind::Text),
            Self::Timestamp(None) => read::is_plain_timestamp(text).then_some(Kind::Text),
            Self::Text => Some(Kind::Text),
            Self::Bool | Self::Date(Some(_)) | Self::Timestamp(Some(_)) => None,
        }
    }

    /// The result's text is put in `out`.
    #[inline]
    pub fn apply<'a>(&self, cell: &Cell<'_>, out: &'a mut String) -> Result<Cell<'a>> {
        let Some(written) = cell.as_text() else { return Ok(Cell::Null) };
        let text = read::unwrapped(written);
        // A number that already is one has a point, whatever the file's text has.
        let mark = |mark: &Option<char>| if let Cell::Number(_) = cell { Some('.') } else { *mark };
        out.clear();
        let outcome = match self {
            Self::Text => {
                out.push_str(written);
                return Ok(Cell::text(out));
            }
            _ if text.is_empty() => return Ok(Cell::Null),
            Self::Int(set) => read::int(text, mark(set), out).map(|()| Cell::Number(out)),
            Self::Decimal(set) => read::decimal(text, mark(set), out).map(|()| Cell::Number(out)),
            Self::Bool => read::boolean(text).map(Cell::Bool),
            Self::Date(pattern) => read::date(text, pattern.as_ref(), out).map(|()| Cell::text(out)),
            Self::Timestamp(pattern) => read::timestamp(text, pattern.as_ref(), out).map(|()| Cell::text(out)),
        };
        Ok(outcome?)
    }
}
