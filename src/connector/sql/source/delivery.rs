//! Makes records of the rows of a page that are to be delivered, and says what their success stands for.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_record::{Batch, TableBuilder};
use tidepoll_store::Txn;
use xxhash_rust::xxh3::xxh3_64;

use super::known_rows::{self, hashes_of};
use super::layout::Layout;
use super::page::Page;
use super::row_hashes::PageHashes;
use super::stored::{OWED, Owed, Seen, WHOLE_SENT};
use crate::connector::source::{Chunk, Naming, Positions, Read, Unreadable};

/// The watermarks that may be shown as the watermark, by their order: it neither falls back for a late row
/// nor leaps to one from the future.
#[derive(Clone, Default)]
pub struct Shown {
    pub above: Option<Vec<u8>>,
    pub through: Option<Vec<u8>>,
}

impl Shown {
    pub fn admits(&self, order: &Vec<u8>) -> bool {
        self.above.as_ref().is_none_or(|above| order > above) && self.through.as_ref().is_none_or(|last| order <= last)
    }
}

/// What has found the rows, which decides how their success is remembered.
pub enum Purpose {
    /// The watermark's scan. `seen` is what `Page::look_up` gave, and `hashes` is there if the job also compares.
    Scan { seen: Vec<Option<Seen>>, shown: Shown, hashes: Option<PageHashes> },
    /// A second look at a block of watched ranges.
    Late { block: u64 },
    /// A comparison's walk.
    Walk(PageHashes),
    /// A part of a table without a key, from its row `first` on. `order` is a hash of all its rows in order.
    Whole { order: u64, first: u64 },
}

/// A page on its way to the sinks.
pub struct Delivery {
    pub page: Page,
    /// Stands for the success of the whole page, in place of an entry for each row.
    pub closing: Option<Txn>,
    pub pass: u64,
    pub purpose: Purpose,
}

/// Tells the sinks of a table's columns, and that what follows is all of it if it has no key.
pub fn no_rows(layout: &Layout) -> Read {
    struct Nowhere;
    impl Positions for Nowhere {
        fn advance(&self, _: &Batch, _: Range<usize>, _: &mut Txn) {}

        fn name(&self, _: &Batch, _: usize) -> Naming {
            Naming::Row { key: 0, version: 0 }
        }
    }
    let batch = Arc::new(TableBuilder::new(Arc::clone(&layout.delivered)).finish());
    Read::Records(Chunk { batch, origin: Arc::clone(&layout.origin), positions: Arc::new(Nowhere) })
}

impl Delivery {
    /// For a scan: leaves out the rows that were delivered. The change is to be stored before the others are sent.
    pub fn unseen(self) -> (Txn, Vec<Read>) {
        let (mut fresh, mut reprinted) = (Vec::with_capacity(self.page.len()), Txn::default());
        for row in 0..self.page.len() {
            match self.entry(row).map(|seen| (seen, self.page.print(row))) {
                Some((seen, print)) if seen.print == print => {}
                // From now on a change in the new column counts too.
                Some((seen, print)) if seen.print.matches(&print) => {
                    reprinted.save(self.page.seen_key(row), &Seen { print, ..seen.clone() });
                }
                _ => fresh.push(row),
            }
        }
        let mut announced = Txn::default();
        if let Purpose::Scan { hashes: Some(hashes), .. } = &self.purpose {
            fresh.iter().for_each(|row| hashes.announce(*row, &mut announced));
        }
        (announced, self.reads(fresh, reprinted))
    }

    /// Delivers the rows `fresh`, which are in order. `after` is committed once they have succeeded.
    pub fn reads(self, fresh: Vec<usize>, mut after: Txn) -> Vec<Read> {
        let (delivery, mut reads) = (Arc::new(self), Vec::new());
        let (page, origin) = (&delivery.page, &delivery.page.layout.origin);
        let fault = |row: &usize| page.bad.binary_search_by_key(row, |(bad, _)| *bad).ok().map(|at| &page.bad[at].1);
        let is_whole = fresh.len() == page.len() && page.bad.is_empty();
        for run in fresh.chunk_by(|a, b| is_whole || (fault(a).is_none() && fault(b).is_none())) {
            reads.push(match fault(&run[0]) {
                None => {
                    let positions = ChunkRows { delivery: Arc::clone(&delivery), rows: run.to_vec(), is_whole };
                    Read::Records(Chunk {
                        batch: Arc::new(page.batch(run)),
                        origin: Arc::clone(origin),
                        positions: Arc::new(positions),
                    })
                }
                Some(fault) => {
                    // Its dead letter may be cut short, so an outbox keeps the row.
                    let (mut progress, item) = (Txn::default(), page.item(run[0]));
                    delivery.remember(run[0], &mut progress);
                    let mut raw = page.batch(run).record(0).to_json();
                    raw.truncate(raw.floor_char_boundary(64 * 1024));
                    let error = Error::bad_record(format!("row {item}: {fault}"));
                    Read::Bad(Unreadable {
                        origin: Arc::clone(origin),
                        line: None,
                        item,
                        raw: Some(raw),
                        error,
                        result: None,
                        progress,
                    })
                }
            });
        }
        if !is_whole || fresh.is_empty() {
            delivery.close(true, &mut after);
            reads.extend((!after.is_empty()).then_some(Read::Progress(after)));
        }
        reads
    }

    fn entry(&self, row: usize) -> Option<&Seen> {
        let Purpose::Scan { seen, .. } = &self.purpose else { return None };
        seen.get(row)?.as_ref()
    }

    fn serial(&self, row: usize) -> u32 {
        self.entry(row).map_or(0, |seen| seen.serial.wrapping_add(1))
    }

    fn version(&self, row: usize) -> u64 {
        let parts = [self.page.content_hash(row), self.serial(row).into(), self.pass];
        xxh3_64(parts.map(u64::to_be_bytes).as_flattened())
    }

    fn remember(&self, row: usize, txn: &mut Txn) {
        match &self.purpose {
            Purpose::Scan { hashes, .. } => {
                let seen = Seen { print: self.page.print(row), serial: self.serial(row), skipped: false };
                txn.save(self.page.seen_key(row), &seen);
                hashes.iter().for_each(|hashes| hashes.confirm(row, txn));
            }
            Purpose::Late { block } => known_rows::append(*block, &hashes_of(&self.page, [row]), txn),
            Purpose::Walk(hashes) => hashes.confirm(row, txn),
            Purpose::Whole { order, first } => txn.save(WHOLE_SENT, &(order, first + row as u64 + 1)),
        }
    }

    fn id(&self, row: usize) -> u128 {
        match self.purpose {
            Purpose::Whole { first, .. } => u128::from(first) + row as u128,
            Purpose::Scan { .. } | Purpose::Late { .. } | Purpose::Walk(_) => self.page.id(row),
        }
    }

    fn owe(&self, row: usize, txn: &mut Txn) {
        let page = &self.page;
        let cells = (0..page.layout.kinds.len()).map(|slot| page.all.record(row).cell(slot));
        let size_bytes = cells.map(|cell| cell.as_text().map_or(0, str::len)).sum();
        let owed = Owed { key: page.key(row).to_vec(), watermark: page.order(row), print: page.print(row), size_bytes };
        txn.save([OWED, &page.id(row).to_be_bytes(), &self.version(row).to_be_bytes()].concat(), &owed);
        if self.entry(row).is_some() {
            txn.delete(page.seen_key(row));
        }
    }

    fn close(&self, has_entries: bool, txn: &mut Txn) {
        let Some(closing) = &self.closing else { return };
        for row in (0..self.page.len()).filter(|_| has_entries) {
            match &self.purpose {
                Purpose::Scan { .. } => txn.delete(self.page.seen_key(row)),
                Purpose::Walk(hashes) => hashes.forget(row, txn),
                Purpose::Late { .. } | Purpose::Whole { .. } => {}
            }
        }
        txn.merge(closing.clone());
    }
}

/// The rows of one chunk.
struct ChunkRows {
    delivery: Arc<Delivery>,
    rows: Vec<usize>,
    /// They are all the rows of their page.
    is_whole: bool,
}

impl Positions for ChunkRows {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        let (delivery, page) = (&self.delivery, &self.delivery.page);
        let rows = &self.rows[records.clone()];
        if self.is_whole && delivery.closing.is_some() && records.end == self.rows.len() {
            let has_seen = matches!(&delivery.purpose, Purpose::Scan { seen, .. } if !seen.is_empty());
            delivery.close(records.start > 0 || has_seen, txn);
            if let Purpose::Scan { hashes: Some(hashes), .. } = &delivery.purpose {
                rows.iter().for_each(|row| hashes.confirm(*row, txn));
            }
        } else if let Purpose::Late { block } = delivery.purpose {
            known_rows::append(block, &hashes_of(page, rows.iter().copied()), txn);
        } else if page.layout.settings.deletes {
            rows.iter().for_each(|row| delivery.owe(*row, txn));
        } else {
            rows.iter().for_each(|row| delivery.remember(*row, txn));
        }
        let Purpose::Scan { shown, .. } = &delivery.purpose else { return };
        let present =
            shown.through.as_ref().map_or(rows.len(), |last| rows.partition_point(|row| page.order(*row) <= *last));
        let last = rows[..present].last().filter(|row| shown.admits(&page.order(**row)));
        if let Some(watermark) = last.and_then(|row| page.watermark(*row)) {
            txn.set_watermark(&watermark.to_string());
        }
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Row { key: self.delivery.id(self.rows[index]), version: self.delivery.version(self.rows[index]) }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.delivery.page.item(self.rows[index]))
    }
}
