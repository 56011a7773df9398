//! Passes over unsettled rows that are as the last scan found them, without decoding them or asking the seen map.
//!
//! The rows themselves say where a run of them ends, so one that is added or gone changes only its own run. The stored
//! digests are of runs that the seen map has whole. They are dropped before any row is sent, and stored again once the
//! scan has succeeded.

use tidepoll_base::error::Result;
use tidepoll_database::Rows;
use tidepoll_store::{Scope, Txn};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::layout::Layout;
use super::row_hashes::hash_row;
use super::stored::UNCHANGED;

/// On average.
const RUN_ROWS: u64 = 256;
/// Fewer rows are looked up quickly enough.
const LEAST_ROWS: usize = 2_000;
/// 4 MiB, for about 60 million rows. Later ones are looked up.
const MOST_RUNS: usize = 1 << 18;

#[derive(Default)]
pub struct UnchangedRows {
    /// Sorted.
    stored: Vec<u128>,
    is_stored: bool,
    /// Of this scan.
    found: Vec<u128>,
    rows: usize,
    rows_looked_up: usize,
}

impl UnchangedRows {
    pub async fn load(state: &Scope) -> Result<Self> {
        let bytes = state.get(UNCHANGED).await?.unwrap_or_default();
        let stored = bytes.as_chunks().0.iter().map(|digest| u128::from_be_bytes(*digest)).collect();
        Ok(Self { stored, is_stored: !bytes.is_empty(), ..Self::default() })
    }

    /// Those of a page's rows that may have to be delivered.
    pub fn leave_out(&mut self, layout: &Layout, rows: Rows) -> Rows {
        let terms = layout.order.iter().chain(&layout.key);
        let seed = terms.fold(layout.columns_hash(), |hash, term| xxh3_64_with_seed(term.name.as_bytes(), hash));
        let (mut hashes, mut first, mut others) = (Vec::new(), 0, Vec::new());
        for row in 0..rows.len() {
            let hash = hash_row(&rows, row, rows.width(), seed);
            hashes.extend_from_slice(&hash.to_be_bytes());
            // Rows without a key are numbered within their page, which must then stay whole.
            if row + 1 == rows.len() || (hash.is_multiple_of(RUN_ROWS) && !layout.key.is_empty()) {
                let digest = xxh3_128_with_seed(&hashes, seed);
                self.found.extend((self.found.len() < MOST_RUNS).then_some(digest));
                if self.stored.binary_search(&digest).is_err() {
                    others.extend(first..=row);
                }
                first = row + 1;
                hashes.clear();
            }
        }
        self.rows += rows.len();
        self.rows_looked_up += others.len();
        if others.len() == rows.len() { rows } else { rows.select(&others) }
    }

    /// `txn` is stored before a row is sent.
    pub fn drop_stored(&mut self, txn: &mut Txn) {
        if std::mem::take(&mut self.is_stored) {
            txn.delete(UNCHANGED);
        }
    }

    /// `txn` is stored once the whole scan has succeeded.
    pub fn save(mut self, txn: &mut Txn) {
        if self.rows < LEAST_ROWS {
            self.drop_stored(txn);
        } else if !self.is_stored || self.rows_looked_up > self.rows / 4 {
            self.found.sort_unstable();
            txn.put(UNCHANGED, self.found.iter().flat_map(|digest| digest.to_be_bytes()).collect::<Vec<_>>());
        }
    }
}
