//! Numbers the results of a set, the same way each time that it is read.
//!
//! Marks and idempotency keys go by ordinal. A fix may add or remove a group, which must not shift those after it. So the
//! keys are stored in the order of their ordinals before a sink sees them, and a key that is new gets the next ordinal.

use tidepoll_base::error::Result;
use tidepoll_store::codec::numbered;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

/// They stand among the source's marks, so that a reset removes them.
pub fn of_stage(stage: &str) -> Vec<u8> {
    keys::section(&[keys::SOURCE_MARKS, b"n"].concat(), stage)
}

/// Followed by the first ordinal of an entry, whose value is the keys from there on.
pub fn of_set(stage: &str, stream: u128) -> Vec<u8> {
    [&of_stage(stage), &stream.to_be_bytes()[..]].concat()
}

pub struct Ordinals {
    prefix: Vec<u8>,
    /// The keys of earlier tries with their ordinals, sorted. That is 16 bytes for each result that those came to.
    earlier: Vec<(u64, u64)>,
    next: u64,
}

impl Ordinals {
    /// For a set that has not been tried. `prefix` is from `of_set`.
    pub fn new(prefix: Vec<u8>) -> Self {
        Self { prefix, earlier: Vec::new(), next: 0 }
    }

    /// `job` is the job's scope.
    pub async fn load(prefix: Vec<u8>, job: &Scope) -> Result<Self> {
        let (mut pages, mut earlier) = (job.pages(KeyRange::prefix(prefix.as_slice())), Vec::new());
        while let Some(page) = pages.next().await? {
            let keys = page.iter().flat_map(|(_, keys)| keys.as_chunks().0).map(|key| u64::from_be_bytes(*key));
            earlier.extend(keys.zip(earlier.len() as u64..));
        }
        earlier.sort_unstable();
        Ok(Self { prefix, next: earlier.len() as u64, earlier })
    }

    /// Gives the ordinal of each of `keys`, and stores those that are new.
    pub async fn assign(&mut self, keys: &[u64], job: &Scope) -> Result<Vec<u64>> {
        let (first, mut new_keys, mut ordinals) = (self.next, Vec::new(), Vec::with_capacity(keys.len()));
        for key in keys {
            if let Ok(at) = self.earlier.binary_search_by_key(key, |(known, _)| *known) {
                ordinals.push(self.earlier[at].1);
            } else {
                ordinals.push(self.next);
                self.next += 1;
                new_keys.extend(key.to_be_bytes());
            }
        }
        let mut txn = Txn::default();
        if !new_keys.is_empty() {
            txn.put(numbered(&self.prefix, first), new_keys);
        }
        job.commit(txn, Durability::Logged).await.map(|()| ordinals)
    }
}
