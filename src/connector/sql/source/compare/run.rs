//! Decides whether a poll compares, and runs that a step ahead of the sinks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::Comparing;
use super::progress::{Cursor, PROGRESS, Progress};
use super::walk::{LooseIndex, Walk};
use super::{deletes, whole};
use crate::connector::comparison::{ALLOWANCES, Compared, LAST, REQUESTS};
use crate::connector::source::Read;
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::stored::Edge;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::state::{Durability, KeyRange, Scope, Txn, keys};

/// After this long a walk gives way to the watermark's scan, and goes on in the next poll.
const SLICE: Duration = Duration::from_secs(5);
/// The table and the key that all under `keys::KEPT` belongs to.
const OWNER: &[u8] = b"~kept/owner";

pub struct Comparison {
    batches: mpsc::Receiver<Vec<Read>>,
    ready: std::vec::IntoIter<Read>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Comparison {
    /// `None` if none is due. `edge` is where this poll's scan will start. `wake` asks the daemon for another poll;
    /// without a daemon, every poll compares, and to the end.
    pub async fn start(
        database: &Arc<Mutex<Database>>,
        layout: &Arc<Layout>,
        state: &Scope,
        progress: &mut Progress,
        edge: &Edge,
        wake: Option<Arc<Notify>>,
    ) -> Result<Option<Self>> {
        let is_new_table = adopt(layout, state).await?;
        let (requests, allowances) = (state.count(REQUESTS).await?, state.count(ALLOWANCES).await?);
        let last: Option<Compared> = state.load(LAST).await?;
        let is_urgent = wake.is_none() || requests != progress.requests;
        let is_stale = is_new_table || progress.columns != layout.columns_hash();
        let is_due = (last.as_ref().zip(layout.settings.compare.as_ref()))
            .is_none_or(|(last, when)| progress.ended == 0 || when.is_due(last, Utc::now()));
        if !(is_urgent || is_stale || is_due || progress.cursor.is_some()) {
            return Ok(None);
        }
        let loose = LooseIndex::load(state).await?;
        // Whoever asks wants what has changed up to now, also among the rows that a walk has passed.
        if progress.cursor.is_none() || is_new_table || ((is_urgent || is_stale) && !progress.is_silent) {
            let known = last.as_ref().map(|last| last.rows + loose.count);
            let rows_before = progress.cursor.as_ref().map_or(known, |cursor| cursor.rows_before);
            progress.cursor =
                Some(Cursor { next: Some((0, Edge::Start)), rows_before, rows: 0, changed: 0, seconds: 0.0 });
            (progress.walk, progress.columns) = (fastrand::u64(1..), layout.columns_hash());
            let mut txn = Txn::default();
            txn.save(PROGRESS, progress);
            state.commit(txn, Durability::Logged).await?;
        }

        let (reads, batches) = mpsc::channel(1);
        let (database, layout, state) = (Arc::clone(database), Arc::clone(layout), state.clone());
        let (progress, edge) = (progress.clone(), edge.clone());
        let work = async move {
            let mut database = database.lock().await;
            let (may_delete_any, waited) = (allowances != progress.allowances, Duration::ZERO);
            let mut it = Comparing { database: &mut database, layout, state, progress, may_delete_any, reads, waited };
            let mut txn = Txn::default();
            match go_on(&mut it, &edge, loose, (!is_urgent).then(|| Instant::now() + SLICE)).await? {
                Some(compared) => {
                    txn.save(LAST, &compared);
                    let ended = it.progress.ended + 1;
                    it.progress = Progress { ended, requests, allowances, is_silent: false, ..it.progress.clone() };
                }
                None => wake.iter().for_each(|wake| wake.notify_one()),
            }
            txn.save(PROGRESS, &it.progress);
            it.send(vec![Read::Progress(txn)]).await
        };
        let task = Some(AbortOnDropHandle::new(tokio::spawn(work.in_current_span())));
        Ok(Some(Self { batches, ready: Vec::new().into_iter(), task }))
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

/// Forgets the rows of another table or key, and says whether the state knew nothing of this one.
async fn adopt(layout: &Layout, state: &Scope) -> Result<bool> {
    let key: Vec<String> = layout.key.iter().map(|term| format!("{} {:?}", term.name, term.kind)).collect();
    let owner = format!("{} by {}", layout.settings.table_in_database(), key.join(", "));
    if state.get(OWNER).await?.as_deref() == Some(owner.as_bytes()) {
        return Ok(false);
    }
    let mut txn = Txn::default();
    txn.clear(KeyRange::prefix(keys::KEPT));
    txn.put(OWNER, owner);
    state.commit(txn, Durability::Logged).await.map(|()| true)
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
    let Cursor { seconds, rows, changed, .. } = cursor;
    it.progress.cursor = deleted.is_none().then_some(cursor);
    Ok(deleted.map(|deleted| Compared { at: Utc::now(), seconds, rows, changed, deleted }))
}
