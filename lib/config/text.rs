//! A job file's text: decoding it however an editor saved it, and filling in `${...}`.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use tidepoll_base::error::{Error, Result};

use super::each::Each;

/// Of a job file, and of each file that it reads keys, rows or a secret from.
pub const MAX_FILE_BYTES: usize = 8 << 20;

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read {
        Ok(..=MAX_FILE_BYTES) => Ok(bytes),
        Ok(_) => Err(Error::invalid(format!("{shown} is larger than {} MiB", MAX_FILE_BYTES >> 20))),
        Err(error) => Err(Error::invalid(format!("cannot read {shown}: {error}"))),
    }
}

pub fn read(path: &Path) -> Result<String> {
    read_bytes(path).map(|bytes| decode(&bytes))
}

/// Gives the text with `\n` for every line end.
pub fn decode(bytes: &[u8]) -> String {
    let (encoding, skip) = Encoding::for_bom(bytes).unwrap_or_else(|| match bytes {
        [0, 1..=0x7f, ..] => (UTF_16BE, 0),
        [1..=0x7f, 0, ..] => (UTF_16LE, 0),
        _ if str::from_utf8(bytes).is_ok() => (encoding_rs::UTF_8, 0),
        _ => (WINDOWS_1252, 0),
    });
    encoding.decode_without_bom_handling(&bytes[skip..]).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// What one `${...}` stood for.
pub struct Filling {
    pub reference: String,
    pub value: String,
}

pub type Environment = fn(&str) -> Option<String>;

pub struct Filler<'a> {
    pub environment: Environment,
    pub each: &'a Each,
    pub fillings: Vec<Filling>,
    /// Each `${each.FIELD}` that had no value, as its field and its key. It was filled with the field's name, since
    /// only the source can say whether its server will give one.
    pub open: Vec<(String, String)>,
}

/// Where a string stands.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    /// Dotted, as in `sink.0.url`.
    pub key: &'a str,
    /// Where the relative path of a `${file:...}` starts.
    pub folder: &'a Path,
}

impl Filler<'_> {
    /// What is filled in is not searched again, so a password may hold `${`. Errors quote names only.
    pub fn fill(&mut self, text: &str, spot: Spot) -> Result<String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, tail)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = tail;
                continue;
            }
            let end = closing_brace(tail).ok_or_else(not_a_reference)?;
            filled.push_str(before);
            let value = self.resolve(&tail[..end], spot, &filled)?;
            filled.push_str(&value);
            rest = &tail[end + 1..];
        }
        Ok(filled + rest)
    }

    fn resolve(&mut self, reference: &str, spot: Spot, before: &str) -> Result<String> {
        if let Some(path) = reference.strip_prefix("file:") {
            let path = self.fill(path, Spot { key: "file", ..spot })?;
            let text = read(&super::context::resolve(spot.folder, Path::new(&path)))?;
            return Ok(self.note(reference, text.trim_end_matches('\n').to_owned()));
        }
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let value = match name.strip_prefix("each.") {
            Some(field) => match self.each.value(field, spot.key, before)? {
                None if default.is_none() => {
                    self.open.push((field.to_owned(), spot.key.to_owned()));
                    return Ok(field.to_owned());
                }
                value => value,
            },
            None if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
                return Err(not_a_reference());
            }
            None => {
                tidepoll_base::environment::note_named(name);
                (self.environment)(name)
            }
        };
        match (value, default) {
            (Some(value), None) => Ok(self.note(name, value)),
            (Some(value), Some(_)) if !value.is_empty() => Ok(self.note(name, value)),
            (_, Some(default)) => self.fill(default, spot),
            (None, None) => Err(Error::invalid(format!("the environment variable {name} is not set"))
                .with_help(format!("set it, or give a default: ${{{name}:-default}}"))),
        }
    }

    fn note(&mut self, reference: &str, value: String) -> String {
        self.fillings.push(Filling { reference: format!("${{{reference}}}"), value: value.clone() });
        value
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    text.bytes().position(|byte| {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 0 => return true,
            b'}' => depth -= 1,
            _ => {}
        }
        false
    })
}

fn not_a_reference() -> Error {
    Error::invalid("a `${` starts none of ${NAME}, ${NAME:-default}, ${each.FIELD} and ${file:PATH}")
        .with_help("write $${ for a plain ${")
}
