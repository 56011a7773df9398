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
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_echoed() {
        let mut redactor = Redactor::default();
        redactor.hide("a/b c\"d");
        let said = br#"a/b c"d, a%2Fb%20c%22d, a%2Fb+c%22d, a/b c\"d, a\/b c\"d"#;
        assert_eq!(redactor.excerpt(said), "***, ***, ***, ***, ***");
    }

    #[test]
    fn an_excerpt_is_one_short_line() {
        let redactor = Redactor::default();
        assert_eq!(redactor.excerpt(b"one\r\n\x1b[2Jtwo\n"), "one [2Jtwo");
        assert_eq!(redactor.excerpt("é".repeat(1000).as_bytes()).chars().count(), EXCERPT_CHARS + 1);
    }
}
