//! Tells text from other files, and which encoding the text has.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, MACINTOSH, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Error, Result};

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
    if let Some((kind, mend)) = known_binary(head) {
        return Err(not_text(kind, mend));
    }
    let charset = set.or_else(|| wide(head));
    let is_control = |byte: &&u8| matches!(byte, 0 | 2..=8 | 14..=25);
    if charset.is_none() && head.iter().filter(is_control).count() > (head.len() / 32).max(4) {
        return Err(not_text("binary data", "if it is text after all, set `encoding`"));
    }
    Ok((charset, 0))
}

fn not_text(kind: &str, mend: &str) -> Error {
    Error::bad_record(format!("this is {kind}, not a text file"))
        .with_help(format!("{mend}; or leave it out with `exclude`, or copy it whole with format = \"raw\""))
}

fn known_binary(head: &[u8]) -> Option<(&'static str, &'static str)> {
    const EXPORT: &str = "have it exported as CSV, JSON or XML";
    const SAVE: &str = "save it as CSV";
    const UNPACK: &str = "unpack it with `decode_command`";
    let holds = |part: &[u8]| memchr::memmem::find(head, part).is_some();
    Some(match head {
        [b'P', b'K', 3, 4, ..] if holds(b"xl/") => ("an Excel spreadsheet (xlsx)", SAVE),
        [b'P', b'K', 3, 4, ..] if holds(b"opendocument.spreadsheet") => ("a spreadsheet (ods)", SAVE),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
            ("a zip archive, or a spreadsheet such as xlsx", "save it as CSV, or unpack it with `decode_command`")
        }
        [0xD0, 0xCF, 0x11, 0xE0, ..] => ("an Excel spreadsheet (xls) or another Office document", SAVE),
        [b'%', b'P', b'D', b'F', b'-', ..] => ("a PDF document", EXPORT),
        [b'{', b'\\', b'r', b't', b'f', ..] => ("a rich text document (RTF)", "save it as plain text"),
        [0x89, b'P', b'N', b'G', ..] | [0xFF, 0xD8, 0xFF, ..] | [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => {
            ("an image", EXPORT)
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("a Parquet file", EXPORT),
        [b'O', b'b', b'j', 1, ..] => ("an Avro file", EXPORT),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("a bzip2 archive", UNPACK),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("an xz archive", UNPACK),
        [b'7', b'z', 0xBC, 0xAF, ..] | [b'R', b'a', b'r', b'!', 0x1A, ..] => ("a 7z or RAR archive", UNPACK),
        _ if head.get(257..262) == Some(b"ustar") && head[99] == 0 => ("a tar archive", UNPACK),
        _ if head.starts_with(b"SQLite format 3\0") => ("a SQLite database", "read it with a `sql` source"),
        _ if head.starts_with(b"-----BEGIN PGP MESSAGE") || head.starts_with(b"age-encryption.org/") => {
            ("an encrypted message", "decrypt it with `decode_command`")
        }
        _ => return None,
    })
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
    if valid * if guess.is_single_byte() { 20 } else { 1 } >= invalid {
        return UTF_8;
    }

    // Other scripts come in runs. Lone bytes among ASCII are accents and signs such as £ and °.
    let is_latin = matches!(guess.name(), "windows-1250" | "windows-1254" | "windows-1257" | "ISO-8859-2");
    let has_runs = sample.windows(3).any(|run| run.iter().all(|byte| !byte.is_ascii()));
    let evidence = sample.iter().filter(|byte| !byte.is_ascii()).count();
    let guess = if has_runs || (is_latin && evidence >= 4) { guess } else { WINDOWS_1252 };

    // Excel also saves in the encodings of the old Mac and of DOS, which the detector does not know.
    // If nothing fits, reading on as UTF-8 makes bad records that ask for `encoding`.
    let fits = |encoding: &&'static Encoding| {
        !encoding.is_single_byte() || oddities(&encoding.decode_without_bom_handling(sample).0) * 4 < evidence
    };
    [guess, MACINTOSH].into_iter().find(fits).unwrap_or(UTF_8)
}

/// Counts what a wrong encoding makes of accents: control characters, and signs or capitals inside words.
fn oddities(text: &str) -> usize {
    let characters: Vec<char> = [' '].into_iter().chain(text.chars()).chain([' ']).collect();
    let is_odd = |&&[before, character, after]: &&[char; 3]| match character {
        _ if character.is_ascii() || "’‘´·–—…°×®™\u{a0}\u{ad}".contains(character) => false,
        _ if character.is_control() => true,
        _ if !before.is_ascii_alphabetic() => false,
        _ if character.is_uppercase() => before.is_ascii_lowercase() || after.is_ascii_lowercase(),
        _ => "‚„‡ˆ‰˜".contains(character) || (!character.is_alphabetic() && after.is_ascii_lowercase()),
    };
    characters.array_windows().filter(is_odd).count()
}
