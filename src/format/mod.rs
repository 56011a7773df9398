//! Bytes to records and back. All of it blocks, so callers run it off the async threads.
//!
//! Reading is a chain: `bytes` turns a file into UTF-8 text, `detect` picks a parser, and `reader`
//! shows that parser a window of the text and keeps the place. Parsers do no I/O.

mod bookmark;
mod csv;
mod detect;
mod json;
mod lines;
mod options;
mod parser;
mod reader;
pub mod settings;
#[cfg(test)]
mod tests;
mod text;
mod window;
mod writer;
mod xml;

use std::io::Read;

pub use bookmark::{Bookmark, Bookmarks};
pub use options::ReadOptions;
pub use reader::{Piece, Reader, Start};
pub use writer::{Encoder, Stop, WriteOptions};

use crate::error::Result;
pub use crate::record::MAX_DEPTH;

/// The most columns of a CSV file.
const MAX_COLUMNS: usize = 65_536;

/// Where a reader gets its bytes. At most one stream is open at a time.
pub trait Input: Send {
    /// A stream that ends early must fail rather than seem to end. Its errors keep their class.
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>>;
}

/// A body that is already in memory.
impl Input for ::bytes::Bytes {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut stream = std::io::Cursor::new(self.clone());
        stream.set_position(offset);
        Ok(Box::new(stream))
    }
}
