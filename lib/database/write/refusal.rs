//! Keeps a row's values out of a trigger's message, which is free text and ends up in logs and alerts.

use std::collections::HashSet;

use tidepoll_base::error::Error;
use tidepoll_record::Record;

const RAISED: &str = "a trigger refused the row: ";
const HIDDEN: &str = "…";

fn hide(message: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let mut words: Vec<&str> = message.split_whitespace().map(|it| if is_secret(it) { HIDDEN } else { it }).collect();
    words.dedup_by(|one, other| *one == HIDDEN && *other == HIDDEN);
    words.join(" ")
}

/// A trigger's message, without the words that look like values.
pub fn raised(message: &str) -> String {
    RAISED.to_owned() + &hide(message, |word| word.contains(|letter: char| letter.is_numeric() || letter == '@'))
}

/// Takes the words of `record` out of a trigger's message.
pub fn without_words_of(record: Record<'_>, error: Error) -> Error {
    let Some((place, message)) = error.message().split_once(RAISED) else { return error };
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric());
        words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let fields = record.fields().unwrap_or_default();
    let own: HashSet<String> = fields.iter().filter_map(|(_, cell)| cell.as_text()).flat_map(words).collect();
    let message = hide(message, |word| words(word).iter().any(|part| own.contains(part)));
    Error::new(error.class(), format!("{place}{RAISED}{message}"))
}
