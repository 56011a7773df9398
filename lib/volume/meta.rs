//! What a listing says of a file, besides its name.

use serde::{Deserialize, Serialize};

pub const SECOND_NS: i64 = 1_000_000_000;

/// What tells one state of a file from the next. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// `None` if the server cannot tell it exactly.
    pub modified_ns: Option<i64>,
    /// A hash of an object's ETag, which counts instead of its time.
    #[serde(default)]
    pub tag: Option<u64>,
}

impl Stamp {
    pub fn new(size: u64, modified_ns: Option<i64>) -> Self {
        Self { size, modified_ns, tag: None }
    }

    /// What is compared.
    pub fn essence(&self) -> (u64, Option<i64>) {
        (self.size, self.tag.map(u64::cast_signed).or(self.modified_ns))
    }
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        self.essence() == other.essence()
    }
}

impl Eq for Stamp {}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub stamp: Stamp,
    /// The birth time, where a local file system keeps one.
    pub created_ns: Option<i64>,
    /// A local file's ctime, which no writer can set back.
    pub touched_ns: Option<i64>,
    /// Who may read it, as for `chmod`, where the volume tells.
    #[serde(default)]
    pub mode: Option<u32>,
}

/// The mode is left out, since a server may give it in one reply and not in the next.
impl PartialEq for Meta {
    fn eq(&self, other: &Self) -> bool {
        (self.stamp, self.created_ns, self.touched_ns) == (other.stamp, other.created_ns, other.touched_ns)
    }
}

impl Eq for Meta {}

impl From<Stamp> for Meta {
    fn from(stamp: Stamp) -> Self {
        Self { stamp, created_ns: None, touched_ns: None, mode: None }
    }
}
