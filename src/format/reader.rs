//! Opens a file: unpacks it, tells its format, and starts that format's reader at the right place.

use std::collections::VecDeque;
use std::sync::Arc;

use super::bookmark::{Bookmark, Place};
use super::detect;
use super::input::Input;
use super::options::ReadOptions;
use super::reading::{FormatReader, Piece, Start};
use super::text::buffer::TextBuffer;
use super::text::decode::Text;
use super::text::reader::{TextReader, jump, reach};
use super::unpack::Stream;
use crate::error::Result;

/// The records of one file, in any format. Its methods are those of `FormatReader`.
pub struct Reader {
    format: Box<dyn FormatReader>,
    /// Outlives the stream, which may rely on it.
    _input: Box<dyn Input>,
}

impl Reader {
    /// `name` hints at the format and names the file in logs; errors do not repeat it.
    pub fn open(mut input: Box<dyn Input>, name: &str, options: &Arc<ReadOptions>, start: Start) -> Result<Self> {
        Ok(Self { format: open(input.as_mut(), name, options, start)?, _input: input })
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.format.next_piece()
    }

    pub fn bookmark(&self) -> Bookmark {
        self.format.bookmark()
    }

    pub fn resumed(&self) -> bool {
        self.format.resumed()
    }

    pub fn lacked_records(&self) -> bool {
        self.format.lacked_records()
    }
}

fn open(input: &mut dyn Input, name: &str, options: &Arc<ReadOptions>, start: Start) -> Result<Box<dyn FormatReader>> {
    let text = &options.text;
    if let Start::Resume { bookmark, unchanged } = &start
        && let Some(layout) = &bookmark.layout
    {
        let buffer = match if *unchanged { jump(input, name, text, bookmark)? } else { None } {
            None => reach(Stream::open(input, name, text.command.as_ref())?, name, text, bookmark)?,
            jumped => jumped,
        };
        if let Some(buffer) = buffer {
            let parser = Some(detect::parser(layout, options));
            return Ok(Box::new(TextReader::new(buffer, parser, bookmark.clone(), text)));
        }
    }
    let stream = Stream::open(input, name, text.command.as_ref())?;
    let mut buffer = TextBuffer::new(Text::open(stream, name, text, None)?, Place::START, text);
    let parser = detect::layout(&mut buffer, name, options)?.map(|layout| detect::parser(&layout, options));
    let given = Bookmark { storage: buffer.source.storage(), ..Bookmark::beginning() };
    Ok(Box::new(TextReader::new(buffer, parser, given, text)))
}

/// The whole of a file as the text that its records are read from. `None` if that passes `max_bytes`.
pub fn decode_text(input: &mut dyn Input, options: &ReadOptions, max_bytes: usize) -> Result<Option<String>> {
    const NAME: &str = "body";
    let stream = Stream::open(input, NAME, options.text.command.as_ref())?;
    let mut source = Text::open(stream, NAME, &options.text, None)?;
    let (mut text, mut flaws) = (String::new(), VecDeque::new());
    while !source.has_ended() && text.len() <= max_bytes {
        let wanted = (text.len() / 2).max(16 * 1024);
        source.append(&mut text, wanted, 0, &mut flaws)?;
        if let Some(flaw) = flaws.front() {
            return Err(source.undecodable(flaw.byte));
        }
    }
    text.truncate(text.trim_end_matches(['\0', '\x1a']).len());
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok((source.has_ended() && text.len() <= max_bytes).then_some(text))
}
