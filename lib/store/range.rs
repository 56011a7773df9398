//! A stretch of keys.

use serde::{Deserialize, Serialize};

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn new(start: impl Into<Vec<u8>>, end: impl Into<Vec<u8>>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// The keys that start with `prefix`. In every scope, keys start with an ASCII name, so the empty
    /// prefix ends at 0xff.
    pub fn prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let start = prefix.into();
        let end = match start.iter().rposition(|&byte| byte != 0xff) {
            Some(last) => [&start[..last], &[start[last] + 1]].concat(),
            None => vec![0xff],
        };
        Self { start, end }
    }

    /// The rest of the range, after `key`.
    #[must_use]
    pub fn after(self, key: &[u8]) -> Self {
        Self { start: [key, &[0]].concat(), end: self.end }
    }

    #[must_use]
    pub fn under(&self, prefix: &[u8]) -> Self {
        Self { start: [prefix, &self.start].concat(), end: [prefix, &self.end].concat() }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.start.as_slice() <= key && key < self.end.as_slice()
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}
