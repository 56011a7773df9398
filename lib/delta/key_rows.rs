//! The newest row of each key in one commit.
//!
//! A table is loaded in the order of its key. Keys that keep rising cannot repeat and are seldom looked up, so they are only
//! listed, which spares a cache miss for each.

use std::sync::OnceLock;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::data::writer::Position;

pub type KeyHash = [u64; 2];
type KeyRow = (KeyHash, Position);

#[derive(Default)]
pub struct KeyRows {
    /// All keys, until one fails to rise.
    rising: Vec<KeyRow>,
    greatest: Vec<u8>,
    /// All keys, from then on or once one is looked up.
    table: OnceLock<HashTable<KeyRow>>,
}

impl KeyRows {
    /// Gives the row that the key had. Keys have the same `bytes` just if they have the same `hash`.
    #[inline]
    pub fn insert(&mut self, bytes: &[u8], hash: KeyHash, row: Position) -> Option<Position> {
        if self.table.get().is_none() && bytes > self.greatest.as_slice() {
            bytes.clone_into(&mut self.greatest);
            self.rising.push((hash, row));
            return None;
        } else if self.table.get().is_none() {
            self.table = table_of(&std::mem::take(&mut self.rising)).into();
        }
        match self.table.get_mut()?.entry(hash[0], |(own, _)| *own == hash, place) {
            Entry::Occupied(mut known) => Some(std::mem::replace(&mut known.get_mut().1, row)),
            Entry::Vacant(free) => {
                free.insert((hash, row));
                None
            }
        }
    }

    pub fn has(&self, hash: KeyHash) -> bool {
        self.table.get_or_init(|| table_of(&self.rising)).find(hash[0], |(own, _)| *own == hash).is_some()
    }

    pub fn count(&self) -> usize {
        self.table.get().map_or(self.rising.len(), HashTable::len)
    }

    pub fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        let listed = if self.table.get().is_none() { &self.rising[..] } else { &[] };
        listed.iter().chain(self.table.get().into_iter().flatten()).map(|(hash, _)| *hash)
    }
}

fn place((hash, _): &KeyRow) -> u64 {
    hash[0]
}

fn table_of(rows: &[KeyRow]) -> HashTable<KeyRow> {
    let mut table = HashTable::with_capacity(rows.len());
    for row in rows {
        table.insert_unique(place(row), *row, place);
    }
    table
}
