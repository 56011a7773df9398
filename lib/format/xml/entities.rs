//! Resolves `&name;`. A document's own entities may hold only text, so none can grow by referring to
//! another, and external ones are never read.

use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::ByteSet;

use super::errors::malformed;
use crate::bookmark::Entities;
use crate::limits::excerpt;

/// They are stored with each bookmark, so there is a bound on them.
const MAX_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub enum Within {
    Text,
    Attribute,
}

impl Entities {
    pub fn declared_in(doctype: &str) -> Self {
        let mut bytes = 0;
        let declared = doctype.split("<!ENTITY").skip(1).filter_map(|declaration| {
            let (name, rest) = declaration.trim_ascii_start().split_once(|space: char| space.is_ascii_whitespace())?;
            let rest = rest.trim_ascii_start();
            let quote = rest.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
            let (written, _) = rest[1..].split_once(quote).filter(|(written, _)| !written.contains('<'))?;
            let mut value = String::new();
            Self::default().expand(written, Within::Text, MAX_BYTES, &mut value).ok()?;
            bytes += name.len() + value.len();
            (bytes <= MAX_BYTES).then(|| (name.to_owned(), value))
        });
        Self(declared.collect())
    }

    fn resolve(&self, name: &str, out: &mut String) -> Result<()> {
        let numbered = |number: &str| match number.strip_prefix('x') {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => number.parse().ok(),
        };
        let character = match name {
            "lt" => Some('<'),
            "gt" => Some('>'),
            "amp" => Some('&'),
            "quot" => Some('"'),
            "apos" => Some('\''),
            _ => name.strip_prefix('#').and_then(numbered).and_then(char::from_u32),
        };
        match (character, self.0.iter().find(|(known, _)| known == name)) {
            (Some(character), _) => out.push(character),
            (None, Some((_, value))) => out.push_str(value),
            (None, None) => {
                let name = excerpt(&format!("&{name};"));
                return Err(malformed(format_args!("the entity {name} is unknown, external, or more than plain text"))
                    .with_help("write the text itself, or characters by number, such as &#160;"));
            }
        }
        Ok(())
    }

    /// Resolves references, and line breaks as XML asks. Stops once `out` has passed `max_bytes`.
    pub fn expand(&self, mut written: &str, within: Within, max_bytes: usize, out: &mut String) -> Result<()> {
        let (special, space) = match within {
            Within::Text => (ByteSet::of(*b"&\r\r\r"), '\n'),
            Within::Attribute => (ByteSet::of(*b"&\r\n\t"), ' '),
        };
        while let Some(at) = special.find(written.as_bytes(), 0).filter(|_| out.len() <= max_bytes) {
            out.push_str(&written[..at]);
            written = match written[at..].strip_prefix('&') {
                Some(onward) => {
                    let reference = onward.split_once(';').filter(|(name, _)| !name.contains([' ', '&']));
                    let (name, rest) = reference.ok_or_else(bare_ampersand)?;
                    self.resolve(name, out)?;
                    rest
                }
                None => {
                    out.push(space);
                    written[at..].strip_prefix("\r\n").unwrap_or(&written[at + 1..])
                }
            };
        }
        out.push_str(written);
        Ok(())
    }
}

fn bare_ampersand() -> Error {
    malformed("an & stands by itself").with_help("write it as &amp;")
}
