//! The records that hold a job up, as its report keeps them for `trace`.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// With an `ordering_key`, each key may have its own. A report keeps this many.
pub const MAX_BLOCKERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocker {
    /// Of its values of the traced field.
    pub hashes: Vec<u64>,
    pub origin: String,
    /// The transform whose result it is, unless it is a record of a source.
    pub stage: Option<String>,
    pub line: Option<u64>,
    pub is_delete: bool,
    /// Whether it met an outage, and is not itself at fault.
    pub is_outage: bool,
}

impl Blocker {
    pub fn hash(value: &str) -> u64 {
        xxh3_64(value.trim().as_bytes())
    }
}
