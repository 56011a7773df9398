//! Turns the UTF-8 that a writer gives into the output's encoding. No character is replaced.

use encoding_rs::{EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use tidepoll_base::error::{Error, Result};

use super::charset::Charset;

#[derive(Clone, Copy)]
pub enum OutputEncoding {
    /// The first characters of Unicode, one byte each. For browsers' sake, `encoding_rs` takes their
    /// names for Windows-1252, which has more.
    Ascii,
    Latin1,
    /// With a byte order mark.
    Utf16 {
        big_endian: bool,
    },
    Other(&'static Encoding),
}

impl OutputEncoding {
    /// `None` for UTF-8.
    pub fn new(label: &str) -> Result<Option<Self>> {
        let lower = label.to_ascii_lowercase();
        Ok(Some(match Charset::for_label(label) {
            Some(Charset::Standard(encoding))
                if encoding == UTF_8 && !lower.ends_with("sig") && !lower.ends_with("bom") =>
            {
                return Ok(None);
            }
            Some(Charset::Standard(encoding)) if encoding == UTF_16LE || encoding == UTF_16BE => {
                Self::Utf16 { big_endian: encoding == UTF_16BE }
            }
            Some(Charset::Standard(encoding)) if encoding == WINDOWS_1252 && !lower.contains("1252") => {
                if lower.contains("ascii") || lower.starts_with("ansi") { Self::Ascii } else { Self::Latin1 }
            }
            Some(Charset::Standard(encoding)) if encoding != UTF_8 => Self::Other(encoding),
            _ => {
                return Err(Error::setting("encoding", format!("{label:?} is not an encoding that tidepoll can write")).with_help(
                    "use a name such as \"windows-1252\", \"iso-8859-1\" or \"utf-16le\"; for a byte order mark in UTF-8, set csv.bom = true",
                ));
            }
        }))
    }

    /// As an XML declaration gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ascii => "US-ASCII",
            Self::Latin1 => "ISO-8859-1",
            Self::Utf16 { .. } => "UTF-16",
            Self::Other(encoding) => encoding.name(),
        }
    }

    pub fn is_unicode(&self) -> bool {
        matches!(self, Self::Utf16 { .. })
    }

    /// Converts `out` from `start` on. `is_first` says that the file starts there.
    pub fn convert(&self, out: &mut Vec<u8>, start: usize, is_first: bool) -> Result<()> {
        if !self.is_unicode() && out[start..].is_ascii() {
            return Ok(());
        }
        let bytes = out.split_off(start);
        let text = String::from_utf8_lossy(&bytes);
        let lacking = match *self {
            Self::Ascii => text.chars().find(|character| !character.is_ascii()),
            Self::Latin1 => {
                text.chars().try_for_each(|it| u8::try_from(it).map(|byte| out.push(byte)).map_err(|_| it)).err()
            }
            Self::Utf16 { big_endian } => {
                let mark = (is_first && !text.starts_with('\u{feff}')).then_some(0xFEFF);
                out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(if big_endian {
                    u16::to_be_bytes
                } else {
                    u16::to_le_bytes
                }));
                None
            }
            Self::Other(encoding) => {
                let mut encoder = encoding.new_encoder();
                out.reserve(encoder.max_buffer_length_from_utf8_without_replacement(text.len()).unwrap_or(0));
                match encoder.encode_from_utf8_to_vec_without_replacement(&text, out, true).0 {
                    EncoderResult::InputEmpty => None,
                    EncoderResult::Unmappable(character) => Some(character),
                    EncoderResult::OutputFull => Some(char::REPLACEMENT_CHARACTER),
                }
            }
        };
        lacking.map_or(Ok(()), |character| {
            Err(Error::bad_record(format!("{} has no {character:?} (U+{:04X})", self.name(), u32::from(character)))
                .with_help("replace it in the value or the field's name with a `map`, or change `encoding`"))
        })
    }
}
