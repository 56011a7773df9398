//! Rows that a query gave. It holds a bounded number of bytes, and gives no row past its age.

use std::collections::HashMap;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

/// As JSON.
pub type Row = std::sync::Arc<str>;

/// What an entry costs beyond its text.
const ENTRY_BYTES: usize = 128;

/// Rows go into `recent`. When that holds half the bytes allowed it takes the place of `older`, so
/// what has not been asked for since the last time is dropped.
pub struct Cache {
    recent: HashMap<String, (Row, Instant)>,
    older: HashMap<String, (Row, Instant)>,
    recent_bytes: u64,
    max_bytes: u64,
    max_age: Duration,
}

impl Cache {
    pub fn new(max_bytes: u64, max_age: Duration) -> Self {
        Self { recent: HashMap::new(), older: HashMap::new(), recent_bytes: 0, max_bytes, max_age }
    }

    pub fn get(&mut self, key: &str) -> Option<Row> {
        if !self.recent.contains_key(key) {
            let (row, fetched) = self.older.remove(key)?;
            self.keep(key, row, fetched);
        }
        self.recent.get(key).filter(|(_, fetched)| fetched.elapsed() < self.max_age).map(|(row, _)| row.clone())
    }

    pub fn insert(&mut self, key: &str, row: Row) -> Row {
        self.keep(key, row.clone(), Instant::now());
        row
    }

    fn keep(&mut self, key: &str, row: Row, fetched: Instant) {
        let bytes = (key.len() + row.len() + ENTRY_BYTES) as u64;
        if bytes > self.max_bytes / 2 {
            return;
        }
        if self.recent_bytes + bytes > self.max_bytes / 2 {
            self.older = mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += bytes;
        self.recent.insert(key.to_owned(), (row, fetched));
    }
}

#[cfg(test)]
#[path = "tests/cache.rs"]
mod tests;
