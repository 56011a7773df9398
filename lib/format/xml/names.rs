//! Field names as XML names and back. A character that a name cannot hold is spelled `_x0020_`, as in
//! SQL/XML, so two fields never get one name.

use std::borrow::Cow;
use std::fmt::Write as _;

/// Stands for the empty name.
const EMPTY: &str = "_x_";

/// Keeps to letters that every edition of XML 1.0 allows, since some parsers know only the older ones.
fn is_allowed(character: char, first: bool) -> bool {
    match character {
        'a'..='z' | 'A'..='Z' | '_' => true,
        '0'..='9' | '-' | '.' => !first,
        'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ı' | 'Ĵ'..='ľ' | 'Ł'..='ň' | 'Ŋ'..='ž' => true,
        'Έ'..='Ί' | 'Ύ'..='Ρ' | 'Σ'..='ώ' | 'Ё'..='Ќ' | 'Ў'..='я' | 'ё'..='ќ' => true,
        '\u{5D0}'..='\u{5EA}' | '\u{621}'..='\u{63A}' | '\u{641}'..='\u{64A}' => true,
        'ぁ'..='ゔ' | 'ァ'..='ヺ' | '一'..='龥' | '가'..='힣' => true,
        'ー' => !first,
        _ => false,
    }
}

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && name.char_indices().all(|(at, character)| is_allowed(character, at == 0))
}

pub fn escape_name(name: &str) -> Cow<'_, str> {
    if name.is_empty() {
        return EMPTY.into();
    }
    if is_name(name) && !name.contains("_x") {
        return name.into();
    }
    let mut escaped = String::new();
    for (at, character) in name.char_indices() {
        // What follows may itself be escaped, so `_x` and four digits is enough to be mistaken.
        let digits = name[at..].strip_prefix("_x").and_then(|rest| rest.as_bytes().get(..4));
        let misleads = digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) || name == EMPTY;
        if is_allowed(character, at == 0) && !misleads {
            escaped.push(character);
        } else {
            let _ = write!(escaped, "_x{:04X}_", u32::from(character));
        }
    }
    escaped.into()
}

pub fn unescape_name(name: &str) -> Cow<'_, str> {
    if !name.as_bytes().windows(2).any(|pair| pair == b"_x") {
        return name.into();
    }
    let (mut plain, mut rest) = (String::new(), if name == EMPTY { "" } else { name });
    while let Some(character) = rest.chars().next() {
        let spelled = rest.strip_prefix("_x").and_then(|onward| {
            let (digits, after) = onward.split_once('_').filter(|(digits, _)| (4..=8).contains(&digits.len()))?;
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, after))
        });
        let (character, after) = spelled.unwrap_or((character, &rest[character.len_utf8()..]));
        plain.push(character);
        rest = after;
    }
    plain.into()
}

#[inline]
pub fn local_name(name: &str) -> &str {
    name.bytes().position(|byte| byte == b':').map_or(name, |colon| &name[colon + 1..])
}
