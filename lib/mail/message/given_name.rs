//! The name that a part's header gives it, read as leniently as mail programs do. `include` would pass over a misread one.
//!
//! mail-parser ends an unquoted name at a bracket, and loses a character that is split between two encoded pieces.

use std::collections::BTreeMap;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::charsets::map::charset_decoder;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use percent_encoding::percent_decode;

/// The parameter `key` of a field such as `attachment; filename=a.csv`. Its RFC 2231 form wins over the plain one.
pub fn given_name(field: &[u8], key: &str) -> Option<String> {
    let unfolded: Vec<u8> = field.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    let (mut rest, mut plain, mut sections) = (unfolded.as_slice(), None, BTreeMap::new());
    while let Some(equals) = memchr::memchr(b'=', rest) {
        let name = rest[..equals].trim_ascii_end().rsplit(|byte| b"; \t".contains(byte)).next().unwrap_or_default();
        let name = String::from_utf8_lossy(name).to_lowercase();
        let (value, after) = split_value(rest[equals + 1..].trim_ascii_start());
        rest = after;
        if name == key {
            plain.get_or_insert(value);
        } else if let Some(section) = name.strip_prefix(key).and_then(|section| section.strip_prefix('*')) {
            let number = section.trim_end_matches('*').parse::<u32>().unwrap_or(0);
            sections.entry(number).or_insert((name.ends_with('*'), value));
        }
    }
    let names = [Some(joined(sections.into_values())), plain.map(|plain| text_in(b"", &plain))];
    names.into_iter().flatten().map(|name| with_words_decoded(&name)).find(|name| !name.trim().is_empty())
}

/// The value at the start of `text`, and what follows it.
fn split_value(text: &[u8]) -> (Vec<u8>, &[u8]) {
    let Some(mut rest) = text.strip_prefix(b"\"") else {
        let (value, rest) = text.split_at(memchr::memchr(b';', text).unwrap_or(text.len()));
        let value = value.trim_ascii_end();
        return (value.strip_prefix(b"'").and_then(|it| it.strip_suffix(b"'")).unwrap_or(value).to_vec(), rest);
    };
    let mut value = Vec::new();
    loop {
        rest = match rest {
            [] => return (value, rest),
            [b'"', after @ ..] => return (value, after),
            // Before a letter, a backslash is part of a Windows path.
            [b'\\', byte, after @ ..] if byte.is_ascii_punctuation() => {
                value.push(*byte);
                after
            }
            [byte, after @ ..] => {
                value.push(*byte);
                after
            }
        };
    }
}

/// Each section comes with whether it is percent-encoded. The first then starts with `CHARSET'LANGUAGE'`.
fn joined(sections: impl Iterator<Item = (bool, Vec<u8>)>) -> String {
    let (mut charset, mut bytes) = (Vec::new(), Vec::new());
    for (number, (is_encoded, value)) in sections.enumerate() {
        match value.splitn(3, |&byte| byte == b'\'').collect::<Vec<_>>()[..] {
            _ if !is_encoded => bytes.extend_from_slice(&value),
            [named, _, encoded] if number == 0 => {
                charset = named.to_vec();
                bytes.extend(percent_decode(encoded));
            }
            _ => bytes.extend(percent_decode(&value)),
        }
    }
    text_in(&charset, &bytes)
}

/// Decodes the words of RFC 2047, such as `=?utf-8?Q?M=C3=A4rz?=`.
fn with_words_decoded(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some(first) = rest.chars().next() {
        let Some((charset, mut bytes, after)) = split_word(rest) else {
            text.push(first);
            rest = &rest[first.len_utf8()..];
            continue;
        };
        rest = after;
        while let Some((next_charset, more, after)) = split_word(rest.trim_start()) {
            // Each word of ISO 2022 resets its decoder, which takes two resets in a row for damage.
            if !next_charset.eq_ignore_ascii_case(charset) || charset.contains("2022") {
                rest = rest.trim_start();
                break;
            }
            bytes.extend(more);
            rest = after;
        }
        text += &text_in(charset.as_bytes(), &bytes);
    }
    text
}

/// The charset and bytes of the encoded word at the start of `text`, and what follows it.
fn split_word(text: &str) -> Option<(&str, Vec<u8>, &str)> {
    let (charset, rest) = text.strip_prefix("=?")?.split_once('?')?;
    let (encoding, rest) = rest.split_once('?')?;
    let (encoded, rest) = rest.split_once('?')?;
    let bytes = match encoding {
        "B" | "b" => base64_decode(encoded.as_bytes()),
        "Q" | "q" => quoted_printable_decode(encoded.replace('_', " ").as_bytes()),
        _ => None,
    };
    Some((charset.split('*').next()?, bytes?, rest.strip_prefix('=')?))
}

/// Without a known charset: UTF-8, or else Windows-1252.
fn text_in(charset: &[u8], bytes: &[u8]) -> String {
    let fallback = || str::from_utf8(bytes).err().and_then(|_| charset_decoder(b"windows-1252"));
    match charset_decoder(charset).or_else(fallback) {
        Some(decode) => decode(bytes),
        None => String::from_utf8_lossy(bytes).into_owned(),
    }
}
