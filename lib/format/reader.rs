//! Opens a file: unpacks it, tells its format, and starts that format's reader at the right place.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::bookmark::{Bookmark, Place};
use super::detect;
use super::header::TitleLines;
use super::input::Input;
use super::magic::{self, Container};
use super::options::ReadOptions;
use super::parquet::ParquetReader;
use super::producer::without_panic;
use super::reading::{FormatReader, Piece, Start};
use super::seekable::Seekable;
use super::settings::Format;
use super::text::buffer::TextBuffer;
use super::text::decode::Text;
use super::text::parser::Parser;
use super::text::reader::{TextReader, jump, reach};
use super::unpack::Stream;
use super::xlsx::{SheetOptions, SheetReader, Workbook};
use super::zip::{Archive, Nesting, ZipReader};

/// The records of one file, in any format. Its methods are those of `FormatReader`.
pub struct Reader {
    format: Box<dyn FormatReader>,
    /// Outlives the stream, which may rely on it.
    _input: Box<dyn Input>,
}

impl Reader {
    /// `name` hints at the format and names the file in logs; errors do not repeat it.
    pub fn open(mut input: Box<dyn Input>, name: &str, options: &Arc<ReadOptions>, start: Start) -> Result<Self> {
        Ok(Self { format: open(input.as_mut(), name, options, start, Nesting::default())?, _input: input })
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>> {
        Ok(match self.format.next_piece()? {
            Some(Piece::Records { batch, first, bookmarks }) => {
                Some(Piece::Records { batch: batch.with_title_lines(self.format.title_lines()), first, bookmarks })
            }
            piece => piece,
        })
    }

    pub fn member(&self) -> Option<String> {
        self.format.member()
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

/// `nesting` is that of the archives that the file is in.
fn open(
    input: &mut dyn Input,
    name: &str,
    options: &Arc<ReadOptions>,
    start: Start,
    nesting: Nesting,
) -> Result<Box<dyn FormatReader>> {
    let text = &options.text;
    let resumption = match &start {
        Start::Resume { bookmark, unchanged } => bookmark.text_layout().and_then(|(layout, titles)| {
            Some((bookmark, *unchanged, detect::parser(layout, options)?, titles.cloned()))
        }),
        Start::Beginning => None,
    };
    if let Some((bookmark, unchanged, mut parser, titles)) = resumption {
        if options.depends_on_earlier_lines() {
            show_earlier_lines(input, name, options, parser.as_mut(), bookmark.place.offset)?;
        }
        let mut buffer = if unchanged { jump(input, name, text, bookmark)? } else { None };
        if buffer.is_none() {
            let stream = Stream::open(input, name, text.command.as_ref())?;
            if magic::container(stream.head()).is_none() {
                buffer = reach(stream, name, text, bookmark)?;
            }
        }
        if let Some(buffer) = buffer {
            return Ok(Box::new(TextReader::new(buffer, Some(parser), bookmark.clone(), titles, text)));
        }
    }
    let stream = Stream::open(input, name, text.command.as_ref())?;
    if let Some(container) = magic::container(stream.head()) {
        let file = Seekable::new(stream, input)?;
        return file.vouch(without_panic(|| open_container(container, file.clone(), name, options, start, nesting)));
    }
    let (mut buffer, mut titles) =
        (TextBuffer::new(Text::open(stream, name, text, None)?, Place::START, text), TitleLines::default());
    let parser =
        detect::layout(&mut buffer, name, options, &mut titles)?.and_then(|layout| detect::parser(&layout, options));
    let given = Bookmark { storage: buffer.source.storage(), ..Bookmark::beginning() };
    Ok(Box::new(TextReader::new(buffer, parser, given, titles.finish(), text)))
}

/// Whether the file still has the lines that the bookmark was made of is checked afterwards.
fn show_earlier_lines(
    input: &mut dyn Input,
    name: &str,
    options: &ReadOptions,
    parser: &mut dyn Parser,
    offset: u64,
) -> Result<()> {
    let text = &options.text;
    let stream = Stream::open(input, name, text.command.as_ref())?;
    if magic::container(stream.head()).is_some() {
        return Ok(());
    }
    let mut buffer = TextBuffer::new(Text::open(stream, name, text, None)?, Place::START, text);
    if detect::layout(&mut buffer, name, options, &mut TitleLines::default())?.is_none() {
        return Ok(());
    }
    TextReader::new(buffer, None, Bookmark::beginning(), None, text).show_up_to(parser, offset)
}

fn open_container(
    container: Container,
    file: Seekable,
    name: &str,
    options: &Arc<ReadOptions>,
    start: Start,
    nesting: Nesting,
) -> Result<Box<dyn FormatReader>> {
    let expect = |format: Format, what: &str| match options.format.filter(|set| *set != format) {
        Some(_) => Err(Error::bad_record(format!("this is {what}, but `format` says otherwise"))
            .with_help("change or remove `format`, or leave the file out with `exclude`")),
        None => Ok(()),
    };
    let max_record_bytes = options.text.max_record_bytes;
    let workbook = match container {
        Container::Parquet => {
            expect(Format::Parquet, "a Parquet file")?;
            options.csv.allow_other_format()?;
            return Ok(Box::new(ParquetReader::open(file, max_record_bytes, start)?));
        }
        Container::Compound => Workbook::Xls(file),
        Container::Zip => {
            let archive = Archive::open(file)?;
            match Workbook::in_zip(&archive, &nesting)? {
                Some(workbook) => workbook,
                None => {
                    // The archive has been through the command already.
                    let (mut inner, name) = (ReadOptions::clone(options), name.to_owned());
                    (inner.text.command, inner.text.growing) = (None, false);
                    let (inner, deeper) = (Arc::new(inner), nesting.deeper()?);
                    let open_member = move |input: &mut dyn Input, member: &str, start| {
                        open(input, &format!("{name}/{member}"), &inner, start, deeper.clone())
                    };
                    return Ok(Box::new(ZipReader::open(
                        archive,
                        &options.members,
                        &nesting,
                        start,
                        Box::new(open_member),
                    )?));
                }
            }
        }
    };
    expect(Format::Xlsx, "a workbook")?;
    let sheet = SheetOptions { choice: options.sheet.clone(), table: Arc::clone(&options.csv), max_record_bytes };
    Ok(Box::new(SheetReader::open(&workbook, name, sheet, start)?))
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
