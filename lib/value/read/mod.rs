//! Reads values as people type them, and refuses any that can be read in two ways rather than pick one.
//!
//! Each reader appends the value's one spelling to `out`, which must be empty. Its `is_plain_` test is a quick way to
//! see that a text has that spelling already; it may miss some that do.

mod number;
mod time;

pub use number::{decimal, int, is_plain_decimal, is_plain_int};
pub(crate) use time::time_of_day;
pub use time::{Pattern, date, is_plain_date, is_plain_timestamp, timestamp};

use crate::decimal::Decimal;
use crate::error::Refusal;

/// Without the space around it, and without `="…"` or `'`, which keep a spreadsheet from changing it.
#[inline]
pub fn unwrapped(text: &str) -> &str {
    let is_plain = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    if is_plain(text.as_bytes().first()) && is_plain(text.as_bytes().last()) {
        return text;
    }
    let text = text.trim();
    let formula = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    formula.or(text.strip_prefix('\'').filter(|rest| !rest.is_empty())).unwrap_or(text)
}

pub fn boolean(text: &str) -> Result<bool, Refusal> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_any(&["true", "t", "yes", "y", "on", "1"]), is_any(&["false", "f", "no", "n", "off", "0"])) {
        (false, false) => Err(Refusal("is not true or false", "use true, yes, y, on or 1, or their opposites")),
        (value, _) => Ok(value),
    }
}

/// An amount of money as `decimal` reads it, or with a plus sign at its end. An empty one is zero. The error says what is
/// wrong with `text`, without a subject and without quoting it.
#[inline]
pub fn amount(text: &str, mark: Option<char>) -> Result<Decimal, &'static str> {
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(Decimal { digits: whole.into(), scale: 0 });
    }
    if let Some(plain) = Decimal::of_short(text.as_bytes()).filter(|_| mark != Some(',')) {
        return Ok(plain);
    }
    let (text, mut json) = (unwrapped(text), String::new());
    if text.is_empty() {
        return Ok(Decimal { digits: 0, scale: 0 });
    }
    decimal(text.strip_suffix('+').unwrap_or(text).trim_end(), mark, &mut json).map_err(|refusal| refusal.0)?;
    Decimal::of_json(json.as_bytes()).ok_or("has more than 38 digits")
}
