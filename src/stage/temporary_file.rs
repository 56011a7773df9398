//! Bytes that a transform sets aside until its file or poll has ended: in memory while they are few, and then in a temporary file.
//!
//! All of it may block once the file is in use.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use tempfile::SpooledTempFile;
use tidepoll_base::error::{Error, Result};

const MEMORY_BYTES: usize = 4 << 20;

pub struct TemporaryFile {
    file: SpooledTempFile,
    /// The `type` of the transform that uses it.
    user: &'static str,
}

impl TemporaryFile {
    pub fn new(user: &'static str) -> Self {
        Self { file: SpooledTempFile::new(MEMORY_BYTES), user }
    }

    /// Gives where the bytes are.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        let start = self.file.seek(SeekFrom::End(0)).map_err(|error| self.failure(&error))?;
        self.file.write_all(bytes).map_err(|error| self.failure(&error))?;
        Ok(start..start + bytes.len() as u64)
    }

    /// Appends the bytes at `place` to `out`.
    pub fn read(&mut self, place: &Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + (place.end - place.start) as usize, 0);
        let read = self.file.seek(SeekFrom::Start(place.start)).and_then(|_| self.file.read_exact(&mut out[start..]));
        read.map_err(|error| self.failure(&error))
    }

    pub fn failure(&self, cause: &io::Error) -> Error {
        let folder = std::env::temp_dir();
        Error::needs_person(format!("`{}` cannot use a temporary file in {}: {cause}", self.user, folder.display()))
            .with_help(
                "nothing is lost; make room there, or set TMPDIR to a folder with room for the largest file or poll",
            )
    }
}
