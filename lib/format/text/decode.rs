//! From a file's unpacked bytes to UTF-8 text. No byte is replaced in silence: each that cannot be
//! decoded is reported as a `Flaw`.

use std::collections::VecDeque;
use std::mem;

use encoding_rs::{DecoderResult, Encoding};
use tidepoll_base::error::{Error, Result};

use super::charset::{self, Charset};
use super::options::TextOptions;
use crate::bookmark::Storage;
use crate::input::Input;
use crate::unpack::Stream;

/// How much is looked at to tell the encoding, from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 64 * 1024;
/// Stands in the text for a byte that could not be decoded, so that offsets stay those of the file.
const PLACEHOLDER: u8 = b'?';
/// The most flaws that are in memory at a time.
const MAX_FLAWS: usize = 1 << 20;
/// The detector is also shown the words before the first accent.
const CONTEXT_BYTES: usize = 256;
/// So few bytes that are not ASCII may be slips in a file that is UTF-8 further on.
const MAX_STRAY_BYTES: usize = 3;

pub struct Flaw {
    pub offset: u64,
    pub byte: u8,
}

enum Decoding {
    /// ASCII reads the same in every likely encoding, so the choice waits for the first other byte.
    Undecided {
        likely: Option<&'static Encoding>,
    },
    Utf8,
    Other(encoding_rs::Decoder),
    Utf32 {
        big_endian: bool,
    },
}

pub struct Text {
    stream: Stream,
    decoding: Decoding,
    /// `None` if the file is packed.
    mark_bytes: Option<u8>,
    name: String,
    growing: bool,
    ended: bool,
    /// The encoding was chosen for what may be stray bytes.
    may_be_utf8: bool,
}

impl Text {
    /// `earlier` is what an earlier read of the file found.
    pub fn open(mut stream: Stream, name: &str, options: &TextOptions, earlier: Option<&Storage>) -> Result<Self> {
        let (found, mark_bytes) = charset::from_start(stream.head(), options.charset)?;
        let likely = charset::declared(stream.head())
            .or_else(|| Encoding::for_label(earlier?.encoding.as_ref()?.as_bytes()))
            .filter(|encoding| encoding.is_ascii_compatible() && *encoding != encoding_rs::UTF_8);
        stream.drop_head(mark_bytes.into());
        let mark_bytes = stream.is_plain().then_some(mark_bytes);
        let mut text = Self::new(stream, Decoding::Undecided { likely }, mark_bytes, name, options);
        if let Some(found) = found {
            text.choose(found, options.charset.is_none());
        }
        Ok(text)
    }

    /// Starts at `offset` of the text without reading what comes before. `None` if that cannot be done.
    pub fn open_at(
        input: &mut dyn Input,
        name: &str,
        options: &TextOptions,
        storage: &Storage,
        offset: u64,
    ) -> Result<Option<Self>> {
        let is_utf8 = options.charset.is_none_or(|charset| charset == Charset::UTF_8);
        let Some(start) = storage.text_starts_at.filter(|_| is_utf8 && options.command.is_none()) else {
            return Ok(None);
        };
        let decoding = match (&storage.encoding, options.charset) {
            (None, None) => Decoding::Undecided { likely: None },
            _ => Decoding::Utf8,
        };
        let stream = Stream::plain(input.open_at(offset + u64::from(start))?);
        Ok(Some(Self::new(stream, decoding, Some(start), name, options)))
    }

    fn new(stream: Stream, decoding: Decoding, mark_bytes: Option<u8>, name: &str, options: &TextOptions) -> Self {
        Self {
            stream,
            decoding,
            mark_bytes,
            name: name.to_owned(),
            growing: options.growing,
            ended: false,
            may_be_utf8: false,
        }
    }

    fn choose(&mut self, charset: Charset, detected: bool) {
        self.decoding = match charset {
            _ if charset == Charset::UTF_8 => Decoding::Utf8,
            Charset::Standard(encoding) => Decoding::Other(encoding.new_decoder_without_bom_handling()),
            Charset::Utf32 { big_endian } => Decoding::Utf32 { big_endian },
        };
        if detected && charset != Charset::UTF_8 {
            tracing::info!(file = self.name, encoding = self.encoding(), "detected the encoding");
        }
    }

    fn encoding(&self) -> Option<&'static str> {
        match &self.decoding {
            Decoding::Undecided { .. } => None,
            Decoding::Utf8 => Some("UTF-8"),
            Decoding::Other(decoder) => Some(decoder.encoding().name()),
            Decoding::Utf32 { .. } => Some("UTF-32"),
        }
    }

    pub fn storage(&self) -> Storage {
        let is_utf8 = matches!(self.decoding, Decoding::Undecided { likely: None } | Decoding::Utf8);
        Storage { encoding: self.encoding().map(str::to_owned), text_starts_at: self.mark_bytes.filter(|_| is_utf8) }
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn undecodable(&self, byte: u8) -> Error {
        Error::bad_record(format!("the byte 0x{byte:02X} is not valid {}", self.encoding().unwrap_or("text")))
            .with_help("fix that character, or set `encoding` if the file has another")
    }

    /// Decodes about `wanted` more bytes onto `text`, which starts at `offset` of the file's text.
    pub fn append(&mut self, text: &mut String, wanted: usize, offset: u64, flaws: &mut VecDeque<Flaw>) -> Result<()> {
        self.decode(text, wanted, &mut |at, byte| {
            if flaws.len() <= MAX_FLAWS {
                flaws.push_back(Flaw { offset: offset + at as u64, byte });
            }
        })?;
        match flaws.front().filter(|_| flaws.len() > MAX_FLAWS) {
            Some(first) => Err(self.undecodable(first.byte).at("over a million bytes in a row cannot be decoded")),
            None => Ok(()),
        }
    }

    fn decode(&mut self, text: &mut String, wanted: usize, flaw: &mut dyn FnMut(usize, u8)) -> Result<()> {
        if matches!(self.decoding, Decoding::Undecided { .. } | Decoding::Utf8) {
            return self.append_in_place(text, wanted, flaw);
        }
        let mut bytes = Vec::new();
        self.ended = self.stream.fill(&mut bytes, wanted)?;
        let last = self.ended && !self.growing;
        if self.may_be_utf8 && charset::is_mostly_utf8(&bytes) {
            let first = self.encoding().unwrap_or_default();
            return Err(Error::bad_record(format!("the file's first accents are {first}, but later ones are UTF-8"))
                .with_help("have it saved in one encoding, or set `encoding` to the right one"));
        }
        match &mut self.decoding {
            Decoding::Other(decoder) => {
                let mut read = 0;
                loop {
                    text.reserve((bytes.len() - read).min(SAMPLE_BYTES) + 16);
                    let (result, length) = decoder.decode_to_string_without_replacement(&bytes[read..], text, last);
                    read += length;
                    match result {
                        DecoderResult::InputEmpty => break,
                        DecoderResult::OutputFull => {}
                        DecoderResult::Malformed(bad, after) => {
                            let at = read.saturating_sub(usize::from(bad + after));
                            // Padding is added in bytes, whatever the width of a character.
                            if !(last && matches!(bytes[at..], [0 | 0x1A])) {
                                flaw(text.len(), bytes.get(at).copied().unwrap_or(0));
                                text.push(PLACEHOLDER.into());
                            }
                        }
                    }
                }
            }
            &mut Decoding::Utf32 { big_endian } => {
                for unit in bytes.chunks(4).filter(|unit| last || unit.len() == 4) {
                    let number = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
                    let decoded = unit.try_into().ok().map(number).and_then(char::from_u32);
                    if decoded.is_none() {
                        flaw(text.len(), unit[0]);
                    }
                    text.push(decoded.unwrap_or(PLACEHOLDER.into()));
                }
                self.stream.put_back(&bytes[bytes.len() / 4 * 4..]);
            }
            Decoding::Undecided { .. } | Decoding::Utf8 => {}
        }
        Ok(())
    }

    /// UTF-8 is read straight into the text's own buffer, and checked there.
    fn append_in_place(&mut self, text: &mut String, wanted: usize, flaw: &mut dyn FnMut(usize, u8)) -> Result<()> {
        let mut bytes = mem::take(text).into_bytes();
        let mut checked = bytes.len();
        let outcome = self.stream.fill(&mut bytes, wanted).and_then(|ended| {
            self.ended = ended;
            match self.decoding {
                Decoding::Undecided { likely } => {
                    checked += Encoding::ascii_valid_up_to(&bytes[checked..]);
                    if checked < bytes.len() {
                        self.decide(&mut bytes, checked, likely)?;
                    }
                }
                _ => checked = self.check_utf8(&mut bytes, checked, flaw),
            }
            Ok(())
        });
        bytes.truncate(checked);
        // SAFETY: `checked` only ever moves over bytes that were found to be, or made, whole UTF-8
        // characters. Checking them again the standard way takes a tenth of a conversion's time.
        *text = unsafe { String::from_utf8_unchecked(bytes) };
        outcome
    }

    /// Picks the encoding by what starts at `first`, the first byte that is not ASCII, and puts that back.
    fn decide(&mut self, bytes: &mut Vec<u8>, first: usize, likely: Option<&'static Encoding>) -> Result<()> {
        let missing = (first + SAMPLE_BYTES).saturating_sub(bytes.len());
        let ended = self.ended || self.stream.fill(bytes, missing)?;
        let sample = &bytes[first.saturating_sub(CONTEXT_BYTES)..bytes.len().min(first + SAMPLE_BYTES)];
        let complete = ended && !self.growing && bytes.len() <= first + SAMPLE_BYTES;
        self.choose(Charset::Standard(charset::guess(sample, complete, likely)?), true);
        self.may_be_utf8 = !complete && sample.iter().filter(|byte| !byte.is_ascii()).count() <= MAX_STRAY_BYTES;
        self.stream.put_back(&bytes[first..]);
        self.ended = false;
        Ok(())
    }

    /// Gives the end of the last whole character.
    fn check_utf8(&mut self, bytes: &mut [u8], mut checked: usize, flaw: &mut dyn FnMut(usize, u8)) -> usize {
        while let Err(error) = simdutf8::compat::from_utf8(&bytes[checked..]) {
            checked += error.valid_up_to();
            if error.error_len().is_none() && (!self.ended || self.growing) {
                self.stream.put_back(&bytes[checked..]);
                return checked;
            }
            flaw(checked, mem::replace(&mut bytes[checked], PLACEHOLDER));
        }
        bytes.len()
    }
}
