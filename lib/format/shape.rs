//! What a cell's text looks like, which is all that tells a name from a value in a table without types.

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Also what stands for a missing value, such as `N/A`.
    Empty,
    Text,
    Number,
    /// A number that is also a common name for a column.
    Year,
    Date,
    /// Of mail or of the web.
    Address,
}

impl Shape {
    /// Whether it would be a strange name for a column.
    pub fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Date | Self::Address)
    }
}

pub fn shape(cell: &str) -> Shape {
    let cell = cell.trim();
    let digits = digit_count(cell);
    let only = |text: &str, marks: &[u8]| text.bytes().all(|byte| byte.is_ascii_digit() || marks.contains(&byte));
    match cell.parse::<u16>() {
        Ok(1900..=2100) => Shape::Year,
        _ if is_one_of(cell, &["", "-", "n/a", "#n/a", "na", "nan", "none", "null", "\\N"]) => Shape::Empty,
        _ if digits > 0 && only(cell.trim_start_matches(['-', '+', '$', '€', '£']), b".,") => Shape::Number,
        _ if digits >= 6 && only(cell, b"-/.:+ TZ") => Shape::Date,
        _ if cell.starts_with("http://") || cell.starts_with("https://") => Shape::Address,
        _ if !cell.contains(' ') && cell.split_once('@').is_some_and(|(_, host)| host.contains('.')) => Shape::Address,
        _ => Shape::Text,
    }
}

/// Whether two texts with digits follow one pattern, as `ORD-1001` and `ORD-1002` do, or `A-17` and `B-20`.
/// A name such as `field1` above `value1` does not: that is just a word with a number.
pub fn are_like_codes(one: &str, other: &str) -> bool {
    let without_digits = |text: &str| text.replace(|character: char| character.is_ascii_digit(), "");
    let pattern = |text: &str| {
        let class = |character: char| match character {
            '0'..='9' => '9',
            _ if character.is_alphabetic() => 'a',
            _ => character,
        };
        let mut classes: Vec<char> = text.chars().map(class).collect();
        classes.dedup();
        classes
    };
    match digit_count(one).min(digit_count(other)) {
        0 => false,
        1 => without_digits(one) == without_digits(other),
        digits => pattern(one) == pattern(other) || (digits > 4 && one.len() == other.len()),
    }
}

/// Whether a row is a label such as `Total`, and then figures. `Total,France,200` may well be a company.
pub fn is_row_of_totals(cells: &[impl AsRef<str>]) -> bool {
    const LABELS: &[&str] = &[
        "total",
        "totals",
        "grand total",
        "sum",
        "summe",
        "gesamt",
        "gesamtsumme",
        "totaal",
        "totale",
        "合計",
        "合计",
    ];
    let filled = || cells.iter().map(|cell| cell.as_ref().trim()).filter(|cell| !cell.is_empty());
    let has_figure = |cell: &str| digit_count(cell) > 0;
    filled().next().is_some_and(|label| is_one_of(label.trim_end_matches([':', ' ']), LABELS))
        && filled().any(has_figure)
        && (filled().skip(1).all(has_figure) || filled().count() < cells.len())
}

pub fn is_one_of(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

fn digit_count(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_digit).count()
}
