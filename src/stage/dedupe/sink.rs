//! The first half of `dedupe`. A key is remembered in the commit that puts its record in the outbox.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::key;
use crate::connector::sink::{ExactlyOnceSink, Readiness, Recovery, Written};
use crate::error::{Error, Result};
use crate::record::Batch;
use crate::stage::keyed::{self, FULL_BYTES, Key, Keyed, KeyedValue};
use crate::stage::off_thread;
use crate::stage::outbox::{OutboxWriter, Records};
use crate::state::{Durability, JobState, Scope, Txn};

/// The job's, when the keys were seen.
const GENERATION: &[u8] = b"generation";
/// The most records whose keys are looked up at once.
const LOOK_AHEAD: usize = 4096;

/// When a key's first record came. It is kept under that time, so a new `keep_for` counts for old keys too.
#[derive(Default, Serialize, Deserialize)]
struct Seen(Option<i64>);

impl KeyedValue for Seen {
    fn expiry(&self) -> Option<i64> {
        self.0
    }
}

pub struct DedupeSink {
    job: String,
    fields: Arc<[String]>,
    keep_micros: i64,
    /// `None` until it has recovered.
    open: Option<Box<Open>>,
}

struct Open {
    state: Scope,
    seen: Keyed<Seen>,
    outbox: OutboxWriter,
    staged: Txn,
    /// Whether the engine will make a commit, as it has written since the last.
    is_written: bool,
    /// Whether someone has asked for the records at hand again, so that they pass.
    is_redelivered: bool,
}

impl DedupeSink {
    pub fn new(job: &str, fields: Arc<[String]>, keep_micros: i64) -> Self {
        Self { job: job.to_owned(), fields, keep_micros, open: None }
    }

    fn take(&mut self) -> Result<Box<Open>> {
        self.open.take().ok_or_else(|| Error::outage("`dedupe` was written to before it recovered"))
    }
}

impl Open {
    fn pass(&mut self, batch: &Batch, keys: impl Iterator<Item = (usize, Key)>, keep_micros: i64, origin: &str) {
        let (now, mut passed) = (Utc::now().timestamp_micros(), Vec::new());
        for (index, key) in keys {
            if self.is_redelivered
                || batch.is_deletes()
                || self.seen.get(key).0.is_none_or(|first| first <= now - keep_micros)
            {
                self.seen.change(key).0 = Some(if batch.is_deletes() { i64::MIN } else { now });
                passed.push(index);
            }
        }
        self.outbox.records(origin, Records::of(batch, &passed), &mut self.staged);
    }
}

#[async_trait]
impl ExactlyOnceSink for DedupeSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let state = recovery.state.clone();
        let generation = JobState::new(state.shared(), &self.job).fence().await?.unwrap_or_default().generation;
        if state.load(GENERATION).await? != Some(generation) {
            let mut txn = Txn::default();
            keyed::clear(&mut txn);
            txn.save(GENERATION, &generation);
            state.commit(txn, Durability::Logged).await?;
        }
        let outbox = OutboxWriter::load(&state).await?;
        self.open = Some(Box::new(Open {
            state,
            seen: Keyed::default(),
            outbox,
            staged: Txn::default(),
            is_written: false,
            is_redelivered: false,
        }));
        Ok(false)
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        let (mut open, batch, origin) = (self.take()?, Arc::clone(batch), origin.to_owned());
        let (fields, keep_micros) = (Arc::clone(&self.fields), self.keep_micros);
        let work = async move {
            let (mut next, mut rejected) = (records.start, None);
            open.is_written = true;
            while next < records.end && rejected.is_none() && (next == records.start || !open.seen.is_full()) {
                let ahead = (next..records.end).take(LOOK_AHEAD).map(|index| key::of(&batch, index, &fields));
                let keys: Vec<Key> = ahead.map_while(|key| key.map_err(|error| rejected = Some(error)).ok()).collect();
                open.seen.load(&open.state, keys.clone()).await?;
                open.pass(&batch, (next..).zip(keys.iter().copied()), keep_micros, &origin);
                next += keys.len();
            }
            Ok((open, Written { taken: next - records.start, rejected }))
        };
        let (open, written) = off_thread::run(work).await?;
        self.open = Some(open);
        Ok(written)
    }

    async fn cut(&mut self) -> Result<()> {
        self.open.iter_mut().for_each(|open| open.outbox.end(&mut open.staged));
        Ok(())
    }

    fn expect_redelivery(&mut self, is_redelivered: bool) {
        self.open.iter_mut().for_each(|open| open.is_redelivered = is_redelivered);
    }

    fn readiness(&self) -> Readiness {
        let is_full = |open: &Open| {
            open.seen.is_full()
                || open.staged.size_bytes() >= FULL_BYTES
                || (!open.is_written && !open.staged.is_empty())
        };
        if self.open.as_deref().is_some_and(is_full) { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, _: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let (mut open, oldest) = (self.take()?, Utc::now().timestamp_micros() - self.keep_micros);
        let work = async move {
            let mut staged = std::mem::take(&mut open.staged);
            open.seen.store(&open.state, oldest, &mut staged, |_, _| {}).await?;
            open.is_written = false;
            Ok((open, staged))
        };
        let (open, staged) = off_thread::run(work).await?;
        self.open = Some(open);
        txn.merge(staged);
        Ok(None)
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn abandon(&mut self) {
        self.open = None;
    }

    fn rest(&mut self) {
        self.open.iter_mut().for_each(|open| open.seen.forget_loaded());
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
