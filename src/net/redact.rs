//! Makes what a server or a program said fit for a message: short, on one line, and without our secrets.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All but what RFC 3986 calls unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const EXCERPT_CHARS: usize = 300;
/// Hiding anything shorter would garble a message and protect nothing.
const SHORTEST_SECRET_BYTES: usize = 4;

/// Text as one component of a URL, in which it cannot mean anything else.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that hiding one secret never leaves the rest of another.
    secrets: Vec<String>,
}

impl Redactor {
    /// Hides `secret`, also as a URL or JSON would spell it.
    pub fn hide(&mut self, secret: &str) {
        if secret.len() < SHORTEST_SECRET_BYTES {
            return;
        }
        let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
        let form = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for spelling in [secret.to_owned(), percent_encode(secret), form, json.replace('/', "\\/"), json] {
            if !self.secrets.contains(&spelling) {
                self.secrets.push(spelling);
            }
        }
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn excerpt(&self, said: &[u8]) -> String {
        let said = String::from_utf8_lossy(said).into_owned();
        let clean = self.secrets.iter().fold(said, |text, secret| text.replace(secret, "***"));
        let words: Vec<&str> =
            clean.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        let mut line = words.join(" ");
        if let Some((cut, _)) = line.char_indices().nth(EXCERPT_CHARS) {
            line.replace_range(cut.., "…");
        }
        line
    }
}

#[cfg(test)]
#[path = "tests/redact.rs"]
mod tests;
