//! The first half of `group`: seals records in the state, sorted by their group.
//!
//! Runs are written as they fill, and count only once a commit has moved the head past them. A set is
//! sealed at the end of its file or poll, so a poll that stops half-way splits no group.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::shape;
use super::stored;
use super::stored::{Head, Members, OpenSet};
use crate::blocking;
use crate::connector::sink::{ExactlyOnceSink, Readiness, Recovery, Written};
use crate::error::{Error, Result};
use crate::record::Batch;
use crate::state::codec::{numbered, pack, trailing_number};
use crate::state::{Durability, JobState, KeyRange, Scope, Txn};

const RUN_BYTES: usize = 12 << 20;
/// What a group costs in memory beyond its text.
const GROUP_BYTES: usize = 128;

#[derive(Default)]
struct Run {
    members: HashMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

pub struct Sealer {
    by: Arc<[String]>,
    state: Option<Scope>,
    job: String,
    head: Head,
    /// Which of the open sets `run` belongs to.
    current: Option<usize>,
    run: Run,
    /// The seals that the next commit makes.
    seals: Txn,
}

impl Sealer {
    pub fn new(by: &[String], job: &str) -> Self {
        Self {
            by: by.into(),
            job: job.to_owned(),
            current: None,
            state: None,
            head: Head::default(),
            run: Run::default(),
            seals: Txn::default(),
        }
    }

    fn seal(&mut self, sets: impl std::ops::RangeBounds<usize>) {
        self.head.open.drain(sets).for_each(|open| self.seals.put(numbered(stored::SEALED, open.set), open.origin));
    }

    async fn spill(&mut self) -> Result<()> {
        let run = std::mem::take(&mut self.run);
        let Some(open) = self.current.filter(|_| !run.members.is_empty()).map(|at| &mut self.head.open[at]) else {
            return Ok(());
        };
        let state = self.state.as_ref().ok_or_else(|| Error::outage("a group was written before it recovered"))?;
        let mut members: Vec<_> = run.members.into_iter().collect();
        members.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let mut txn = Txn::default();
        for (key, json) in members {
            let entry = numbered(&stored::group_prefix(open.set, &key), open.next_run);
            txn.put(
                entry,
                pack(&Members { key: &String::from_utf8_lossy(&key), json: &String::from_utf8_lossy(&json) }),
            );
            if txn.size_bytes() >= 1 << 20 {
                state.commit(std::mem::take(&mut txn), Durability::Logged).await?;
            }
        }
        open.next_run += 1;
        state.commit(txn, Durability::Logged).await
    }
}

#[async_trait]
impl ExactlyOnceSink for Sealer {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let state = recovery.state;
        self.abandon().await;
        self.head = state.load(stored::HEAD).await?.unwrap_or_default();
        for open in &self.head.open {
            let mut pages = state.pages(KeyRange::prefix(stored::set_prefix(open.set)));
            while let Some(page) = pages.next().await? {
                let mut txn = Txn::default();
                for (key, _) in page {
                    if trailing_number(&key)? >= open.next_run {
                        txn.delete(key);
                    }
                }
                state.commit(txn, Durability::Logged).await?;
            }
        }
        let mut later = Txn::default();
        later.clear(stored::sets_from(self.head.next_set));
        state.commit(later, Durability::Logged).await?;
        // After a reset, the rest of an open set's file will not follow on from where it stopped.
        let generation = JobState::new(state.shared(), &self.job).fence().await?.unwrap_or_default().generation;
        if std::mem::replace(&mut self.head.generation, generation) != generation {
            self.seal(..);
        }
        self.state = Some(state.clone());
        Ok(false)
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if batch.is_deletes() {
            return Ok(Written {
                taken: 0,
                rejected: Some(crate::error::Error::bad_record("a delete cannot be grouped")),
            });
        }
        if self.current.is_none_or(|at| self.head.open[at].origin != origin) {
            self.spill().await?;
            let head = &mut self.head;
            self.current = head.open.iter().position(|open| open.origin == origin).or_else(|| {
                head.open.push(OpenSet { set: head.next_set, next_run: 0, origin: origin.to_owned() });
                head.next_set += 1;
                Some(head.open.len() - 1)
            });
        }
        let (batch, by, mut run, taken) =
            (Arc::clone(batch), Arc::clone(&self.by), std::mem::take(&mut self.run), records.len());
        let add = move || {
            for record in records.map(|index| batch.record(index)) {
                let members = run.members.entry(shape::key(record, &by)).or_insert_with_key(|key| {
                    run.bytes += key.len() + GROUP_BYTES;
                    Vec::new()
                });
                let before = members.len();
                if before > 0 {
                    members.push(b',');
                }
                record.write_json(members);
                run.bytes += members.len() - before;
            }
            Ok(run)
        };
        self.run = blocking::run(add).await?;
        if self.run.bytes >= RUN_BYTES {
            self.spill().await?;
        }
        Ok(Written { taken, rejected: None })
    }

    async fn cut(&mut self) -> Result<()> {
        self.spill().await?;
        match self.current.take() {
            Some(at) => self.seal(at..=at),
            // The end of the poll: the files of any other sets had no more records, or are gone.
            None => self.seal(..),
        }
        Ok(())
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
        self.current = None;
    }

    async fn abandon(&mut self) {
        (self.current, self.run, self.seals) = Default::default();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
