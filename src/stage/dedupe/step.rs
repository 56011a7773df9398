//! Judges each record by its key. A key counts for good only once its record has reached a sink, or a filter has dropped it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Scope, Txn};

use super::key;
use super::seen::{self, Change, Seen, UndoList};
use crate::connector::source::Arrival;
use crate::stage::keyed::{Key, Keyed, Seeded};
use crate::stage::step::{Changes, Step, StepName};
use crate::stage::transform::{Meta, Transform, Transformed};
use crate::stage::{off_thread, output};

pub struct DedupeStep {
    name: StepName,
    fields: Arc<[String]>,
    keep_micros: i64,
    /// `None` after an error, until the next pass.
    pass: Option<Box<PassState>>,
}

struct PassState {
    state: Scope,
    generation: u64,
    may_read_again: bool,
    /// When the pass gave the step its first record. Until then, nothing has been rolled back.
    began_micros: Option<i64>,
    seen: Keyed<Seen>,
    /// Of the last batch, until it is stored.
    judged: Judged,
    stored_batches: u64,
    failed: FailedKeys,
}

/// The keys whose record has failed in this pass, each with that record's `source_hash`. They count as seen until its end, so
/// that their duplicates keep their order.
type FailedKeys = Arc<Mutex<HashMap<Key, u64, Seeded>>>;

/// Each list is in the order of the records.
#[derive(Default)]
struct Judged {
    passed: Vec<(usize, Change)>,
    /// Dropped for a record of this pass, which may yet fail.
    duplicates: Vec<(usize, Duplicate)>,
}

struct Duplicate {
    key: Key,
    source_hash: u64,
    /// It was dropped for another dead letter, which may be an earlier try of its own that is now left out.
    is_other_letter: bool,
}

impl DedupeStep {
    pub fn new(fields: Arc<[String]>, keep_micros: i64) -> Self {
        let mut step = Self { name: StepName::default(), fields, keep_micros, pass: None };
        step.open(Scope::root(Arc::new(MemoryStore::default())), 0, false);
        step
    }

    fn take_pass(&mut self) -> Result<Box<PassState>> {
        self.pass.take().ok_or_else(|| Error::outage("`dedupe` was given a record after it had failed"))
    }
}

impl PassState {
    /// Gives the records that pass. `keys` has `None` for one that passes without being counted.
    async fn judge(
        &mut self,
        keys: Vec<(usize, Option<Key>)>,
        is_deletes: bool,
        name: &str,
        meta: &dyn Meta,
        keep_micros: i64,
    ) -> Result<Vec<usize>> {
        let now = Utc::now().timestamp_micros();
        if self.began_micros.is_none() {
            seen::roll_back(&self.state, &mut self.seen, self.generation).await?;
        }
        let began = *self.began_micros.get_or_insert(now);
        // The clock may have been set back, and the time must tell this pass's keys from earlier ones.
        let now = now.max(began);
        self.seen.load(&self.state, keys.iter().filter_map(|(_, key)| *key).collect()).await?;
        let (mut in_batch, mut kept) = (HashMap::<Key, Seen, Seeded>::default(), Vec::new());
        let mut replayed_at = HashMap::<Key, usize, Seeded>::default();
        self.judged = Judged::default();
        for (index, key) in keys {
            let Some(key) = key else {
                kept.push(index);
                continue;
            };
            let old = in_batch.get(&key).copied().unwrap_or_else(|| *self.seen.get(key));
            let seen_at = old.at_micros.filter(|at| !is_deletes && *at > now - keep_micros);
            let arrival = meta.arrival(index, name);
            let is_own = || old.source_hash == meta.source_hash(index);
            let passes = seen_at.is_none_or(|at| match arrival {
                Arrival::Redelivered => at < began,
                // It was counted itself: it reached another sink, or was read again after it had become a dead letter.
                Arrival::Transformed => is_own(),
                Arrival::ForOneSink => is_own() && !in_batch.contains_key(&key),
                Arrival::New => old.is_ahead && is_own(),
                Arrival::Repeated => false,
            });
            if passes {
                let is_ahead = self.may_read_again && matches!(arrival, Arrival::Transformed | Arrival::ForOneSink);
                let counted = || Seen { at_micros: Some(now), source_hash: meta.source_hash(index), is_ahead };
                let new = if is_deletes { Seen::FORGOTTEN } else { counted() };
                in_batch.insert(key, new);
                if arrival == Arrival::ForOneSink {
                    replayed_at.insert(key, index);
                }
                self.judged.passed.push((index, Change { key, old, new }));
                kept.push(index);
            } else if seen_at >= Some(began) {
                let starts_between = |&first: &usize| (first + 1..=index).any(|later| meta.starts_record(later));
                let is_other_letter = replayed_at.get(&key).is_some_and(starts_between);
                let duplicate = Duplicate { key, source_hash: meta.source_hash(index), is_other_letter };
                self.judged.duplicates.push((index, duplicate));
            }
        }
        Ok(kept)
    }

    async fn store(&mut self, count: usize, keep_micros: i64) -> Result<DedupeChanges> {
        let mut judged = std::mem::take(&mut self.judged);
        judged.passed.retain(|(index, _)| *index < count);
        judged.duplicates.retain(|(index, _)| *index < count);
        let (list, mut txn) = (UndoList { number: self.stored_batches }, Txn::default());
        let changes: Vec<Change> = judged.passed.iter().map(|(_, change)| *change).collect();
        for change in &changes {
            *self.seen.change(change.key) = change.new;
        }
        self.seen.store(&self.state, Utc::now().timestamp_micros() - keep_micros, &mut txn, |_, _| {}).await?;
        if !changes.is_empty() {
            list.write(&changes, &mut txn);
            self.stored_batches += 1;
        }
        self.state.commit(txn, Durability::Logged).await?;
        Ok(DedupeChanges { judged, list, failed: Arc::clone(&self.failed) })
    }
}

#[async_trait]
impl Transform for DedupeStep {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        let (mut pass, fields, keep_micros) = (self.take_pass()?, Arc::clone(&self.fields), self.keep_micros);
        let name = self.name.name.clone();
        let work = async move {
            let (mut keys, mut faults) = (Vec::with_capacity(batch.len()), Vec::new());
            for index in 0..batch.len() {
                match meta.arrival(index, &name) {
                    Arrival::Repeated => keys.push((index, None)),
                    Arrival::Transformed => keys.push((index, meta.step_key(index, &name))),
                    _ => match key::of(&batch, index, &fields) {
                        Ok(key) => keys.push((index, Some(key))),
                        // It has only the source's key, which need not be this one.
                        Err(_) if batch.is_deletes() => keys.push((index, None)),
                        Err(error) => faults.push((index, error)),
                    },
                }
            }
            let judged: Vec<usize> = keys.iter().map(|(index, _)| *index).collect();
            let kept = pass.judge(keys, batch.is_deletes(), &name, &*meta, keep_micros).await?;
            if fields.len() > 1 {
                let dropped = judged.into_iter().filter(|index| kept.binary_search(index).is_err());
                let dropped = dropped.filter(|index| meta.arrival(*index, &name) != Arrival::Transformed);
                faults.extend(
                    dropped.filter_map(|index| Some((index, key::check_is_whole(&batch, index, &fields).err()?))),
                );
                faults.sort_by_key(|(index, _)| *index);
            }
            let passed = if kept.len() == batch.len() { Arc::clone(&batch) } else { Arc::new(batch.select(&kept)) };
            Ok((pass, output::transformed(passed, batch.len(), kept, faults)))
        };
        let (pass, transformed) = off_thread::run(work).await?;
        self.pass = Some(pass);
        Ok(transformed)
    }

    fn as_step(&mut self) -> Option<&mut dyn Step> {
        Some(self)
    }
}

#[async_trait]
impl Step for DedupeStep {
    fn name(&mut self) -> &mut StepName {
        &mut self.name
    }

    fn open(&mut self, state: Scope, generation: u64, may_read_again: bool) {
        let (seen, judged, failed) = Default::default();
        let pass = PassState {
            state,
            generation,
            may_read_again,
            began_micros: None,
            seen,
            judged,
            stored_batches: 0,
            failed,
        };
        self.pass = Some(Box::new(pass));
    }

    async fn store(&mut self, count: usize) -> Result<Box<dyn Changes>> {
        let (mut pass, keep_micros) = (self.take_pass()?, self.keep_micros);
        let (stored, pass) = off_thread::run(async move { Ok((pass.store(count, keep_micros).await?, pass)) }).await?;
        self.pass = Some(pass);
        Ok(Box::new(stored))
    }

    fn close(&mut self) {
        self.pass = None;
    }
}

struct DedupeChanges {
    judged: Judged,
    list: UndoList,
    failed: FailedKeys,
}

/// The stretch of `list` that is about `records`.
fn within<T>(list: &[(usize, T)], records: &Range<usize>) -> Range<usize> {
    list.partition_point(|(index, _)| *index < records.start)..list.partition_point(|(index, _)| *index < records.end)
}

impl Changes for DedupeChanges {
    fn key(&self, record: usize) -> Option<u128> {
        let passed = &self.judged.passed;
        passed[within(passed, &(record..record + 1))].first().map(|(_, change)| change.key)
    }

    fn advance(&self, records: Range<usize>, has_failed: &dyn Fn(usize) -> bool, txn: &mut Txn) -> Vec<usize> {
        let (Judged { passed, duplicates }, mut failed) = (&self.judged, self.failed.lock());
        let stretch = within(passed, &records);
        for (at, (record, change)) in stretch.clone().zip(&passed[stretch.clone()]) {
            // A delete that waits as a dead letter must not keep its row from coming back.
            if has_failed(*record) && change.new != Seen::FORGOTTEN {
                self.list.except(at, *change, txn);
                failed.insert(change.key, change.new.source_hash);
            }
        }
        if !stretch.is_empty() {
            self.list.make_final(stretch.end, passed.len(), txn);
        }
        let duplicates = duplicates[within(duplicates, &records)].iter();
        // What was made of the same source record would only fail again.
        let is_owed = |Duplicate { key, source_hash, is_other_letter }: &Duplicate| {
            failed.get(key).is_some_and(|failed| failed != source_hash || *is_other_letter)
        };
        duplicates.filter(|(_, duplicate)| is_owed(duplicate)).map(|(record, _)| *record).collect()
    }
}
