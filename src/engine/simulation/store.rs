//! A store that takes time and, in a cluster, may fail before a commit, after it, or while it is still on its way.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Entry, Guard, KeyRange, Store, Txn};
use tokio::sync::mpsc;

use super::world::{Link, Sabotage};

pub struct FakeStore {
    pub link: Link,
    pub disk: Arc<MemoryStore>,
}

impl FakeStore {
    fn is_unlucky(&self) -> bool {
        let world = &self.link.world;
        world.scenario.is_clustered && world.is_unlucky() && world.below(4) == 0
    }

    async fn reach(&self) -> Result<()> {
        if self.link.world.scenario.is_clustered {
            self.link.delay().await;
        }
        if self.is_unlucky() { Err(Error::outage("the state does not answer")) } else { Ok(()) }
    }
}

#[async_trait]
impl Store for FakeStore {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.reach().await?;
        self.disk.get(keys).await
    }

    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        self.reach().await?;
        self.disk.scan(range, limit.min(7)).await
    }

    async fn commit(&self, txn: Txn, guard: Option<&Guard>, durability: Durability) -> Result<()> {
        let world = &self.link.world;
        self.reach().await?;
        if durability == Durability::Synced {
            self.link.delay().await;
        }
        let guard = guard.filter(|_| world.scenario.sabotage != Some(Sabotage::NoFence));
        let durability =
            if world.scenario.sabotage == Some(Sabotage::NoSync) { Durability::Logged } else { durability };
        if self.is_unlucky() {
            let (disk, world, guard) = (Arc::clone(&self.disk), Arc::clone(world), guard.cloned());
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(world.below(60))).await;
                if disk.commit(txn, guard.as_ref(), durability).await.is_ok() {
                    world.mark("a commit landed late");
                }
            });
            return Err(Error::outage("the state did not answer in time"));
        }
        self.disk.commit(txn, guard, durability).await.inspect_err(|_| world.mark("the fence refused a commit"))?;
        self.reach().await
    }

    async fn snapshot(&self, pages: mpsc::Sender<Vec<Entry>>) -> Result<()> {
        self.disk.snapshot(pages).await
    }
}
