//! Reads XML: each element at a path becomes a JSON record. Only one record is ever held whole, and
//! nothing outside the file is ever fetched.

mod element;
mod entities;
pub mod names;

use std::sync::Arc;

use quick_xml::events::{BytesStart, Event};
use serde::{Deserialize, Serialize};

use element::Built;
use entities::Entities;

use super::parser::{Layout, Parsed, Parser, Passed, Step, View, excerpt, too_deep};
use super::{ReadOptions, json};
use crate::error::{Error, Result};
use crate::record::MAX_DEPTH;

const MAX_NAMES_SHOWN: usize = 12;

/// Where a parser stands in the document. Stored in the state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The elements that it is inside of, the root first.
    open: Vec<String>,
    entities: Entities,
}

pub struct XmlParser {
    position: Position,
    options: Arc<ReadOptions>,
    /// How deep `pass` is inside its record.
    passing: usize,
    search: Search,
}

/// Tells a document without records from a path that misses them.
#[derive(Default)]
struct Search {
    reached_parent: bool,
    /// Something that could have been a record stood where the records should be.
    passed_over_record: bool,
    paths_met: Vec<String>,
}

/// quick-xml's events, with the end of the view told apart from a fault.
struct Tokens<'a> {
    reader: quick_xml::Reader<&'a [u8]>,
    start: usize,
    view: View<'a>,
}

impl<'a> Tokens<'a> {
    fn new(view: View<'a>, start: usize) -> Self {
        let mut reader = quick_xml::Reader::from_str(&view.text[start..]);
        let config = reader.config_mut();
        (config.check_end_names, config.allow_unmatched_ends, config.allow_dangling_amp) = (false, true, true);
        Self { reader, start, view }
    }

    fn at(&self) -> usize {
        self.start + self.reader.buffer_position() as usize
    }

    /// `None` if the view ends before the next token does.
    #[inline]
    fn next(&mut self) -> Result<Option<Event<'a>>> {
        let at = self.at();
        match self.reader.read_event() {
            Ok(Event::Eof) => Ok(None),
            Ok(event) => Ok(Some(event)),
            Err(quick_xml::Error::Syntax(_)) if !self.view.last => Ok(None),
            Err(error) => Err(malformed(format_args!("at {}: {error}", excerpt(&self.view.text[at..])))),
        }
    }
}

impl XmlParser {
    pub fn new(position: Position, options: Arc<ReadOptions>) -> Self {
        Self { position, options, passing: 0, search: Search::default() }
    }

    /// How many steps of the path are left at the first `depth` open elements and then `name`, or
    /// `None` if they are off the path. The path may leave out the root.
    fn steps_left(&self, depth: usize, name: &str) -> Option<usize> {
        let path = &self.options.path;
        let is = |name: &str, step: &String| name == step || local_name(name) == step;
        let mut names = self.position.open[..depth].iter().map(String::as_str).chain([name]);
        let root = names.next()?;
        let Some(first) = path.first() else { return 1_usize.checked_sub(depth) };
        let below_root = if is(root, first) { &path[1..] } else { &path[..] };
        names.zip(below_root).all(|(name, step)| is(name, step)).then_some(below_root.len().checked_sub(depth)?)
    }

    fn is_record(&self, name: &str) -> bool {
        self.steps_left(self.position.open.len(), name) == Some(0)
    }

    /// Takes a run of records that have only white space between them.
    fn records(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let mut builder = element::Builder::new(&self.options.xml, &self.position.entities, out.max_record_bytes);
        let (mut tokens, mut at) = (Tokens::new(view, 0), 0);
        while !out.is_full() {
            let first = match tokens.next() {
                Ok(Some(Event::Text(text))) if text.trim_ascii().is_empty() => {
                    at = tokens.at();
                    continue;
                }
                Ok(Some(event)) if matches!(&event, Event::Start(tag) | Event::Empty(tag) if self.is_record(tag.name().0)) => {
                    event
                }
                _ => break,
            };
            let rewritten = out.rewritten.len();
            match builder.record(first, &mut tokens, &mut out.rewritten) {
                Ok(Built::Good) => {
                    out.push_rewritten(rewritten);
                    out.end_record(view.text, at..tokens.at());
                    at = tokens.at();
                }
                _ if at > 0 => break,
                Ok(Built::Bad(error)) => return Ok(Step::Bad(tokens.at(), error)),
                Ok(Built::Partial) if view.last => return Err(cut_short()),
                Ok(Built::Partial) => return Ok(Step::More),
                Err(error) => return Err(error),
            }
        }
        Ok(Step::Records)
    }

    /// Notes an element that is not a record.
    fn note(&mut self, tag: &BytesStart<'_>) {
        let (open, name) = (&self.position.open, tag.name().0);
        let is_parent = |depth: usize| open.get(depth).is_some_and(|name| self.steps_left(depth, name) == Some(1));
        let is_below_parent = |levels: usize| open.len().checked_sub(levels).is_some_and(is_parent);
        let path = (self.search.paths_met.len() < MAX_NAMES_SHOWN)
            .then(|| open.iter().map(|name| local_name(name)).chain([local_name(name)]).collect::<Vec<_>>().join("."));
        let is_repeated = path.as_ref().is_some_and(|path| self.search.paths_met.contains(path));
        let has_attributes = !tag.attributes_raw().trim_ascii().is_empty();
        self.search.passed_over_record |= is_below_parent(2) || (is_below_parent(1) && (has_attributes || is_repeated));
        self.search.reached_parent |= self.steps_left(open.len(), name) == Some(1);
        self.search.paths_met.extend(path.filter(|_| !is_repeated));
    }

    fn finish(&self, records: u64) -> Result<Step> {
        let Search { reached_parent, passed_over_record, paths_met } = &self.search;
        if !self.position.open.is_empty() {
            return Err(cut_short());
        }
        if records == 0 && (*passed_over_record || (!reached_parent && paths_met.len() > 1)) {
            return Err(json::nothing_at(&self.options.path, paths_met));
        }
        Ok(Step::More)
    }
}

impl Parser for XmlParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        if view.text.is_empty() {
            return if view.last { self.finish(out.before) } else { Ok(Step::More) };
        }
        if let spaces @ 1.. = json::skip_space(view.text, 0) {
            return Ok(Step::Skip(spaces));
        }
        if !view.text.starts_with('<') {
            if self.position.open.is_empty() {
                return Err(malformed(format_args!("{} is outside the root element", excerpt(view.text))));
            }
            return Ok(Step::Skip(view.text.find('<').unwrap_or(view.text.len())));
        }
        let mut tokens = Tokens::new(view, 0);
        match tokens.next()? {
            None => return Ok(Step::More),
            Some(Event::Start(tag) | Event::Empty(tag)) if self.is_record(tag.name().0) => {
                return self.records(view, out);
            }
            Some(Event::Start(_)) if self.position.open.len() >= MAX_DEPTH => return Err(too_deep()),
            Some(Event::Start(tag)) => {
                self.note(&tag);
                self.position.open.push(tag.name().0.to_owned());
            }
            Some(Event::Empty(tag)) => self.note(&tag),
            Some(Event::End(tag)) => {
                if self.position.open.pop_if(|open| open == tag.name().0).is_none() {
                    return Err(mismatched(tag.name().0, self.position.open.last().map(String::as_str)));
                }
            }
            Some(Event::DocType(declarations)) => self.position.entities = Entities::declared_in(&declarations),
            Some(_) => {}
        }
        Ok(Step::Skip(tokens.at()))
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        let mut at = view.text.find('<').unwrap_or(view.text.len());
        let mut tokens = Tokens::new(view, at);
        while let Some(event) = tokens.next()? {
            at = tokens.at();
            match event {
                Event::Start(_) => self.passing += 1,
                Event::End(_) => self.passing = self.passing.saturating_sub(1),
                _ => {}
            }
            if self.passing == 0 {
                return Ok(Passed::End(at));
            }
        }
        if view.text.len() - at > self.options.max_record_bytes {
            return Err(malformed("a tag, comment or CDATA section in it is that large by itself, or is never closed"));
        }
        Ok(Passed::Part(at))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::Xml(self.position.clone()))
    }
}

#[inline]
fn local_name(name: &str) -> &str {
    name.bytes().position(|byte| byte == b':').map_or(name, |colon| &name[colon + 1..])
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_record(format!("not well-formed XML: {cause}")).with_help("mend the XML there")
}

fn mismatched(closed: &str, open: Option<&str>) -> Error {
    match open {
        Some(open) => {
            malformed(format_args!("the end tag of {} comes while {} is open", excerpt(closed), excerpt(open)))
        }
        None => malformed(format_args!("the end tag of {} closes nothing", excerpt(closed))),
    }
}

fn cut_short() -> Error {
    Error::bad_record("the XML is cut short: the file ends inside an element").with_help("have the file sent again")
}
