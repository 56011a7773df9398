//! Tells text from other files, and which encoding the text has.

use std::collections::BTreeSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, MACINTOSH, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use tidepoll_base::error::{Error, Result};

use crate::magic;

/// How many different characters must speak for another encoding than Windows-1252, in the Latin script and in others.
const SURE_LATIN_CHARACTERS: usize = 5;
const SURE_OTHER_CHARACTERS: usize = 10;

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

/// The encoding of a sample that is not all ASCII, or an error if it may well have either of two.
/// `complete` says that the file ends with it.
pub fn guess(sample: &[u8], complete: bool, likely: Option<&'static Encoding>) -> Result<&'static Encoding> {
    match simdutf8::compat::from_utf8(sample) {
        Err(error) if complete || error.error_len().is_some() => {}
        _ => return Ok(UTF_8),
    }
    if let Some(likely) = likely {
        return Ok(likely);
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
    if valid * if guess.is_single_byte() { 20 } else { 1 } >= invalid || is_mostly_utf8(sample) {
        return Ok(UTF_8);
    }
    confirm(sample, guess)
}

/// Whether at least two in three of the bytes that are not ASCII make characters of UTF-8.
pub fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    valid > 0 && valid >= invalid * 2
}

/// Whether the byte of `£` is in no word or initial, as `Ł` would be, and is at least once by a number or in brackets.
fn has_only_pounds(sample: &[u8]) -> bool {
    let mut is_sure = false;
    for at in memchr::memchr_iter(0xA3, sample) {
        match (&sample[..at], &sample[at + 1..]) {
            ([.., b'A'..=b'Z' | 0xA3], _) | (_, [b'A'..=b'Z' | b'a'..=b'z' | 0xA3, ..]) => return false,
            ([.., b'0'..=b'9'] | [.., b'0'..=b'9', b' '], _)
            | (_, [b'0'..=b'9', ..] | [b' ' | b'-' | b'.', b'0'..=b'9', ..])
            | ([.., b'(' | b'['], [b')' | b']', ..]) => is_sure = true,
            (_, [b'.', ..]) => return false,
            _ => {}
        }
    }
    is_sure
}

/// The detector always answers, even if all that it has to go by is one `£`, which it takes for `Ł`.
fn confirm(sample: &[u8], guess: &'static Encoding) -> Result<&'static Encoding> {
    // The detector knows neither Mac Roman nor Western DOS. Both have small letters where Windows-1252 has signs.
    let is_sign_in_word = |bytes: &[u8]| match *bytes {
        [b'a'..=b'z', 0x81..=0x84 | 0x86..=0x90 | 0x9F, _] => true,
        [before, 0x81..=0x84 | 0x86..=0x90 | 0x94 | 0x9F, b'a'..=b'z'] => before.is_ascii_alphabetic(),
        _ => false,
    };
    let rival = if guess == WINDOWS_1252 && sample.windows(3).any(is_sign_in_word) { MACINTOSH } else { guess };
    let [western, other] = [WINDOWS_1252, rival].map(|encoding| {
        let text = encoding.decode_without_bom_handling(sample).0;
        text.chars().filter(|character| !character.is_ascii()).collect::<BTreeSet<char>>()
    });
    let (only_western, only_other) = (&western - &other, &other - &western);
    let is_latin = only_other.iter().all(|character| *character < '\u{370}');
    let needed = if is_latin { SURE_LATIN_CHARACTERS } else { SURE_OTHER_CHARACTERS };
    // No number of other letters outweighs a price in pounds.
    let has_price = || sample.windows(2).any(|pair| pair[0] == 0xA3 && pair[1].is_ascii_digit());
    if only_other.is_empty() || (western == BTreeSet::from(['£']) && has_only_pounds(sample)) {
        return Ok(WINDOWS_1252);
    }
    if rival == guess && only_other.len() >= needed && !(is_latin && only_western.contains(&'£') && has_price()) {
        return Ok(guess);
    }
    let [one, another] = [only_western, only_other].map(|characters| characters.iter().take(8).collect::<String>());
    let name = rival.name();
    Err(Error::bad_record(format!("the encoding is ambiguous: {one:?} in windows-1252 is {another:?} in {name}"))
        .with_help(format!(
            "set encoding = \"windows-1252\" or encoding = \"{name}\", or whichever the sender uses; \
             for a DOS code page, set decode_command = [\"iconv\", \"-f\", \"CP850\", \"-t\", \"UTF-8\"]"
        )))
}
