//! The hashes by which a row that was delivered, or skipped, is told from one that has come late.
//!
//! A hash covers a row's watermark and key, and belongs to a block of watched ranges. Entries are only added, in the
//! commit that stands for their rows' success. Without a key the hash covers the content, which an update changes. So
//! such a row also adds a hash of its watermark alone, and only a tie that has grown is searched for new content.

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_store::codec::numbered;
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_64;

use super::page::Page;

/// Followed by a block's number and a hash of the entry: hashes of eight bytes, one after another.
const ROWS: &[u8] = b"watched/rows/";
/// The block of the rows whose watermark is NULL.
pub const NULLS: u64 = 0;
const ENTRY_HASHES: usize = 1 << 16;

/// Takes a key of the seen map. The last bit tells it from the hash of a tie.
pub fn row_hash(seen_key: &[u8]) -> u64 {
    xxh3_64(seen_key) | 1
}

/// `None` for a row that has a key, or no watermark.
pub fn tie_hash(page: &Page, row: usize) -> Option<u64> {
    (page.layout.key.is_empty() && page.layout.watermark.is_some()).then(|| xxh3_64(&page.order(row)) & !1)
}

pub fn is_tie(hash: u64) -> bool {
    hash & 1 == 0
}

/// All that is kept of these rows.
pub fn hashes_of(page: &Page, rows: impl IntoIterator<Item = usize>) -> Vec<u64> {
    rows.into_iter().flat_map(|row| [Some(row_hash(&page.seen_key(row))), tie_hash(page, row)]).flatten().collect()
}

pub fn entries_of(block: u64) -> KeyRange {
    KeyRange::prefix(numbered(ROWS, block))
}

pub fn append(block: u64, hashes: &[u64], txn: &mut Txn) {
    for (place, hashes) in (0..).zip(hashes.chunks(ENTRY_HASHES)) {
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_be_bytes()).collect();
        txn.put(numbered(&numbered(ROWS, block), xxh3_64(&bytes).wrapping_add(place)), bytes);
    }
}

/// Those of one block.
pub struct KnownRows {
    block: u64,
    /// Sorted. That of a tie is there once for each of its rows.
    hashes: Vec<u64>,
    /// At the first place of each hash: how often it has been met.
    met: Vec<u32>,
    entries: usize,
}

impl KnownRows {
    pub async fn load(state: &Scope, block: u64) -> Result<Self> {
        let (mut hashes, mut entries, mut pages) = (Vec::new(), 0, state.pages(entries_of(block)));
        while let Some(page) = pages.next().await? {
            entries += page.len();
            hashes.extend(page.iter().flat_map(|(_, bytes)| bytes.as_chunks().0).map(|hash| u64::from_be_bytes(*hash)));
        }
        let is_large = hashes.len() > ENTRY_HASHES;
        let sort = move || {
            hashes.sort_unstable();
            hashes.dedup_by(|a, b| a == b && !is_tie(*a));
            Ok(hashes)
        };
        let hashes = if is_large { blocking::run(sort).await? } else { sort()? };
        Ok(Self { block, met: vec![0; hashes.len()], hashes, entries })
    }

    pub fn count(&self) -> usize {
        self.hashes.len()
    }

    pub fn count_unmet(&self) -> usize {
        self.met.iter().filter(|met| **met == 0).count()
    }

    /// Notes a row that is there now, and says whether it is known. A tie is not once it has more rows than it had.
    pub fn meet(&mut self, hash: u64) -> bool {
        let first = self.hashes.partition_point(|known| *known < hash);
        if self.hashes.get(first) != Some(&hash) {
            return false;
        }
        let earlier = self.met[first];
        self.met[first] = earlier.saturating_add(1);
        !is_tie(hash) || self.hashes.get(first + earlier as usize) == Some(&hash)
    }

    /// Before the rows are read again.
    pub fn forget_met(&mut self) {
        self.met.fill(0);
    }

    /// Once all rows have been met: drops the rows that ties have lost, so that they hide no later one, and with
    /// `drops_rows` every row that was not met. Joins the entries if they are many.
    pub fn tidy(&self, drops_rows: bool) -> Txn {
        let (mut kept, mut first) = (Vec::new(), 0);
        for same in self.hashes.chunk_by(|a, b| a == b) {
            let count = if drops_rows || is_tie(same[0]) { same.len().min(self.met[first] as usize) } else { 1 };
            kept.extend_from_slice(&same[..count]);
            first += same.len();
        }
        let mut txn = Txn::default();
        if kept.len() < self.hashes.len() || self.entries > 8 + kept.len() / 4096 {
            txn.clear(entries_of(self.block));
            append(self.block, &kept, &mut txn);
        }
        txn
    }
}
