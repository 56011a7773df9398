//! Takes a pass's reads in the order of their reading: applies the transforms that all sinks share, keeps the dead letters, and
//! hands each item to the tracker and to every lane. It waits while the pool is full, which is what bounds memory.
//!
//! Reads may wait here while the workers give them a head start. All that has an effect is done in their turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tidepoll_base::error::Result;
use tidepoll_base::workers::{self, Reservation};
use tidepoll_config::OnError;
use tidepoll_store::{KeyRange, Txn, keys};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::chain::{self, Chain, Fault, Lineage};
use super::context::Pass;
use super::head_start::{HeadStart, pure_work};
use super::identity::KeySearch;
use super::item::{Body, Item, Records};
use super::named_columns::NamedColumns;
use super::tracker::Tracked;
use super::trail::{Lines, OpenLine, Trail};
use super::{blockers, history, mark_keys};
use crate::connector::source::{Chunk, Read};
use crate::engine::dead_letters::replay::ReplayRoute;
use crate::engine::dead_letters::writer::{DeadLetterWriter, StoppedRecord};
use crate::stage::Transform;

const POOL_BYTES: usize = 6 << 20;
/// What an item costs at the least, which bounds their number. A small file's holds its schema, bookmarks and name too.
const ITEM_BYTES: usize = 8192;

pub struct Sequencer<'a, 'p> {
    pass: &'a Pass<'p>,
    transforms: &'a mut [Box<dyn Transform>],
    lanes: Vec<mpsc::UnboundedSender<Arc<Item>>>,
    wanted: &'a CancellationToken,
    is_live: bool,
    pool: Arc<Semaphore>,
    /// That of the next item.
    pub place: u64,
    letters: DeadLetterWriter<'a>,
    pub lines: Lines,
    named_columns: NamedColumns,
    /// That of the items being made of one read.
    line: Option<Arc<OpenLine>>,
    /// Oldest first.
    waiting: VecDeque<Waiting>,
    /// What the transforms made of the last large batch. Until there has been one, no read waits.
    output_bytes: Option<usize>,
    latest: Weak<Records>,
}

/// A read whose turn has not come.
struct Waiting {
    read: Read,
    prefix: Arc<[u8]>,
    head_start: Option<HeadStart>,
    /// A head start has its own.
    _room: Option<Reservation>,
}

impl<'a, 'p> Sequencer<'a, 'p> {
    pub fn new(
        pass: &'a Pass<'p>,
        transforms: &'a mut [Box<dyn Transform>],
        lanes: Vec<mpsc::UnboundedSender<Arc<Item>>>,
        wanted: &'a CancellationToken,
        is_live: bool,
    ) -> Self {
        Self {
            pass,
            transforms,
            lanes,
            wanted,
            is_live,
            pool: Arc::new(Semaphore::new(POOL_BYTES)),
            place: 0,
            letters: pass.letters(None),
            lines: Lines::default(),
            named_columns: NamedColumns::default(),
            line: None,
            waiting: VecDeque::new(),
            output_bytes: None,
            latest: Weak::new(),
        }
    }

    /// Takes the source's next read. It waits for its turn if it can be given a head start, or need not hold up those that
    /// have one. False if nobody wants any more.
    pub async fn take(&mut self, read: Read, prefix: &Arc<[u8]>) -> Result<bool> {
        while let Some((held_bytes, output_bytes)) = self.bytes_to_wait(&read) {
            let has_turn = self.waiting.iter().filter(|it| it.head_start.is_some()).count() < workers::depth();
            let Some(room) = Reservation::try_new(held_bytes + output_bytes).filter(|_| has_turn) else {
                if self.waiting.is_empty() {
                    break;
                }
                self.feed_oldest().await?;
                continue;
            };
            let work = match &read {
                Read::Records(chunk) => {
                    pure_work(self.transforms, &chunk.batch).map(|pure| (self.chain_of(chunk), pure))
                }
                _ => None,
            };
            let (head_start, _room) = match work {
                Some((chain, pure)) => (Some(HeadStart::begin(chain, pure, room, held_bytes)), None),
                None if self.waiting.is_empty() => break,
                None => (None, Some(room)),
            };
            self.waiting.push_back(Waiting { read, prefix: Arc::clone(prefix), head_start, _room });
            return Ok(!self.wanted.is_cancelled());
        }
        Ok(self.catch_up().await? && self.feed(read, None, None, prefix).await?)
    }

    /// What `read` holds, and what the transforms may make of it. `None` if the source must not be read past it before it has
    /// been handed on, or if there is nothing to gain by that.
    fn bytes_to_wait(&self, read: &Read) -> Option<(usize, usize)> {
        let (held_bytes, output_bytes) = match read {
            Read::Records(chunk)
                if !self.waiting.is_empty() || chunk.batch.size_bytes() >= workers::MIN_INPUT_BYTES =>
            {
                (chunk.batch.size_bytes(), self.output_bytes?)
            }
            _ if self.waiting.is_empty() => return None,
            Read::Bad(bad) if self.pass.on_error != OnError::Block => {
                (bad.raw.as_ref().map_or(0, String::len) + bad.progress.size_bytes(), 0)
            }
            Read::Progress(progress) => (progress.size_bytes(), 0),
            // The next request must not be taken if this one blocks the job, or its sender would be given this one's error.
            Read::Boundary { progress, .. } if !self.is_live => (progress.size_bytes(), 0),
            _ => return None,
        };
        Some((held_bytes.max(ITEM_BYTES), output_bytes))
    }

    /// Hands on the waiting reads as they become ready, until `has_read` is notified. So a slow source delays none of them.
    pub async fn feed_until(&mut self, has_read: &Notify) -> Result<()> {
        while let Some(oldest) = self.waiting.front_mut() {
            if let Some(head_start) = &mut oldest.head_start {
                tokio::select! {
                    biased;
                    () = head_start.done() => {}
                    () = has_read.notified() => break,
                }
            }
            self.feed_oldest().await?;
        }
        Ok(())
    }

    /// Hands on all the waiting reads. False if nobody wants any more.
    pub async fn catch_up(&mut self) -> Result<bool> {
        while !self.waiting.is_empty() {
            self.feed_oldest().await?;
        }
        Ok(!self.wanted.is_cancelled())
    }

    async fn feed_oldest(&mut self) -> Result<()> {
        match self.waiting.pop_front().filter(|_| !self.wanted.is_cancelled()) {
            // Boxed, so that the future of a poll which never reads ahead stays small.
            Some(oldest) => Box::pin(self.feed(oldest.read, oldest.head_start, None, &oldest.prefix)).await.map(drop),
            None => Ok(()),
        }
    }

    fn chain_of(&self, chunk: &Chunk) -> Chain {
        Chain::new(&self.pass.settings.job, self.pass.ordering_key, chunk, &chunk.batch, &Lineage::default(), 0)
    }

    /// Hands on a read whose turn it is. False if nobody wants any more.
    pub async fn feed(
        &mut self,
        mut read: Read,
        head_start: Option<HeadStart>,
        route: Option<ReplayRoute>,
        prefix: &Arc<[u8]>,
    ) -> Result<bool> {
        let nested = |progress: Txn| {
            let mut txn = Txn::default();
            txn.merge_under(prefix, progress);
            txn
        };
        if !matches!(read, Read::Progress(_)) {
            self.pass.commits.first_record.get_or_init(|| self.place);
            self.pass.had_marks().await?;
        }
        self.line = self.line_of(&mut read, route.is_some()).await?;
        match read {
            Read::Records(whole) => {
                let mut done = self.records(whole.clone(), head_start, route.clone(), prefix).await?;
                while done < whole.batch.len() && !self.wanted.is_cancelled() {
                    done += self.records(chain::piece_of(&whole, done), None, route.clone(), prefix).await?;
                }
            }
            Read::Bad(mut bad) => {
                let draft = StoppedRecord::unreadable(&mut bad);
                if self.pass.on_error == OnError::Block {
                    // Text that no mask has seen must not be traced.
                    let has_mask =
                        self.transforms.iter().filter_map(|it| it.as_pure()).any(|it| it.as_mask().is_some());
                    let raw = draft.raw.as_deref().filter(|_| !has_mask).unwrap_or_default();
                    let values = |_: &str| blockers::likely_values(raw);
                    return Err(self.pass.shared.blockers.block(&draft, false, bad.error, values));
                }
                let mut txn = nested(bad.progress);
                if let Some(result) = bad.result {
                    history::note_failed_result(&self.pass.pipeline, result, &mut txn);
                }
                self.letters.keep(draft, Some(&bad.error), &mut txn).await?;
                self.step(Body::Unreadable, txn, None).await;
            }
            Read::Progress(progress) => self.step(Body::Step, nested(progress), None).await,
            Read::Boundary { progress, stream } => {
                // All that is replayed at once makes one file.
                let body = if prefix.is_empty() { Body::Step } else { Body::Boundary };
                self.step(body, nested(progress), stream.map(mark_keys::of_stream)).await;
            }
            Read::End => {}
        }
        self.line = None;
        Ok(!self.wanted.is_cancelled())
    }

    /// Only what one of the job's sources has given is history, and what a stage has made of that.
    async fn line_of(&mut self, read: &mut Read, is_replayed: bool) -> Result<Option<Arc<OpenLine>>> {
        let (stage, is_live) = match self.pass.stage_lines {
            Some(lines) => (Some(&*self.pass.pipeline), lines.is_live),
            None if self.pass.source.is_some() => (None, self.is_live),
            None => return Ok(self.pass.shared.fed_lines.lock().pop_front().flatten()),
        };
        let origin = match read {
            Read::Records(chunk) => Some(chunk.origin.as_bytes()),
            Read::Bad(bad) => Some(bad.origin.as_bytes()),
            Read::Boundary { progress, .. } => progress.value(keys::ENDED_FILE),
            Read::Progress(_) | Read::End => None,
        };
        let Some(origin) = origin.map(String::from_utf8_lossy) else { return Ok(None) };
        let line = self.lines.of(&origin, stage, is_live && !is_replayed, self.pass.scope).await?;
        if let Some(source) = self.pass.source.as_deref() {
            line.note_place(source, read);
        }
        if let Read::Boundary { progress, .. } = read {
            line.is_empty_file.store(progress.take_ended_file_empty(), Relaxed);
            self.lines.end();
        }
        Ok(Some(line))
    }

    /// Gives how many of the records it has passed on: fewer than all if their transformed form grew large.
    async fn records(
        &mut self,
        chunk: Chunk,
        head_start: Option<HeadStart>,
        replay: Option<ReplayRoute>,
        prefix: &Arc<[u8]>,
    ) -> Result<usize> {
        let pass = self.pass;
        // What was read from the state after a reset must not go out under the old generation's keys.
        pass.claim.verify().await?;
        if pass.source.is_some() && replay.is_none() {
            self.named_columns.check(&chunk.batch, &pass.settings.naming_text, &pass.scope.nested(prefix)).await?;
        }
        let chain = match head_start {
            Some(head_start) => head_start.into_chain().await?,
            None => self.chain_of(&chunk),
        };
        let mut made = chain.finish(self.transforms).await?;
        if chunk.batch.size_bytes() >= workers::MIN_INPUT_BYTES {
            self.output_bytes = Some(made.batch.size_bytes());
        }
        self.letters.load().await?;

        // A record that is replayed for one sink has passed the shared failure point before; all that it has is older.
        let only_sink = replay.as_ref().and_then(|route| route.sink.as_deref()).or(pass.only_sink.as_deref());
        let mut own_letters = only_sink.map(|sink| pass.letters(Some(sink)));
        let letters = own_letters.as_mut().unwrap_or(&mut self.letters);
        let (mut len, mut blocked, mut reasons) = (made.end, None, BTreeMap::new());
        let (mut kept, mut changes, mut faults) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
        let suspects = if letters.holds_any() { 0 } else { made.faults.keys().next().copied().unwrap_or(len) };
        let field = pass.ordering_key.filter(|_| only_sink.is_none());
        for index in suspects..made.end {
            let fault = made.faults.remove(&index);
            let key = field.and_then(|field| {
                let search = KeySearch { field, read: &chunk.batch, transformed: &made.batch };
                let outputs = |input| made.lineage.outputs_before(input, made.batch.len());
                let mut keys =
                    (outputs(index)..outputs(index + 1)).filter_map(|output| search.key(index, Some(output)));
                let key = match &fault {
                    Some(fault) => fault.key,
                    None => keys.clone().find(|&key| letters.holds(Some(key))).or_else(|| keys.next()),
                };
                key.or_else(|| search.key(index, None)).or_else(|| chunk.positions.carried(index)?.ordering_key)
            });
            let is_held = letters.holds(key);
            match fault.map(|fault| fault.error) {
                None if !is_held => {}
                // A dead letter here would be replayed to the sinks that are not being loaded, too.
                Some(error) if chunk.is_repeat() => {
                    faults.insert(index, Fault { error, key });
                }
                None if chunk.is_repeat() => {}
                Some(error) if !is_held && pass.on_error == OnError::Block && replay.is_none() => {
                    if key.is_none() {
                        let outputs = (&*made.batch, &made.lineage);
                        let values = |field: &str| made.masks.traced_values(field, index, &chunk.batch, outputs);
                        let (stopped, is_delete) = (made.masks.locate(&chunk, index), chunk.batch.is_deletes());
                        (len, blocked) = (index, Some(pass.shared.blockers.block(&stopped, is_delete, error, values)));
                        break;
                    }
                    faults.insert(index, Fault { error, key });
                }
                error => {
                    let txn = changes.entry(self.place + index as u64).or_default();
                    let stopped =
                        StoppedRecord::of(&chunk, index, key).read_at(pass.read_order(self.place + index as u64));
                    let transformed = replay.as_ref().is_some_and(|route| route.transformed);
                    let stopped = made.masks.hide_shared(StoppedRecord { transformed, ..stopped }, index, &made.steps);
                    letters.keep(stopped, error.as_ref(), txn).await?;
                    kept.insert(index);
                    reasons.extend(error.map(|error| (index, error)));
                }
            }
        }
        let added = if Arc::ptr_eq(&chunk.batch, &made.batch) { 0 } else { made.batch.size_bytes() };
        let bytes = chunk.batch.size_bytes() + added + changes.values().map(Txn::size_bytes).sum::<usize>();
        let (batch, lineage, steps, masks) = (made.batch, made.lineage, made.steps, made.masks);
        let (kept_by_lanes, taken, steps_of_lanes, head_starts, next) = Default::default();
        let records = Arc::new(Records {
            chunk,
            len,
            batch,
            lineage,
            kept,
            reasons,
            faults,
            kept_by_lanes,
            taken,
            replay,
            steps,
            masks,
            steps_of_lanes,
            head_starts,
            next,
        });
        if let Some(earlier) = std::mem::replace(&mut self.latest, Arc::downgrade(&records)).upgrade() {
            earlier.next.get_or_init(|| Arc::downgrade(&records));
        }
        self.push(len as u64, bytes, Body::Records(records), |item| Tracked {
            item,
            prefix: Arc::clone(prefix),
            changes,
            spent_marks: None,
        })
        .await;
        blocked.map_or(Ok(len), Err)
    }

    pub async fn step(&mut self, body: Body, txn: Txn, spent_marks: Option<KeyRange>) {
        let (bytes, changes) = (txn.size_bytes(), BTreeMap::from([(self.place, txn)]));
        self.push(1, bytes, body, |item| Tracked { item, prefix: Arc::default(), changes, spent_marks }).await;
    }

    /// Does nothing once `wanted` is cancelled, so no item can follow one that was left out.
    async fn push(&mut self, places: u64, bytes: usize, body: Body, track: impl FnOnce(Arc<Item>) -> Tracked) {
        let room = Arc::clone(&self.pool).acquire_many_owned(bytes.clamp(ITEM_BYTES, POOL_BYTES) as u32);
        self.pass.shared.is_pool_full.store(true, Relaxed);
        let room = self.wanted.run_until_cancelled(room).await;
        self.pass.shared.is_pool_full.store(false, Relaxed);
        let Some(Ok(room)) = room else { return };
        let trail = Trail { line: self.line.clone(), ..Trail::default() };
        let item = Arc::new(Item { start: self.place, end: self.place + places, body, trail, _room: room });
        self.place = item.end;
        self.pass.tracker().await.push(track(Arc::clone(&item)));
        for lane in &self.lanes {
            let _ = lane.send(Arc::clone(&item));
        }
    }
}
