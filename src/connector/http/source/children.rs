//! A poll of a source with a `parent`: one scan for each parent, several at a time.
//!
//! Each parent has its own cursor, which is progress like any other. So the reads of different parents may come in any
//! order, and one that fails leaves only its own cursor behind. The source's own cursor is where a new parent starts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::numbered;
use tidepoll_store::{Durability, Scope, Txn};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::cursor::{self, ApiCursor};
use super::failures::Failures;
use super::finished::Finished;
use super::parent::Parent;
use super::parent_list::{Answers, Level, ParentList};
use super::resource::{Resource, check_skipped};
use super::scan::Scan;
use super::seen;
use crate::connector::source::Read;

/// The place in the list at which a poll was cut short. The next starts there, so that a quota which is too small for
/// all the parents starves none.
const RESUME_AT: &[u8] = b"resume-at";
const NOTE_PLACE_EVERY: usize = 1000;
/// By the number of lists above a `url`: it has been found for some parent, and so is right.
const WAS_FOUND: &[u8] = b"was-found/";

pub struct Children {
    /// From the outermost down. There is at least one.
    pub levels: Vec<Level>,
    pub resource: Resource,
    pub finished: Finished,
}

/// A poll runs as a task of its own, so that no request times out while a sink holds the reader up.
pub struct ChildPoll {
    reads: mpsc::Receiver<Read>,
    task: Option<AbortOnDropHandle<Result<PollNotes>>>,
    /// Known at the end of a poll in which no parent has failed.
    pub notes: Option<PollNotes>,
}

#[derive(Default)]
pub struct PollNotes {
    /// As `Scan::lacking`.
    pub lacking: Option<String>,
    pub answers: Answers,
}

impl Children {
    pub fn poll(self: &Arc<Self>, state: Scope, start: ApiCursor) -> ChildPoll {
        let (children, (out, reads)) = (Arc::clone(self), mpsc::channel(1));
        let run = async move { children.run(&state, start, &out).await };
        ChildPoll { reads, task: Some(AbortOnDropHandle::new(tokio::spawn(run.in_current_span()))), notes: None }
    }

    /// The fields that tell parents apart, for the fingerprint.
    pub fn keys(&self) -> String {
        self.levels.iter().map(|level| level.key.join(", ")).collect::<Vec<_>>().join(" / ")
    }

    /// Tries the first item of each list. Gives warnings.
    pub async fn check(&self, watermark: Option<&str>) -> Result<Vec<String>> {
        let mut parent = None;
        for level in &self.levels {
            let Some(first) = level.first(parent.as_ref()).await? else {
                return Ok(vec![format!("{} lists no parent, so `url` was not tried", level.list.rules.origin)]);
            };
            parent = Some(Arc::new(first));
        }
        let gone = self.resource.under(parent.as_ref()).check(watermark).await?;
        Ok(Vec::from_iter(gone.map(|error| format!("the first parent is taken to have gone: {}", error.message()))))
    }

    /// The state that takes all that each parent has now as delivered. `state` is only to be read.
    pub async fn skip_all(&self, state: &Scope, first: Option<&String>) -> Result<Txn> {
        if self.shares_rounds() {
            return Ok(Txn::default());
        }
        let (failures, whole) = (self.failures(), Mutex::new(Txn::default()));
        let skip = |parent: Arc<Parent>| {
            let whole = &whole;
            async move {
                let own = state.load::<ApiCursor>(&cursor::of_parent(parent.id())).await?;
                let watermark = own.and_then(|own| own.watermark).or(first.cloned());
                let skipped = self.resource.under(Some(&parent)).skip_all(watermark).await;
                let (_, txn) = skipped.map_err(|error| parent.blame(error))?;
                let mut whole = whole.lock();
                whole.merge(txn);
                check_skipped(&whole)
            }
        };
        let parents = self.list(state, &failures).await?;
        failures.verdict()?;
        parents.stream().try_for_each_concurrent(self.concurrency(), skip).await?;
        Ok(whole.into_inner())
    }

    fn failures(&self) -> Failures<'_> {
        Failures::new(&self.levels[0].list)
    }

    fn concurrency(&self) -> usize {
        self.levels.last().map_or(1, |level| level.concurrency)
    }

    async fn list(&self, state: &Scope, failures: &Failures<'_>) -> Result<ParentList> {
        let below = |depth: usize| &self.levels.get(depth + 1).map_or(&self.resource, |level| &level.list).rules;
        let mut list = self.levels[0].read(None, below(0), failures).await?;
        for depth in 1..self.levels.len() {
            list = self.levels[depth].read(Some((&self.levels[depth - 1], list)), below(depth), failures).await?;
            check_url(state, depth, &self.levels[depth].list, list.answers, failures).await?;
        }
        Ok(list)
    }

    async fn run(&self, state: &Scope, start: ApiCursor, out: &mpsc::Sender<Read>) -> Result<PollNotes> {
        let failures = self.failures();
        let parents = self.list(state, &failures).await?;
        let resume_at: Option<usize> = state.load(RESUME_AT).await?;
        let (first, len) = (resume_at.filter(|at| *at < parents.len).unwrap_or(0), parents.len);
        let (notes, done, has_noted) = (Mutex::default(), AtomicUsize::new(0), AtomicBool::new(resume_at.is_some()));
        let place = |done: usize| {
            let mut txn = Txn::default();
            txn.save(RESUME_AT, &((first + done) % len.max(1)));
            txn
        };
        let visit = |parent: Arc<Parent>| {
            let (start, notes, done, has_noted, failures, place) =
                (&start, &notes, &done, &has_noted, &failures, &place);
            async move {
                let is_finished = self.finished.has(&parent);
                let scanned = if is_finished { Ok(()) } else { self.scan(&parent, state, start, notes, out).await };
                let has_succeeded = scanned.is_ok();
                failures.go_on(scanned.map_err(|error| parent.blame(error))).await?;
                if has_succeeded && (done.fetch_add(1, Relaxed) + 1).is_multiple_of(NOTE_PLACE_EVERY) {
                    has_noted.store(true, Relaxed);
                    send(out, Read::Progress(place(done.load(Relaxed)))).await?;
                }
                Ok::<_, Error>(())
            }
        };
        let in_turn = parents.stream().skip(first).chain(parents.stream().take(first));
        if let Err(error) = in_turn.try_for_each_concurrent(self.concurrency(), visit).await {
            let mut txn = place(done.load(Relaxed));
            self.finished.end_poll(&mut txn);
            send(out, Read::Progress(txn)).await?;
            return Err(error);
        }
        let (notes, mut txn): (PollNotes, _) = (notes.into_inner(), Txn::default());
        if has_noted.into_inner() {
            txn.delete(RESUME_AT);
        }
        check_url(state, self.levels.len(), &self.resource, notes.answers, &failures).await?;
        let verdict = failures.verdict();
        if verdict.is_ok() {
            self.end_round(&start, &mut txn);
            self.finished.forget();
        } else {
            self.finished.end_poll(&mut txn);
        }
        if !txn.is_empty() {
            send(out, Read::Progress(txn)).await?;
        }
        verdict.map(|()| notes)
    }

    async fn scan(
        &self,
        parent: &Arc<Parent>,
        state: &Scope,
        start: &ApiCursor,
        notes: &Mutex<PollNotes>,
        out: &mpsc::Sender<Read>,
    ) -> Result<()> {
        let mut own = state.load(&cursor::of_parent(parent.id())).await?.unwrap_or_else(|| start.clone());
        if self.shares_rounds() {
            own.round = start.round;
        }
        let Resource { rules, pager } = self.resource.under(Some(parent));
        let mut scan = Scan::new(&rules, &pager, Some(state.clone()), own).await?;
        loop {
            match scan.read().await? {
                Read::End => break,
                read => send(out, read).await?,
            }
        }
        // Where a poll stands for all that there is, its retry must too.
        if !scan.is_gone && !self.shares_rounds() {
            self.finished.add(parent);
        }
        let mut notes = notes.lock();
        notes.answers.note(&scan);
        notes.lacking = notes.lacking.take().or(scan.lacking);
        Ok(())
    }

    /// Whether each poll gives all records. A poll that is tried again for one parent then repeats none of the others'.
    fn shares_rounds(&self) -> bool {
        !self.resource.has_watermark() && self.resource.rules.key.is_empty()
    }

    fn end_round(&self, start: &ApiCursor, txn: &mut Txn) {
        let mut cursor = ApiCursor { day: cursor::day_of(chrono::Utc::now()), ..start.clone() };
        if self.shares_rounds() {
            cursor.round += 1;
            txn.clear(seen::everything());
        }
        if cursor != *start {
            txn.save(cursor::CURSOR, &cursor);
        }
    }
}

/// A wrong `url` must not pass for parents that have gone. `depth` is the number of lists above it.
async fn check_url(
    state: &Scope,
    depth: usize,
    asked: &Resource,
    answers: Answers,
    failures: &Failures<'_>,
) -> Result<()> {
    let (key, mut txn) = (numbered(WAS_FOUND, depth as u64), Txn::default());
    if answers.found + answers.gone == 0 || state.get(&key).await?.is_some() {
        return Ok(());
    }
    if answers.found == 0 {
        let message = format!("{} was not found for any parent so far", asked.rules.origin);
        failures
            .note(Error::needs_person(message).with_help("check `url`, and the fields of the parent that it names"));
    } else {
        txn.put(key, []);
    }
    state.commit(txn, Durability::Logged).await
}

async fn send(out: &mpsc::Sender<Read>, read: Read) -> Result<()> {
    out.send(read).await.map_err(|_| Error::outage("the poll has ended"))
}

impl ChildPoll {
    pub async fn read(&mut self) -> Result<Read> {
        if let Some(read) = self.reads.recv().await {
            return Ok(read);
        }
        let Some(task) = &mut self.task else { return Ok(Read::End) };
        let ended = task.await;
        self.task = None;
        match ended.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(notes) => self.notes = Some(notes?),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => return Err(Error::outage("tidepoll is shutting down")),
        }
        Ok(Read::End)
    }

    /// Once this returns, the poll no longer holds the state.
    pub async fn stop(self) {
        if let Some(task) = self.task {
            task.abort();
            let _ = task.await;
        }
    }
}
