//! A job file's text: decoding it however an editor saved it, and filling in `${...}`.

use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Error, Result};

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

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Filler<'a> {
    pub environment: Environment<'a>,
    /// Where the relative path of a `${file:...}` starts.
    pub folder: &'a Path,
    pub fillings: Vec<Filling>,
}

impl Filler<'_> {
    /// What is filled in is not searched again, so a password may hold `${`. Errors quote names only.
    pub fn fill(&mut self, text: &str) -> Result<String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, tail)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = tail;
                continue;
            }
            let end = closing_brace(tail).ok_or_else(not_a_reference)?;
            filled.push_str(before);
            filled.push_str(&self.resolve(&tail[..end])?);
            rest = &tail[end + 1..];
        }
        Ok(filled + rest)
    }

    fn resolve(&mut self, reference: &str) -> Result<String> {
        if let Some(path) = reference.strip_prefix("file:") {
            let path = self.fill(path)?;
            let bytes = std::fs::read(crate::config::context::resolve(self.folder, Path::new(&path)))
                .map_err(|error| Error::invalid(format!("cannot read {path}: {error}")))?;
            let value = decode(&bytes).trim_end_matches('\n').to_owned();
            return Ok(self.note(reference, value));
        }
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(not_a_reference());
        }
        match ((self.environment)(name), default) {
            (Some(value), None) => Ok(self.note(name, value)),
            (Some(value), Some(_)) if !value.is_empty() => Ok(self.note(name, value)),
            (_, Some(default)) => self.fill(default),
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
    Error::invalid("a `${` starts none of ${NAME}, ${NAME:-default} and ${file:PATH}")
        .with_help("write $${ for a plain ${")
}
