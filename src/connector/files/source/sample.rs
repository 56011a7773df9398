//! Tells a growing file from another one under the same name, by how it starts and where it ended.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_volume::Volume;
use xxhash_rust::xxh3::xxh3_64;

pub const SAMPLED_BYTES: u64 = 4096;

/// Hashes of the two ends of a file's first `size` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub size: u64,
    head: u64,
    tail: u64,
}

impl Sample {
    /// `None` if the file is gone, or shorter.
    pub fn take(volume: &dyn Volume, file: &[u8], size: u64) -> Result<Option<Self>> {
        let Some(head) = hash_before(volume, file, size.min(SAMPLED_BYTES))? else { return Ok(None) };
        let tail = if size > SAMPLED_BYTES { hash_before(volume, file, size)? } else { Some(head) };
        Ok(tail.map(|tail| Self { size, head, tail }))
    }

    pub fn matches_start(&self, volume: &dyn Volume, file: &[u8]) -> Result<bool> {
        Ok(hash_before(volume, file, self.size.min(SAMPLED_BYTES))? == Some(self.head))
    }

    pub fn matches(&self, volume: &dyn Volume, file: &[u8]) -> Result<bool> {
        Ok(self.matches_start(volume, file)?
            && (self.size <= SAMPLED_BYTES || hash_before(volume, file, self.size)? == Some(self.tail)))
    }
}

fn hash_before(volume: &dyn Volume, file: &[u8], end: u64) -> Result<Option<u64>> {
    let start = end.saturating_sub(SAMPLED_BYTES);
    let bytes = if end == 0 { Some(Vec::new()) } else { volume.read_range(file, start..end)? };
    Ok(bytes.filter(|bytes| bytes.len() as u64 == end - start).map(|bytes| xxh3_64(&bytes)))
}
