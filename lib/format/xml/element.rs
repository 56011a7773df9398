//! Turns one element into JSON. Attributes are `@name`, text beside them is `#text`, and elements of
//! one name make a list. Where text and elements mix, `#text` holds the words of both, in order.
//! No text or attribute is dropped but namespace declarations and indentation.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use quick_xml::events::attributes::Attributes;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::MAX_DEPTH;
use tidepoll_record::json::push_string;

use super::entities::Within;
use super::errors::{malformed, mismatched};
use super::names::{local_name, unescape_name};
use super::tokens::{Tag, Token, Tokens};
use crate::bookmark::Entities;
use crate::limits::{excerpt, too_deep, too_large};
use crate::settings::XmlReading;

pub enum Built {
    Good,
    /// Its tags match, so its end is known.
    Bad(Error),
    Partial,
}

/// An element that is still open. Each number is where its own part of that stack starts.
struct Open<'a> {
    name: &'a str,
    members: usize,
    values: usize,
    text: usize,
    /// Where its content starts in the view.
    content: usize,
    is_nil: bool,
    has_children: bool,
}

pub struct Builder<'a> {
    shape: &'a XmlReading,
    entities: &'a Entities,
    max_bytes: usize,
    open: Vec<Open<'a>>,
    /// The attributes and closed children of the open elements, each with its JSON in `values`.
    members: Vec<(Cow<'a, str>, Range<usize>)>,
    values: String,
    text: String,
    scratch: String,
}

impl<'a> Builder<'a> {
    pub fn new(shape: &'a XmlReading, entities: &'a Entities, max_bytes: usize) -> Self {
        let (open, members, values, text, scratch) = Default::default();
        // As JSON a record may be eight times its size, and that must still fit in a batch.
        let max_bytes = max_bytes.min(256 << 20);
        Self { shape, entities, max_bytes, open, members, values, text, scratch }
    }

    /// `tag` is the record's start tag, at `start`. Unless the record is good, the builder cannot be used again.
    pub fn record(&mut self, tag: Tag<'a>, start: usize, tokens: &mut Tokens<'a>, out: &mut String) -> Result<Built> {
        let (mut token, mut fault, mut excess_depth) = (Token::Start(tag), None, 0_usize);
        loop {
            let mut outcome = Ok(());
            match token {
                Token::Start(tag) if self.open.len() >= MAX_DEPTH => {
                    excess_depth += usize::from(!tag.is_empty);
                    fault.get_or_insert_with(too_deep);
                }
                Token::End(_) if excess_depth > 0 => excess_depth -= 1,
                Token::Start(tag) => outcome = self.start(tag, tokens, fault.is_none()),
                Token::End(closed) => match self.open.last().map(|open| open.name) {
                    Some(name) if name == closed => {
                        if fault.is_none() {
                            outcome = self.gather_mixed_text(tokens);
                        }
                        self.end();
                    }
                    open => return Err(mismatched(closed, open)),
                },
                _ if fault.is_some() => {}
                Token::Text(text) => outcome = self.entities.expand(text, Within::Text, self.max_bytes, &mut self.text),
                Token::CData(text) => push_cdata(text, &mut self.text),
                Token::DocType(_) | Token::Other => {}
            }
            let size = (tokens.at - start).max(self.text.len()).max(self.values.len() / 8);
            if fault.is_none() && (outcome.is_err() || size > self.max_bytes) {
                fault = Some(outcome.err().unwrap_or_else(|| too_large(self.max_bytes)));
            }
            if self.open.is_empty() {
                return Ok(fault.map_or_else(|| self.finish(out), Built::Bad));
            }
            let Some(next) = tokens.next()? else { return Ok(Built::Partial) };
            token = next;
        }
    }

    #[inline]
    fn start(&mut self, tag: Tag<'a>, tokens: &mut Tokens<'a>, keep: bool) -> Result<()> {
        if let Some(parent) = self.open.last_mut() {
            parent.has_children = true;
        }
        let (name, members, values, text) = (tag.name, self.members.len(), self.values.len(), self.text.len());
        let (has_attributes, is_named) = (tag.content.len() > name.len(), name.bytes().next() >= Some(b'A'));
        if is_named
            && !has_attributes
            && !tag.is_empty
            && let Some(content) = tokens.plain_content(name)
        {
            self.values.push('"');
            self.values.push_str(content);
            self.values.push('"');
            self.add_member(name, values);
            return Ok(());
        }
        let mut open = Open { name, members, values, text, content: tokens.at, is_nil: false, has_children: false };
        let outcome = if keep && has_attributes { self.attributes(tag, &mut open) } else { Ok(()) };
        self.open.push(open);
        if tag.is_empty {
            self.end();
        }
        if !is_named {
            let shown = excerpt(tag.content);
            return Err(malformed(format_args!("the < before {shown} starts no tag")).with_help("write it as &lt;"));
        }
        outcome
    }

    /// Its value is all of `values` from `start` on.
    #[inline]
    fn add_member(&mut self, name: &'a str, start: usize) {
        let name = match name.bytes().any(|byte| byte == b':' || byte == b'_') {
            true => unescape_name(if self.shape.keep_prefixes { name } else { local_name(name) }),
            false => name.into(),
        };
        self.members.push((name, start..self.values.len()));
    }

    fn attributes(&mut self, tag: Tag<'_>, open: &mut Open<'a>) -> Result<()> {
        for attribute in Attributes::new(tag.content, tag.name.len()) {
            let attribute =
                attribute.map_err(|error| malformed(format_args!("in the tag {}: {error}", excerpt(tag.content))))?;
            match attribute.key.0.split_once(':').unwrap_or((attribute.key.0, "")) {
                ("xmlns", _) => {}
                (_, "nil") => open.is_nil = matches!(&*attribute.value, "true" | "1"),
                _ if self.values.len() / 8 > self.max_bytes => return Err(too_large(self.max_bytes)),
                _ => {
                    self.scratch.clear();
                    self.entities.expand(&attribute.value, Within::Attribute, self.max_bytes, &mut self.scratch)?;
                    if self.scratch.len() > self.max_bytes {
                        return Err(too_large(self.max_bytes));
                    }
                    let start = self.values.len();
                    push_string(&self.scratch, &mut self.values);
                    self.members
                        .push((["@", &unescape_name(attribute.key.0)].concat().into(), start..self.values.len()));
                }
            }
        }
        Ok(())
    }

    /// If the element that `tokens` has just closed has both text and children, reads it again for all its words.
    #[inline]
    fn gather_mixed_text(&mut self, tokens: &Tokens<'a>) -> Result<()> {
        let is_mixed = |open: &&Open<'_>| open.has_children && !self.text[open.text..].trim_ascii().is_empty();
        let Some(open) = self.open.last().filter(is_mixed) else { return Ok(()) };
        let mut inside = tokens.since(open.content);
        self.text.truncate(open.text);
        while let Some(token) = inside.next()? {
            match token {
                Token::Text(text) => self.entities.expand(text, Within::Text, self.max_bytes, &mut self.text)?,
                Token::CData(text) => push_cdata(text, &mut self.text),
                _ => {}
            }
        }
        if self.text.len() > self.max_bytes { Err(too_large(self.max_bytes)) } else { Ok(()) }
    }

    /// Makes the innermost open element a member of its parent.
    fn end(&mut self) {
        let Some(open) = self.open.pop() else { return };
        let text = &self.text[open.text..];
        if self.members.len() > open.members {
            let text = if open.has_children { text.trim_ascii() } else { text };
            if !text.is_empty() {
                let start = self.values.len();
                push_string(text, &mut self.values);
                self.members.push(("#text".into(), start..self.values.len()));
            }
            self.scratch.clear();
            write_object(&self.members[open.members..], &self.values, self.shape, &mut self.scratch);
            self.members.truncate(open.members);
            self.values.truncate(open.values);
            self.values.push_str(&self.scratch);
        } else if open.is_nil && text.is_empty() {
            self.values.push_str("null");
        } else {
            push_string(text, &mut self.values);
        }
        self.text.truncate(open.text);
        self.add_member(open.name, open.values);
    }

    /// A record that is only text keeps its element's name, which is all that says what it is.
    fn finish(&mut self, out: &mut String) -> Built {
        match self.values.as_str() {
            "\"\"" => out.push_str("{}"),
            object if object.starts_with('{') => out.push_str(object),
            _ => write_object(&self.members, &self.values, self.shape, out),
        }
        self.members.clear();
        self.values.clear();
        Built::Good
    }
}

fn push_cdata(text: &str, out: &mut String) {
    out.push_str(&text.replace("\r\n", "\n").replace('\r', "\n"));
}

fn write_object(members: &[(Cow<'_, str>, Range<usize>)], values: &str, shape: &XmlReading, out: &mut String) {
    let mut write = |first: bool, name: &str, items: &[Range<usize>]| {
        out.push(if first { '{' } else { ',' });
        push_string(name, out);
        out.push(':');
        match items {
            [only] if !shape.arrays.0.iter().any(|pinned| pinned == name) => out.push_str(&values[only.clone()]),
            _ => {
                for (index, item) in items.iter().enumerate() {
                    out.push(if index == 0 { '[' } else { ',' });
                    out.push_str(&values[item.clone()]);
                }
                out.push(']');
            }
        }
    };
    let is_repeated = |at: usize| members[..at].iter().any(|(name, _)| *name == members[at].0);
    if members.len() <= 32 && !(1..members.len()).any(is_repeated) {
        members.iter().enumerate().for_each(|(at, (name, value))| write(at == 0, name, std::slice::from_ref(value)));
    } else {
        let (mut groups, mut places) = (Vec::<(&str, Vec<_>)>::new(), HashMap::new());
        for (name, value) in members {
            let place = *places.entry(name).or_insert_with(|| {
                groups.push((name, Vec::new()));
                groups.len() - 1
            });
            groups[place].1.push(value.clone());
        }
        groups.iter().enumerate().for_each(|(at, (name, items))| write(at == 0, name, items));
    }
    out.push('}');
}
