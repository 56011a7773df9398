//! Reads JSON: an array, the values at a path, or values one after another. Only one record is ever
//! held whole; all around the records is walked token by token.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Cell, MAX_DEPTH, json};

use super::scan::{self, Scanned, Skipper};
use crate::bookmark::{Container, Expected, JsonPosition, Layout};
use crate::limits::{excerpt, is_plain_name, too_deep};
use crate::text::options::RecordsPath;
use crate::text::parser::{Parsed, Parser, Passed, Step, View};

const MAX_NAMES_SHOWN: usize = 12;
const MAX_NAME_BYTES_SHOWN: usize = 100;

pub struct JsonParser {
    position: JsonPosition,
    path: RecordsPath,
    /// Is inside a value that is not kept.
    skipper: Option<Skipper>,
    /// Whether the path has led anywhere in this top-level value, and if not, the names met instead.
    found: bool,
    names_met: Vec<String>,
    /// It has led to the object that should hold its last step, or to one that holds nothing at all.
    reached_parent: bool,
}

impl JsonParser {
    pub fn new(position: JsonPosition, path: RecordsPath) -> Self {
        let found = position.next == Expected::Comma;
        Self { position, path, skipper: None, found, names_met: Vec::new(), reached_parent: false }
    }

    fn steps_taken(&self) -> usize {
        self.position.open.iter().filter(|container| **container == Container::Object).count()
    }

    /// Takes a run of records that are items of one array, or values at the top, or one value of a name.
    fn records(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (bytes, inside) = (view.text.as_bytes(), self.position.open.last().copied());
        let mut at = 0;
        let step = loop {
            match scan::value(view, at, out) {
                Scanned::Good(end) => out.end_record(view.text, at..end),
                _ if at > 0 => break Step::Records,
                Scanned::Bad(end, error) => break Step::Bad(end, error),
                Scanned::Partial if !view.last => return Ok(Step::More),
                Scanned::Partial if inside.is_none() && !view.text.trim_end().contains(['\n', '\r']) => {
                    break Step::Bad(bytes.len(), cut_short());
                }
                Scanned::Partial => return self.broken(view, cut_short()),
                Scanned::Broken(error) => return self.broken(view, error),
            }
            at = skip_space(view.text, out.end());
            match (inside, bytes.get(at)) {
                _ if out.is_full() => break Step::Records,
                (Some(Container::Array), Some(b',')) => at = skip_space(view.text, at + 1),
                (None, Some(b'{')) => {}
                _ => break Step::Records,
            }
        };
        self.position.next = Expected::Comma;
        Ok(step)
    }

    /// Outside all brackets, a number or string is a record only if it has its line to itself.
    /// Otherwise it is a scrap of something broken.
    fn lone_value(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let Some((end, _)) = view.line(0) else { return Ok(Step::More) };
        if let Err(error) = push_line(&view.text[..end], 0, out) {
            return self.broken(view, error);
        }
        out.end_row(end, 0);
        Ok(Step::Records)
    }

    /// JSON Lines under another name lose only the broken line. Elsewhere nothing says where to go on.
    fn broken(&mut self, view: View<'_>, error: Error) -> Result<Step> {
        if !self.position.open.is_empty() {
            return Err(error);
        }
        let second = view.line(0).map(|(_, second)| second);
        let next = second.map(|second| skip_space(view.text, second));
        let Some((start, (end, _))) = next.and_then(|start| Some((start, view.line(start)?))) else {
            return match second {
                _ if !view.last => Ok(Step::More),
                Some(second) if next == Some(view.text.len()) => Ok(Step::Bad(second, error)),
                _ => Err(error),
            };
        };
        let is_record = view.text[..start].ends_with(['\n', '\r'])
            && view.text[start..].starts_with('{')
            && push_line(&view.text[..end], start, &mut Parsed::new(0, 0, 1, usize::MAX)).is_ok();
        if is_record { Ok(Step::Bad(start, error)) } else { Err(error) }
    }

    fn name(&mut self, view: View<'_>) -> Result<Step> {
        let end = Skipper::default().pass(view.text, view.last).filter(|_| view.text.starts_with('"'));
        let colon = end.map(|end| skip_space(view.text, end)).filter(|colon| *colon < view.text.len());
        let (Some(end), Some(colon)) = (end, colon) else {
            return match view.text.starts_with('"') {
                true if view.last => Err(cut_short()),
                true => Ok(Step::More),
                false => Err(unexpected(view.text, "a name in double quotes")),
            };
        };
        let (Some(Cell::Text(name)), b':') = (json::cell(&view.text[..end]), view.text.as_bytes()[colon]) else {
            return Err(unexpected(view.text, "a name and a colon"));
        };
        let step = self.steps_taken() - 1;
        if self.path.steps.get(step).is_some_and(|wanted| *wanted == name) {
            self.position.next = Expected::Wanted;
        } else {
            self.position.next = Expected::Unwanted;
            if !self.found && self.names_met.len() < MAX_NAMES_SHOWN {
                let above = self.path.steps.iter().take(step).map(String::as_str);
                self.names_met.push(
                    above
                        .chain([&name[..name.floor_char_boundary(MAX_NAME_BYTES_SHOWN)]])
                        .collect::<Vec<_>>()
                        .join("."),
                );
            }
        }
        Ok(Step::Skip(colon + 1))
    }

    fn open(&mut self, container: Container) -> Result<Step> {
        if self.position.open.len() >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.position.open.push(container);
        self.position.next = Expected::Entry;
        Ok(Step::Skip(1))
    }

    fn close(&mut self) -> Result<Step> {
        let (is_parent, is_empty) =
            (self.steps_taken() == self.path.steps.len(), self.position.next == Expected::Entry);
        match self.position.open.pop() {
            Some(Container::Array) => self.found |= is_empty,
            _ => self.reached_parent |= is_parent || is_empty,
        }
        self.found |= self.reached_parent && self.path.allow_empty == Some(true);
        self.position.next = Expected::Comma;
        if self.position.open.is_empty() && !self.found {
            return Err(nothing_at(&self.path.steps, &self.names_met, self.reached_parent));
        }
        Ok(Step::Skip(1))
    }
}

impl Parser for JsonParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (inside, next) = (self.position.open.last().copied(), self.position.next);
        let Some(&first) = view.text.as_bytes().first() else {
            return if view.last && inside.is_some() { Err(cut_short()) } else { Ok(Step::More) };
        };
        if self.skipper.is_some() {
            return self.pass(view).map(|(Passed::Part(length) | Passed::End(length))| Step::Skip(length));
        }
        if let spaces @ 1.. = skip_space(view.text, 0) {
            return Ok(Step::Skip(spaces));
        }
        let has_arrived = self.steps_taken() >= self.path.steps.len();
        match (inside, next, first) {
            (Some(Container::Array), _, b']') => self.close(),
            (Some(Container::Object), Expected::Entry | Expected::Comma, b'}') => self.close(),
            (Some(_), Expected::Comma, b',') => {
                self.position.next = Expected::Entry;
                Ok(Step::Skip(1))
            }
            (Some(_), Expected::Comma, _) => Err(unexpected(view.text, "a comma or a closing bracket")),
            (Some(Container::Object), Expected::Entry, _) => self.name(view),
            (Some(Container::Array), ..) if has_arrived => self.records(view, out),
            (_, Expected::Unwanted, _) => {
                self.skipper = Some(Skipper::default());
                Ok(Step::Skip(0))
            }
            (.., b'[') | (.., b'{') if first == b'[' || !has_arrived => {
                if inside.is_none() {
                    (self.found, self.reached_parent) = (false, false);
                    self.names_met.clear();
                }
                self.found |= has_arrived;
                self.open(if first == b'[' { Container::Array } else { Container::Object })
            }
            (Some(_), _, b'n') if view.text.len() < 4 && !view.last => Ok(Step::More),
            (Some(_), _, b'n') if view.text.starts_with("null") => {
                self.found = true;
                self.position.next = Expected::Comma;
                Ok(Step::Skip(4))
            }
            (None, _, byte) if byte != b'{' && out.before == 0 && !b"\"-0123456789".contains(&byte) => {
                Err(unexpected(view.text, "an object or an array"))
            }
            (None, _, byte) if byte != b'{' && has_arrived => self.lone_value(view, out),
            _ if has_arrived => {
                self.found = true;
                self.records(view, out)
            }
            _ => Err(unexpected(view.text, "an object on the way to `records`")),
        }
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        match self.skipper.get_or_insert_default().pass(view.text, view.last) {
            Some(end) => {
                self.skipper = None;
                self.position.next = Expected::Comma;
                Ok(Passed::End(end))
            }
            None if view.last => Err(cut_short()),
            None => Ok(Passed::Part(view.text.len())),
        }
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::Json(self.position.clone()))
    }
}

/// Besides white space, this passes what joining files or an old editor leaves between values: a byte
/// order mark, the record separator of RFC 7464, and Ctrl-Z.
#[inline]
pub fn skip_space(text: &str, mut at: usize) -> usize {
    loop {
        match text.as_bytes()[at..] {
            [b' ' | b'\t' | b'\n' | b'\r' | 0x1A | 0x1E, ..] => at += 1,
            [0xEF, 0xBB, 0xBF, ..] => at += 3,
            _ => return at,
        }
    }
}

/// Pushes the one value that `line` holds from `start` on.
pub fn push_line(line: &str, start: usize, out: &mut Parsed) -> Result<()> {
    let cells = out.spans.len();
    match scan::value(View { text: line, last: true }, start, out) {
        Scanned::Good(end) if skip_space(line, end) == line.len() => Ok(()),
        Scanned::Good(end) => {
            out.truncate(cells);
            Err(unexpected(&line[end..], "the end of the line"))
        }
        Scanned::Bad(_, error) | Scanned::Broken(error) => Err(error),
        Scanned::Partial => Err(Error::bad_record("not valid JSON: the line ends inside a value")
            .with_help("fix the line; if values span several lines, set format = \"json\"")),
    }
}

pub fn may_start_value(text: &str) -> bool {
    let scanned = scan::value(View { text, last: false }, 0, &mut Parsed::new(0, 0, 1, usize::MAX));
    match scanned {
        Scanned::Good(end) => !text[end..].starts_with([' ', ',', ';', '\t']),
        Scanned::Partial => true,
        Scanned::Bad(..) | Scanned::Broken(_) => false,
    }
}

fn cut_short() -> Error {
    Error::bad_record("the JSON is cut short: the file ends inside a value").with_help("have the file sent again")
}

fn unexpected(text: &str, wanted: &str) -> Error {
    Error::bad_record(format!("not valid JSON at {}: expected {wanted}", excerpt(text)))
        .with_help("fix the JSON there, or set `format` if the file is not JSON")
}

/// `may_be_empty` says that `allow_empty` would accept the document.
pub fn nothing_at(path: &[String], paths_met: &[String], may_be_empty: bool) -> Error {
    let shown = |path: &String| if path.split('.').all(is_plain_name) { path.clone() } else { excerpt(path) };
    let met =
        if paths_met.is_empty() { "no names".into() } else { Vec::from_iter(paths_met.iter().map(shown)).join(", ") };
    let otherwise = if may_be_empty { ", or allow_empty = true if this is how it says that it has none" } else { "" };
    Error::bad_record(format!("there is nothing at records = \"{}\"", path.join(".")))
        .with_help(format!("set `records` to the path of the records{otherwise}; the document has: {met}"))
}
