//! The XML of S3's replies: a root with values, and with groups of values.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use tidepoll_base::error::{Error, Result};

/// An element's name, and its content as it is written.
pub struct S3Element {
    pub name: String,
    content: String,
    children: Vec<S3Element>,
}

impl S3Element {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let root = children_of(std::str::from_utf8(body).map_err(not_s3)?.trim_start(), 2)?.pop();
        root.ok_or_else(|| not_s3("it is not XML"))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(unescape(&self.all(name).next()?.content).ok()?.into_owned())
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| not_s3(format!("{} has no {name}", self.name)))
    }
}

fn children_of(content: &str, depth: u8) -> Result<Vec<S3Element>> {
    let (mut reader, mut children) = (Reader::from_str(content), Vec::new());
    loop {
        match reader.read_event().map_err(not_s3)? {
            Event::Start(start) => {
                let content = reader.read_text(start.name()).map_err(not_s3)?.into_inner().into_owned();
                let inner =
                    if depth > 0 && content.contains('<') { children_of(&content, depth - 1)? } else { Vec::new() };
                children.push(S3Element { name: start.local_name().into_inner().to_owned(), content, children: inner });
            }
            Event::Eof => return Ok(children),
            _ => {}
        }
    }
}

pub fn not_s3(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the reply is not S3's: {cause}")).with_help("check `endpoint`")
}
