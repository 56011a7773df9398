//! Hands every record that a job delivers to those who query it. The job never waits for a reader: one that cannot be
//! given each record exactly once is ended instead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result};
use crate::record::Batch;

/// How far a reader may fall behind.
const MAX_BEHIND_BYTES: usize = 8 << 20;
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
}

impl Tap {
    pub fn subscribe(&self) -> Arc<TapReader> {
        let (reader, mut readers) = (Arc::new(TapReader::default()), self.readers.lock());
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        reader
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
    }
}

#[derive(Default)]
pub struct TapReader {
    unread: Mutex<Unread>,
    changed: Notify,
}

#[derive(Default)]
struct Unread {
    deliveries: VecDeque<Delivery>,
    bytes: usize,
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
        if unread.bytes >= MAX_BEHIND_BYTES {
            let message = format!("this reader has fallen {} MiB behind the job", MAX_BEHIND_BYTES >> 20);
            unread.end(Error::outage(message).with_help("read faster, or let the query filter or sum up the records"));
        } else if unread.ended.is_none() {
            let delivery = Delivery { batch: Arc::clone(batch), records, at: Utc::now() };
            unread.bytes += delivery.size_bytes();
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
        Ok((taken, unread.deliveries.is_empty().then(Utc::now)))
    }

    /// Returns once there may be more to take.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
