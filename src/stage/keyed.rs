//! Values by key in a stage's state, with those in use held in memory.
//!
//! A value may expire. From then on its owner must treat it as it would a missing one, so that the answer does not
//! depend on when it is removed.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepoll_base::error::Result;
use tidepoll_store::codec::{numbered, pack, trailing_number, unpack};
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

const ALL: &[u8] = b"keyed/";
/// By the hash of its key.
const VALUES: &[u8] = b"keyed/value/";
/// By time, and then that hash. An entry is empty unless the value has parts.
const EXPIRIES: &[u8] = b"keyed/expiry/";
/// What an entry costs beyond its value, in the map and in the commit that stores it.
const ENTRY_BYTES: usize = 400;
/// A commit is due once this much has been loaded or added.
pub const FULL_BYTES: usize = 8 << 20;

pub type Key = u128;

pub fn key_of(bytes: &[u8]) -> Key {
    xxh3_128(bytes)
}

/// `prefix` followed by `micros`, so that keys sort as their times do.
pub fn timed(prefix: &[u8], micros: i64) -> Vec<u8> {
    numbered(prefix, (micros ^ i64::MIN).cast_unsigned())
}

/// The time in a key that `timed` began.
pub fn time_in(key: &[u8], prefix: &[u8]) -> Result<i64> {
    Ok(trailing_number(key.get(..prefix.len() + 8).unwrap_or_default())?.cast_signed() ^ i64::MIN)
}

/// For maps whose keys come from records: faster than the standard hash, and seeded as that is.
#[derive(Clone, Copy)]
pub struct Seeded(u64);

impl Default for Seeded {
    fn default() -> Self {
        Self(fastrand::u64(..))
    }
}

impl BuildHasher for Seeded {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for Seeded {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    /// The length before a slice, which the hash of its bytes covers.
    #[inline]
    fn write_usize(&mut self, _: usize) {}

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// Stored without names. The default stands for a missing value.
pub trait KeyedValue: Default + DeserializeOwned {
    /// Memory is emptied once such values hold this much.
    const HELD_BYTES: usize = FULL_BYTES;

    /// About how much memory it holds, just after it has been read from `stored_bytes`.
    fn loaded_bytes(&self, stored_bytes: usize) -> usize {
        4 * stored_bytes
    }

    /// When it stops mattering, if it ever does.
    fn expiry(&self) -> Option<i64>;

    /// Whether it has entries under `part_key`, which are to be removed with it.
    fn has_parts(&self) -> bool {
        false
    }
}

struct Entry<V> {
    value: V,
    stored_expiry: Option<i64>,
    is_changed: bool,
}

#[derive(Default)]
pub struct Keyed<V> {
    entries: HashMap<Key, Entry<V>, Seeded>,
    changed: Vec<Key>,
    held_bytes: usize,
    /// The part of those that has come since the last `store`.
    new_bytes: usize,
    /// No expiry is stored before this, as far as is known.
    swept: Option<Vec<u8>>,
}

pub fn clear(txn: &mut Txn) {
    txn.clear(KeyRange::prefix(ALL));
}

fn value_key(hash: &[u8]) -> Vec<u8> {
    [VALUES, hash].concat()
}

/// For an entry that belongs to the value of `key`, and that its owner reads and writes. `part` is not empty.
pub fn part_key(key: Key, part: &[u8]) -> Vec<u8> {
    [VALUES, &key.to_be_bytes(), part].concat()
}

fn expiry_key(micros: i64, key: Key) -> Vec<u8> {
    [&timed(EXPIRIES, micros), &key.to_be_bytes()[..]].concat()
}

impl<V: KeyedValue> Keyed<V> {
    pub fn is_loaded(&self, key: Key) -> bool {
        self.entries.contains_key(&key)
    }

    /// Brings the values of `keys` into memory, in one request. They stay there until `store`.
    pub async fn load(&mut self, state: &Scope, mut keys: Vec<Key>) -> Result<()> {
        keys.retain(|key| !self.is_loaded(*key));
        keys.sort_unstable();
        keys.dedup();
        if keys.is_empty() {
            return Ok(());
        }
        let wanted: Vec<Vec<u8>> = keys.iter().map(|key| value_key(&key.to_be_bytes())).collect();
        for (key, stored) in keys.into_iter().zip(state.get_many(wanted).await?) {
            let value: V = stored.as_deref().map(unpack).transpose()?.unwrap_or_default();
            self.charge(ENTRY_BYTES + stored.map_or(0, |bytes| value.loaded_bytes(bytes.len())));
            self.entries.insert(key, Entry { stored_expiry: value.expiry(), value, is_changed: false });
        }
        Ok(())
    }

    /// `key` has been loaded.
    pub fn get(&self, key: Key) -> &V {
        &self.entries[&key].value
    }

    /// `key` has been loaded.
    pub fn change(&mut self, key: Key) -> &mut V {
        let entry = self.entries.get_mut(&key).expect("a value is loaded before it is changed");
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(key);
        }
        &mut entry.value
    }

    /// Counts memory that a value has gained.
    pub fn charge(&mut self, bytes: usize) {
        self.held_bytes += bytes;
        self.new_bytes += bytes;
    }

    /// Counts memory that a value has given back.
    pub fn refund(&mut self, bytes: usize) {
        self.held_bytes = self.held_bytes.saturating_sub(bytes);
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_full(&self) -> bool {
        self.new_bytes >= FULL_BYTES
    }

    /// Adds to `txn` what has changed, and removes some of what had expired by `now`: more than was added, so that
    /// removal keeps up. `each` sees every changed value first. If `txn` does not land, `self` must be dropped.
    pub async fn store(
        &mut self,
        state: &Scope,
        now: i64,
        txn: &mut Txn,
        mut each: impl FnMut(&mut V, &mut Txn) + Send,
    ) -> Result<()>
    where
        V: Serialize,
    {
        let spell = |_, value: &mut V, txn: &mut Txn| {
            each(value, txn);
            pack(value)
        };
        self.store_as(state, now, txn, spell).await
    }

    /// As `store`, where `spell` gives the bytes of a changed value.
    pub async fn store_as(
        &mut self,
        state: &Scope,
        now: i64,
        txn: &mut Txn,
        mut spell: impl FnMut(Key, &mut V, &mut Txn) -> Vec<u8> + Send,
    ) -> Result<()> {
        let start = self.swept.take().unwrap_or_else(|| EXPIRIES.to_vec());
        let due = KeyRange::new(start, timed(EXPIRIES, now.saturating_add(1)));
        let expired = if due.is_empty() { Vec::new() } else { state.scan(&due, 2 * self.changed.len() + 1000).await? };
        self.swept = Some(expired.last().map_or(due.start, |(last, _)| last.clone()));
        for (key, has_parts) in expired {
            let hash = key.get(EXPIRIES.len() + 8..).unwrap_or_default();
            let loaded = hash.try_into().ok().and_then(|hash| self.entries.get(&Key::from_be_bytes(hash)));
            // A value that has changed goes on, with those of its parts that it has not removed itself.
            if has_parts.is_empty() || loaded.is_some_and(|entry| entry.is_changed) {
                txn.delete(value_key(hash));
            } else {
                txn.clear(KeyRange::prefix(value_key(hash)));
            }
            txn.delete(key);
        }
        for key in std::mem::take(&mut self.changed) {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            let bytes = spell(key, &mut entry.value, txn);
            entry.stored_expiry.into_iter().for_each(|old| txn.delete(expiry_key(old, key)));
            (entry.stored_expiry, entry.is_changed) = (entry.value.expiry(), false);
            if let Some(index) = entry.stored_expiry.map(|new| expiry_key(new, key)) {
                self.swept.take_if(|swept| index < *swept);
                txn.put(index, if entry.value.has_parts() { vec![1] } else { Vec::new() });
            }
            txn.put(value_key(&key.to_be_bytes()), bytes);
        }
        self.new_bytes = 0;
        if self.held_bytes >= V::HELD_BYTES {
            self.forget_loaded();
        }
        Ok(())
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Frees memory. All that has changed has been stored.
    pub fn forget_loaded(&mut self) {
        (self.entries, self.held_bytes, self.new_bytes) = (HashMap::default(), 0, 0);
    }
}
