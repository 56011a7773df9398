//! From a database's text to a record's cell, with every digit kept.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tidepoll_record::{Kind, json};
use tidepoll_value::Digits;
pub use tidepoll_value::iso::{parse_in_utc as parse_time, spell as iso};

pub use super::rows::hex;
use super::rows::{Raw, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    /// An integer or a decimal.
    Number,
    Float,
    /// A 32-bit float that comes as the double of the same value.
    Single,
    Date,
    /// A time without a zone.
    Timestamp,
    /// A time with a zone. Sessions are in UTC, so one that shows no offset is in UTC.
    Zoned,
    Bytes,
    Json,
    /// A PostgreSQL array, and the byte between its items.
    Array(Box<Type>, u8),
    Text,
    /// Anything else, which stays the database's own text.
    Other,
}

impl Type {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Zoned)
    }
}

/// Appends a cell's text and gives its kind. `None`, with nothing appended, for text that is not UTF-8.
#[inline]
pub fn decode(raw: Raw<'_>, kind: &Type, out: &mut String) -> Option<Kind> {
    match raw {
        Raw::Null => Some(Kind::Null),
        Raw::Blob(bytes) => {
            BASE64.encode_string(bytes, out);
            Some(Kind::Text)
        }
        Raw::Number(bytes) => Some(number(std::str::from_utf8(bytes).ok()?, out)),
        Raw::Text(bytes) => Some(decode_text(std::str::from_utf8(bytes).ok()?, kind, out)),
    }
}

/// The kind of cell that `text` makes, if it is plain to see that `decode_text` would leave it as it is.
#[inline]
pub fn unchanged(text: &[u8], kind: &Type) -> Option<Kind> {
    match kind {
        Type::Text | Type::Other | Type::Date => Some(Kind::Text),
        Type::Number | Type::Float => {
            let unsigned = text.strip_prefix(b"-").unwrap_or(text);
            let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let is_fraction = |rest: &[u8]| matches!(rest, [b'.', _, ..]) && rest[1..].iter().all(u8::is_ascii_digit);
            (matches!(whole, [_] | [b'1'..=b'9', ..]) && (rest.is_empty() || is_fraction(rest))).then_some(Kind::Number)
        }
        _ => None,
    }
}

#[inline]
pub fn decode_text(text: &str, kind: &Type, out: &mut String) -> Kind {
    let converted = match kind {
        Type::Text | Type::Other | Type::Date => None,
        Type::Number | Type::Float => return number(text, out),
        Type::Single => text.parse::<f32>().ok().map(|single| number(&single.to_string(), out)),
        Type::Timestamp | Type::Zoned => time(text, *kind == Type::Zoned, out),
        Type::Bool => boolean(text).map(|value| {
            out.push_str(if value { "true" } else { "false" });
            Kind::Bool
        }),
        Type::Bytes => text.strip_prefix("\\x").and_then(unhex).map(|bytes| {
            BASE64.encode_string(bytes, out);
            Kind::Text
        }),
        Type::Json => nested(text, out),
        Type::Array(item, delimiter) => array(text, item, *delimiter).map(|array| {
            out.push_str(&array);
            Kind::Json
        }),
    };
    converted.unwrap_or_else(|| {
        out.push_str(text);
        Kind::Text
    })
}

/// The value as it is bound again. `None` for text that is not UTF-8.
pub fn value(raw: Raw<'_>, kind: &Type) -> Option<Value> {
    let mut text = String::new();
    Some(match (raw, kind) {
        (Raw::Null, _) => Value::Null,
        (Raw::Blob(bytes), _) => Value::Bytes(bytes.to_vec()),
        (Raw::Text(bytes), Type::Bytes) if bytes.starts_with(b"\\x") => {
            Value::Bytes(unhex(std::str::from_utf8(&bytes[2..]).ok()?)?)
        }
        (Raw::Text(bytes), Type::Bool | Type::Json | Type::Array(..)) => {
            Value::Text(std::str::from_utf8(bytes).ok()?.to_owned())
        }
        _ if decode(raw, kind, &mut text)? == Kind::Number => Value::Number(text),
        _ => Value::Text(text),
    })
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "t" | "1" | "true" => Some(true),
        "f" | "0" | "false" => Some(false),
        _ => None,
    }
}

/// Spells a number as JSON wants it: `007`, `+1` and `.5` are not. NaN and the like stay text.
#[inline]
pub fn number(text: &str, out: &mut String) -> Kind {
    let Some(digits) = Digits::of(text) else {
        out.push_str(text);
        return Kind::Text;
    };
    digits.push_json(out);
    Kind::Number
}

/// `None` for what ISO 8601 cannot say: infinity, a year BC, a zero date.
#[inline]
fn time(text: &str, zoned: bool, out: &mut String) -> Option<Kind> {
    let (date, rest) = text.split_at_checked(10)?;
    let rest = rest.strip_prefix([' ', 'T'])?;
    if date.ends_with("-00") || date.get(4..7)? == "-00" {
        return None;
    }
    let clock_bytes = rest.bytes().take_while(|byte| matches!(byte, b'0'..=b':' | b'.')).count();
    let (clock, offset) = rest.split_at(clock_bytes);
    match offset.trim_start() {
        "" | "Z" | "+00" | "+00:00" => {
            out.push_str(date);
            out.push('T');
            out.push_str(clock);
        }
        offset if zoned => out.push_str(&iso(parse_time(&format!("{date}T{clock}{offset}"))?.0)),
        _ => return None,
    }
    if zoned {
        out.push('Z');
    }
    Some(Kind::Text)
}

/// JSON text as a cell, without the space between its tokens. `None` if it is not JSON.
fn nested(text: &str, out: &mut String) -> Option<Kind> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    let text = text.trim();
    if !text.starts_with(['[', '{']) {
        let cell = json::cell(text)?;
        // A null cell with this text is JSON's `null`.
        out.push_str(cell.as_text().unwrap_or("null"));
        return Some(cell.kind());
    }
    let (mut in_string, mut escaped, mut start) = (false, false, 0);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b' ' | b'\t' | b'\n' | b'\r' if !in_string => {
                out.push_str(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    out.push_str(&text[start..]);
    Some(Kind::Json)
}

/// PostgreSQL's `{1,NULL,"a b"}` as JSON. `None` where that would lose something: bounds such as `[0:1]=`, or in an
/// array of JSON a second dimension, or the difference between `null` and NULL.
fn array(text: &str, item: &Type, delimiter: u8) -> Option<String> {
    let delimiter = char::from(delimiter);
    let mut rest =
        Some(text).filter(|text| text.starts_with('{') && !(*item == Type::Json && text.starts_with("{{")))?;
    let (mut array, mut cell) = (String::new(), String::new());
    while let Some(first) = rest.chars().next() {
        let mut unquoted = String::new();
        let length = match first {
            '{' | '}' => {
                array.push(if first == '{' { '[' } else { ']' });
                rest = &rest[1..];
                continue;
            }
            _ if first == delimiter => {
                array.push(',');
                rest = &rest[1..];
                continue;
            }
            '"' => {
                let mut letters = rest.char_indices().skip(1);
                loop {
                    match letters.next()? {
                        (at, '"') => break at + 1,
                        (_, '\\') => unquoted.push(letters.next()?.1),
                        (_, letter) => unquoted.push(letter),
                    }
                }
            }
            _ => rest.find([delimiter, '}'])?,
        };
        let (spelled, after) = rest.split_at(length);
        rest = after;
        cell.clear();
        let kind = match spelled {
            "NULL" => Kind::Null,
            _ => decode_text(if first == '"' { &unquoted } else { spelled }, item, &mut cell),
        };
        match kind {
            Kind::Null if !cell.is_empty() => return None,
            Kind::Null => array.push_str("null"),
            Kind::Text => json::push_string(&cell, &mut array),
            _ => array.push_str(&cell),
        }
    }
    Some(array)
}

pub fn unhex(text: &str) -> Option<Vec<u8>> {
    let half = |digit: u8| char::from(digit).to_digit(16).and_then(|half| u8::try_from(half).ok());
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|[high, low]| Some(half(*high)? << 4 | half(*low)?)).collect()
}

pub fn unbase64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text).ok()
}

#[cfg(test)]
#[path = "tests/values.rs"]
mod tests;
