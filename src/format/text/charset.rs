//! Tells text from other files, and which encoding the text has.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::error::Result;
use crate::format::magic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Standard(&'static Encoding),
    Utf32 { big_endian: bool },
}

impl Charset {
    pub const UTF_8: Self = Self::Standard(UTF_8);

    pub fn for_label(label: &str) -> Option<Self> {
        let standard = |label: &str| Encoding::for_label_no_replacement(label.as_bytes()).map(Self::Standard);
        match label.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "utf32" | "utf32le" => Some(Self::Utf32 { big_endian: false }),
            "utf32be" => Some(Self::Utf32 { big_endian: true }),
            "utf8sig" | "utf8bom" => Some(Self::UTF_8),
            "utf16" | "utf16le" => Some(Self::Standard(UTF_16LE)),
            "utf16be" => Some(Self::Standard(UTF_16BE)),
            "macroman" => standard("macintosh"),
            "cp932" => standard("shift_jis"),
            bare => standard(label).or_else(|| standard(bare)),
        }
    }
}

/// The encoding, if the file's first bytes or the settings give it, and the length of its byte order mark.
/// A mark outweighs the settings, since one folder may hold files of both kinds.
pub fn from_start(head: &[u8], set: Option<Charset>) -> Result<(Option<Charset>, u8)> {
    let marked = match head {
        [0xFF, 0xFE, 0, 0, ..] => Some((Charset::Utf32 { big_endian: false }, 4)),
        [0, 0, 0xFE, 0xFF, ..] => Some((Charset::Utf32 { big_endian: true }, 4)),
        _ => Encoding::for_bom(head).map(|(encoding, length)| (Charset::Standard(encoding), length as u8)),
    };
    if let Some((charset, length)) = marked {
        return Ok((Some(charset), length));
    }
    // A wide character ends in at most three zeros; more are padding, unless they are all there is.
    let unpadded = head.iter().rposition(|byte| *byte != 0).filter(|last| last + 4 < head.len());
    let text = unpadded.map_or(head, |last| &head[..=last]);
    let charset = set.or_else(|| wide(text));
    let is_control = |byte: &&u8| matches!(byte, 0 | 2..=8 | 14..=25);
    let has_controls = text.iter().filter(is_control).count() > (text.len() / 32).max(4);
    magic::refusal(head, has_controls, charset.is_some()).map_or(Ok((charset, 0)), Err)
}

/// UTF-16 and UTF-32 without a mark show in where the zero bytes of ASCII characters fall.
fn wide(head: &[u8]) -> Option<Charset> {
    let units = head.len() / 4;
    memchr::memchr(0, head).filter(|_| units > 0)?;
    let mostly_zero = |place: usize| head.iter().skip(place).step_by(4).filter(|byte| **byte == 0).count() * 3 > units;
    match [0, 1, 2, 3].map(mostly_zero) {
        [false, true, false, true] => Some(Charset::Standard(UTF_16LE)),
        [true, false, true, false] => Some(Charset::Standard(UTF_16BE)),
        [false, true, true, true] => Some(Charset::Utf32 { big_endian: false }),
        [true, true, true, false] => Some(Charset::Utf32 { big_endian: true }),
        _ => None,
    }
}

/// The encoding that an XML declaration names.
pub fn declared(head: &[u8]) -> Option<&'static Encoding> {
    let declaration = head.trim_ascii_start().strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let onward = &declaration[memchr::memmem::find(declaration, b"encoding")?..];
    Encoding::for_label_no_replacement(onward.split(|byte| matches!(byte, b'"' | b'\'')).nth(1)?)
}

/// The encoding of a sample that is not all ASCII. `complete` says that the file ends with it.
pub fn guess(sample: &[u8], complete: bool, likely: Option<&'static Encoding>) -> &'static Encoding {
    match simdutf8::compat::from_utf8(sample) {
        Err(error) if complete || error.error_len().is_some() => {}
        _ => return UTF_8,
    }
    if let Some(likely) = likely {
        return likely;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, complete);
    let guess = detector.guess(None, Utf8Detection::Deny);

    // Valid UTF-8 is rarely an accident. Where it is mixed with something else, reading on as UTF-8
    // makes bad records of the rest, whereas any other choice would garble it unseen.
    let (mut valid, mut invalid) = (0, 0);
    for word in sample.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic()).filter(|word| !word.is_ascii()) {
        *(if str::from_utf8(word).is_ok() { &mut valid } else { &mut invalid }) += 1;
    }
    if valid * if guess.is_single_byte() { 20 } else { 1 } >= invalid { UTF_8 } else { guess }
}
