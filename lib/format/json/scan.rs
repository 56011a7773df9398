//! Checks one JSON value and copies it without its white space. Numbers and strings stay as written.

use std::borrow::Cow;

use tidepoll_base::error::Error;
use tidepoll_record::MAX_DEPTH;
use tidepoll_record::json::ESCAPED;
use tidepoll_record::vector::ByteSet;

use crate::limits::{excerpt, too_deep, too_large};
use crate::text::parser::{Parsed, View, line_breaks};

/// Ends a number or a word such as `true`.
const WORD_ENDS: ByteSet<7> = ByteSet { equal: *b",:[]{}\"", below: b'!' };

pub enum Scanned {
    /// Its span has been pushed. It ends here.
    Good(usize),
    /// It is not valid, but its brackets show that it ends here.
    Bad(usize, Error),
    /// It is not valid, and there is no telling where it ends.
    Broken(Error),
    Partial,
}

pub fn value(view: View<'_>, start: usize, out: &mut Parsed) -> Scanned {
    let rewritten = out.rewritten.len();
    let mut scanner = Scanner { view, start, at: start, copied: start, compact: Some(&mut out.rewritten), fault: None };
    let outcome = scanner.value();
    let Scanner { at, copied, fault, .. } = scanner;
    let scanned = match (outcome, fault) {
        (Err(scanned), _) => scanned,
        (Ok(()), Some(error)) => Scanned::Bad(at, error),
        (Ok(()), None) if at - start > out.max_record_bytes => Scanned::Bad(at, too_large(out.max_record_bytes)),
        (Ok(()), None) => {
            if copied == start {
                out.push(start..at);
            } else {
                out.rewritten.push_str(&view.text[copied..at]);
                out.push_rewritten(rewritten);
            }
            return Scanned::Good(at);
        }
    };
    out.rewritten.truncate(rewritten);
    scanned
}

/// Checks that `text` is one JSON value, and gives that on one line.
pub fn json_line(text: &str) -> Result<Cow<'_, str>, Error> {
    let text = text.trim_matches([' ', '\n', '\r', '\t']);
    let view = View { text, last: true };
    let mut scanner = Scanner { view, start: 0, at: 0, copied: 0, compact: None, fault: None };
    match (scanner.value(), scanner.fault.take()) {
        (Err(Scanned::Bad(_, error) | Scanned::Broken(error)), _) | (_, Some(error)) => Err(error),
        (Err(_), None) => Err(scanner.error(text.len(), "a value is missing or cut short")),
        (Ok(()), None) if scanner.at < text.len() => Err(scanner.error(scanner.at, "more follows the value")),
        // In valid JSON a line break can only be white space.
        (Ok(()), None) if scanner.copied > 0 && memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() => {
            Ok(text.replace(['\n', '\r'], " ").into())
        }
        (Ok(()), None) => Ok(text.into()),
    }
}

struct Scanner<'a> {
    view: View<'a>,
    start: usize,
    at: usize,
    /// All before this is in `compact`, if a copy is wanted. Nothing is copied until white space is met.
    copied: usize,
    compact: Option<&'a mut String>,
    fault: Option<Error>,
}

impl Scanner<'_> {
    fn value(&mut self) -> Result<(), Scanned> {
        let mut closers = [0_u8; MAX_DEPTH];
        let mut depth = 0;
        loop {
            match self.peek()? {
                b'"' => self.string()?,
                opener @ (b'{' | b'[') => {
                    let Some(closer) = closers.get_mut(depth) else { return Err(self.pass_too_deep()) };
                    *closer = if opener == b'{' { b'}' } else { b']' };
                    self.at += 1;
                    if self.peek()? != *closer {
                        depth += 1;
                        if opener == b'{' {
                            self.name()?;
                        }
                        continue;
                    }
                    self.at += 1;
                }
                _ => self.word()?,
            }
            loop {
                let Some(&closer) = closers[..depth].last() else { return Ok(()) };
                match self.peek()? {
                    b',' => {
                        self.at += 1;
                        if self.peek()? == closer {
                            self.flag(self.at, "a comma comes before the closing bracket");
                            continue;
                        }
                        if closer == b'}' {
                            self.name()?;
                        }
                        break;
                    }
                    byte if byte == closer => {
                        self.at += 1;
                        depth -= 1;
                    }
                    _ => return Err(self.broken("a comma or a closing bracket is missing")),
                }
            }
        }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8, Scanned> {
        match self.view.text.as_bytes().get(self.at) {
            Some(&byte) if byte > b' ' => Ok(byte),
            _ => self.peek_past_space(),
        }
    }

    fn peek_past_space(&mut self) -> Result<u8, Scanned> {
        let bytes = self.view.text.as_bytes();
        let spaces = bytes[self.at..].iter().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t')).count();
        if let Some(compact) = &mut self.compact {
            compact.push_str(&self.view.text[self.copied..self.at]);
        }
        self.at += spaces;
        self.copied = self.at;
        bytes.get(self.at).copied().ok_or(Scanned::Partial)
    }

    #[inline(always)]
    fn name(&mut self) -> Result<(), Scanned> {
        if self.peek()? != b'"' {
            return Err(self.broken("a name in double quotes is missing"));
        }
        self.string()?;
        if self.peek()? != b':' {
            return Err(self.broken("a colon is missing"));
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), Scanned> {
        let bytes = self.view.text.as_bytes();
        self.at += 1;
        loop {
            self.at = ESCAPED.find(bytes, self.at).ok_or(Scanned::Partial)?;
            match bytes[self.at] {
                b'"' => {
                    self.at += 1;
                    return Ok(());
                }
                b'\\' => self.escape()?,
                b'\n' | b'\r' => return Err(self.broken("a string is not closed on its line")),
                _ => {
                    self.flag(self.at, "a string holds a tab or another control character");
                    self.at += 1;
                }
            }
        }
    }

    fn escape(&mut self) -> Result<(), Scanned> {
        let bytes = self.view.text.as_bytes();
        let unit = |at: usize| {
            let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
        };
        self.at += match (bytes.get(self.at + 1).ok_or(Scanned::Partial)?, unit(self.at)) {
            (b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', _) => 2,
            (_, Some(..0xD800 | 0xE000..)) => 6,
            (_, Some(0xD800..0xDC00)) if matches!(unit(self.at + 6), Some(0xDC00..0xE000)) => 12,
            _ => {
                self.flag(self.at, "an escape does not stand for a character");
                1
            }
        };
        Ok(())
    }

    fn word(&mut self) -> Result<(), Scanned> {
        let bytes = self.view.text.as_bytes();
        let end = WORD_ENDS.find(bytes, self.at).or(self.view.last.then_some(bytes.len())).ok_or(Scanned::Partial)?;
        match &bytes[self.at..end] {
            b"" => return Err(self.broken("a value is missing")),
            b"true" | b"false" | b"null" => {}
            word if is_number(word) => {}
            _ => self.flag(self.at, "this is not a number, true, false, null or text in double quotes"),
        }
        self.at = end;
        Ok(())
    }

    #[cold]
    fn pass_too_deep(&self) -> Scanned {
        let end = Skipper::default().pass(&self.view.text[self.start..], self.view.last);
        end.map_or(Scanned::Partial, |length| Scanned::Bad(self.start + length, too_deep()))
    }

    #[cold]
    fn flag(&mut self, at: usize, fault: &str) {
        if self.fault.is_none() {
            self.fault = Some(self.error(at, fault));
        }
    }

    #[cold]
    fn broken(&self, fault: &str) -> Scanned {
        Scanned::Broken(self.error(self.at, fault))
    }

    fn error(&self, at: usize, fault: &str) -> Error {
        let text = self.view.text;
        let below = match line_breaks(&text.as_bytes()[self.start..at]) {
            0 => String::new(),
            lines => format!(" on line {} of the record", lines + 1),
        };
        let place = match text[at..].split(['\n', '\r']).next() {
            Some("") | None => "the end of the line".to_owned(),
            Some(rest) => excerpt(rest),
        };
        Error::bad_record(format!("not valid JSON{below}, at {place}: {fault}")).with_help("fix the JSON there")
    }
}

fn is_number(word: &[u8]) -> bool {
    fn past_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let whole = word.strip_prefix(b"-").unwrap_or(word);
    let rest = whole.strip_prefix(b"0").or_else(|| past_digits(whole));
    match rest.and_then(|rest| rest.strip_prefix(b".").map_or(Some(rest), past_digits)) {
        Some([]) => true,
        Some([b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..]) => {
            past_digits(exponent).is_some_and(<[u8]>::is_empty)
        }
        _ => false,
    }
}

/// Finds the end of a value of any size by its quotes and brackets alone, one piece of text at a time.
#[derive(Default)]
pub struct Skipper {
    depth: u64,
    in_string: bool,
    escaped: bool,
    /// The value is a number or a word, and has begun.
    in_word: bool,
}

impl Skipper {
    /// The value's end, if it is in `text`.
    pub fn pass(&mut self, text: &str, last: bool) -> Option<usize> {
        let bytes = text.as_bytes();
        let mut at = 0;
        while at < bytes.len() && !self.in_word {
            if std::mem::take(&mut self.escaped) {
                at += 1;
                continue;
            }
            if self.in_string {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
            }
            match bytes[at] {
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' if self.depth > 0 => self.depth -= 1,
                _ if self.depth > 0 => {}
                _ => {
                    self.in_word = true;
                    break;
                }
            }
            at += 1;
            if self.depth == 0 && !self.in_string {
                return Some(at);
            }
        }
        WORD_ENDS.find(bytes, at).or(last.then_some(bytes.len())).filter(|_| self.in_word)
    }
}
