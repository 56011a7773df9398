//! A set of changes that a store applies whole or not at all.
//!
//! A later change to a key replaces an earlier one, so a transaction that is folded from many small
//! steps stays small.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::encode;
use super::range::KeyRange;

const ENDED_FILE_IS_EMPTY: &[u8] = b"ended-file-is-empty";

/// An entry for a shared log. The store numbers it as it commits, so numbers become visible in order.
///
/// The key `log` counts all that was ever appended. The entry is stored under `log` followed by the
/// big-endian number of its last item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    pub log: Vec<u8>,
    pub items: u64,
    pub value: Vec<u8>,
}

/// A store applies `cleared` first, then `writes`, `counts` and `appends`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Txn {
    pub cleared: Vec<KeyRange>,
    /// `None` deletes.
    pub writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub counts: BTreeMap<Vec<u8>, i64>,
    pub appends: Vec<Append>,
    #[serde(skip)]
    size_bytes: usize,
}

/// What an entry costs in memory beyond its bytes.
const ENTRY_BYTES: usize = 96;

impl Txn {
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.write(key.into(), Some(value.into()));
    }

    /// Stores `value` in the form that `Scope::load` reads.
    pub fn save<T: Serialize + ?Sized>(&mut self, key: impl Into<Vec<u8>>, value: &T) {
        self.put(key, encode(value));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.write(key.into(), None);
    }

    /// Deletes every key in `range`.
    pub fn clear(&mut self, range: KeyRange) {
        if range.is_empty() {
            return;
        }
        let covered: Vec<Vec<u8>> =
            self.writes.range::<Vec<u8>, _>(&range.start..&range.end).map(|(key, _)| key.clone()).collect();
        for key in covered {
            self.forget(&key);
        }
        self.size_bytes += ENTRY_BYTES + range.start.len() + range.end.len();
        self.cleared.push(range);
    }

    /// Adds to the counter at `key`, which `Scope::count` reads.
    pub fn add(&mut self, key: impl Into<Vec<u8>>, amount: i64) {
        *self.counts.entry(key.into()).or_default() += amount;
    }

    /// Logs are shared between jobs, so `entry.log` is a whole key and no scope is put before it.
    pub fn append(&mut self, entry: Append) {
        self.size_bytes += ENTRY_BYTES + entry.value.len();
        self.appends.push(entry);
    }

    /// In a source's transaction: as `Scope::set_notice`.
    pub fn set_notice(&mut self, topic: &str, text: &str) {
        self.put([super::keys::NOTICES, topic.as_bytes()].concat(), text);
    }

    /// In the transaction of a source's boundary: the file that has been read to its end, with or without records.
    pub fn set_ended_file(&mut self, name: &str) {
        self.put(super::keys::ENDED_FILE, name);
    }

    /// Beside `set_ended_file`: that file has no bytes.
    pub fn set_ended_file_empty(&mut self) {
        self.put(ENDED_FILE_IS_EMPTY, []);
    }

    /// Whether `set_ended_file_empty` was called. That is a note to the engine, so this keeps it from being stored.
    pub fn take_ended_file_empty(&mut self) -> bool {
        let is_empty = self.value(ENDED_FILE_IS_EMPTY).is_some();
        if is_empty {
            self.delete(ENDED_FILE_IS_EMPTY);
        }
        is_empty
    }

    /// In a source's transaction: the watermark that people see.
    pub fn set_watermark(&mut self, watermark: &str) {
        self.put(super::keys::WATERMARK, watermark);
    }

    /// Adds the changes of `later`, with `prefix` put before its keys.
    pub fn merge_under(&mut self, prefix: &[u8], later: Self) {
        let nested = |key: Vec<u8>| if prefix.is_empty() { key } else { [prefix, &key].concat() };
        later.cleared.into_iter().for_each(|range| self.clear(range.under(prefix)));
        later.writes.into_iter().for_each(|(key, value)| self.write(nested(key), value));
        later.counts.into_iter().for_each(|(key, amount)| self.add(nested(key), amount));
        later.appends.into_iter().for_each(|entry| self.append(entry));
    }

    pub fn merge(&mut self, later: Self) {
        if self.is_empty() {
            *self = later;
        } else {
            self.merge_under(&[], later);
        }
    }

    /// Leaves out every change to a key that starts with `prefix`.
    pub fn drop_under(&mut self, prefix: &[u8]) {
        self.cleared.retain(|range| !range.start.starts_with(prefix));
        self.writes.retain(|key, _| !key.starts_with(prefix));
        self.counts.retain(|key, _| !key.starts_with(prefix));
    }

    /// The value that this transaction gives `key`, if it puts one.
    pub fn value(&self, key: &[u8]) -> Option<&[u8]> {
        self.writes.get(key)?.as_deref()
    }

    /// What this transaction adds to the counter at `key`.
    pub fn added(&self, key: &[u8]) -> i64 {
        self.counts.get(key).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.cleared.is_empty() && self.writes.is_empty() && self.counts.is_empty() && self.appends.is_empty()
    }

    /// About how much memory it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.forget(&key);
        self.size_bytes += entry_bytes(&key, value.as_deref());
        self.writes.insert(key, value);
    }

    fn forget(&mut self, key: &[u8]) {
        if let Some(old) = self.writes.remove(key) {
            self.size_bytes = self.size_bytes.saturating_sub(entry_bytes(key, old.as_deref()));
        }
    }
}

fn entry_bytes(key: &[u8], value: Option<&[u8]>) -> usize {
    ENTRY_BYTES + key.len() + value.map_or(0, <[u8]>::len)
}
