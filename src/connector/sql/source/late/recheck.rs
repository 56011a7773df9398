//! Asks for watched ranges again, and delivers the rows that have come into them.
//!
//! A block's keys are read first, and whole rows only if one is unknown. A row's hash is added with its success.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_database::{Database, Value};
use tidepoll_store::{Durability, Scope, Txn};
use tokio::sync::Mutex;

use super::nulls::NullRows;
use super::pace::Pace;
use super::record::Passed;
use super::reused;
use super::statements::{any_of, before, is_nameable, keys_only, reaching, read_keys};
use super::watch::{BLOCK_WEIGHT, Block, Watch};
use crate::connector::source::Read;
use crate::connector::sql::source::delivery::{Delivery, Purpose};
use crate::connector::sql::source::fetch::{Fetched, Stretch};
use crate::connector::sql::source::known_rows::{KnownRows, NULLS, row_hash, tie_hash};
use crate::connector::sql::source::layout::{Layout, Term};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::pager::Pager;
use crate::connector::sql::source::stored::Edge;

/// Is there from before a late row is sent until all have succeeded. The next poll then asks for every block: a poll
/// that succeeds without the row would make the engine forget which sinks already have it.
const UNFINISHED: &[u8] = b"watched/unfinished";
/// Up to this many late rows are asked for by their keys.
const MOST_NAMED_ROWS: usize = 200;
/// A block with more late rows is cut into new ones. Below a number that is far ahead, all rows are late.
const MOST_LATE_ROWS: usize = 2 * BLOCK_WEIGHT;
/// The hashes of rows that are no longer NULL are dropped once they outnumber both this and the others.
const STALE_NULLS: usize = 100_000;

pub struct Recheck {
    database: Arc<Mutex<Database>>,
    layout: Arc<Layout>,
    state: Scope,
    watch: Watch,
    pass: u64,
    /// A condition that late rows must meet in this poll.
    limit: String,
    due: VecDeque<u64>,
    reading: Option<RangeReading>,
    ready: VecDeque<Read>,
    is_unfinished: bool,
}

/// The whole rows of a block that has late ones.
struct RangeReading {
    number: u64,
    layout: Arc<Layout>,
    known: KnownRows,
    pager: Pager,
    recut: Option<Recut>,
}

/// The blocks that take the place of one.
struct Recut {
    /// What is yet to be read of it.
    rest: Block,
    txn: Txn,
}

/// The rows that a block's keys have shown to be late.
#[derive(Default)]
struct Found {
    count: usize,
    /// The first few: their keys, or else their watermarks.
    names: Vec<Vec<Value>>,
}

impl Recheck {
    pub fn new(database: &Arc<Mutex<Database>>, layout: &Arc<Layout>, state: &Scope, watch: Watch, pass: u64) -> Self {
        Self {
            database: Arc::clone(database),
            layout: Arc::clone(layout),
            state: state.clone(),
            watch,
            pass,
            limit: String::new(),
            due: VecDeque::new(),
            reading: None,
            ready: VecDeque::new(),
            is_unfinished: false,
        }
    }

    /// Chooses the blocks of this poll: those that `pace` says, or with `asks_all` every one. If the watch `is_new`, its
    /// ranges have just been read.
    pub async fn choose(&mut self, pace: &mut Pace, asks_all: bool, is_new: bool, limit: String) -> Result<()> {
        self.is_unfinished = self.state.get(UNFINISHED).await?.is_some();
        if asks_all || self.is_unfinished {
            *pace = Pace::default();
        }
        (self.due, self.limit) = (pace.due(if is_new { &[] } else { &self.watch.blocks }).into(), limit);
        if self.layout.dialect.untyped.is_some() {
            let mut database = self.database.lock().await;
            self.ready.extend(reused::reads(&mut database, &self.layout, &self.state, self.pass).await?);
        }
        Ok(())
    }

    /// `None` at the end.
    pub async fn next(&mut self, pace: &mut Pace) -> Result<Option<Read>> {
        loop {
            if let Some(read) = self.ready.pop_front() {
                return Ok(Some(read));
            } else if let Some(mut reading) = self.reading.take() {
                match reading.pager.next().await? {
                    Some(fetched) => {
                        self.take(&mut reading, fetched).await?;
                        self.reading = Some(reading);
                    }
                    None => self.finish(reading),
                }
            } else if let Some(number) = self.due.pop_front() {
                let began = Instant::now();
                if number == NULLS {
                    self.ask_nulls().await?
                } else {
                    self.ask(number).await?
                }
                pace.asked(number, began);
            } else if std::mem::take(&mut self.is_unfinished) {
                let mut txn = Txn::default();
                txn.delete(UNFINISHED);
                self.watch.save(&mut txn);
                self.progress(txn);
            } else {
                return Ok(None);
            }
        }
    }

    /// As it will be once all that was read has succeeded.
    pub fn into_watch(self) -> Watch {
        self.watch
    }

    fn progress(&mut self, txn: Txn) {
        self.ready.extend((!txn.is_empty()).then_some(Read::Progress(txn)));
    }

    async fn ask(&mut self, number: u64) -> Result<()> {
        // The new blocks of another may have pushed it out.
        let Some(listed) = self.watch.listed(number) else { return Ok(()) };
        let (block, mut known) = (Block::load(&self.state, number).await?, KnownRows::load(&self.state, number).await?);
        if block.ranges.is_empty() {
            return Ok(());
        }
        let layout = reaching(&mut *self.database.lock().await, &self.layout, block.bound.as_ref()).await?;
        let limited = |condition: String| match self.limit.is_empty() {
            true => condition,
            false => format!("{condition} AND {}", self.limit),
        };
        let within = |(from, to): &(Edge, Edge)| format!("{} AND {}", layout.past(from), before(&layout, to));
        let condition = limited(any_of(block.ranges.iter().map(within)));
        let stretch = |(from, to): &(Edge, Edge)| Stretch {
            from: from.clone(),
            until: limited(before(&layout, to)),
            settles: false,
        };
        let mut stretches: Vec<Stretch> = block.ranges.iter().map(stretch).collect();
        let expected_rows = known.count();
        let found = self.find(&layout, &condition, expected_rows, &mut known).await?;
        self.progress(known.tidy(false));
        if found.count == 0 {
            return Ok(());
        }
        let mut recut = None;
        if known.count() + found.count > listed.weight + MOST_LATE_ROWS {
            self.watch.close_block();
            recut = Some(Recut { rest: block, txn: Txn::default() });
        } else if let Some(named) = found.stretch(&layout, &condition) {
            stretches = vec![named];
        }
        self.read(number, layout, known, stretches, recut);
        Ok(())
    }

    async fn ask_nulls(&mut self) -> Result<()> {
        let Some(nulls) = NullRows::of(&self.layout) else { return Ok(()) };
        let (count, has_key) = (nulls.count(&mut *self.database.lock().await).await?, !self.layout.key.is_empty());
        if count == 0 && has_key {
            return Ok(());
        }
        let mut known = KnownRows::load(&self.state, NULLS).await?;
        if has_key {
            let found = self.find(&nulls.layout, &nulls.condition, count, &mut known).await?;
            self.progress(known.tidy(known.count_unmet() > STALE_NULLS.max(count)));
            if found.count > 0 {
                let stretch = found.stretch(&nulls.layout, &nulls.condition).unwrap_or_else(|| nulls.stretch());
                self.read(NULLS, nulls.layout, known, vec![stretch], None);
            }
        } else if count > 0 {
            let page = nulls.read_whole(&mut *self.database.lock().await).await?;
            let late = late_rows(&page, &mut known);
            // A row that has gone must not hide a later one with the same content.
            self.progress(known.tidy(true));
            self.deliver(NULLS, page, late).await?;
        } else {
            self.progress(known.tidy(true));
        }
        Ok(())
    }

    async fn find(
        &mut self,
        layout: &Layout,
        condition: &str,
        expected_rows: usize,
        known: &mut KnownRows,
    ) -> Result<Found> {
        let (keys, mut found) = (keys_only(layout), Found::default());
        let naming = if keys.key.is_empty() { &keys.order } else { &keys.key };
        read_keys(&mut *self.database.lock().await, &keys, condition, expected_rows, |page, rows| {
            for row in 0..page.len() {
                if known.meet(tie_hash(page, row).unwrap_or_else(|| row_hash(&page.seen_key(row)))) {
                    continue;
                }
                found.count += 1;
                if found.count <= MOST_NAMED_ROWS {
                    let part =
                        |term: &Term| keys.value(rows, row, term.slot, term).ok().filter(|it| is_nameable(term, it));
                    found.names.extend(naming.iter().map(part).collect::<Option<Vec<Value>>>());
                }
            }
        })
        .await?;
        Ok(found)
    }

    fn read(
        &mut self,
        number: u64,
        layout: Arc<Layout>,
        mut known: KnownRows,
        stretches: Vec<Stretch>,
        recut: Option<Recut>,
    ) {
        known.forget_met();
        let pager = Pager::start(Arc::clone(&self.database), Arc::clone(&layout), stretches);
        self.reading = Some(RangeReading { number, layout, known, pager, recut });
    }

    async fn take(&mut self, reading: &mut RangeReading, Fetched { rows, next, .. }: Fetched) -> Result<()> {
        let layout = Arc::clone(&reading.layout);
        let page = blocking::run(move || Page::decode(layout, &rows)).await?;
        if let Some(Recut { rest, txn }) = &mut reading.recut
            && let Some((from, end)) = rest.ranges.first_mut()
        {
            let to = next.as_ref().unwrap_or(end);
            Passed { page: &page, from, to, bound: rest.bound.as_ref() }.watch(&mut self.watch, txn);
            match next {
                Some(next) => *from = next,
                None => _ = rest.ranges.remove(0),
            }
        }
        let late = late_rows(&page, &mut reading.known);
        self.deliver(reading.number, page, late).await
    }

    async fn deliver(&mut self, number: u64, page: Page, late: Vec<usize>) -> Result<()> {
        if late.is_empty() {
            return Ok(());
        }
        if !std::mem::replace(&mut self.is_unfinished, true) {
            let mut txn = Txn::default();
            txn.put(UNFINISHED, []);
            self.state.commit(txn, Durability::Logged).await?;
        }
        self.watch.touch(number);
        let delivery = Delivery { page, closing: None, pass: self.pass, purpose: Purpose::Late { block: number } };
        self.ready.extend(delivery.reads(late, Txn::default()));
        Ok(())
    }

    fn finish(&mut self, reading: RangeReading) {
        if let Some(Recut { mut txn, .. }) = reading.recut {
            self.watch.remove(reading.number, &mut txn);
            self.watch.save(&mut txn);
            self.progress(txn);
        }
    }
}

impl Found {
    /// Just these rows, unless they are many or one has no name, as when its key is NULL.
    fn stretch(&self, layout: &Layout, condition: &str) -> Option<Stretch> {
        if self.count > self.names.len() {
            return None;
        }
        let named = match layout.key.is_empty() {
            true => any_of(self.names.iter().map(|name| layout.compare("=", &name[0]))),
            false => layout.with_keys(self.names.iter().map(Vec::as_slice)),
        };
        Some(Stretch { from: Edge::Start, until: format!("{condition} AND {named}"), settles: false })
    }
}

/// A page holds each of its ties whole, if its rows have no key.
fn late_rows(page: &Page, known: &mut KnownRows) -> Vec<usize> {
    let grown: HashSet<u64> =
        (0..page.len()).filter_map(|row| tie_hash(page, row)).filter(|tie| !known.meet(*tie)).collect();
    let may_be_late = |row: &usize| tie_hash(page, *row).is_none_or(|tie| grown.contains(&tie));
    (0..page.len()).filter(may_be_late).filter(|row| !known.meet(row_hash(&page.seen_key(*row)))).collect()
}
