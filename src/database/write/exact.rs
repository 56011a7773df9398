//! Finds the values that a column would round or cut without a word. What it would refuse is left to the database.

use crate::record::DataType;

/// What a column of type `data` would do to `text`, if it would change it.
#[inline]
pub fn loss(text: &str, data: &DataType) -> Option<String> {
    match *data {
        DataType::Decimal(Some((_, scale))) if decimals(text) > i64::from(scale) => {
            Some(format!("would round {text} to {scale} decimals"))
        }
        DataType::Float { bits } if !fits_float(text, bits) => {
            Some(format!("would round {text} to a {bits}-bit float"))
        }
        DataType::Time { digits } | DataType::Timestamp { digits } | DataType::Zoned { digits }
            if fraction(text).len() > usize::from(digits) =>
        {
            Some(format!("would round {text} to {digits} decimals of a second"))
        }
        DataType::Time { .. } if text.get(4..5) == Some("-") => Some(format!("would drop the date of {text}")),
        DataType::Date if has_time_of_day(text) => Some(format!("would drop the time of {text}")),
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

/// How many places after the point a number needs.
#[inline]
pub fn decimals(number: &str) -> i64 {
    let Some(at) = number.bytes().position(|byte| byte | 0x20 == b'e') else { return places(number) };
    let (mantissa, Ok(power)) = (&number[..at], number[at + 1..].parse::<i32>()) else { return 0 };
    let whole = mantissa.split('.').next().unwrap_or_default();
    match places(mantissa) {
        0 if !whole.bytes().any(|byte| matches!(byte, b'1'..=b'9')) => 0,
        0 => whole.trim_end_matches('0').len() as i64 - whole.len() as i64 - i64::from(power),
        places => places - i64::from(power),
    }
}

#[inline]
fn places(number: &str) -> i64 {
    fraction(number).len() as i64
}

/// The digits after the point, without the zeros at their end.
#[inline]
fn fraction(text: &str) -> &[u8] {
    let bytes = text.as_bytes();
    let after = bytes.iter().rposition(|byte| *byte == b'.').map_or(&[][..], |at| &bytes[at + 1..]);
    let digits = &after[..after.iter().take_while(|byte| byte.is_ascii_digit()).count()];
    &digits[..digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)]
}

/// Whether the float nearest to it has the same digits, and they are no more than a float needs. True of what is no
/// number.
fn fits_float(text: &str, bits: u8) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
        mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
    };
    let (float, most_digits) = if bits == 32 { (text.parse::<f32>().map(f64::from), 9) } else { (text.parse(), 17) };
    let Some(float) = float.ok().filter(|_| text.bytes().any(|byte| byte.is_ascii_digit())) else { return true };
    let own = digits(text);
    let shortest = if bits == 32 { format!("{:e}", float as f32) } else { format!("{float:e}") };
    // Not every database prints the shortest.
    digits(&shortest) == own
        || (own.len() <= most_digits && digits(&format!("{float:.*e}", own.len().saturating_sub(1))) == own)
}

fn has_time_of_day(text: &str) -> bool {
    let clock = text.get(11..).filter(|clock| clock.get(2..3) == Some(":")).unwrap_or_default();
    clock.bytes().take_while(|byte| matches!(byte, b'0'..=b':' | b'.')).any(|byte| matches!(byte, b'1'..=b'9'))
}

#[cfg(test)]
#[path = "tests/exact.rs"]
mod tests;
