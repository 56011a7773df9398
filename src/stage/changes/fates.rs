//! The first transform behind `changes`. It is a step, and so learns what becomes of each change.
//!
//! It makes a bad record of each record that has no key of its own. It notes each change that reaches no sink, so that the next
//! set gives it again, unless its dead letter has been replayed by then.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::codec::pack;
use tidepoll_store::{Scope, Txn};

use super::key::KeyFields;
use super::last_set::{Undelivered, undelivered_key};
use crate::stage::step::{Changes, Step, StepName};
use crate::stage::{Meta, Transform, Transformed, output};
use crate::state::carried::{Change, ChangeKind};

pub struct Fates {
    name: StepName,
    key: Arc<KeyFields>,
    /// Until it is stored.
    last: Option<Passed>,
}

struct Passed {
    key: Arc<KeyFields>,
    batch: Arc<Batch>,
    /// One for each record.
    changes: Vec<Option<Change>>,
}

impl Fates {
    pub fn new(key: Arc<KeyFields>) -> Self {
        Self { name: StepName::default(), key, last: None }
    }
}

#[async_trait]
impl Transform for Fates {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        let changes: Vec<Option<Change>> = (0..batch.len()).map(|index| meta.change(index)).collect();
        let is_bad = |index: &usize| changes[*index].is_some_and(|change| change.kind == ChangeKind::Bad);
        let ((bad, kept), mut keys): ((Vec<_>, Vec<_>), _) =
            ((0..batch.len()).partition(is_bad), self.key.reader(&batch));
        let fault = |index| (index, keys.read(index).map_or_else(|error| error, |key| self.key.duplicate(key, None)));
        let made = output::selected(&batch, kept, bad.into_iter().map(fault).collect());
        self.last = Some(Passed { key: Arc::clone(&self.key), batch, changes });
        Ok(made)
    }

    fn as_step(&mut self) -> Option<&mut dyn Step> {
        Some(self)
    }
}

#[async_trait]
impl Step for Fates {
    fn name(&mut self) -> &mut StepName {
        &mut self.name
    }

    fn open(&mut self, _: Scope, _: u64, _: bool) {}

    async fn store(&mut self, _: usize) -> Result<Box<dyn Changes>> {
        Ok(Box::new(self.last.take().ok_or_else(|| Error::outage("`changes` has had no batch to store"))?))
    }

    fn close(&mut self) {
        self.last = None;
    }
}

impl Passed {
    fn undelivered(&self, record: usize, Change { kind, key, content, .. }: Change) -> Option<Undelivered> {
        match kind {
            ChangeKind::Added | ChangeKind::Changed => {
                Some(Undelivered::Record { key, content, was_added: kind == ChangeKind::Added })
            }
            ChangeKind::Deleted => {
                let mut keys = self.key.reader(&self.batch);
                let own = keys.read(record).ok().filter(|own| own.hash() == key)?;
                Some(Undelivered::Delete { key: own.0.to_vec() })
            }
            ChangeKind::Bad => None,
        }
    }
}

impl Changes for Passed {
    fn key(&self, record: usize) -> Option<u128> {
        self.changes[record].filter(|change| change.kind != ChangeKind::Bad).map(|change| change.key.into())
    }

    fn advance(&self, records: Range<usize>, has_failed: &dyn Fn(usize) -> bool, txn: &mut Txn) -> Vec<usize> {
        for (record, change) in records.filter_map(|record| Some((record, self.changes[record]?))) {
            match (has_failed(record), change.was_stopped) {
                (true, false) => {
                    if let Some(undelivered) = self.undelivered(record, change) {
                        txn.put(undelivered_key(change.key, change.set), pack(&undelivered));
                    }
                }
                (false, true) => txn.delete(undelivered_key(change.key, change.set)),
                _ => {}
            }
        }
        Vec::new()
    }
}
