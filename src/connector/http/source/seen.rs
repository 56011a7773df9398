//! What an API has given before. A record is remembered as soon as it succeeds, and for as long as the API
//! keeps returning it, so that a poll can be cut short anywhere and replies can come in any order.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connector::source::{Naming, Positions};

const PREFIX: &[u8] = b"seen/";
/// A record that the API has not returned for this long is forgotten.
const KEPT_DAYS: u32 = 7;
/// How many records of this poll, at least, are also held in memory.
const RECENT_RECORDS: usize = 25_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Seen {
    pub content: u64,
    /// How often it has changed, so that a change back is not taken for a retry.
    pub revision: u32,
    /// The day, from 1970, on which the API last returned it.
    pub day: u32,
}

impl Seen {
    pub fn store(&self, identity: u128, txn: &mut Txn) {
        txn.save(key(identity), self);
    }
}

fn key(identity: u128) -> Vec<u8> {
    [PREFIX, &identity.to_be_bytes()].concat()
}

pub fn everything() -> KeyRange {
    KeyRange::prefix(PREFIX)
}

pub async fn load(state: &Scope, identities: impl Iterator<Item = u128>) -> Result<Vec<Option<Seen>>> {
    let keys: Vec<Vec<u8>> = identities.map(key).collect();
    state.get_many(keys).await?.iter().map(|value| value.as_deref().map(decode).transpose()).collect()
}

/// Call it only when a complete poll of the day `today` has been committed.
pub async fn prune(state: &Scope, today: u32) -> Result<()> {
    let mut pages = state.pages(everything());
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (key, value) in page {
            if decode::<Seen>(&value)?.day + KEPT_DAYS < today {
                txn.delete(key);
            }
        }
        state.commit(txn, Durability::Logged).await?;
    }
    Ok(())
}

/// A map that holds only its latest entries.
pub struct Recent<T> {
    newer: HashMap<u128, T>,
    older: HashMap<u128, T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<T: Copy> Recent<T> {
    pub fn get(&self, key: u128) -> Option<T> {
        self.newer.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    pub fn insert(&mut self, key: u128, value: T) {
        if self.newer.len() >= RECENT_RECORDS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }
}

pub struct Sightings {
    /// The identity of each record of a chunk, and what to remember of it.
    pub news: Vec<(u128, Seen)>,
    /// False if a poll succeeds only as a whole, so that the next has nothing to leave out.
    pub are_stored: bool,
}

impl Positions for Sightings {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        if self.are_stored {
            self.news[records].iter().for_each(|(identity, seen)| seen.store(*identity, txn));
        }
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        let (key, seen) = self.news[index];
        Naming::Row { key, version: xxh3_64_with_seed(&seen.content.to_be_bytes(), seen.revision.into()) }
    }
}
