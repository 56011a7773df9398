//! The records of a `group`, in the scope of the lane that seals them. The store's key order is the sort.
//!
//! The records of one source file or poll are a *set*. They are written in *runs*, as they come, and each
//! run has one entry for each group: `members/` set, group, run. Groups are read once their set is sealed.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::state::codec::numbered;

pub const HEAD: &[u8] = b"head";
/// By set: its origin.
pub const SEALED: &[u8] = b"sealed/";
/// By set: how far it has been delivered.
pub const CURSORS: &[u8] = b"cursor/";
const MEMBERS: &[u8] = crate::stage::HELD_RECORDS;

/// Groups sort by this much of their key. The rest is hashed, so that no store's keys get too long.
const SORTED_BYTES: usize = 200;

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

/// The members of one group in one run.
#[derive(Serialize, Deserialize)]
pub struct Members<'a> {
    pub key: &'a str,
    /// Their JSON, joined by commas.
    pub json: &'a str,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// The prefix of the last group that succeeded.
    pub group: Vec<u8>,
    pub groups: u64,
}

pub fn set_prefix(set: u64) -> Vec<u8> {
    numbered(MEMBERS, set)
}

pub fn sets_from(set: u64) -> crate::state::KeyRange {
    crate::state::KeyRange { start: set_prefix(set), ..crate::state::KeyRange::prefix(MEMBERS) }
}

/// Followed by the run. JSON holds no zero byte, so no group's prefix starts with another's.
pub fn group_prefix(set: u64, key: &[u8]) -> Vec<u8> {
    let mut prefix = set_prefix(set);
    prefix.extend(key.iter().take(SORTED_BYTES));
    prefix.push(0);
    if key.len() >= SORTED_BYTES {
        prefix.extend(xxh3_128(key).to_be_bytes());
    }
    prefix
}
