//! Reads XML: each element at a path becomes a JSON record. Only one record is ever held whole, and
//! nothing outside the file is ever fetched.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::MAX_DEPTH;

use super::element::{self, Built};
use super::errors::{malformed, mismatched};
use super::names::local_name;
use super::tokens::{Tag, Token, Tokens};
use crate::bookmark::{Entities, Layout, XmlPosition};
use crate::json;
use crate::limits::{excerpt, too_deep};
use crate::settings::XmlReading;
use crate::text::options::RecordsPath;
use crate::text::parser::{Parsed, Parser, Passed, Step, View};

const MAX_NAMES_SHOWN: usize = 12;
const MAX_NEIGHBOURS: usize = 256;
/// The names of the elements around the records are stored with each bookmark.
const MAX_NAME_BYTES: usize = 1024;

pub struct XmlParser {
    position: XmlPosition,
    path: RecordsPath,
    shape: XmlReading,
    max_record_bytes: usize,
    lacked_records: bool,
    /// How deep `pass` is inside its record.
    passing: usize,
    search: Search,
}

/// Tells a document without records from a path that misses them.
#[derive(Default)]
struct Search {
    reached_parent: bool,
    /// The names of the other elements that stood where the records should be.
    neighbours: BTreeSet<String>,
    /// Those of them that could have been records: they had attributes or children, or came twice.
    like_records: BTreeSet<String>,
    paths_met: Vec<String>,
}

impl XmlParser {
    pub fn new(position: XmlPosition, path: RecordsPath, shape: XmlReading, max_record_bytes: usize) -> Self {
        Self { position, path, shape, max_record_bytes, lacked_records: false, passing: 0, search: Search::default() }
    }

    /// How many steps of the path are left at the first `depth` open elements and then `name`, or
    /// `None` if they are off the path. The path may leave out the root.
    fn steps_left(&self, depth: usize, name: &str) -> Option<usize> {
        let path = &self.path.steps;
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
        let mut builder = element::Builder::new(&self.shape, &self.position.entities, out.max_record_bytes);
        let mut tokens = Tokens::new(view);
        let mut known_name = None;
        while !out.is_full() {
            let at = tokens.at;
            let tag = match tokens.next() {
                Ok(Some(Token::Text(text))) if text.trim_ascii().is_empty() => continue,
                Ok(Some(Token::Start(tag))) if known_name == Some(tag.name) || self.is_record(tag.name) => tag,
                _ => break,
            };
            known_name = Some(tag.name);
            let rewritten = out.rewritten.len();
            match builder.record(tag, at, &mut tokens, &mut out.rewritten) {
                Ok(Built::Good) => {
                    out.push_rewritten(rewritten);
                    out.end_record(view.text, at..tokens.at);
                }
                _ if at > 0 => break,
                Ok(Built::Bad(error)) => return Ok(Step::Bad(tokens.at, error)),
                Ok(Built::Partial) if view.last => return Err(cut_short()),
                Ok(Built::Partial) => return Ok(Step::More),
                Err(error) => return Err(error),
            }
        }
        Ok(Step::Records)
    }

    /// Notes an element that is not a record.
    fn note(&mut self, tag: Tag<'_>) {
        let (open, name) = (&self.position.open, tag.name);
        let is_parent = |depth: usize| open.get(depth).is_some_and(|name| self.steps_left(depth, name) == Some(1));
        let is_below_parent = |levels: usize| open.len().checked_sub(levels).is_some_and(is_parent);
        let (is_neighbour, is_in_neighbour) = (is_below_parent(1), is_below_parent(2));
        let reaches_parent = self.steps_left(open.len(), name) == Some(1);
        let path = (self.search.paths_met.len() < MAX_NAMES_SHOWN)
            .then(|| open.iter().map(|name| local_name(name)).chain([local_name(name)]).collect::<Vec<_>>().join("."));
        let Search { reached_parent, neighbours, like_records, paths_met } = &mut self.search;
        if is_neighbour {
            if tag.content.trim_ascii_end() != name || neighbours.contains(local_name(name)) {
                add_name(like_records, local_name(name));
            }
            add_name(neighbours, local_name(name));
        } else if let Some(neighbour) = open.last().filter(|_| is_in_neighbour) {
            add_name(like_records, local_name(neighbour));
        }
        *reached_parent |= reaches_parent;
        let path = path.filter(|path| !paths_met.contains(path));
        paths_met.extend(path);
    }

    fn finish(&mut self, records: u64) -> Result<Step> {
        let Search { reached_parent, neighbours, like_records, paths_met } = &self.search;
        if !self.position.open.is_empty() {
            return Err(cut_short());
        }
        let mut known = self.path.neighbours.lock();
        if records > 0 {
            let known = known.get_or_insert_default();
            neighbours.iter().for_each(|name| add_name(known, name));
        }
        let is_usual = self.path.is_proven && known.as_ref().is_none_or(|known| like_records.is_subset(known));
        let may_be_wrong = records == 0 && (!like_records.is_empty() || (!reached_parent && paths_met.len() > 1));
        if may_be_wrong && *reached_parent && self.path.allow_empty.unwrap_or(is_usual) {
            self.lacked_records = self.path.allow_empty.is_none();
        } else if may_be_wrong {
            return Err(json::nothing_at(&self.path.steps, paths_met, *reached_parent && !self.path.steps.is_empty()));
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
        let mut tokens = Tokens::new(view);
        match tokens.next()? {
            None => return Ok(Step::More),
            Some(Token::Start(tag)) if self.is_record(tag.name) => return self.records(view, out),
            Some(Token::Start(_)) if self.position.open.len() >= MAX_DEPTH => return Err(too_deep()),
            Some(Token::Start(tag)) if tag.name.len() > MAX_NAME_BYTES => {
                return Err(malformed(format_args!("the name {} has over {MAX_NAME_BYTES} bytes", excerpt(tag.name))));
            }
            Some(Token::Start(tag)) => {
                self.note(tag);
                self.position.open.extend((!tag.is_empty).then(|| tag.name.to_owned()));
            }
            Some(Token::End(name)) => {
                if self.position.open.pop_if(|open| open == name).is_none() {
                    return Err(mismatched(name, self.position.open.last().map(String::as_str)));
                }
            }
            Some(Token::DocType(declarations)) => self.position.entities = Entities::declared_in(declarations),
            Some(_) => {}
        }
        Ok(Step::Skip(tokens.at))
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        let mut tokens = Tokens::new(view);
        while let Some(token) = tokens.next()? {
            match token {
                Token::Start(tag) if !tag.is_empty => self.passing += 1,
                Token::End(_) => self.passing = self.passing.saturating_sub(1),
                _ => {}
            }
            if self.passing == 0 {
                return Ok(Passed::End(tokens.at));
            }
        }
        let at = tokens.at;
        if view.text.len() - at > self.max_record_bytes {
            return Err(malformed("a tag, comment or CDATA section in it is that large by itself, or is never closed"));
        }
        Ok(Passed::Part(at))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::Xml(self.position.clone()))
    }

    fn lacked_records(&self) -> bool {
        self.lacked_records
    }
}

fn cut_short() -> Error {
    Error::bad_record("the XML is cut short: the file ends inside an element").with_help("have the file sent again")
}

fn add_name(names: &mut BTreeSet<String>, name: &str) {
    if names.len() < MAX_NEIGHBOURS && !names.contains(name) {
        names.insert(name.to_owned());
    }
}
