//! Splits XML into tokens, and tells the end of the view from a fault. Tags and text, which are nearly
//! all of a file, are found here; quick-xml reads the rarer and more intricate markup.

use quick_xml::events::Event;
use tidepoll_base::error::Result;
use tidepoll_record::vector::ByteSet;

use super::errors::malformed;
use crate::limits::excerpt;
use crate::text::parser::View;

#[derive(Clone, Copy)]
pub struct Tag<'a> {
    pub name: &'a str,
    /// The name and the attributes.
    pub content: &'a str,
    pub is_empty: bool,
}

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Start(Tag<'a>),
    End(&'a str),
    /// As written, references included.
    Text(&'a str),
    CData(&'a str),
    DocType(&'a str),
    /// A comment, the declaration, or a processing instruction.
    Other,
}

pub struct Tokens<'a> {
    view: View<'a>,
    pub at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self { view, at: 0 }
    }

    /// The tokens from `start` up to here, once more.
    pub fn since(&self, start: usize) -> Self {
        Self { view: View { text: &self.view.text[..self.at], last: false }, at: start }
    }

    /// `None` if the view ends before the next token does. Text ends with the view.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Token<'a>>> {
        let (text, start) = (self.view.text, self.at);
        let bytes = text.as_bytes();
        match bytes[start..] {
            [] => return Ok(None),
            [b'<', b'!' | b'?', ..] => return self.markup(),
            [b'<', ..] => {}
            _ => {
                self.at = ByteSet::of([b'<']).find(bytes, start).unwrap_or(bytes.len());
                return Ok(Some(Token::Text(&text[start..self.at])));
            }
        }
        let Some(end) = tag_end(bytes, start) else { return self.unfinished("the tag is never closed") };
        self.at = end + 1;
        let content = &text[start + 1..end];
        if let Some(name) = content.strip_prefix('/') {
            return Ok(Some(Token::End(name.trim_ascii_end())));
        }
        let (content, is_empty) = content.strip_suffix('/').map_or((content, false), |content| (content, true));
        let name_end = ByteSet { equal: [], below: b'!' }.find(&bytes[..bytes.len().min(end + 16)], start);
        let name = name_end.and_then(|name_end| content.get(..name_end - start - 1)).unwrap_or(content);
        Ok(Some(Token::Start(Tag { name, content, is_empty })))
    }

    /// After the start tag of `name`: takes the rest of that element, if it is only text that reads
    /// the same in JSON.
    #[inline]
    pub fn plain_content(&mut self, name: &str) -> Option<&'a str> {
        let bytes = self.view.text.as_bytes();
        let end = ByteSet { equal: *b"<&\"\\", below: b' ' }.find(bytes, self.at)?;
        bytes[end..].strip_prefix(b"</")?.strip_prefix(name.as_bytes())?.strip_prefix(b">")?;
        let text = &self.view.text[self.at..end];
        self.at = end + name.len() + 3;
        Some(text)
    }

    fn markup(&mut self) -> Result<Option<Token<'a>>> {
        let onward = &self.view.text[self.at..];
        let mut reader = quick_xml::Reader::from_str(onward);
        let event = reader.read_event();
        let markup = &onward[..onward.floor_char_boundary(reader.buffer_position() as usize)];
        let token = match event {
            Ok(Event::CData(text)) => Token::CData(&markup["<![CDATA[".len()..][..text.len()]),
            Ok(Event::DocType(_)) => Token::DocType(markup),
            Ok(_) => Token::Other,
            Err(error) => return self.unfinished(error),
        };
        self.at += markup.len();
        Ok(Some(token))
    }

    fn unfinished(&self, cause: impl std::fmt::Display) -> Result<Option<Token<'a>>> {
        match self.view.last {
            true => Err(malformed(format_args!("at {}: {cause}", excerpt(&self.view.text[self.at..])))),
            false => Ok(None),
        }
    }
}

/// The first `>` that is outside quotes.
#[inline]
fn tag_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = ByteSet::of(*b">\"'").find(bytes, at)?;
        if bytes[at] == b'>' {
            return Some(at);
        }
        at = ByteSet::of([bytes[at]]).find(bytes, at + 1)? + 1;
    }
}
