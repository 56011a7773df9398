//! The records of a set are sorted in *runs*, as they come, and the runs are merged once the set has ended.
//!
//! A run is kept in *blocks*. A block is compressed text with two lines for each group. The first is its key, perhaps with a
//! tab and the source's line of its first member. The second is its members' JSON, joined by commas.

use std::cmp::Ordering;

use tidepoll_base::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

/// Groups sort by this much of their key. The rest is hashed, so that no store's keys get too long.
pub const SORTED_BYTES: usize = 200;

/// What a group sorts by. JSON holds no zero byte, so no group's order starts with another's.
pub fn order(key: &[u8]) -> Vec<u8> {
    let mut order = [&key[..key.len().min(SORTED_BYTES)], &[0]].concat();
    if key.len() >= SORTED_BYTES {
        order.extend(xxh3_128(key).to_be_bytes());
    }
    order
}

/// Compares two keys as their orders compare.
#[inline]
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    match one.get(..SORTED_BYTES).zip(other.get(..SORTED_BYTES)) {
        Some((start, other_start)) => start.cmp(other_start).then_with(|| xxh3_128(one).cmp(&xxh3_128(other))),
        None => one.cmp(other),
    }
}

/// A merge holds a block of each run, so later runs have smaller ones: those of 10,000 runs come to 25 MiB.
pub fn size_in_run(run: u64) -> usize {
    (4 << 20) / (run as usize + 1).max(64)
}

pub fn pack(lines: &[u8]) -> Result<Vec<u8>> {
    snap::raw::Encoder::new().compress_vec(lines).map_err(|error| Error::needs_person(format!("a group: {error}")))
}

pub fn unpack(block: &[u8]) -> Option<String> {
    let lines = snap::raw::Decoder::new().decompress_vec(block).ok()?;
    simdutf8::basic::from_utf8(&lines).ok().map(str::to_owned)
}
