//! A store in memory, for dry runs and tests. It can lose power: what was not synced is then thrown away.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::error::Result;

use super::SCAN_BYTES;
use crate::codec::{numbered, trailing_number};
use crate::{Durability, Entry, Guard, KeyRange, Scope, Store, Txn};

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub struct MemoryStore(Mutex<Disk>);

#[derive(Default)]
struct Disk {
    visible: Map,
    synced: Map,
    unsynced: Vec<Txn>,
}

impl MemoryStore {
    /// The root of a new, empty store.
    pub fn scope() -> Scope {
        Scope::root(std::sync::Arc::new(Self::default()))
    }

    /// Keeps only the first `kept(n)` of the n commits that were not synced.
    pub fn lose_power(&self, kept: impl FnOnce(usize) -> usize) {
        let mut disk = self.0.lock();
        let kept = kept(disk.unsynced.len());
        disk.unsynced.truncate(kept);
        disk.sync();
        disk.visible = disk.synced.clone();
    }
}

impl Disk {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|txn| apply(&mut self.synced, txn));
    }
}

fn apply(map: &mut Map, txn: Txn) {
    fn add(map: &mut Map, key: Vec<u8>, amount: i64) -> u64 {
        let total = map.get(&key).map_or(0, |bytes| trailing_number(bytes).unwrap_or(0)).saturating_add_signed(amount);
        map.insert(key, total.to_be_bytes().to_vec());
        total
    }
    for range in txn.cleared {
        map.extract_if(range.start..range.end, |_, _| true).for_each(drop);
    }
    for (key, value) in txn.writes {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
    for (key, amount) in txn.counts {
        add(map, key, amount);
    }
    for entry in txn.appends {
        let last = add(map, entry.log.clone(), entry.items as i64);
        map.insert(numbered(&entry.log, last), entry.value);
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let disk = self.0.lock();
        Ok(keys.iter().map(|key| disk.visible.get(key).cloned()).collect())
    }

    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let (disk, mut bytes) = (self.0.lock(), 0);
        let fits = |(key, value): &(&Vec<u8>, &Vec<u8>)| {
            let before = bytes;
            bytes += key.len() + value.len();
            before < SCAN_BYTES
        };
        let entries = disk.visible.range::<Vec<u8>, _>(&range.start..&range.end).take(limit).take_while(fits);
        Ok(entries.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    async fn commit(&self, txn: Txn, guard: Option<&Guard>, durability: Durability) -> Result<()> {
        let mut disk = self.0.lock();
        if guard.is_some_and(|guard| disk.visible.get(&guard.key) != guard.expected.as_ref()) {
            return Err(Guard::refusal());
        }
        apply(&mut disk.visible, txn.clone());
        disk.unsynced.push(txn);
        if durability == Durability::Synced {
            disk.sync();
        }
        Ok(())
    }

    async fn snapshot(&self, pages: tokio::sync::mpsc::Sender<Vec<Entry>>) -> Result<()> {
        let entries = self.0.lock().visible.clone().into_iter().collect();
        let _ = pages.send(entries).await;
        Ok(())
    }
}
