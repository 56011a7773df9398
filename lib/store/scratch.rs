//! A store in memory, for a state that is thrown away. Its futures never wait. It keeps no counters or logs.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};

use super::{Durability, Entry, Guard, SCAN_BYTES, Store};
use crate::range::KeyRange;
use crate::txn::Txn;

/// What an entry costs in memory beyond its bytes.
const ENTRY_BYTES: usize = 96;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct ScratchStore {
    /// With the memory that it takes.
    map: Mutex<(Map, usize)>,
    max_bytes: usize,
    refusal: Error,
}

impl ScratchStore {
    /// A commit that leaves it larger than `max_bytes` fails with `refusal`.
    pub fn new(max_bytes: usize, refusal: Error) -> Self {
        Self { map: Mutex::default(), max_bytes, refusal }
    }
}

fn size_bytes((key, value): (&Vec<u8>, &Vec<u8>)) -> usize {
    ENTRY_BYTES + key.len() + value.len()
}

#[async_trait]
impl Store for ScratchStore {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let map = self.map.lock();
        Ok(keys.iter().map(|key| map.0.get(key).cloned()).collect())
    }

    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        let (map, mut bytes) = (self.map.lock(), 0);
        let entries = map.0.range::<Vec<u8>, _>(&range.start..).take_while(|&(key, value)| {
            let before = bytes;
            bytes += size_bytes((key, value));
            *key < range.end && before < SCAN_BYTES
        });
        Ok(entries.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    async fn commit(&self, txn: Txn, _: Option<&Guard>, _: Durability) -> Result<()> {
        let (map, bytes) = &mut *self.map.lock();
        for range in txn.cleared {
            map.extract_if(range.start..range.end, |_, _| true)
                .for_each(|(key, value)| *bytes -= size_bytes((&key, &value)));
        }
        for (key, value) in txn.writes {
            *bytes -= map.remove(&key).map_or(0, |old| size_bytes((&key, &old)));
            if let Some(value) = value {
                *bytes += size_bytes((&key, &value));
                map.insert(key, value);
            }
        }
        if *bytes > self.max_bytes { Err(self.refusal.clone()) } else { Ok(()) }
    }

    async fn snapshot(&self, pages: tokio::sync::mpsc::Sender<Vec<Entry>>) -> Result<()> {
        let entries = self.map.lock().0.clone().into_iter().collect();
        let _ = pages.send(entries).await;
        Ok(())
    }
}
