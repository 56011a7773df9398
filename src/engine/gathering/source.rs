//! The source of a pass that is fed: first what the stage has stored, and then the results of each set as it is gathered.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::link::{self, GatheredSet, MAX_HELD_BYTES, SetInput, SetName, Sets};
use super::ordinals::{self, Ordinals};
use crate::connector::source::{Chunk, FileStart, Naming, Positions, Read, Source};
use crate::engine::pass::context::Pass;
use crate::engine::pass::mark_keys::{self, PAGE};
use crate::engine::pass::trail::OpenLine;
use crate::stage::gather::ResultBatch;

pub struct GatheredSource<'a, 'p> {
    pass: &'a Pass<'p>,
    stored: &'a mut dyn Source,
    has_stored_ended: bool,
    sets: Sets,
    /// Whether an earlier pass has left a set unfinished.
    had_ordinals: bool,
    current: Option<(GatheredSet, Ordinals)>,
    /// Whether the sinks have had a chunk of the current set.
    has_given: bool,
    ready: VecDeque<Chunk>,
}

impl<'a, 'p> GatheredSource<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, stored: &'a mut dyn Source, sets: Sets) -> Self {
        Self {
            pass,
            stored,
            has_stored_ended: false,
            sets,
            had_ordinals: false,
            current: None,
            has_given: false,
            ready: VecDeque::new(),
        }
    }

    /// Gives each read with its line of the history.
    async fn read_gathered(&mut self) -> Result<Option<(Read, Option<Arc<OpenLine>>)>> {
        let pass = self.pass;
        if self.current.is_none() {
            let Some(set) = self.sets.recv().await else { return Ok(None) };
            let prefix = ordinals::of_set(&pass.pipeline, set.name.stream);
            let ordinals =
                if self.had_ordinals { Ordinals::load(prefix, pass.scope).await? } else { Ordinals::new(prefix) };
            pass.shared.has_part_of_poll.fetch_or(set.input.is_partial && !pass.settings.reads_files, Relaxed);
            (self.current, self.has_given) = (Some((set, ordinals)), false);
        }
        let Some((set, ordinals)) = &mut self.current else { return Ok(None) };
        if self.ready.is_empty()
            && let Some(ResultBatch { batch, origin, mut keys }) = set.results.next().await?
        {
            if pass.tracker().await.held_bytes() >= MAX_HELD_BYTES {
                return Err(link::holds_too_much());
            }
            keys.iter_mut().for_each(|key| *key = link::result_in_set(&origin, *key));
            let numbered = ordinals.assign(&keys, pass.scope).await?.into_iter().zip(keys).collect();
            self.ready = chunks(batch, &origin, set, numbered);
        }
        if !std::mem::replace(&mut self.has_given, true) && self.ready.is_empty() && pass.settings.reads_files {
            self.ready.extend(chunk_of_no_results(set));
        }
        Ok(Some(match self.ready.pop_front() {
            Some(chunk) => {
                let line = set.lines.iter().find(|line| line.origin == chunk.origin).or(set.lines.last()).cloned();
                (Read::Records(chunk), line)
            }
            None => {
                let (stream, line) = (Some(set.name.stream), set.lines.pop());
                self.current = None;
                (Read::Boundary { progress: Txn::default(), stream }, line)
            }
        }))
    }
}

/// What a file without records gives in its source's pass, so that a sink can empty its snapshot.
fn chunk_of_no_results(set: &GatheredSet) -> Option<Chunk> {
    let origin = Arc::clone(&set.lines.last().filter(|_| !set.input.is_partial)?.origin);
    let positions = InSet { name: set.name.clone(), numbered: vec![(0, 0)], input: set.input };
    Some(Chunk { batch: Arc::new(DocumentBuilder::default().finish()), origin, positions: Arc::new(positions) })
}

/// Cuts `batch` so that ordinals rise within each chunk, and lie close together. `numbered` has each result's ordinal and key.
fn chunks(batch: Batch, origin: &Arc<str>, set: &mut GatheredSet, numbered: Vec<(u64, u64)>) -> VecDeque<Chunk> {
    let (batch, mut chunks, mut start) = (Arc::new(batch), VecDeque::new(), 0);
    for stretch in numbered.chunk_by(|one, next| (one.0 + 1..=one.0 + PAGE).contains(&next.0)) {
        let indexes: Vec<usize> = (start..start + stretch.len()).collect();
        start += stretch.len();
        let batch = if stretch.len() == batch.len() {
            Arc::clone(&batch)
        } else {
            Arc::new(batch.select(&indexes).with_lines(indexes.iter().filter_map(|&index| batch.line(index)).collect()))
        };
        let input = SetInput { may_be_routed: true, file_start: set.input.file_start.take(), ..set.input };
        let positions = Arc::new(InSet { name: set.name.clone(), numbered: stretch.to_vec(), input });
        chunks.push_back(Chunk { batch, origin: Arc::clone(origin), positions });
    }
    chunks
}

#[async_trait]
impl Source for GatheredSource<'_, '_> {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, partial: Option<PartialCopy>) -> Result<()> {
        let pass = self.pass;
        // The progress of a set must remove the marks that lanes write after it has been put together.
        pass.note_marks_written();
        self.had_ordinals =
            !pass.scope.scan(&KeyRange::prefix(ordinals::of_stage(&pass.pipeline)), 1).await?.is_empty();
        let this_generation = mark_keys::stream_prefix(u128::from(pass.claim.fence.generation) << 64);
        let reset = KeyRange::new(mark_keys::stream_prefix(0), this_generation).under(&pass.marks_prefix);
        if !reset.is_empty() && !pass.scope.scan(&reset, 1).await?.is_empty() {
            let mut txn = Txn::default();
            txn.clear(reset);
            pass.scope.commit(txn, Durability::Logged).await?;
        }
        self.stored.open(state, partial).await
    }

    async fn read(&mut self) -> Result<Read> {
        let read = if self.has_stored_ended { Read::End } else { self.stored.read().await? };
        self.has_stored_ended = matches!(read, Read::End);
        self.pass.shared.has_read_stored.fetch_or(!self.has_stored_ended, Relaxed);
        let next = if self.has_stored_ended { self.read_gathered().await? } else { Some((read, None)) };
        let Some((read, line)) = next else { return Ok(Read::End) };
        self.pass.shared.fed_lines.lock().push_back(line);
        Ok(read)
    }
}

struct InSet {
    name: SetName,
    numbered: Vec<(u64, u64)>,
    input: SetInput,
}

impl Positions for InSet {
    /// Only a whole set makes progress, and that is its source's.
    fn advance(&self, _: &Batch, _: Range<usize>, _: &mut Txn) {}

    fn name(&self, _: &Batch, index: usize) -> Naming {
        let (ordinal, key) = self.numbered[index];
        Naming::Stream { stream: self.name.stream, version: self.name.id_of(key), ordinal }
    }

    fn item(&self, _: &Batch, _: usize) -> Option<String> {
        Some(self.name.item.to_string())
    }

    fn file_start(&self) -> Option<FileStart> {
        self.input.file_start
    }

    fn may_be_routed(&self) -> bool {
        self.input.may_be_routed
    }

    fn stamp(&self) -> u64 {
        self.input.stamp
    }
}
