//! Bytes to records and back. All of it blocks, so callers run it off the async threads.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Context;
use crate::config::format::{ReadFormat, WriteFormat};
use crate::error::{Error, Result};
use crate::record::Batch;

/// Where a reader gets its bytes. At most one stream is open at a time.
pub trait Input: Send {
    /// A stream that ends early must fail rather than seem to end. Its errors keep their class.
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>>;
}

/// A checked `ReadFormat`.
pub struct ReadOptions {}

impl ReadOptions {
    pub fn new(_format: &ReadFormat, _context: &Context) -> Result<Arc<Self>> {
        Err(Error::invalid("not built yet"))
    }
}

/// A place between two records, with all that is needed to go on from it, and a checksum of what
/// came before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {}

pub enum Start {
    Beginning,
    /// If the file is not known to be `unchanged`, what comes before the bookmark is checked first.
    Resume {
        bookmark: Bookmark,
        unchanged: bool,
    },
}

pub enum Piece {
    /// `first` is the first record's ordinal in the file, from 0. Bad records count too.
    Records { batch: Batch, first: u64, bookmarks: Bookmarks },
    /// One bad record. Reading can go on after it.
    Bad { line: u64, raw: String, error: Error, after: Bookmark },
}

pub struct Bookmarks {}

impl Bookmarks {
    /// The place just after the batch's record `index`.
    pub fn after(&self, _index: usize) -> Bookmark {
        Bookmark {}
    }
}

/// An error of class `BadRecord` from a reader means that the rest of the file cannot be read.
pub struct Reader {}

impl Reader {
    /// `name` hints at the format and names the file in logs; errors do not repeat it.
    pub fn open(_input: Box<dyn Input>, _name: &str, _options: &Arc<ReadOptions>, _start: Start) -> Result<Self> {
        Err(Error::invalid("not built yet"))
    }

    /// False if it starts from the beginning, as it does when the file differs before the bookmark.
    pub fn resumed(&self) -> bool {
        false
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>> {
        Err(Error::invalid("not built yet"))
    }

    /// The place after all that has been given.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {}
    }
}

/// A checked `WriteFormat`.
pub struct WriteOptions {}

impl WriteOptions {
    pub fn new(_format: &WriteFormat) -> Result<Arc<Self>> {
        Err(Error::invalid("not built yet"))
    }

    /// Such as `jsonl` or `csv.gz`.
    pub fn extension(&self) -> String {
        String::new()
    }
}

/// Writes one file, compression included.
pub struct Encoder {}

pub struct Encoded {
    pub taken: usize,
    /// Why it stopped before the end of the range.
    pub stop: Option<Stop>,
}

pub enum Stop {
    /// The next record would pass the room, or has fields that this file's header lacks. Never said of
    /// a file's first record.
    FileFull,
    /// The next record cannot be written in this format.
    Rejected(Error),
}

impl Encoder {
    pub fn new(_options: &Arc<WriteOptions>) -> Result<Self> {
        Err(Error::invalid("not built yet"))
    }

    /// Appends to `out`. `max_bytes` bounds the whole file, before compression.
    pub fn encode(
        &mut self,
        _batch: &Batch,
        _records: Range<usize>,
        _max_bytes: Option<u64>,
        _out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        Err(Error::invalid("not built yet"))
    }

    pub fn finish(self, _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::invalid("not built yet"))
    }
}
