//! Finds the values that a column would round or cut without an error. What it would refuse is left to the database.
//!
//! Zeros at the end, midnight for a date, and digits past the microsecond are no loss. A loss never quotes its value.

use tidepoll_record::DataType;
use tidepoll_value::Digits;

/// What a column of type `data` would do to `text`, if it would change it.
#[inline]
pub fn loss(text: &str, data: &DataType) -> Option<String> {
    match *data {
        DataType::Decimal(Some((_, scale))) if decimals(text) > i64::from(scale) => {
            Some(format!("would round the number to {scale} decimals"))
        }
        DataType::Time { digits } | DataType::Timestamp { digits } | DataType::Zoned { digits }
            if rounds_seconds(text, digits) =>
        {
            Some(format!("would round the time to {digits} decimals of a second"))
        }
        DataType::Time { .. } if text.get(4..5) == Some("-") => Some("would drop the date".into()),
        DataType::Time { .. } | DataType::Timestamp { .. } if has_other_zone(text) => {
            Some("would drop the time zone".into())
        }
        DataType::Date if has_time_of_day(text) => Some("would drop the time of day".into()),
        // The databases refuse a text that is too long, unless all that is over is spaces.
        DataType::Text { max_chars: Some(most) } if text.ends_with(' ') && text.chars().count() > most as usize => {
            Some(format!("would cut the text to {most} characters"))
        }
        _ => None,
    }
}

/// Whether it is a number that neither a 64-bit integer nor a 64-bit float holds.
pub fn is_beyond_64_bits(text: &str) -> bool {
    text.parse::<i64>().is_err() && !fits_float(text, 64)
}

/// How many places after the point a number needs. A database may take other spellings, such as `$1,234.50`.
#[inline]
pub fn decimals(number: &str) -> i64 {
    Digits::of(number.trim_ascii()).map_or_else(|| places(number), |digits| digits.places().unwrap_or(0))
}

/// As `decimals` against `scale`, which may be negative: -2 keeps only hundreds.
pub fn rounds_to_scale(number: &str, scale: i16) -> bool {
    decimals(number) > i64::from(scale) && has_nonzero_digit(number)
}

/// A plain number, rounded half away from zero as the databases do. `None` if it is spelled in another way.
pub fn rounded(number: &str, scale: usize) -> Option<String> {
    Digits::of(number.trim()).filter(|_| number.contains('.'))?.rounded(scale)
}

fn has_nonzero_digit(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'1'..=b'9'))
}

/// The digits after the last point, without the zeros at their end.
#[inline]
fn places(number: &str) -> i64 {
    let bytes = number.as_bytes();
    let after = bytes.iter().rposition(|byte| *byte == b'.').map_or(&[][..], |at| &bytes[at + 1..]);
    let digits = &after[..after.iter().take_while(|byte| byte.is_ascii_digit()).count()];
    digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last as i64 + 1)
}

/// Whether a time has more decimals of a second than `digits`, up to the microsecond.
#[inline]
pub fn rounds_seconds(text: &str, digits: u8) -> bool {
    if digits >= 6 {
        return false;
    }
    // A date may be written with points too.
    let clock = text.find(':').map_or(text, |colon| &text[colon..]);
    let Some((_, fraction)) = clock.split_once('.').filter(|(_, rest)| !rest.contains('.')) else { return false };
    fraction.bytes().take_while(u8::is_ascii_digit).take(6).skip(usize::from(digits)).any(|digit| digit != b'0')
}

/// Whether the float nearest to it has the same digits, and they are no more than a float needs. True of what is no
/// number.
pub fn fits_float(text: &str, bits: u8) -> bool {
    let digits = |text: &str| Digits::of(text).and_then(Digits::significant).unwrap_or_default().1;
    let (float, most_digits) = if bits == 32 { (text.parse::<f32>().map(f64::from), 9) } else { (text.parse(), 17) };
    let Some(float) = float.ok().filter(|_| text.bytes().any(|byte| byte.is_ascii_digit())) else { return true };
    let own = digits(text);
    let shortest = if bits == 32 { format!("{:e}", float as f32) } else { format!("{float:e}") };
    // Not every database prints the shortest.
    digits(&shortest) == own
        || (own.len() <= most_digits && digits(&format!("{float:.*e}", own.len().saturating_sub(1))) == own)
}

/// What stands before a time's hour, its clock, and what follows that. `None` for a text without a colon.
#[inline]
fn split_clock(text: &str) -> Option<(&str, &str, &str)> {
    let before = text[..text.find(':')?].trim_end_matches(|letter: char| letter.is_ascii_digit());
    let rest = &text[before.len()..];
    let (clock, after) = rest.split_at(rest.bytes().take_while(|byte| matches!(byte, b'0'..=b':' | b'.')).count());
    Some((before, clock, after))
}

/// Whether a zone other than UTC follows the clock.
#[inline]
fn has_other_zone(text: &str) -> bool {
    let is_zone = |word: &str| match word.starts_with(|letter: char| letter.is_ascii_digit()) {
        // A year, as in `Sun Mar 1 10:00:00 2026`.
        true => false,
        false if word.contains(['+', '-']) && word.ends_with(|letter: char| letter.is_ascii_digit()) => {
            has_nonzero_digit(word)
        }
        false => !["Z", "UTC", "GMT", "AM", "PM", "AD", "BC"].iter().any(|known| word.eq_ignore_ascii_case(known)),
    };
    split_clock(text).is_some_and(|(_, _, after)| after.split_whitespace().any(is_zone))
}

#[inline]
fn has_time_of_day(text: &str) -> bool {
    if text.len() <= 10 {
        return false;
    }
    let Some((before, clock, after)) = split_clock(text) else {
        // As in `20260301103000` or `2026-03-01T10`.
        let date_bytes = if text.get(4..5) == Some("-") { 10 } else { 8 };
        let Some((date, rest)) = text.split_at_checked(date_bytes) else { return false };
        let clock = rest.trim_start_matches(['T', 't', ' ']).split(['+', '-']).next().unwrap_or_default();
        return date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') && has_nonzero_digit(clock);
    };
    match (before.ends_with(['+', '-']), after.trim_start().get(..2).map(str::to_ascii_uppercase).as_deref()) {
        // The colon is that of an offset.
        (true, _) => has_time_of_day(&before[..before.len() - 1]),
        (_, Some("PM")) => true,
        (_, Some("AM")) => has_nonzero_digit(clock.strip_prefix("12").unwrap_or(clock)),
        _ => has_nonzero_digit(clock),
    }
}

/// Whether a date's day, month and year could be in another order than the database assumes, as in `03/04/2026`.
#[inline]
pub fn is_ambiguous_date(text: &str) -> bool {
    let text = text.trim_start();
    if !matches!(text.bytes().take(3).take_while(u8::is_ascii_digit).count(), 1 | 2) {
        return false;
    }
    let mut parts = text.split(['/', '-', '.', ' ', 'T']);
    let mut next = || parts.next().and_then(|part| Some((part.parse::<u32>().ok()?, part.len())));
    let (Some((first, _)), Some((second, _)), Some((_, year_digits))) = (next(), next(), next()) else { return false };
    year_digits < 4 || (first != second && first <= 12 && second <= 12)
}

#[cfg(test)]
#[path = "tests/exact.rs"]
mod tests;
