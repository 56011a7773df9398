//! The rows that were there at a start or reset to `now`, where too many tie to give each an entry in the seen map.
//!
//! Each is eight bytes: a hash of its watermark, key and values. A row that is added to the tie, or changes, has another.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::numbered;
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::page::Page;
use super::stored::{Print, SKIPPED, SKIPPED_ROWS, Seen};

const MOST_ROWS: usize = 10_000_000;
const BLOCK_ROWS: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct SkippedRows {
    /// The hashes of the columns' names. One that is added later is no change.
    columns: Vec<[u8; 4]>,
    /// The order of the highest watermark.
    highest: Vec<u8>,
    #[serde(skip)]
    hashes: Vec<u64>,
}

impl SkippedRows {
    /// Rows come in order.
    pub fn add(&mut self, page: &Page) -> Result<()> {
        let Some(last) = page.len().checked_sub(1) else { return Ok(()) };
        if self.hashes.len() + page.len() > MOST_ROWS {
            return Err(Error::needs_person("more than 10 million rows share the newest watermark")
                .with_help("start after that value instead of \"now\", or choose a finer watermark"));
        }
        self.columns = page.print(0).columns.iter().filter_map(|column| column.first_chunk().copied()).collect();
        self.highest = page.order(last);
        for row in 0..page.len() {
            self.hashes.push(self.hash(page, row, &page.print(row)));
        }
        Ok(())
    }

    fn hash(&self, page: &Page, row: usize, print: &Print) -> u64 {
        let known = print.columns.iter().filter(|column| self.columns.iter().any(|name| column.starts_with(name)));
        known.fold(xxh3_64(&page.seen_key(row)), |hash, column| xxh3_64_with_seed(column, hash))
    }

    pub fn save(mut self, txn: &mut Txn) {
        if self.hashes.is_empty() {
            return;
        }
        self.hashes.sort_unstable();
        txn.save(SKIPPED, &self);
        for (number, block) in (0..).zip(self.hashes.chunks(BLOCK_ROWS)) {
            txn.put(
                numbered(SKIPPED_ROWS, number),
                block.iter().flat_map(|hash| hash.to_be_bytes()).collect::<Vec<_>>(),
            );
        }
    }

    /// `settled` is the order of the edge's watermark, if orders compare. Once it has passed them, `txn` forgets them.
    pub async fn load(state: &Scope, settled: Option<&[u8]>, txn: &mut Txn) -> Result<Option<Self>> {
        let Some(mut this) = state.load::<Self>(SKIPPED).await? else { return Ok(None) };
        if settled.is_some_and(|settled| *settled > *this.highest) {
            txn.clear(KeyRange::prefix(SKIPPED));
            return Ok(None);
        }
        let mut pages = state.pages(KeyRange::prefix(SKIPPED_ROWS));
        while let Some(blocks) = pages.next().await? {
            let hashes = blocks.iter().flat_map(|(_, block)| block.as_chunks().0);
            this.hashes.extend(hashes.map(|hash| u64::from_be_bytes(*hash)));
        }
        Ok(Some(this))
    }

    /// Gives each skipped row that has no entry in `seen` the one that it would have had.
    pub fn fill_in(&self, page: &Page, seen: &mut Vec<Option<Seen>>) {
        seen.resize(page.len(), None);
        for (row, entry) in seen.iter_mut().enumerate().filter(|(_, entry)| entry.is_none()) {
            let print = page.print(row);
            if self.hashes.binary_search(&self.hash(page, row, &print)).is_ok() {
                *entry = Some(Seen { print, serial: 0, skipped: true });
            }
        }
    }
}
