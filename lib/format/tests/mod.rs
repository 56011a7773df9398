//! Tests of reading and writing through the module's own interface.

mod archives;
mod blocks;
mod csv;
mod documents;
mod fixed;
mod fuzz;
mod parquet;
mod properties;
mod resuming;
mod storage;
mod workbooks;
mod writing;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use ::bytes::Bytes;
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Context;
use tidepoll_record::{Batch, DocumentBuilder};

use super::writing::Encoded;
use super::*;
use crate::settings::{Compression, CsvReading, Format, OutputFormat, ReadFormat, WriteFormat};

/// What a reader gave: for each record its line and its JSON, or `! raw text: cause` if it is bad.
#[derive(Default)]
struct Outcome {
    items: Vec<(u64, String)>,
    bookmarks: Vec<Bookmark>,
    failure: Option<tidepoll_base::error::Error>,
    resumed: bool,
    /// Of each piece.
    members: Vec<Option<String>>,
    /// Of the last batch.
    title_lines: Vec<String>,
}

impl Outcome {
    fn texts(&self) -> Vec<&str> {
        self.items.iter().map(|(_, text)| text.as_str()).collect()
    }

    #[track_caller]
    fn records(&self) -> Vec<&str> {
        assert!(self.failure.is_none(), "{:?}", self.failure);
        self.texts()
    }

    /// Each item must start as expected, so that a bad record's cause can be cut short.
    #[track_caller]
    fn is(&self, expected: &[(u64, &str)]) {
        let is_alike = |((line, text), (expected_line, start)): (&(u64, String), &(u64, &str))| {
            line == expected_line && text.starts_with(start)
        };
        let is_same = self.records().len() == expected.len() && self.items.iter().zip(expected).all(is_alike);
        assert!(is_same, "{:#?}", self.items);
    }

    #[track_caller]
    fn fails_with(&self, cause: &str) {
        let Some(error) = &self.failure else { panic!("it gave {:?}", self.items) };
        assert!(error.class() == Class::BadRecord && error.to_string().contains(cause), "{error:?}");
    }

    /// Where reading stops, but not the words for it: those quote as much as was in view.
    fn verdicts(&self) -> (Vec<(u64, &str)>, bool) {
        let verdict = |text| if str::starts_with(text, '!') { "bad" } else { text };
        (self.items.iter().map(|(line, text)| (*line, verdict(text.as_str()))).collect(), self.failure.is_some())
    }
}

fn limited(format: &ReadFormat, max_record_bytes: usize) -> Arc<ReadOptions> {
    ReadOptions::new(format, &Context { max_record_bytes, ..Context::in_folder(Path::new("/")) }).unwrap()
}

fn options(format: &ReadFormat) -> Arc<ReadOptions> {
    limited(format, 16 << 20)
}

fn csv_with(keys: &str) -> ReadFormat {
    ReadFormat { csv: toml::from_str::<CsvReading>(keys).unwrap(), ..ReadFormat::default() }
}

fn at_path(records: &str) -> ReadFormat {
    ReadFormat { records: Some(records.into()), ..ReadFormat::default() }
}

fn input(bytes: impl AsRef<[u8]>) -> Box<dyn Input> {
    Box::new(Bytes::copy_from_slice(bytes.as_ref()))
}

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    read_with(name, bytes, &ReadFormat::default())
}

fn read_with(name: &str, bytes: impl AsRef<[u8]>, format: &ReadFormat) -> Outcome {
    drain(Reader::open(input(bytes), name, &options(format), Start::Beginning))
}

/// The bookmark takes the way through the state.
fn resume(bookmark: &Bookmark, unchanged: bool) -> Start {
    Start::Resume { bookmark: rmp_serde::from_slice(&rmp_serde::to_vec_named(bookmark).unwrap()).unwrap(), unchanged }
}

fn drain(reader: Result<Reader>) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.failure = reader
        .and_then(|mut reader| {
            outcome.resumed = reader.resumed();
            let mut ordinal = reader.bookmark().records;
            while let Some(piece) = reader.next_piece()? {
                outcome.members.push(reader.member());
                match piece {
                    Piece::Records { batch, first, bookmarks } => {
                        assert_eq!(first, ordinal);
                        outcome.title_lines = batch.title_lines().map(|lines| lines.to_vec()).unwrap_or_default();
                        for (index, record) in batch.records().enumerate() {
                            outcome.items.push((batch.line(index).unwrap(), record.to_json()));
                            // Each costs a checksum of the batch so far.
                            if index < 50 || index + 1 == batch.len() {
                                outcome.bookmarks.push(bookmarks.after(index));
                            }
                        }
                    }
                    Piece::Bad { line, raw, error, after, .. } => {
                        assert_eq!(error.class(), Class::BadRecord);
                        outcome.items.push((line, format!("! {raw}: {}", error.message())));
                        outcome.bookmarks.push(after);
                    }
                }
                ordinal = reader.bookmark().records;
            }
            Ok(())
        })
        .err();
    outcome
}

/// Reads a file through a buffer that grows by `block_bytes`, so that its end falls everywhere.
/// `None` if the file has no first record to start at.
fn read_in_blocks(name: &str, bytes: &[u8], format: &ReadFormat, block_bytes: usize) -> Option<Outcome> {
    let mut options = options(format);
    let stream = unpack::Stream::open(input(bytes).as_mut(), name, None).ok()?;
    let source = text::decode::Text::open(stream, name, &options.text, None).ok()?;
    let mut buffer = text::buffer::TextBuffer::new(source, bookmark::Place::START, &options.text);
    let layout = Some(Arc::new(detect::layout(&mut buffer, name, &options, &mut Default::default()).ok()??));
    let start = Bookmark { place: buffer.place, storage: buffer.source.storage(), layout, ..Bookmark::beginning() };
    Arc::get_mut(&mut options).unwrap().text.block_bytes = block_bytes;
    Some(drain(Reader::open(input(bytes), name, &options, resume(&start, true))))
}

fn documents(records: &[impl AsRef<str>]) -> Batch {
    let mut builder = DocumentBuilder::default();
    records.iter().for_each(|json| builder.push(json.as_ref()));
    builder.finish()
}

fn written_as(format: OutputFormat) -> WriteFormat {
    WriteFormat { format: Some(format), ..WriteFormat::default() }
}

/// One file that takes every record.
fn write(batch: &Batch, format: &WriteFormat) -> Vec<u8> {
    let (mut encoder, mut out) = (Encoder::new(&WriteOptions::new(format).unwrap()).unwrap(), Vec::new());
    assert_eq!(encoder.encode(batch, 0..batch.len(), None, &mut out).unwrap().taken, batch.len());
    encoder.finish(&mut out).unwrap();
    out
}

fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ::zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(*name, ::zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Resuming after any record gives the rest.
#[track_caller]
fn resumes_anywhere(name: &str, bytes: &[u8], format: &ReadFormat) {
    let whole = read_with(name, bytes, format);
    assert!(whole.records().len() > 1);
    for (index, bookmark) in whole.bookmarks.iter().enumerate().take(50) {
        let tail = drain(Reader::open(input(bytes), name, &options(format), resume(bookmark, index % 2 == 0)));
        assert!(tail.resumed && tail.failure.is_none(), "after {index}: {:?}", tail.failure);
        assert_eq!(tail.items, whole.items[index + 1..]);
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn windows_1252(text: &str) -> Vec<u8> {
    encoding_rs::WINDOWS_1252.encode(text).0.into_owned()
}
