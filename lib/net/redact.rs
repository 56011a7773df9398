//! Makes what a server or a program said fit for a message: short, on one line, and without our secrets.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All but what RFC 3986 calls unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const EXCERPT_CHARS: usize = 300;
/// How much of a text is searched for records' values. No more of it is shown.
const SEARCHED_BYTES: usize = 2048;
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
        self.excerpt_without(said, &[])
    }

    /// Also hides the `values` of records, which a server or a program may quote when it refuses them.
    pub fn excerpt_without(&self, said: &[u8], values: &[String]) -> String {
        let said = String::from_utf8_lossy(said).into_owned();
        let clean = self.secrets.iter().fold(said, |text, secret| text.replace(secret, "***"));
        let clean = if values.is_empty() { clean } else { start_without(&clean, values) };
        let words: Vec<&str> =
            clean.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        let mut line = words.join(" ");
        if let Some((cut, _)) = line.char_indices().nth(EXCERPT_CHARS) {
            line.replace_range(cut.., "…");
        }
        line
    }
}

/// The start of `text`, with `***` for each of `values` that stands there as whole words.
fn start_without(text: &str, values: &[String]) -> String {
    let (bytes, mut is_hidden) = (text.as_bytes(), vec![false; text.len().min(SEARCHED_BYTES)]);
    let is_word = |at: Option<usize>| at.and_then(|at| bytes.get(at)).is_some_and(u8::is_ascii_alphabetic);
    for value in values.iter().filter(|value| value.len() >= SHORTEST_SECRET_BYTES) {
        let searched = &bytes[..bytes.len().min(SEARCHED_BYTES + value.len())];
        for start in memchr::memmem::find_iter(searched, value.as_bytes()) {
            if !is_word(start.checked_sub(1)) && !is_word(Some(start + value.len())) {
                is_hidden.iter_mut().skip(start).take(value.len()).for_each(|byte| *byte = true);
            }
        }
    }
    let mut shown = String::new();
    for (at, letter) in text.char_indices().take_while(|(at, _)| *at < SEARCHED_BYTES) {
        if !is_hidden[at] {
            shown.push(letter);
        } else if at == 0 || !is_hidden[at - 1] {
            shown.push_str("***");
        }
    }
    shown
}

#[cfg(test)]
#[path = "tests/redact.rs"]
mod tests;
