//! Decides whether a poll compares, and runs that a step ahead of the sinks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_store::{Durability, Scope, Txn, keys};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::Comparing;
use super::former_key::{self, Known};
use super::progress::{PROGRESS, Progress, WalkCursor};
use super::walk::{LooseIndex, Walk};
use super::{deletes, whole};
use crate::connector::comparison::{ALLOWANCES, Compared, EMPTY_SINCE, LAST, REQUESTS};
use crate::connector::shrinking;
use crate::connector::source::Read;
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::stored::Edge;

/// After this long a walk gives way to the watermark's scan, and goes on in the next poll.
pub(super) const SLICE: Duration = Duration::from_secs(5);

/// Reads that a task makes a step ahead of the sinks.
pub struct Comparison {
    batches: mpsc::Receiver<Vec<Read>>,
    ready: std::vec::IntoIter<Read>,
    task: Option<AbortOnDropHandle<Result<()>>>,
    /// It gives only the deletes by a key that the table no longer has. All else waits for the next pass.
    pub is_of_former_key: bool,
}

impl Comparison {
    /// `None` if none is due. `edge` is where this poll's scan will start. `wake` asks the daemon for another poll;
    /// without a daemon, every poll compares, and to the end. `load` is the one that sinks wait for.
    pub async fn start(
        database: &Arc<Mutex<Database>>,
        layout: &Arc<Layout>,
        state: &Scope,
        progress: &mut Progress,
        edge: &Edge,
        wake: Option<Arc<Notify>>,
        load: Option<u64>,
    ) -> Result<Option<Self>> {
        let (requests, allowances) = (state.count(REQUESTS).await?, state.count(ALLOWANCES).await?);
        let may_delete_any = allowances != progress.allowances;
        let is_new_table = match former_key::adopt(layout, state).await? {
            Known::Rows => false,
            Known::Nothing => true,
            Known::ByFormerKey(former) => {
                let (database, layout, state) = (Arc::clone(database), Arc::clone(layout), state.clone());
                let progress = progress.clone();
                let deleting = Self::spawn(|reads| async move {
                    let mut database = database.lock().await;
                    let it = Comparing::new(&mut database, layout, state, progress, may_delete_any, reads);
                    former_key::deliver_deletes(it, former).await
                });
                return Ok(Some(Self { is_of_former_key: true, ..deleting }));
            }
        };
        let last: Option<Compared> = state.load(LAST).await?;
        let is_urgent = wake.is_none() || requests != progress.requests;
        let is_stale = is_new_table || progress.columns != layout.columns_hash();
        let is_due = (last.as_ref().zip(layout.settings.compare.as_ref())).is_none_or(|(last, when)| {
            progress.ended == 0 || when.is_due(last, progress.work_seconds(last), Utc::now())
        });
        let has_stayed_empty = state.load(EMPTY_SINCE).await?.is_some_and(shrinking::has_stayed_empty);
        if !(is_urgent || is_stale || is_due || has_stayed_empty || load.is_some() || progress.cursor.is_some()) {
            return Ok(None);
        }
        let loose = LooseIndex::load(state).await?;
        let goes_on = progress.cursor.as_ref().is_some_and(|cursor| load.is_none() || cursor.load == load);
        // Whoever asks wants what has changed up to now, also among the rows that a walk has passed.
        if !goes_on || is_new_table || ((is_urgent || is_stale) && !progress.is_silent) {
            let known = last.as_ref().map(|last| last.rows + loose.count);
            let rows_before = progress.cursor.as_ref().map_or(known, |cursor| cursor.rows_before);
            progress.cursor =
                Some(WalkCursor { next: Some((0, Edge::Start)), rows_before, load, ..WalkCursor::default() });
            (progress.walk, progress.columns) = (fastrand::u64(1..), layout.columns_hash());
            let mut txn = Txn::default();
            txn.save(PROGRESS, progress);
            state.commit(txn, Durability::Logged).await?;
        } else if let Some(cursor) = &mut progress.cursor {
            cursor.load = load;
        }

        let (database, layout, state) = (Arc::clone(database), Arc::clone(layout), state.clone());
        let (progress, edge) = (progress.clone(), edge.clone());
        Ok(Some(Self::spawn(|reads| async move {
            let mut database = database.lock().await;
            let mut it = Comparing::new(&mut database, layout, state, progress, may_delete_any, reads);
            let mut txn = Txn::default();
            match go_on(&mut it, &edge, loose, (!is_urgent).then(|| Instant::now() + SLICE)).await? {
                Some(compared) => {
                    txn.save(LAST, &compared);
                    load.iter().for_each(|load| txn.save(keys::LOADED, load));
                    it.end_waiting(&mut txn).await?;
                    it.progress.note_time(&compared);
                    let ended = it.progress.ended + 1;
                    it.progress = Progress { ended, requests, allowances, is_silent: false, ..it.progress.clone() };
                }
                None => wake.iter().for_each(|wake| wake.notify_one()),
            }
            txn.save(PROGRESS, &it.progress);
            it.send(vec![Read::Progress(txn)]).await
        })))
    }

    pub(super) fn spawn<Work>(work: impl FnOnce(mpsc::Sender<Vec<Read>>) -> Work) -> Self
    where
        Work: Future<Output = Result<()>> + Send + 'static,
    {
        let (reads, batches) = mpsc::channel(1);
        let task = Some(AbortOnDropHandle::new(tokio::spawn(work(reads).in_current_span())));
        Self { batches, ready: Vec::new().into_iter(), task, is_of_former_key: false }
    }

    /// `None` at the end of this poll's part.
    pub async fn next(&mut self) -> Result<Option<Read>> {
        loop {
            if let Some(read) = self.ready.next() {
                return Ok(Some(read));
            }
            let Some(reads) = self.batches.recv().await else { break };
            self.ready = reads.into_iter();
        }
        let Some(task) = self.task.take() else { return Ok(None) };
        task.await.unwrap_or_else(|error| Err(Error::outage(format!("comparing stopped: {error}")))).map(|()| None)
    }
}

/// Gives the comparison if it has ended by `deadline`.
async fn go_on(
    it: &mut Comparing<'_>,
    edge: &Edge,
    loose: LooseIndex,
    deadline: Option<Instant>,
) -> Result<Option<Compared>> {
    let (Some(mut cursor), began) = (it.progress.cursor.take(), Instant::now()) else { return Ok(None) };
    let deleted = if it.layout.key.is_empty() {
        Some(whole::compare(it, &mut cursor).await?)
    } else {
        let mut walk = Walk::new(&it.layout, edge, loose);
        while cursor.next.is_some() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            walk.step(it, &mut cursor).await?;
        }
        walk.drop_ahead().await;
        if cursor.next.is_none() { Some(deletes::deliver(it, &cursor).await?) } else { None }
    };
    cursor.seconds += began.elapsed().saturating_sub(it.waited).as_secs_f64();
    let WalkCursor { seconds, rows, changed, read_bytes, .. } = cursor;
    if deleted.is_some() {
        it.progress.read_bytes = Some(read_bytes);
    }
    it.progress.cursor = deleted.is_none().then_some(cursor);
    Ok(deleted.map(|deleted| Compared { at: Utc::now(), seconds, rows, changed, deleted }))
}
