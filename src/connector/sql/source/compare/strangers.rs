//! Tells a job's comparisons of the rows that a backfill sends and they do not know, or know as another version.
//!
//! Such a row is entered as unsure. Otherwise a sink would keep it for good if it were deleted, or changed back, before the next
//! comparison. A row that is known as it is stays untouched, so that no comparison delivers it again.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Rows;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Scope, Txn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::hash_file::{HashFile, HashFileBuilder};
use super::progress::{PROGRESS, Progress};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::row_hashes::{Block, Entries, Loose, UNSURE};

pub struct Strangers {
    /// The scope of the job's own source.
    live: Scope,
    /// The comparisons' progress as it is stored, when `known` was read.
    read_at: Option<Vec<u8>>,
    progress: Progress,
    /// A hash of each entry of the blocks. Only the server could tell which block holds a key.
    known: Option<Arc<Mutex<HashFile>>>,
}

impl Strangers {
    pub fn new(live: Scope) -> Self {
        Self { live, read_at: None, progress: Progress::default(), known: None }
    }

    /// Comes before each pass.
    pub async fn refresh(&mut self) -> Result<()> {
        let stored = self.live.get(PROGRESS).await?;
        if stored == self.read_at || self.live.is_preview() {
            return Ok(());
        }
        (self.read_at, self.progress) = (None, stored.as_deref().map(decode).transpose()?.unwrap_or_default());
        self.known = None;
        let (mut known, mut next) = (HashFileBuilder::default(), Some(0));
        while let Some(number) = next {
            let Block { link, entries } = Block::load(&self.live, number).await?;
            next = link.map(|link| link.next);
            let add = move || {
                entries.iter().try_for_each(|(key, hash)| known.add(xxh3_64_with_seed(key, hash)))?;
                Ok(known)
            };
            known = on_file(add).await?;
        }
        self.known = Some(Arc::new(Mutex::new(on_file(move || known.finish()).await?)));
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
        let hashes: Vec<u64> = entries.iter().map(|(key, hash)| xxh3_64_with_seed(key, hash)).collect();
        let known = self.known.clone();
        let look_up = move || {
            let is_known = |hash| known.as_ref().map_or(Ok(false), |known| known.lock().contains(hash));
            hashes.into_iter().map(is_known).collect::<io::Result<Vec<bool>>>()
        };
        let in_blocks = on_file(look_up).await?;
        for (((key, hash), loose), is_in_block) in entries.iter().zip(stored).zip(in_blocks) {
            let is_known = match loose {
                Some(loose) => [hash, UNSURE].contains(&Loose::read(&loose)?.hash),
                None => is_in_block,
            };
            if !is_known {
                Loose { key, hash: UNSURE, walk: self.progress.walk }.save(&mut txn);
            }
        }
        self.live.commit(txn, Durability::Logged).await
    }
}

async fn on_file<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let failure = |cause: io::Error| {
        Error::needs_person(format!(
            "the backfill cannot use a temporary file in {}: {cause}",
            std::env::temp_dir().display()
        ))
        .with_help("make room there, or set TMPDIR to a folder with 16 bytes for each row of the table")
    };
    blocking::run(move || work().map_err(failure)).await
}
