//! What each format's writer does. A record is written whole or not at all, so the file is well-formed
//! wherever it is ended.

use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Record};

/// One format's way to write one file.
pub trait Writer: Send {
    /// Called before each run of records from one batch.
    fn prepare(&mut self, _batch: &Batch, _records: Range<usize>) {}

    /// Appends a record, and before the `first` one the start of the file. What it appended before
    /// an `Err` is taken back.
    fn record(&mut self, record: Record<'_>, first: bool, out: &mut Vec<u8>) -> Result<(), Stop>;

    /// After `prepare`, in a file that has a record: a copy for a worker, if no record of that batch can stop this one or
    /// change it.
    fn for_batch(&self) -> Option<Box<dyn Writer>> {
        None
    }

    /// Names the columns of a file that has no record.
    fn set_columns(&mut self, _names: &[String]) {}

    /// Appends the line for a list or an object that a header or footer has given.
    fn nested_line(&self, _json: &str, _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::bad_record("it gives a list or an object, and not text"))
    }

    fn ending(&self, is_empty: bool) -> Vec<u8>;
}

pub fn line_end(crlf: bool) -> &'static [u8] {
    if crlf { b"\r\n" } else { b"\n" }
}

pub enum Stop {
    /// The next record would pass the room, or has fields that this file's header lacks. Never said of
    /// a file's first record.
    FileFull,
    /// The next record cannot be written in this format.
    Rejected(Error),
}

pub struct Encoded {
    pub taken: usize,
    /// Why it stopped before the end of the range.
    pub stop: Option<Stop>,
}
