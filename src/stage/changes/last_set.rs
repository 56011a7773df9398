//! How the last set is stored: each key with the hash of its record's content, in partitions by the key's hash.
//!
//! A partition is a stack of *layers*. A set adds one with the entries that it has changed, so it writes little if little has
//! changed. A layer is stored in pieces, under its partition, the number of its set and that of the piece.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{numbered, trailing_number, unpack};
use tidepoll_store::{Entry, KeyRange, Pages, Scope, Txn};

use super::key::Key;
use super::rows::{take_bytes, take_slice};

const PARTITION_BITS: u32 = 10;
pub const PARTITIONS: u16 = 1 << PARTITION_BITS;
const LAYERS: &[u8] = b"last-set/";
/// By partition, key and set: an `Undelivered`.
pub const UNDELIVERED: &[u8] = b"undelivered/";
const PIECE_BYTES: usize = 256 * 1024;

// These stand in the place of a hash.
/// The key is not in the set.
pub const GONE: u64 = 0;
/// The sinks lack the record, so it comes as added.
pub const LACKING: u64 = 1;
/// The sinks have an earlier version, so it comes as changed.
pub const OUTDATED: u64 = 2;

#[inline]
pub fn partition_of(key_hash: u64) -> u16 {
    (key_hash >> (u64::BITS - PARTITION_BITS)) as u16
}

#[inline]
pub fn push_entry(content: u64, key: Key<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(&content.to_le_bytes());
    push_key(key, out);
}

#[inline]
pub fn push_key(key: Key<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(&(key.0.len() as u16).to_le_bytes());
    out.extend_from_slice(key.0);
}

#[inline]
pub fn take_entry<'a>(entries: &mut &'a [u8]) -> Result<(u64, Key<'a>)> {
    Ok((u64::from_le_bytes(take_bytes(entries)?), take_key(entries)?))
}

#[inline]
pub fn take_key<'a>(keys: &mut &'a [u8]) -> Result<Key<'a>> {
    let length = u16::from_le_bytes(take_bytes(keys)?);
    take_slice(keys, length.into()).map(Key)
}

/// A change that has reached no sink, and is a dead letter. The next set takes it back out of the last set.
#[derive(Serialize, Deserialize)]
pub enum Undelivered {
    Record { key: u64, content: u64, was_added: bool },
    Delete { key: Vec<u8> },
}

pub fn undelivered_key(key_hash: u64, set: u64) -> Vec<u8> {
    numbered(&numbered(&[UNDELIVERED, &partition_of(key_hash).to_be_bytes()].concat(), key_hash), set)
}

/// Adds a layer of `set` to `txn`.
pub fn write_layer(partition: u16, set: u64, entries: &[u8], txn: &mut Txn) {
    let layer = numbered(&[LAYERS, &partition.to_be_bytes()].concat(), set);
    for (number, piece) in (0..).zip(entries.chunks(PIECE_BYTES)) {
        txn.put(numbered(&layer, number), piece);
    }
}

#[derive(Default)]
pub struct StoredPartition {
    /// Of all its layers, the oldest first.
    pub entries: Vec<u8>,
    pub layers: usize,
    /// Where their pieces are stored.
    pub pieces: Vec<Vec<u8>>,
    pub undelivered: Vec<Undelivered>,
}

/// Reads the partitions in order. Layers may be added to those that it has given.
pub struct LastSetReader {
    layers: ByPartition,
    undelivered: ByPartition,
    next_set: u64,
}

impl LastSetReader {
    pub fn new(state: &Scope, next_set: u64, with_undelivered: bool) -> Self {
        let of = |prefix: &'static [u8], is_wanted: bool| ByPartition {
            prefix,
            pages: is_wanted.then(|| state.pages(KeyRange::prefix(prefix))),
            read: VecDeque::new(),
        };
        Self { layers: of(LAYERS, true), undelivered: of(UNDELIVERED, with_undelivered), next_set }
    }

    /// Adds to `cleanup` that the layers of a set which was never committed are removed.
    pub async fn read(&mut self, partition: u16, cleanup: &mut Txn) -> Result<StoredPartition> {
        let (mut stored, mut last_layer) = (StoredPartition::default(), None);
        while let Some((key, piece)) = self.layers.next_of(partition).await? {
            let set = trailing_number(&key[..key.len() - 8])?;
            if set >= self.next_set {
                cleanup.delete(key);
                continue;
            }
            stored.layers += usize::from(last_layer.replace(set) != Some(set));
            stored.pieces.push(key);
            if stored.entries.is_empty() {
                stored.entries = piece;
            } else {
                stored.entries.extend_from_slice(&piece);
            }
        }
        while let Some((_, change)) = self.undelivered.next_of(partition).await? {
            stored.undelivered.push(unpack(&change)?);
        }
        Ok(stored)
    }
}

/// The entries whose keys are `prefix`, a partition, and more.
struct ByPartition {
    prefix: &'static [u8],
    /// `None` at the end.
    pages: Option<Pages>,
    read: VecDeque<Entry>,
}

impl ByPartition {
    async fn next_of(&mut self, partition: u16) -> Result<Option<Entry>> {
        if let Some(pages) = self.pages.as_mut().filter(|_| self.read.is_empty()) {
            match pages.next().await? {
                Some(page) => self.read = page.into(),
                None => self.pages = None,
            }
        }
        let start = self.prefix.len();
        Ok(self.read.pop_front_if(|(key, _)| key[start..].starts_with(&partition.to_be_bytes())))
    }
}
