//! JSON Lines as the state holds them in bulk: compressed once by a worker, and unpacked only on their way to a sink.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::damaged;

#[derive(Serialize, Deserialize)]
pub struct PackedLines {
    pub count: u64,
    /// Of the text.
    pub size_bytes: usize,
    /// One block of LZ4.
    lz4: Bytes,
}

impl PackedLines {
    /// Each line of `json` ends with a line feed.
    pub fn of(json: &[u8]) -> Self {
        let count = memchr::memchr_iter(b'\n', json).count() as u64;
        let mut lz4 = lz4_flex::block::compress(json);
        lz4.shrink_to_fit();
        Self { count, size_bytes: json.len(), lz4: lz4.into() }
    }

    pub fn unpack(&self) -> Result<String> {
        String::from_utf8(lz4_flex::block::decompress(&self.lz4, self.size_bytes).map_err(damaged)?).map_err(damaged)
    }
}
