//! The first half of a `group` whose input cannot be read again unchanged: seals records in the state, sorted by their group.
//!
//! Runs are written as they fill, and count only once a commit has moved the head past them. A set is
//! sealed at the end of its file or poll, so a poll that stops half-way splits no group. Nothing is committed of a file that
//! stops half-way, since it may come back in another version, or not at all.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Supply};
use tidepoll_record::Batch;
use tidepoll_store::codec::numbered;
use tidepoll_store::{Durability, Entry, Scope, Txn};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::run::SortedRun;
use super::shape::{self, Shape};
use super::stored::{self, Head, OpenSet, SetNote};
use crate::connector::sink::{Emptiable, ExactlyOnceSink, Expected, Landing, Readiness, Recovery, Wholeness, Written};
use crate::stage::off_thread;
use crate::state::JobState;
use crate::state::results::{Destination, Place};

pub struct Sealer {
    shape: Arc<Shape>,
    state: Option<Scope>,
    job: String,
    wholeness: Wholeness,
    /// Whether a sink behind it may keep a snapshot, and so must learn of a file or poll without records.
    may_feed_snapshot: bool,
    takes_whole_polls: bool,
    head: Head,
    /// Which of the open sets `run` belongs to.
    current: Option<usize>,
    /// The first set that was begun since the last cut, in this poll.
    first_uncut: u64,
    expected: Expected,
    run: SortedRun,
    /// The run before it, which is being sorted meanwhile.
    sorting: Option<AbortOnDropHandle<Result<Vec<Entry>>>>,
    /// The seals that the next commit makes.
    seals: Txn,
}

impl Sealer {
    pub fn new(shape: Arc<Shape>, context: &Context) -> Self {
        Self {
            shape,
            job: context.job.clone(),
            wholeness: if context.reads_whole_sets { Wholeness::Whole } else { Wholeness::Parts },
            may_feed_snapshot: context.has_whole_sink,
            takes_whole_polls: context.supply == Supply::WholePolls,
            current: None,
            first_uncut: 0,
            expected: Expected::default(),
            state: None,
            head: Head::default(),
            run: SortedRun::default(),
            sorting: None,
            seals: Txn::default(),
        }
    }

    fn seal(&mut self, has_ended: impl Fn(u64) -> bool) {
        for OpenSet { set, origin, note, .. } in self.head.open.extract_if(.., |open| has_ended(open.set)) {
            self.seals.put(numbered(stored::SEALED, set), origin);
            self.seals.save(numbered(stored::NOTES, set), &note);
        }
    }

    /// Seals a set without records, after all the others.
    fn seal_empty(&mut self, origin: String, may_be_routed: bool) {
        let note = SetNote { is_empty: true, may_be_routed, ..SetNote::default() };
        self.head.open.push(OpenSet { set: self.head.next_set, next_run: 0, origin, note });
        self.head.next_set += 1;
        (self.first_uncut, self.head.last_origin) = (self.head.next_set, None);
        let empty = self.head.next_set - 1;
        self.seal(|set| set == empty);
    }

    /// Has the run sorted, and stores the one before it.
    async fn end_run(&mut self) -> Result<()> {
        let run = std::mem::take(&mut self.run);
        let sorted = self.sorting.take();
        if let Some(open) = self.current.filter(|_| !run.is_empty()).map(|at| &mut self.head.open[at]) {
            let (set, number) = (open.set, open.next_run);
            open.next_run += 1;
            let sorting = off_thread::run(async move { stored::entries_of(run, set, number) });
            self.sorting = Some(AbortOnDropHandle::new(tokio::spawn(sorting)));
        }
        let Some(sorted) = sorted else { return Ok(()) };
        let state = self.state.as_ref().ok_or_else(|| Error::outage("a group was written before it recovered"))?;
        let mut txn = Txn::default();
        for (place, block) in sorted.await.map_err(|error| Error::outage(format!("sorting stopped: {error}")))?? {
            txn.put(place, block);
            if txn.size_bytes() >= 1 << 20 {
                state.commit(std::mem::take(&mut txn), Durability::Logged).await?;
            }
        }
        state.commit(txn, Durability::Logged).await
    }

    /// Stores all that is in memory.
    async fn spill(&mut self) -> Result<()> {
        self.end_run().await?;
        self.end_run().await
    }
}

#[async_trait]
impl ExactlyOnceSink for Sealer {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let state = recovery.state;
        self.abandon().await;
        self.head = state.load(stored::HEAD).await?.unwrap_or_default();
        let mut later = Txn::default();
        for open in &self.head.open {
            later.clear(stored::runs_from(open.set, open.next_run));
        }
        later.clear(stored::sets_from(self.head.next_set));
        state.commit(later, Durability::Logged).await?;
        // After a reset, the rest of an open set's file will not follow on from where it stopped.
        let generation = JobState::new(state.shared(), &self.job).fence().await?.unwrap_or_default().generation;
        if std::mem::replace(&mut self.head.generation, generation) != generation {
            self.seal(|_| true);
        }
        self.first_uncut = self.head.next_set;
        self.state = Some(state.clone());
        Ok(false)
    }

    fn expect(&mut self, batch: Expected) {
        self.expected = batch;
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if let Some(error) = self.shape.refusal(batch) {
            return Ok(Written { taken: 0, rejected: Some(error) });
        }
        if self.current.is_none_or(|at| self.head.open[at].origin != origin) {
            self.spill().await?;
            let head = &mut self.head;
            if self.may_feed_snapshot && self.takes_whole_polls && !self.expected.is_fragment {
                head.last_origin = Some(origin.to_owned());
            }
            self.current = head.open.iter().position(|open| open.origin == origin).or_else(|| {
                head.open.push(OpenSet {
                    set: head.next_set,
                    next_run: 0,
                    origin: origin.to_owned(),
                    note: SetNote::default(),
                });
                head.next_set += 1;
                Some(head.open.len() - 1)
            });
        }
        if let Some(note) = self.current.map(|at| &mut self.head.open[at].note) {
            shape::widen(&mut note.member_type, batch);
            note.is_fragment |= self.expected.is_fragment;
            note.is_redelivered |= self.expected.is_redelivered;
        }
        let (batch, shape, mut run, taken) =
            (Arc::clone(batch), Arc::clone(&self.shape), std::mem::take(&mut self.run), records.len());
        let add = async move {
            records.for_each(|index| run.add(&shape, batch.record(index), None));
            Ok(run)
        };
        self.run = off_thread::run(add).await?;
        if self.run.is_full() {
            self.end_run().await?;
        }
        Ok(Written { taken, rejected: None })
    }

    fn destinations(&self, batch: &Batch, indexes: &[usize], is_new: bool) -> Vec<Option<Destination>> {
        let place = Place::Set(self.current.filter(|_| is_new).map(|at| self.head.open[at].set.cast_signed()));
        let (mut key, generation) = (Vec::new(), self.head.generation);
        let destination = |&index: &usize| {
            key.clear();
            self.shape.write_key(batch.record(index), &mut key);
            Some(Destination { key: xxh3_64(&key), place, generation, may_be_filtered: false, has_zone: false })
        };
        indexes.iter().map(destination).collect()
    }

    async fn cut(&mut self) -> Result<()> {
        self.spill().await?;
        let first_uncut = std::mem::replace(&mut self.first_uncut, self.head.next_set);
        if self.may_feed_snapshot {
            // Otherwise each member of an archive would take the place of the one before it.
            let members = self.head.open.iter_mut().filter(|open| open.set >= first_uncut && !open.note.is_fragment);
            for member in members.rev().skip(1) {
                member.note.is_continued = true;
            }
        }
        match self.current.take().map(|at| self.head.open[at].set) {
            // An archive, or a round of replays, may have had several origins.
            Some(current) => self.seal(|set| set == current || set >= first_uncut),
            // The end of the poll: the files of any other sets had no more records, or are gone.
            None => self.seal(|_| true),
        }
        Ok(())
    }

    fn landing(&self, _: &Batch) -> Landing {
        Landing { wholeness: self.wholeness, ..Landing::default() }
    }

    fn readiness(&self) -> Readiness {
        if self.seals.is_empty() { Readiness::Open } else { Readiness::Full }
    }

    async fn prepare(&mut self, _: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.spill().await?;
        txn.merge(std::mem::take(&mut self.seals));
        txn.save(stored::HEAD, &self.head);
        Ok(None)
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn rest(&mut self) {
        (self.current, self.first_uncut) = (None, self.head.next_set);
    }

    async fn abandon(&mut self) {
        (self.current, self.run, self.sorting, self.seals) = Default::default();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn as_emptiable(&mut self) -> Option<&mut dyn Emptiable> {
        self.may_feed_snapshot.then_some(self)
    }
}

#[async_trait]
impl Emptiable for Sealer {
    fn writes_empty(&self) -> bool {
        self.head.last_origin.is_some()
    }

    async fn write_empty(&mut self) -> Result<()> {
        if let Some(origin) = self.head.last_origin.take() {
            self.seal_empty(origin, true);
        }
        Ok(())
    }

    fn keeps_snapshot_of_files(&self) -> bool {
        true
    }

    async fn empty_snapshot(&mut self, origin: &str, may_be_routed: bool) -> Result<()> {
        self.seal_empty(origin.to_owned(), may_be_routed);
        Ok(())
    }
}
