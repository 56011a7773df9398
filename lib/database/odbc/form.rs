//! The forms in which values are taken from a driver, and their text.

/// Stands before the digits that SQLite has spelled for us, to tell them from text in the same column.
pub const SQLITE_NUMBER: &str = "\u{1}tidepoll number ";

/// How a column's values are asked of the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Bytes,
    Text,
    /// Text that is a number.
    Digits,
    /// Text, or a number behind `SQLITE_NUMBER`.
    TextOrMarked,
    Single,
    Double,
}

/// The number in a value of `Form::TextOrMarked`, if it is one.
pub fn marked(text: &str) -> Option<String> {
    let digits = text.strip_prefix(SQLITE_NUMBER)?;
    let float = digits.parse::<f64>().ok().filter(|_| digits.parse::<i64>().is_err());
    Some(float.map_or_else(|| digits.to_owned(), |float| format!("{float:?}")))
}

/// The shortest text that gives this float again.
pub fn shortest(float: impl std::fmt::Debug) -> String {
    let text = format!("{float:?}");
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}
