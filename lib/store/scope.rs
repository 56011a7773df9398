//! One owner's part of the state: its keys are relative, and its commits are under its job's fence.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::de::DeserializeOwned;
use tidepoll_base::error::{Class, Result};

use super::codec::{decode, trailing_number};
use super::{Durability, Entry, Guard, KeyRange, Store, Txn, keys};

#[derive(Clone)]
pub struct Scope {
    store: Arc<dyn Store>,
    prefix: Arc<[u8]>,
    access: Access,
}

#[derive(Clone)]
enum Access {
    Free,
    Fenced(Arc<Fenced>),
    Preview,
}

struct Fenced {
    guard: Guard,
    /// A commit has met an outage, and may yet land on top of later ones.
    is_in_doubt: AtomicBool,
}

impl Scope {
    /// The whole store, under no fence.
    pub fn root(store: Arc<dyn Store>) -> Self {
        Self { store, prefix: Arc::default(), access: Access::Free }
    }

    #[must_use]
    pub fn nested(&self, prefix: &[u8]) -> Self {
        Self { prefix: self.key(prefix).into(), ..self.clone() }
    }

    /// The whole store, under the same fence: for what jobs share, such as queues.
    #[must_use]
    pub fn shared(&self) -> Self {
        Self { prefix: Arc::default(), ..self.clone() }
    }

    /// Commits go through only while `key`, in this scope, holds `expected`, and none has an unknown outcome.
    #[must_use]
    pub fn guarded(&self, key: &[u8], expected: Option<Vec<u8>>) -> Self {
        let fenced = Fenced { guard: Guard { key: self.key(key), expected }, is_in_doubt: AtomicBool::new(false) };
        Self { access: Access::Fenced(Arc::new(fenced)), ..self.clone() }
    }

    /// A view whose commits are thrown away.
    #[must_use]
    pub fn preview(&self) -> Self {
        Self { access: Access::Preview, ..self.clone() }
    }

    /// If so, a source must change nothing outside the state either.
    pub fn is_preview(&self) -> bool {
        matches!(self.access, Access::Preview)
    }

    /// If so, it refuses all commits, as if its fence had moved.
    pub fn is_in_doubt(&self) -> bool {
        matches!(&self.access, Access::Fenced(fenced) if fenced.is_in_doubt.load(Relaxed))
    }

    pub async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.store.get(&[self.key(key)]).await?.pop().flatten())
    }

    pub async fn get_many(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<Option<Vec<u8>>>> {
        let keys: Vec<Vec<u8>> = keys.into_iter().map(|key| self.key(key.as_ref())).collect();
        self.store.get(&keys).await
    }

    /// Reads what `Txn::save` stored.
    pub async fn load<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key).await?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Reads what `Txn::add` counted.
    pub async fn count(&self, key: &[u8]) -> Result<u64> {
        self.get(key).await?.map_or(Ok(0), |bytes| trailing_number(&bytes))
    }

    /// As `Store::scan`. To go through a whole range, use `pages`.
    pub async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        let mut entries = self.store.scan(&range.under(&self.prefix), limit).await?;
        for (key, _) in &mut entries {
            key.drain(..self.prefix.len());
        }
        Ok(entries)
    }

    pub fn pages(&self, range: KeyRange) -> Pages {
        Pages { scope: self.clone(), rest: range }
    }

    /// Every entry of a range that is known to be small.
    pub async fn all(&self, range: KeyRange) -> Result<Vec<Entry>> {
        let (mut pages, mut entries) = (self.pages(range), Vec::new());
        while let Some(page) = pages.next().await? {
            entries.extend(page);
        }
        Ok(entries)
    }

    pub async fn commit(&self, txn: Txn, durability: Durability) -> Result<()> {
        let fenced = match &self.access {
            Access::Preview => return Ok(()),
            _ if txn.is_empty() && durability == Durability::Logged => return Ok(()),
            Access::Free => None,
            Access::Fenced(_) if self.is_in_doubt() => return Err(Guard::refusal()),
            Access::Fenced(fenced) => Some(&**fenced),
        };
        let mut whole = Txn::default();
        whole.merge_under(&self.prefix, txn);
        let logs: Vec<Vec<u8>> = whole.appends.iter().map(|entry| entry.log.clone()).collect();
        if let Err(error) = self.store.commit(whole, fenced.map(|fenced| &fenced.guard), durability).await {
            fenced.inspect(|fenced| _ = fenced.is_in_doubt.fetch_or(error.class() == Class::Outage, Relaxed));
            return Err(error);
        }
        logs.iter().for_each(|log| super::listeners::announce(log));
        Ok(())
    }

    /// In a source's scope: what `Txn::set_watermark` stored.
    pub async fn watermark(&self) -> Result<Option<String>> {
        Ok(self.get(keys::WATERMARK).await?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// In a source's scope: sets or clears the line that `status` shows for `topic`. Writes only if
    /// the text has changed, and says whether it did, so that the caller can log it once.
    pub async fn set_notice(&self, topic: &str, text: Option<&str>) -> Result<bool> {
        self.set_text([keys::NOTICES, topic.as_bytes()].concat(), text).await
    }

    /// As `set_notice`, under any key.
    pub async fn set_text(&self, key: Vec<u8>, text: Option<&str>) -> Result<bool> {
        if self.get(&key).await?.as_deref() == text.map(str::as_bytes) {
            return Ok(false);
        }
        let mut txn = Txn::default();
        match text {
            Some(text) => txn.put(key, text),
            None => txn.delete(key),
        }
        self.commit(txn, Durability::Logged).await?;
        Ok(true)
    }

    pub async fn notices(&self) -> Result<Vec<String>> {
        let entries = self.all(KeyRange::prefix(keys::NOTICES)).await?;
        Ok(entries.iter().map(|(_, text)| String::from_utf8_lossy(text).into_owned()).collect())
    }

    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.prefix, key].concat()
    }
}

/// Walks a range in key order, in bounded memory. It is no snapshot: each page is read anew.
pub struct Pages {
    scope: Scope,
    rest: KeyRange,
}

impl Pages {
    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>> {
        let page = self.scope.scan(&self.rest, 4096).await?;
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.rest = self.rest.clone().after(last);
        Ok(Some(page))
    }
}
