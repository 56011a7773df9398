//! JSON Lines as the state holds them in bulk: compressed once by a worker, and unpacked only on their way to a sink.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::damaged;

use crate::state::results::ResultId;

#[derive(Serialize, Deserialize)]
pub struct PackedLines {
    pub count: u64,
    /// Of the text.
    pub size_bytes: usize,
    /// One block of LZ4.
    lz4: Bytes,
    /// One for each line, in a job that traces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<ResultId>,
}

impl PackedLines {
    /// Each line of `json` ends with a line feed.
    pub fn of(json: &[u8]) -> Self {
        let count = memchr::memchr_iter(b'\n', json).count() as u64;
        let mut lz4 = lz4_flex::block::compress(json);
        lz4.shrink_to_fit();
        Self { count, size_bytes: json.len(), lz4: lz4.into(), results: Vec::new() }
    }

    #[must_use]
    pub fn with_results(self, results: Vec<ResultId>) -> Self {
        Self { results, ..self }
    }

    pub fn unpack(&self) -> Result<String> {
        String::from_utf8(lz4_flex::block::decompress(&self.lz4, self.size_bytes).map_err(damaged)?).map_err(damaged)
    }
}
