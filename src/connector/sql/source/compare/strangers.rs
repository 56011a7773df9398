//! Tells a job's comparisons of the rows that a backfill sends and they do not know, or know as another version.
//!
//! Such a row is entered as unsure. Otherwise a sink would keep it for good if it were deleted, or changed back, before the next
//! comparison. A row that is known as it is stays untouched, so that no comparison delivers it again.

use tidepoll_base::error::Result;
use tidepoll_database::Rows;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Scope, Txn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::progress::{PROGRESS, Progress};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::row_hashes::{Block, Entries, Loose, UNSURE};

pub struct Strangers {
    /// The scope of the job's own source.
    live: Scope,
    /// The comparisons' progress as it is stored, when `known` was read.
    read_at: Option<Vec<u8>>,
    progress: Progress,
    /// Sorted: a hash of each entry of the blocks. Only the server could tell which block holds a key.
    known: Vec<u64>,
}

impl Strangers {
    pub fn new(live: Scope) -> Self {
        Self { live, read_at: None, progress: Progress::default(), known: Vec::new() }
    }

    /// Comes before each pass.
    pub async fn refresh(&mut self) -> Result<()> {
        let stored = self.live.get(PROGRESS).await?;
        if stored == self.read_at || self.live.is_preview() {
            return Ok(());
        }
        (self.read_at, self.progress) = (None, stored.as_deref().map(decode).transpose()?.unwrap_or_default());
        self.known.clear();
        let mut next = Some(0);
        while let Some(number) = next {
            let block = Block::load(&self.live, number).await?;
            self.known.extend(block.entries.iter().map(|(key, hash)| xxh3_64_with_seed(key, hash)));
            next = block.link.map(|link| link.next);
        }
        self.known.sort_unstable();
        self.read_at = stored;
        Ok(())
    }

    /// Comes before `rows` are sent.
    pub async fn announce(&self, layout: &Layout, rows: &Rows) -> Result<()> {
        if layout.key.is_empty() || self.live.is_preview() {
            return Ok(());
        }
        let (entries, mut txn) = (Entries::of(layout, rows, self.progress.seed), Txn::default());
        let places: Vec<Vec<u8>> = entries.iter().map(|(key, _)| Loose::place(key)).collect();
        let stored = self.live.get_many(places).await?;
        for ((key, hash), loose) in entries.iter().zip(stored) {
            let is_known = match loose {
                Some(loose) => [hash, UNSURE].contains(&Loose::read(&loose)?.hash),
                None => self.known.binary_search(&xxh3_64_with_seed(key, hash)).is_ok(),
            };
            if !is_known {
                Loose { key, hash: UNSURE, walk: self.progress.walk }.save(&mut txn);
            }
        }
        self.live.commit(txn, Durability::Logged).await
    }
}
