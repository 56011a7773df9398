//! The records of a `group`, in the scope of the lane that seals them.
//!
//! The records of one source file or poll are a *set*. They are written in sorted *runs*, as they come, which are merged
//! once the set is sealed. A run is stored in *blocks*: `members/` set, `#`, run, the order of the block's last group. A
//! block is compressed text with two lines for each group: its key, and its members' JSON, joined by commas.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::KeyRange;
use tidepoll_store::codec::numbered;
use xxhash_rust::xxh3::xxh3_128;

pub const HEAD: &[u8] = b"head";
/// By set: its origin.
pub const SEALED: &[u8] = b"sealed/";
/// By set: how far it has been delivered.
pub const CURSORS: &[u8] = b"cursor/";
const MEMBERS: &[u8] = crate::stage::HELD_RECORDS;

/// Groups sort by this much of their key. The rest is hashed, so that no store's keys get too long.
pub const SORTED_BYTES: usize = 200;

/// Where the next runs go. Whatever lies beyond it was never committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub next_set: u64,
    pub open: Vec<OpenSet>,
    /// The job's, when those were written.
    pub generation: u64,
}

/// The set of a file or poll that has not come to its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSet {
    pub set: u64,
    pub next_run: u64,
    pub origin: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// The set's prefix, and the order of the last group that succeeded.
    pub group: Vec<u8>,
    pub groups: u64,
}

pub fn set_prefix(set: u64) -> Vec<u8> {
    numbered(MEMBERS, set)
}

pub fn sets_from(set: u64) -> KeyRange {
    KeyRange { start: set_prefix(set), ..KeyRange::prefix(MEMBERS) }
}

pub fn run_prefix(set: u64, run: u64) -> Vec<u8> {
    [set_prefix(set), numbered(b"#", run)].concat()
}

pub fn runs_from(set: u64, run: u64) -> KeyRange {
    KeyRange { start: run_prefix(set, run), ..KeyRange::prefix("#").under(&set_prefix(set)) }
}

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
pub fn block_bytes(run: u64) -> usize {
    (4 << 20) / (run as usize + 1).max(64)
}

pub fn pack_block(lines: &[u8]) -> Result<Vec<u8>> {
    snap::raw::Encoder::new().compress_vec(lines).map_err(|error| Error::needs_person(format!("a group: {error}")))
}

pub fn unpack_block(block: &[u8]) -> Result<String> {
    let lines = snap::raw::Decoder::new().decompress_vec(block).ok();
    let text = lines.as_deref().and_then(|lines| simdutf8::basic::from_utf8(lines).ok());
    text.map(str::to_owned).ok_or_else(|| {
        Error::needs_person("the state's records of a group are damaged")
            .with_help("restore the state from a backup with `tidepoll state import`")
    })
}
