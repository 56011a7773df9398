//! Our functions on text: padding, letter case and digests.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::operators::{Failure, Outcome};
use super::value::Value;

const MAX_WIDTH: isize = 1_000_000;

/// Text as it is, and a number as it is spelled. An error never quotes the value, which may be a key.
fn spelled(value: &Value, what: &str) -> Outcome<String> {
    match value {
        Value::Text(_) | Value::Number(_) => Ok(value.to_plain()),
        other => Err(Failure::str(format_args!("{what} must be text or a number, not {}", other.kind()))),
    }
}

/// The input as text, and what fills it up to `width` characters.
fn with_padding(function: &str, input: &Value, width: &Value, fill: &Value) -> Outcome<(String, String)> {
    let text = spelled(input, if function == "lpad" { "the input of `lpad`" } else { "the input of `rpad`" })?;
    let width = if let Value::Number(width) = width { width.as_isize() } else { None };
    let Some(width @ 0..=MAX_WIDTH) = width else {
        return Err(Failure::str(format_args!("the width of `{function}` must be a whole number, up to a million")));
    };
    let Some(fill) = spelled(fill, "the fill").ok().filter(|fill| fill.chars().count() == 1) else {
        return Err(Failure::str(format_args!("the fill of `{function}` must be one character")));
    };
    let padding = fill.repeat(width.unsigned_abs().saturating_sub(text.chars().count()));
    Ok((text, padding))
}

/// Zeros go behind the sign of a number, since nobody reads `000-12`.
pub fn lpad(input: Value, width: Value, fill: Value) -> Outcome {
    let (mut text, padding) = with_padding("lpad", &input, &width, &fill)?;
    let has_sign = padding.starts_with('0') && matches!(text.as_bytes(), [b'-' | b'+', b'0'..=b'9' | b'.' | b',', ..]);
    text.insert_str(usize::from(has_sign), &padding);
    Ok(text.into())
}

pub fn rpad(input: Value, width: Value, fill: Value) -> Outcome {
    with_padding("rpad", &input, &width, &fill).map(|(text, padding)| (text + &padding).into())
}

pub fn change_case(input: Value, change: fn(&str) -> String) -> Outcome {
    match &input {
        Value::Text(text) => Ok(change(text.as_str()).into()),
        _ => Err(Failure::typ(input, "string")),
    }
}

pub fn sha256(input: Value) -> Outcome {
    Ok(hex(&Sha256::digest(spelled(&input, "the input of `sha256`")?)))
}

/// An empty key is refused: it comes of a variable that was not filled, and would hide nothing.
pub fn hmac_sha256(input: Value, key: Value) -> Outcome {
    let key = spelled(&key, "the key of `hmac_sha256`")?;
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).ok().filter(|_| !key.is_empty());
    let mut mac = mac.ok_or_else(|| Failure::str("the key of `hmac_sha256` is empty"))?;
    mac.update(spelled(&input, "the input of `hmac_sha256`")?.as_bytes());
    Ok(hex(&mac.finalize().into_bytes()))
}

fn hex(bytes: &[u8]) -> Value {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect::<String>().into()
}
