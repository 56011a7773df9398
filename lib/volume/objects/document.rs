//! The XML of an object store's replies: a root with values, and with groups of values.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use tidepoll_base::error::{Error, Result};

/// Below the root. The properties of a blob in a listing are the deepest.
const DEPTH: u8 = 4;

/// An element's name, and its content as it is written.
pub struct Element {
    pub name: String,
    /// Whether it says that its text is percent-encoded, as Azure's names that XML cannot hold do.
    pub is_encoded: bool,
    content: String,
    children: Vec<Element>,
}

impl Element {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let text = std::str::from_utf8(body).map_err(odd_reply)?.trim_start_matches('\u{feff}').trim_start();
        children_of(text, DEPTH)?.pop().ok_or_else(|| odd_reply("it is not XML"))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(unescape(&self.all(name).next()?.content).ok()?.into_owned())
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| odd_reply(format!("{} has no {name}", self.name)))
    }
}

fn children_of(content: &str, depth: u8) -> Result<Vec<Element>> {
    let (mut reader, mut children) = (Reader::from_str(content), Vec::new());
    loop {
        match reader.read_event().map_err(odd_reply)? {
            Event::Start(start) => {
                let content = reader.read_text(start.name()).map_err(odd_reply)?.into_inner().into_owned();
                let inner =
                    if depth > 0 && content.contains('<') { children_of(&content, depth - 1)? } else { Vec::new() };
                let is_encoded = start.try_get_attribute("Encoded").ok().flatten().is_some_and(|it| it.value == "true");
                let name = start.local_name().into_inner().to_owned();
                children.push(Element { name, is_encoded, content, children: inner });
            }
            Event::Eof => return Ok(children),
            _ => {}
        }
    }
}

pub fn odd_reply(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the reply is not an object store's: {cause}")).with_help("check `endpoint`")
}

#[cfg(test)]
#[path = "tests/document.rs"]
mod tests;
