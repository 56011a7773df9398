//! The sorted runs of a set that is not stored, in a temporary file. A run is its blocks, each after its length.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::Result;

use super::block;
use super::merge::RunBlocks;
use crate::stage::temporary_file::TemporaryFile;

#[derive(Clone)]
pub struct Spill(Arc<Mutex<TemporaryFile>>);

pub struct SpilledRun {
    spill: Spill,
    unread: Range<u64>,
}

pub fn push_block(block: &[u8], run: &mut Vec<u8>) {
    run.extend((block.len() as u64).to_le_bytes());
    run.extend_from_slice(block);
}

impl Spill {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(TemporaryFile::new("group"))))
    }

    /// `run` was made with `push_block`.
    pub fn append(&self, run: &[u8]) -> Result<SpilledRun> {
        Ok(SpilledRun { spill: self.clone(), unread: self.0.lock().append(run)? })
    }
}

impl SpilledRun {
    fn take(&mut self, count: u64) -> Result<Vec<u8>> {
        let (start, mut bytes) = (self.unread.start, Vec::new());
        self.unread.start += count;
        self.spill.0.lock().read(&(start..start + count), &mut bytes).map(|()| bytes)
    }

    fn read_block(&mut self) -> Result<String> {
        let length = self.take(8)?.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
        let packed = self.take(length)?;
        block::unpack(&packed).ok_or_else(|| self.spill.0.lock().failure(&io::ErrorKind::InvalidData.into()))
    }
}

impl RunBlocks for SpilledRun {
    async fn next(&mut self) -> Result<Option<String>> {
        (!self.unread.is_empty()).then(|| self.read_block()).transpose()
    }
}
