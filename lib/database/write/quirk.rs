//! The ways in which a column changes a value that its `DataType` does not show.

use super::exact;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    /// It fills a text with spaces up to its length, and ignores them when it compares.
    PadsText,
    /// It drops the spaces at the end of a text.
    TrimsText,
    /// It cuts a text to so many bytes.
    CutsText(usize),
    /// It fills bytes with zeros up to so many.
    PadsBytes(usize),
    /// It rounds a number to so many decimals.
    Scale(i16),
    /// It rounds to so many decimals of a second.
    Seconds(u8),
    /// It reads 26 as 2026.
    Year,
    /// It takes a member of its `ENUM` or `SET` in any case, and a number for a member's place.
    Members,
    /// It keeps the numbers in JSON as 64-bit integers or floats.
    JsonFloats,
    /// It keeps a 32-bit float, and compares it as the double of the same value.
    ComparesAsDouble,
}

impl Quirk {
    /// What it would do to `text`, if it would change it. `spelling` is its column's type.
    pub fn loss(self, text: &str, spelling: &str) -> Option<String> {
        match self {
            Self::TrimsText if text.ends_with(' ') => Some("would drop the spaces at the end of the text".into()),
            Self::CutsText(most) if text.len() > most => Some(format!("would cut the text to {most} bytes")),
            Self::Scale(scale) if exact::rounds_to_scale(text, scale) => Some("would round the number".into()),
            Self::Seconds(digits) if exact::rounds_seconds(text, digits) => {
                Some(format!("would round the time to {digits} decimals of a second"))
            }
            Self::Year if matches!(text.trim().parse::<u16>(), Ok(1..=99)) => Some("would guess the century".into()),
            Self::Members if takes_for_another(text, spelling) => {
                Some("would store a member of another spelling".into())
            }
            Self::JsonFloats if has_long_number(text) => {
                Some("would round a number in the JSON to a 64-bit float".into())
            }
            _ => None,
        }
    }
}

/// `spelling` is such as `enum('a','b')`. The server itself refuses what is like no member.
fn takes_for_another(text: &str, spelling: &str) -> bool {
    let Some((kind, list)) = spelling.strip_suffix("')").and_then(|rest| rest.split_once("('")) else { return false };
    let is_changed = |value: &str| {
        let is_alike = |member: &str| member.to_lowercase() == value.trim_end().to_lowercase();
        !list.split("','").any(|member| member == value)
            && (value.parse::<u64>().is_ok() || list.split("','").any(is_alike))
    };
    if kind == "set" { text.split(',').any(is_changed) } else { is_changed(text) }
}

fn has_long_number(json: &str) -> bool {
    let (mut in_string, mut is_escaped) = (false, false);
    let ends_number = |letter: char| {
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        in_string || !(letter.is_ascii_digit() || "+-.eE".contains(letter))
    };
    let mut numbers = json.split(ends_number).filter(|number| number.len() > 15);
    numbers.any(|number| number.parse::<u64>().is_err() && exact::is_beyond_64_bits(number))
}
