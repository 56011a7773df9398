//! Reads a pipeline's source once, applies the transforms that all sinks share, and hands each item to the
//! tracker and to every lane. It waits while the pool is full, which is what bounds memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidepoll_base::error::Result;
use tidepoll_config::OnError;
use tidepoll_record::PartialCopy;
use tidepoll_store::{KeyRange, Txn, keys};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::chain::{self, Fault, Lineage};
use super::context::Pass;
use super::identity::KeySearch;
use super::item::{Body, Item, Records};
use super::mark_keys;
use super::named_columns::NamedColumns;
use super::tracker::Tracked;
use super::trail::{Lines, OpenLine, Trail};
use crate::connector::source::{Chunk, Read, Source};
use crate::engine::dead_letters::replay::{ReplayRoute, Replayer};
use crate::engine::dead_letters::writer::{DeadLetterWriter, StoppedRecord};
use crate::failpoint;
use crate::stage::Transform;

const POOL_BYTES: usize = 6 << 20;
/// What an item costs at the least, which bounds their number. A small file's holds its schema, bookmarks and name too.
const ITEM_BYTES: usize = 8192;
/// How often a long poll lets the source delete or move what has succeeded.
const RELEASE_EVERY: Duration = Duration::from_secs(1);
/// A live source's poll ends after this long even if records keep coming, so that the job's other
/// pipelines, its replays and its report get their turn.
const LIVE_POLL: Duration = Duration::from_secs(2);

pub struct SourceReader<'a, 'p> {
    pub pass: &'a Pass<'p>,
    pub source: &'a mut dyn Source,
    pub source_prefix: &'a Arc<[u8]>,
    pub transforms: &'a mut [Box<dyn Transform>],
    pub lanes: Vec<mpsc::UnboundedSender<Arc<Item>>>,
    /// Cancelled when the pass stops, or no lane is left.
    pub wanted: &'a CancellationToken,
    /// For a live source under the daemon: says that it has more.
    pub wake: Option<&'a Notify>,
    /// False where a sender waits for the answer, and should have it rather than wait for a retry.
    pub backs_off: bool,
    /// False for a pass of replays alone.
    pub reads_source: bool,
    /// Set once the source has been opened, and so has to be released and closed.
    pub opened: &'a mut bool,
}

struct Feed<'a> {
    pool: Arc<Semaphore>,
    place: u64,
    letters: DeadLetterWriter<'a>,
    lines: Lines,
    named_columns: NamedColumns,
    /// That of the items being made of one read.
    line: Option<Arc<OpenLine>>,
}

impl<'a> SourceReader<'a, '_> {
    /// Whether it came to the end. An error ends the reading; what was read before it is still delivered.
    pub async fn run(mut self, mut replayer: Replayer<'_>, partial: Option<PartialCopy>) -> Result<bool> {
        let mut feed = Feed {
            pool: Arc::new(Semaphore::new(POOL_BYTES)),
            place: 0,
            letters: self.pass.letters(None),
            lines: Lines::default(),
            named_columns: NamedColumns::default(),
            line: None,
        };
        let job_scope = Arc::default();
        while let Some((read, route)) = replayer.next().await? {
            if !self.feed(&mut feed, read, route, &job_scope).await? {
                return Ok(false);
            }
        }
        if feed.place > 0 {
            self.step(&mut feed, Body::Boundary, Txn::default(), None).await;
        }

        if !self.reads_source {
            return Ok(false);
        }
        feed.lines.end();
        *self.opened = true;
        let (wanted, prefix, state) = (self.wanted, self.source_prefix, self.pass.scope.nested(self.source_prefix));
        let Some(opened) = wanted.run_until_cancelled(self.source.open(&state, partial)).await else {
            return Ok(false);
        };
        opened?;
        let (began, mut released, mut has_drained) = (Instant::now(), Instant::now(), false);
        loop {
            if self.source.is_live() || released.elapsed() >= RELEASE_EVERY {
                self.release_if_advanced().await?;
                released = Instant::now();
            }
            if wanted.run_until_cancelled(self.pass.monitor.tap.room()).await.is_none() {
                return Ok(false);
            }
            let Some(read) = wanted.run_until_cancelled(self.source.read()).await else { return Ok(false) };
            let read = read?;
            let is_end = matches!(read, Read::End);
            // A sender that waits for its answer must not have its request cut in two.
            let may_end = self.backs_off || is_end || matches!(read, Read::Boundary { .. });
            self.pass.monitor.set_fraction_read(self.source.fraction_read());
            if is_end {
                let Some(wake) = self.wake.filter(|_| feed.place > 0) else { break };
                has_drained = true;
                self.step(&mut feed, Body::Drained, Txn::default(), None).await;
                if !self.wait_for_more(feed.place, wake).await? {
                    break;
                }
            } else if !self.feed(&mut feed, read, None, prefix).await? {
                return Ok(false);
            }
            if let Some(wake) = self.wake {
                let is_over = match self.pass.retry_at() {
                    // Reading again from the watermark is slow, so new records are reached first.
                    Some(retry_at) => !self.backs_off || (has_drained && retry_at <= Instant::now()),
                    None => may_end && began.elapsed() >= LIVE_POLL,
                };
                if is_over {
                    wake.notify_one();
                    self.step(&mut feed, Body::Drained, Txn::default(), None).await;
                    return Ok(false);
                }
            }
        }
        if feed.place > 0 {
            self.pass.had_marks().await?;
        } else if self.pass.is_at_rest {
            return Ok(true);
        }
        self.step(&mut feed, Body::Drained, Txn::default(), Some(mark_keys::of_rows_and_requests())).await;
        Ok(true)
    }

    /// Keeps the pass open while some record is still on its way, so that new ones need not wait for it.
    /// False when the pass should end.
    async fn wait_for_more(&mut self, place: u64, wake: &Notify) -> Result<bool> {
        loop {
            self.release_if_advanced().await?;
            let (durable, has_hole) = {
                let tracker = self.pass.tracker().await;
                (tracker.durable(), tracker.has_hole())
            };
            if durable >= place || (has_hole && !self.backs_off) {
                return Ok(false);
            }
            let retry_at = self.pass.retry_at();
            tokio::select! {
                biased;
                () = self.wanted.cancelled() => return Ok(false),
                () = wake.notified() => return Ok(true),
                () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => return Ok(false),
                () = self.pass.shared.moved.notified() => {}
            }
        }
    }

    async fn release_if_advanced(&mut self) -> Result<()> {
        if self.pass.shared.advanced.swap(false, Relaxed) { release(self.pass, self.source).await } else { Ok(()) }
    }

    /// False if nobody wants any more.
    async fn feed(
        &mut self,
        feed: &mut Feed<'a>,
        mut read: Read,
        route: Option<ReplayRoute>,
        prefix: &Arc<[u8]>,
    ) -> Result<bool> {
        let nested = |progress: Txn| {
            let mut txn = Txn::default();
            txn.merge_under(prefix, progress);
            txn
        };
        if !matches!(read, Read::Progress(_)) {
            self.pass.commits.first_record.get_or_init(|| feed.place);
            self.pass.had_marks().await?;
        }
        feed.line = self.line_of(&mut feed.lines, &mut read, route.is_some()).await?;
        match read {
            Read::Records(whole) => {
                let mut done = self.records(feed, whole.clone(), route.clone(), prefix).await?;
                while done < whole.batch.len() && !self.wanted.is_cancelled() {
                    done += self.records(feed, chain::rest_of(&whole, done), route.clone(), prefix).await?;
                }
            }
            Read::Bad(mut bad) => {
                let draft = StoppedRecord::unreadable(&mut bad);
                if self.pass.on_error == OnError::Block {
                    return Err(draft.blocked(bad.error));
                }
                let mut txn = nested(bad.progress);
                feed.letters.keep(draft, Some(&bad.error), &mut txn).await?;
                self.step(feed, Body::Unreadable, txn, None).await;
            }
            Read::Progress(progress) => self.step(feed, Body::Step, nested(progress), None).await,
            Read::Boundary { progress, stream } => {
                // All that is replayed at once makes one file.
                let body = if prefix.is_empty() { Body::Step } else { Body::Boundary };
                self.step(feed, body, nested(progress), stream.map(mark_keys::of_stream)).await;
            }
            Read::End => {}
        }
        feed.line = None;
        Ok(!self.wanted.is_cancelled())
    }

    /// Only what the job's own source has given is history.
    async fn line_of(
        &mut self,
        lines: &mut Lines,
        read: &mut Read,
        is_replayed: bool,
    ) -> Result<Option<Arc<OpenLine>>> {
        let origin = match read {
            _ if !self.pass.pipeline.is_empty() => None,
            Read::Records(chunk) => Some(chunk.origin.as_bytes()),
            Read::Bad(bad) => Some(bad.origin.as_bytes()),
            Read::Boundary { progress, .. } => progress.value(keys::ENDED_FILE),
            Read::Progress(_) | Read::End => None,
        };
        let Some(origin) = origin.map(String::from_utf8_lossy) else { return Ok(None) };
        let line = lines.of(&origin, self.source.is_live() && !is_replayed, self.pass.scope).await?;
        if let Read::Boundary { progress, .. } = read {
            line.is_empty_file.store(progress.take_ended_file_empty(), Relaxed);
            lines.end();
        }
        Ok(Some(line))
    }

    /// Gives how many of the records it has passed on: fewer than all if their transformed form grew large.
    async fn records(
        &mut self,
        feed: &mut Feed<'a>,
        chunk: Chunk,
        replay: Option<ReplayRoute>,
        prefix: &Arc<[u8]>,
    ) -> Result<usize> {
        let pass = self.pass;
        // What was read from the state after a reset must not go out under the old generation's keys.
        pass.claim.verify().await?;
        if pass.pipeline.is_empty() && replay.is_none() {
            feed.named_columns.check(&chunk.batch, &pass.settings.naming_text, pass.scope).await?;
        }
        let mut made = chain::apply(
            self.transforms,
            &pass.settings.job,
            pass.ordering_key,
            &chunk,
            &chunk.batch,
            &Lineage::default(),
            0,
        )
        .await?;
        feed.letters.load().await?;

        // A record that is replayed for one sink has passed the shared failure point before; all that it has is older.
        let mut own_letters =
            replay.as_ref().and_then(|route| route.sink.as_deref()).map(|sink| pass.letters(Some(sink)));
        let letters = own_letters.as_mut().unwrap_or(&mut feed.letters);
        let (mut len, mut blocked) = (made.end, None);
        let (mut kept, mut changes, mut faults) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
        let suspects = if letters.holds_any() { 0 } else { made.faults.keys().next().copied().unwrap_or(len) };
        let field = pass.ordering_key.filter(|_| replay.as_ref().is_none_or(|route| route.sink.is_none()));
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
                key.or_else(|| search.key(index, None))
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
                        (len, blocked) = (index, Some(StoppedRecord::of(&chunk, index, None).blocked(error)));
                        break;
                    }
                    faults.insert(index, Fault { error, key });
                }
                error => {
                    let txn = changes.entry(feed.place + index as u64).or_default();
                    let stopped =
                        StoppedRecord::of(&chunk, index, key).read_at(pass.read_order(feed.place + index as u64));
                    letters.keep(stopped, error.as_ref(), txn).await?;
                    kept.insert(index);
                }
            }
        }
        let added = if Arc::ptr_eq(&chunk.batch, &made.batch) { 0 } else { made.batch.size_bytes() };
        let bytes = chunk.batch.size_bytes() + added + changes.values().map(Txn::size_bytes).sum::<usize>();
        let (batch, lineage, steps) = (made.batch, made.lineage, made.steps);
        let (kept_by_lanes, taken, steps_of_lanes) = Default::default();
        let records =
            Records { chunk, len, batch, lineage, kept, faults, kept_by_lanes, taken, replay, steps, steps_of_lanes };
        self.push(feed, len as u64, bytes, Body::Records(Arc::new(records)), |item| Tracked {
            item,
            prefix: Arc::clone(prefix),
            changes,
            spent_marks: None,
        })
        .await;
        blocked.map_or(Ok(len), Err)
    }

    async fn step(&mut self, feed: &mut Feed<'a>, body: Body, txn: Txn, spent_marks: Option<KeyRange>) {
        let (bytes, changes) = (txn.size_bytes(), BTreeMap::from([(feed.place, txn)]));
        self.push(feed, 1, bytes, body, |item| Tracked { item, prefix: Arc::default(), changes, spent_marks }).await;
    }

    /// Does nothing once `wanted` is cancelled, so no item can follow one that was left out.
    async fn push(
        &mut self,
        feed: &mut Feed<'a>,
        places: u64,
        bytes: usize,
        body: Body,
        track: impl FnOnce(Arc<Item>) -> Tracked,
    ) {
        let room = Arc::clone(&feed.pool).acquire_many_owned(bytes.clamp(ITEM_BYTES, POOL_BYTES) as u32);
        self.pass.shared.is_pool_full.store(true, Relaxed);
        let room = self.wanted.run_until_cancelled(room).await;
        self.pass.shared.is_pool_full.store(false, Relaxed);
        let Some(Ok(room)) = room else { return };
        let trail = Trail { line: feed.line.clone(), ..Trail::default() };
        let item = Arc::new(Item { start: feed.place, end: feed.place + places, body, trail, _room: room });
        feed.place = item.end;
        self.pass.tracker().await.push(track(Arc::clone(&item)));
        for lane in &self.lanes {
            let _ = lane.send(Arc::clone(&item));
        }
    }
}

/// Lets the source delete, move or acknowledge. The tracker is held meanwhile, so the source sees no
/// progress that a loss of power could undo.
pub async fn release(pass: &Pass<'_>, source: &mut dyn Source) -> Result<()> {
    let _tracker = pass.tracker().await;
    pass.commits.sync().await?;
    if pass.commits.first_record.get().is_some() {
        failpoint::reach("before-release");
    }
    source.release().await
}
