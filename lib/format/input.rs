//! Where a reader gets its bytes.

use std::fs::File;
use std::io::{Cursor, Read};

use bytes::Bytes;
use tidepoll_base::error::Result;

/// At most one stream is open at a time.
pub trait Input: Send {
    /// A stream that ends early must fail rather than seem to end. Its errors keep their class.
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>>;

    /// The same bytes as a file on this machine, if they are one. A format that seeks then needs no copy.
    fn local_file(&mut self) -> Result<Option<File>> {
        Ok(None)
    }
}

/// A body that is already in memory.
impl Input for Bytes {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut stream = Cursor::new(self.clone());
        stream.set_position(offset);
        Ok(Box::new(stream))
    }
}
