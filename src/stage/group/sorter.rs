//! Groups a file or poll in the pass that reads it. Workers sort its runs, and nothing of it goes into the state.
//!
//! Where runs are cut, and so how many workers there are, changes nothing in the groups.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_base::{blocking, workers};
use tidepoll_record::{Batch, FieldType, Record};
use tidepoll_store::Scope;
use xxhash_rust::xxh3::xxh3_64;

use super::merge::Merge;
use super::run::{BlockEnds, SortedRun};
use super::shape::{self, Shape};
use super::spill::{self, Spill, SpilledRun};
use super::stored::{HEAD, Head};
use crate::stage::gather::{Gather, Gathering, Members, ResultBatch, SetResults};
use crate::stage::off_thread;

/// A worker is given batches of this much memory at a time.
const TASK_BYTES: usize = 3 << 20;
/// The most of those that are being sorted at once. Each takes about 10 MiB.
const MAX_TASKS: usize = 4;
/// A set of less than this is not worth another thread.
const SMALL_BYTES: usize = 64 << 10;

pub struct GroupInPass(pub Arc<Shape>);

#[async_trait]
impl Gather for GroupInPass {
    async fn has_stored_start(&self, state: &Scope) -> Result<bool> {
        Ok(state.load::<Head>(HEAD).await?.is_some_and(|head| !head.open.is_empty()))
    }

    fn refusal(&self, batch: &Batch) -> Option<Error> {
        self.0.refusal(batch)
    }

    fn key_of(&self, record: Record<'_>) -> u64 {
        let mut key = Vec::new();
        self.0.write_key(record, &mut key);
        xxh3_64(&key)
    }

    fn begin(&self) -> Box<dyn Gathering> {
        let (parts, waiting, waiting_bytes, total_bytes, sorting) = Default::default();
        let (shape, spill) = (Arc::clone(&self.0), Spill::new());
        Box::new(Sorter { shape, spill, parts, waiting, waiting_bytes, total_bytes, sorting })
    }
}

struct Sorter {
    shape: Arc<Shape>,
    spill: Spill,
    parts: VecDeque<Part>,
    /// Of the last part, and not given to a worker yet.
    waiting: Vec<Members>,
    waiting_bytes: usize,
    total_bytes: usize,
    /// Of the last part, in order.
    sorting: VecDeque<workers::Task<Result<Vec<Vec<u8>>>>>,
}

/// The records of one origin.
struct Part {
    origin: Arc<str>,
    member_type: Option<FieldType>,
    runs: Vec<SpilledRun>,
}

/// Makes one run of `members`, or several if their JSON is large. `earlier` is about how many runs come before.
fn sort(shape: &Shape, members: Vec<Members>, earlier: usize) -> Result<Vec<Vec<u8>>> {
    let (mut run, mut runs) = (SortedRun::default(), Vec::new());
    let mut end_run = |run: &mut SortedRun| {
        let mut blocks = Vec::new();
        let number = (earlier + runs.len()) as u64;
        run.drain(number, BlockEnds::AfterMember, |_, block| spill::push_block(&block, &mut blocks))?;
        runs.push(blocks);
        Ok::<_, Error>(())
    };
    for Members { batch, picked, .. } in members {
        for (index, line) in picked {
            if run.is_full() {
                end_run(&mut run)?;
            }
            run.add(shape, batch.record(index), line);
        }
    }
    end_run(&mut run)?;
    Ok(runs)
}

impl Sorter {
    fn is_small(&self) -> bool {
        self.total_bytes < SMALL_BYTES
    }

    /// Has the waiting records sorted, and waits until no more than `most` tasks are left.
    async fn sort_waiting(&mut self, most: usize) -> Result<()> {
        let (shape, members) = (Arc::clone(&self.shape), std::mem::take(&mut self.waiting));
        let earlier = self.parts.back().map_or(0, |part| part.runs.len()) + self.sorting.len();
        self.waiting_bytes = 0;
        if self.is_small() {
            return self.keep(sort(&shape, members, earlier)?).await;
        }
        self.sorting.push_back(workers::spawn(move || sort(&shape, members, earlier)));
        while self.sorting.len() > most
            && let Some(task) = self.sorting.pop_front()
        {
            self.keep(task.await?).await?;
        }
        Ok(())
    }

    async fn keep(&mut self, runs: Vec<Vec<u8>>) -> Result<()> {
        let spill = self.spill.clone();
        let append = move || runs.iter().map(|run| spill.append(run)).collect::<Result<Vec<_>>>();
        let runs = if self.is_small() { append() } else { blocking::run(append).await }?;
        if let Some(part) = self.parts.back_mut() {
            part.runs.extend(runs);
        }
        Ok(())
    }
}

#[async_trait]
impl Gathering for Sorter {
    async fn add(&mut self, members: Members) -> Result<()> {
        if self.parts.back().is_none_or(|part| part.origin != members.origin) {
            if !self.parts.is_empty() {
                self.sort_waiting(0).await?;
            }
            self.parts.push_back(Part { origin: Arc::clone(&members.origin), member_type: None, runs: Vec::new() });
        }
        if let Some(part) = self.parts.back_mut() {
            shape::widen(&mut part.member_type, &members.batch);
        }
        let bytes = members.batch.size_bytes() + size_of_val(members.picked.as_slice());
        (self.waiting_bytes, self.total_bytes) = (self.waiting_bytes + bytes, self.total_bytes + bytes);
        self.waiting.push(members);
        if self.waiting_bytes >= TASK_BYTES {
            self.sort_waiting(workers::count().min(MAX_TASKS - 1)).await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<Box<dyn SetResults>> {
        self.sort_waiting(0).await?;
        let is_small = self.is_small();
        let parts = SortedParts { shape: self.shape, parts: self.parts, merge: Merge::new() };
        Ok(Box::new(SortedSet { parts: Some(parts), is_small }))
    }
}

struct SortedSet {
    /// Away while a batch is being made.
    parts: Option<SortedParts>,
    is_small: bool,
}

struct SortedParts {
    shape: Arc<Shape>,
    parts: VecDeque<Part>,
    /// Of the first part.
    merge: Merge<SpilledRun>,
}

impl SortedParts {
    async fn next(&mut self) -> Result<Option<ResultBatch>> {
        while let Some(Part { origin, member_type, runs }) = self.parts.front_mut() {
            for run in std::mem::take(runs) {
                self.merge.add(run, None).await?;
            }
            let (mut keys, members) = (Vec::new(), (&**origin, &*member_type.get_or_insert_default()));
            let note_key = |key: &str| keys.push(xxh3_64(key.as_bytes()));
            if let Some(batch) = self.merge.next_batch(&self.shape, members, note_key).await? {
                return Ok(Some(ResultBatch { batch, origin: Arc::clone(origin), keys }));
            }
            self.parts.pop_front();
        }
        Ok(None)
    }
}

#[async_trait]
impl SetResults for SortedSet {
    async fn next(&mut self) -> Result<Option<ResultBatch>> {
        let mut parts = self.parts.take().ok_or_else(|| Error::outage("`group` was read after it had failed"))?;
        let work = async move { Ok((parts.next().await?, parts)) };
        let (next, parts) = if self.is_small { work.await } else { off_thread::run(work).await }?;
        self.parts = Some(parts);
        Ok(next)
    }
}
