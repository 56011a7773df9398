//! Hands every record that a job delivers to those who query it. The job waits for a query that is computing, but never
//! for a query's client. A reader that cannot be given each record exactly once is ended instead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tokio::sync::Notify;

/// How far a reader may fall behind while it waits for its client.
const MAX_BEHIND_BYTES: usize = 8 << 20;
/// The job reads no more while a query that is computing has this much left to take.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// How much a reader takes at once, beyond the first delivery.
const TAKE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Delivery {
    pub batch: Arc<Batch>,
    pub records: Range<usize>,
    pub at: DateTime<Utc>,
}

impl Delivery {
    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.batch.size_bytes() * self.records.len() / self.batch.len().max(1)
    }
}

#[derive(Default)]
pub struct Tap {
    readers: Mutex<Vec<Weak<TapReader>>>,
    /// Notified when a reader may have stopped holding up the job.
    room: Arc<Notify>,
}

impl Tap {
    pub fn subscribe(&self) -> Arc<TapReader> {
        let reader = TapReader { unread: Mutex::default(), changed: Notify::new(), room: Arc::clone(&self.room) };
        let (reader, mut readers) = (Arc::new(reader), self.readers.lock());
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        reader
    }

    /// Returns once no query that is computing is far behind.
    pub(super) async fn room(&self) {
        loop {
            let changed = self.room.notified();
            if !self.is_held_up() {
                return;
            }
            changed.await;
        }
    }

    fn is_held_up(&self) -> bool {
        self.readers.lock().iter().filter_map(Weak::upgrade).any(|reader| {
            let unread = reader.unread.lock();
            unread.bytes >= MAX_UNREAD_BYTES && !unread.waits_for_client
        })
    }

    /// `records` is called only if there is a reader. Says whether there was.
    pub(super) fn show(&self, batch: &Arc<Batch>, records: impl FnOnce() -> Vec<Range<usize>>) -> bool {
        let readers: Vec<_> = self.readers.lock().iter().filter_map(Weak::upgrade).collect();
        if readers.is_empty() {
            return false;
        }
        for records in records().into_iter().filter(|records| !records.is_empty()) {
            readers.iter().for_each(|reader| reader.push(batch, records.clone()));
        }
        true
    }

    /// Records that were shown have not been committed, and will come again.
    pub(super) fn take_back(&self) {
        for reader in self.readers.lock().drain(..).filter_map(|reader| reader.upgrade()) {
            let error = Error::outage("a sink failed before it had committed records that this query has counted")
                .with_help("run the query again once `tidepoll status` shows that the job is well");
            reader.unread.lock().end(error);
            reader.changed.notify_one();
        }
        self.room.notify_waiters();
    }
}

pub struct TapReader {
    unread: Mutex<Unread>,
    changed: Notify,
    room: Arc<Notify>,
}

impl Drop for TapReader {
    fn drop(&mut self) {
        self.room.notify_waiters();
    }
}

#[derive(Default)]
struct Unread {
    deliveries: VecDeque<Delivery>,
    bytes: usize,
    waits_for_client: bool,
    /// The part of `bytes` that came during such waits.
    behind_bytes: usize,
    ended: Option<Error>,
}

impl Unread {
    fn end(&mut self, error: Error) {
        *self = Self { ended: self.ended.take().or(Some(error)), ..Self::default() };
    }
}

impl TapReader {
    fn push(&self, batch: &Arc<Batch>, records: Range<usize>) {
        let mut unread = self.unread.lock();
        if unread.behind_bytes >= MAX_BEHIND_BYTES {
            let message = format!("this reader has fallen {} MiB behind the job", MAX_BEHIND_BYTES >> 20);
            unread.end(Error::outage(message).with_help("read faster, or let the query filter or sum up the records"));
            self.room.notify_waiters();
        } else if unread.ended.is_none() {
            let delivery = Delivery { batch: Arc::clone(batch), records, at: Utc::now() };
            unread.bytes += delivery.size_bytes();
            unread.behind_bytes += if unread.waits_for_client { delivery.size_bytes() } else { 0 };
            unread.deliveries.push_back(delivery);
        }
        self.changed.notify_one();
    }

    /// The oldest deliveries. If that is all of them, also a time before which no other will come.
    pub fn take(&self) -> Result<(Vec<Delivery>, Option<DateTime<Utc>>)> {
        let mut unread = self.unread.lock();
        if let Some(error) = &unread.ended {
            return Err(error.clone());
        }
        let (mut taken, before) = (Vec::new(), unread.bytes);
        while before - unread.bytes < TAKE_BYTES
            && let Some(delivery) = unread.deliveries.pop_front()
        {
            unread.bytes -= delivery.size_bytes();
            taken.push(delivery);
        }
        unread.behind_bytes = unread.behind_bytes.min(unread.bytes);
        self.room.notify_waiters();
        Ok((taken, unread.deliveries.is_empty().then(Utc::now)))
    }

    pub fn set_waits_for_client(&self, waits: bool) {
        self.unread.lock().waits_for_client = waits;
        self.room.notify_waiters();
    }

    /// Returns once there may be more to take.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
