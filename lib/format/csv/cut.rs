//! Guesses where a row ends, in text that starts anywhere. A wrong guess costs time, and nothing else.

use memchr::memrchr;

/// The place after the last line feed that seems to stand outside quotes.
pub fn guess_last_end(text: &[u8], delimiter: u8, quote: Option<u8>) -> Option<usize> {
    let mut line_feed = memrchr(b'\n', text)?;
    let mut before = line_feed;
    while let Some((quote, last)) = quote.and_then(|quote| Some((quote, memrchr(quote, &text[..before])?))) {
        let quotes = text[..=last].iter().rev().take_while(|byte| **byte == quote).count();
        before = last + 1 - quotes;
        // Doubled quotes neither open a cell nor close it.
        if quotes % 2 == 0 {
            continue;
        }
        let is_edge = |byte: &u8| matches!(byte, b'\n' | b'\r') || *byte == delimiter;
        let opens = text[..before].last().is_some_and(is_edge) && !text.get(last + 1).is_some_and(is_edge);
        if !opens {
            break;
        }
        line_feed = memrchr(b'\n', &text[..before])?;
        before = line_feed;
    }
    Some(line_feed + 1)
}
