//! The outline of an XML reply, in the shape of a JSON one: attributes and child elements are fields.

use std::io::{BufReader, Read};

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value};

use super::outline::{KEPT_ITEMS, MAX_OUTLINE_BYTES, Outline};

const DEEPEST: usize = 8;
const KEPT_TEXT_BYTES: usize = 16 * 1024;

struct Element {
    name: String,
    fields: Map<String, Value>,
    text: String,
}

impl Element {
    fn new(tag: &BytesStart<'_>) -> Self {
        let mut fields = Map::new();
        for attribute in tag.attributes().flatten().filter(|attribute| !attribute.key.0.starts_with("xmlns")) {
            if let Ok(value) = attribute.normalized_value(XmlVersion::Implicit1_0) {
                fields.insert(attribute.key.local_name().into_inner().to_owned(), value.into_owned().into());
            }
        }
        Self { name: tag.local_name().into_inner().to_owned(), fields, text: String::new() }
    }

    /// Of elements with one name only the first is kept, except for links.
    fn wants(&self, name: &str) -> bool {
        self.fields.get(name).is_none_or(|earlier| earlier.as_array().is_some_and(|links| links.len() < KEPT_ITEMS))
    }

    fn add(&mut self, child: Self) {
        let is_leaf = child.fields.is_empty() || !child.text.trim().is_empty();
        let value = if is_leaf { child.text.trim().into() } else { Value::Object(child.fields) };
        match self.fields.get_mut(&child.name) {
            Some(Value::Array(links)) => links.push(value),
            _ if child.name == "link" => _ = self.fields.insert(child.name, vec![value].into()),
            _ => _ = self.fields.insert(child.name, value),
        }
    }
}

impl Outline {
    /// Also gives the name of the root, whose content the outline holds. `None` if the input is not XML.
    pub fn of_xml(input: impl Read) -> Option<(String, Self)> {
        let mut reader = quick_xml::Reader::from_reader(BufReader::new(input));
        reader.config_mut().expand_empty_elements = true;
        let (mut open, mut buffer) = (Vec::<Element>::new(), Vec::new());
        // How deep the reader is inside an element that is left out.
        let (mut skipped, mut kept_bytes) = (0_usize, 0);
        loop {
            buffer.clear();
            let text = match reader.read_event_into(&mut buffer).ok()? {
                Event::Eof => return None,
                Event::Start(tag) => {
                    let has_room = skipped == 0 && open.len() < DEEPEST && kept_bytes < MAX_OUTLINE_BYTES;
                    if has_room && open.last().is_none_or(|parent| parent.wants(tag.local_name().into_inner())) {
                        kept_bytes += tag.attributes_raw().len() + tag.name().0.len() + size_of::<Value>();
                        open.push(Element::new(&tag));
                    } else {
                        skipped += 1;
                    }
                    continue;
                }
                Event::End(_) if skipped > 0 => {
                    skipped -= 1;
                    continue;
                }
                Event::End(_) => {
                    let ended = open.pop()?;
                    let Some(parent) = open.last_mut() else {
                        return Some((ended.name, Self { fields: ended.fields, longest_list: 0 }));
                    };
                    parent.add(ended);
                    continue;
                }
                _ if skipped > 0 => continue,
                Event::Text(text) => text.into_inner().into_owned(),
                Event::CData(text) => text.into_inner().into_owned(),
                Event::GeneralRef(name) => match name.resolve_char_ref() {
                    Ok(Some(letter)) => letter.to_string(),
                    _ => resolve_predefined_entity(&name.into_inner()).unwrap_or("").to_owned(),
                },
                _ => continue,
            };
            if let Some(element) = open.last_mut().filter(|element| element.text.len() < KEPT_TEXT_BYTES) {
                kept_bytes += text.len();
                element.text.push_str(if element.text.is_empty() { text.trim_start() } else { &text });
            }
        }
    }
}
