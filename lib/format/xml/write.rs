//! Writes XML that is always well-formed, in the shape that the XML reader gives back.

use std::borrow::Cow;
use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::{Appender, ByteSet, Literal, Stretch};
use tidepoll_record::{Batch, Cell, Kind, MAX_DEPTH, Record, json};

use super::names::{escape_name, is_name};
use crate::limits::too_deep;
use crate::settings::WriteFormat;
use crate::writing::{Stop, Writer};

/// 0xEF starts U+FFFE and U+FFFF, which XML forbids.
const SPECIAL: ByteSet<4> = ByteSet { equal: [b'<', b'>', b'&', 0xEF], below: b' ' };
const NIL: &[u8] = b" xsi:nil=\"true\"/>";

const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

#[derive(Clone)]
pub struct XmlNames {
    root: String,
    element: String,
    /// Those that the root declares.
    prefixes: Vec<String>,
    /// The declaration, and the root's start tag.
    start: Vec<u8>,
}

impl XmlNames {
    pub fn new(config: &WriteFormat, encoding: &str) -> Result<Self> {
        let namespaces = &config.xml.namespaces;
        let prefixes: Vec<String> = namespaces.keys().filter(|prefix| !prefix.is_empty()).cloned().collect();
        let checked = |key: &str, name: &str| {
            let local = name.split_once(':').filter(|(prefix, _)| prefixes.iter().any(|known| known == prefix));
            match is_name(local.map_or(name, |(_, local)| local)) {
                true => Ok(name.to_owned()),
                false => Err(Error::setting(key, format!("{name:?} is not a name for an XML element"))
                    .with_help("start with a letter, use only letters, digits, `_`, `-` and `.`, and declare a prefix in `xml.namespaces`")),
            }
        };
        let root = checked("root", config.root.as_deref().unwrap_or("records"))?;
        let element = checked("element", config.element.as_deref().unwrap_or("record"))?;
        let mut start =
            format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n<{root} xmlns:xsi=\"{XSI}\"").into_bytes();
        for (prefix, uri) in namespaces.iter().filter(|(prefix, uri)| (prefix.as_str(), uri.as_str()) != ("xsi", XSI)) {
            tag(if prefix.is_empty() { b" xmlns" } else { b" xmlns:" }, prefix, b"=\"", &mut start);
            let is_free = prefix.is_empty() || (is_name(prefix) && !matches!(prefix.as_str(), "xsi" | "xml" | "xmlns"));
            if !is_free || uri.is_empty() || escape(uri.as_bytes(), true, &mut start).is_err() {
                return Err(Error::setting("namespaces", format!("{prefix:?} = {uri:?} cannot be declared"))
                    .with_help("give a name other than xml, xmlns and xsi, or \"\", and a URI")
                    .under("xml"));
            }
            start.push(b'"');
        }
        start.extend_from_slice(b">\n");
        Ok(Self { root, element, prefixes, start })
    }

    /// A field's name as an element's or attribute's. It keeps a prefix that is declared.
    fn of<'a>(&self, field: &'a str) -> Cow<'a, str> {
        let is_declared = |prefix: &str, local: &str| {
            self.prefixes.iter().any(|known| known == prefix) && (prefix, local) != ("xsi", "nil")
        };
        match field.split_once(':') {
            Some((prefix, local)) if is_declared(prefix, local) => format!("{prefix}:{}", escape_name(local)).into(),
            _ => escape_name(field),
        }
    }
}

pub struct XmlWriter {
    names: XmlNames,
    record_tags: (Literal, Literal),
    /// The start and end tag of each column of a table that has no attributes or `#text`.
    tags: Option<Vec<(Literal, Literal)>>,
}

impl XmlWriter {
    pub fn new(names: XmlNames) -> Self {
        Self { record_tags: tags_of(&names.element), names, tags: None }
    }

    /// False if the row holds anything but plain values.
    fn flat_row(&self, record: Record<'_>, out: &mut Vec<u8>) -> bool {
        let Some(tags) = &self.tags else { return false };
        let mut out = Appender::new(out);
        out.push(self.record_tags.0.stretch());
        for ((open, close), (kind, text)) in tags.iter().zip(record.stored_cells()) {
            out.push(open.stretch());
            match kind {
                Kind::Json => return false,
                Kind::Null => {
                    out.with_vec(|out| drop(out.splice(out.len() - 1.., NIL.iter().copied())));
                    continue;
                }
                _ if !text.has_any(SPECIAL) => out.push(text),
                _ if out.with_vec(|out| escape(text.bytes(), false, out)).is_err() => return false,
                _ => {}
            }
            out.push(close.stretch());
        }
        out.push(self.record_tags.1.stretch());
        true
    }
}

impl Writer for XmlWriter {
    fn prepare(&mut self, batch: &Batch, _records: Range<usize>) {
        let tags = |name: &String| (!name.starts_with(['@', '#'])).then(|| tags_of(&self.names.of(name)));
        self.tags = batch.schema().and_then(|schema| schema.names().iter().map(tags).collect());
    }

    fn record(&mut self, record: Record<'_>, first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        if first {
            out.extend_from_slice(&self.names.start);
        }
        let start = out.len();
        if !self.flat_row(record, out) {
            out.truncate(start);
            let document = record.document().map_or_else(|| Cow::Owned(record.to_json()), Cow::Borrowed);
            let value = json::cell(document.trim_ascii()).unwrap_or(Cell::Null);
            element(&self.names, &self.names.element, &value, 0, out).map_err(Stop::Rejected)?;
        }
        out.push(b'\n');
        Ok(())
    }

    fn ending(&self, is_empty: bool) -> Vec<u8> {
        [if is_empty { &self.names.start[..] } else { &[] }, b"</", self.names.root.as_bytes(), b">\n"].concat()
    }
}

fn tags_of(name: &str) -> (Literal, Literal) {
    (Literal::new(format!("<{name}>").into()), Literal::new(format!("</{name}>").into()))
}

#[inline]
fn tag(before: &[u8], name: &str, after: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(before);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(after);
}

/// Writes exactly one element. A list that has no name of its own holds `item` elements.
fn element(names: &XmlNames, name: &str, value: &Cell<'_>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    tag(b"<", name, b"", out);
    match value {
        Cell::Null => {
            out.extend_from_slice(NIL);
            return Ok(());
        }
        Cell::Json(nested) => match json::members(nested) {
            Some(members) => content(names, &members, depth, out)?,
            None => {
                out.push(b'>');
                json::each_item(nested)
                    .into_iter()
                    .flatten()
                    .try_for_each(|item| element(names, "item", &item, depth + 1, out))?;
            }
        },
        plain => {
            out.push(b'>');
            text(name, plain, false, out)?;
        }
    }
    tag(b"</", name, b">", out);
    Ok(())
}

/// An object's attributes, the end of its start tag, and its children.
fn content(names: &XmlNames, members: &[(Cow<'_, str>, Cell<'_>)], depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let is_plain = |value: &Cell<'_>| !matches!(value, Cell::Null | Cell::Json(_));
    let attribute = |index: usize| {
        let (name, value) = &members[index];
        let bare = name.strip_prefix('@').filter(|bare| is_plain(value) && *bare != "xmlns")?;
        members[..index].iter().all(|(earlier, _)| earlier != name).then_some(bare)
    };
    for (index, (name, value)) in members.iter().enumerate() {
        if let Some(bare) = attribute(index) {
            tag(b" ", &names.of(bare), b"=\"", out);
            text(name, value, true, out)?;
            out.push(b'"');
        }
    }
    out.push(b'>');
    for (_, (name, value)) in members.iter().enumerate().filter(|(index, _)| attribute(*index).is_none()) {
        match value {
            _ if name == "#text" && is_plain(value) => text(name, value, false, out)?,
            Cell::Json(nested) if nested.starts_with('[') => {
                let name = names.of(name);
                json::each_item(nested)
                    .into_iter()
                    .flatten()
                    .try_for_each(|item| element(names, &name, &item, depth + 1, out))?;
            }
            _ => element(names, &names.of(name), value, depth + 1, out)?,
        }
    }
    Ok(())
}

fn text(name: &str, value: &Cell<'_>, in_attribute: bool, out: &mut Vec<u8>) -> Result<()> {
    let text = Stretch::new(value.as_text().unwrap_or(""));
    if !in_attribute && !text.has_any(SPECIAL) {
        text.append_to(out);
        return Ok(());
    }
    escape(text.bytes(), in_attribute, out).map_err(|code| {
        Error::bad_record(format!("the field {name:?} holds the character U+{code:04X}, which XML cannot hold"))
            .with_help("remove it at the source or with a `map`, or write another format")
    })
}

/// Fails with the number of a character that XML 1.0 has no way to write.
fn escape(text: &[u8], in_attribute: bool, out: &mut Vec<u8>) -> Result<(), u32> {
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'<' => out.extend_from_slice(b"&lt;"),
            b'>' => out.extend_from_slice(b"&gt;"),
            b'&' => out.extend_from_slice(b"&amp;"),
            b'\r' => out.extend_from_slice(b"&#13;"),
            b'"' if in_attribute => out.extend_from_slice(b"&quot;"),
            b'\n' if in_attribute => out.extend_from_slice(b"&#10;"),
            b'\t' if in_attribute => out.extend_from_slice(b"&#9;"),
            b'\n' | b'\t' => out.push(byte),
            ..b' ' => return Err(byte.into()),
            0xEF if text[at + 1] == 0xBF && text[at + 2] >= 0xBE => return Err(0xFF40 + u32::from(text[at + 2])),
            _ => out.push(byte),
        }
    }
    Ok(())
}
