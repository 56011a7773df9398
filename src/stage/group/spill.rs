//! The sorted runs of a set that is not stored: in memory while they are small, and then in a temporary file.
//!
//! A run is its blocks, each after its length. All of it may block once the file is in use.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use tidepoll_base::error::{Error, Result};

use super::block;
use super::merge::RunBlocks;

pub const MEMORY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Spill(Arc<Mutex<SpooledTempFile>>);

pub struct SpilledRun {
    spill: Spill,
    unread: Range<u64>,
}

pub fn push_block(block: &[u8], run: &mut Vec<u8>) {
    run.extend(block.len().to_le_bytes());
    run.extend_from_slice(block);
}

fn failure(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::needs_person(format!("`group` cannot use a temporary file in {}: {error}", folder.display()))
        .with_help("nothing is lost; make room there, or set TMPDIR to a folder with room for the largest file or poll")
}

impl Spill {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SpooledTempFile::new(MEMORY_BYTES))))
    }

    /// `run` was made with `push_block`.
    pub fn append(&self, run: &[u8]) -> Result<SpilledRun> {
        let mut file = self.0.lock();
        let start = file.seek(SeekFrom::End(0)).map_err(failure)?;
        file.write_all(run).map_err(failure)?;
        Ok(SpilledRun { spill: self.clone(), unread: start..start + run.len() as u64 })
    }
}

impl SpilledRun {
    fn read_block(&mut self) -> io::Result<String> {
        let (mut file, mut length) = (self.spill.0.lock(), [0; size_of::<usize>()]);
        file.seek(SeekFrom::Start(self.unread.start))?;
        file.read_exact(&mut length)?;
        let mut packed = vec![0; usize::from_le_bytes(length)];
        file.read_exact(&mut packed)?;
        self.unread.start += (length.len() + packed.len()) as u64;
        block::unpack(&packed).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

impl RunBlocks for SpilledRun {
    async fn next(&mut self) -> Result<Option<String>> {
        (!self.unread.is_empty()).then(|| self.read_block().map_err(failure)).transpose()
    }
}
