//! The first half of `changes`: takes a set's batches, has workers hash them, and keeps them in a `Spool` until the set ends.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_base::{blocking, workers};
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tokio_util::sync::CancellationToken;

use super::compare::Comparison;
use super::deletes;
use super::guards::Guards;
use super::key::KeyFields;
use super::rows::RowForm;
use super::spool::{Digest, Spool};
use crate::connector::sets::{SetIntake, SetPart, SetSink, SetStart};
use crate::stage::off_thread;
use crate::state::carried::ReadOrder;
use crate::state::results::{Destination, Place};

/// Memory grows by about half a byte for each.
const MAX_RECORDS: u32 = 500_000_000;
/// The most batches that workers have at once.
const MAX_TASKS: usize = 8;

pub struct ChangesSink {
    pub key: Arc<KeyFields>,
    pub guards: Arc<Guards>,
}

#[async_trait]
impl SetSink for ChangesSink {
    async fn begin(&self, start: SetStart) -> Result<Box<dyn SetIntake>> {
        let comparison = Comparison::begin(start, Arc::clone(&self.key), Arc::clone(&self.guards)).await?;
        Ok(Box::new(Intake {
            comparison,
            spool: Some(Spool::default()),
            form: None,
            read_bytes: 0,
            hashing: VecDeque::new(),
        }))
    }
}

struct Intake {
    comparison: Comparison,
    /// Away while it is written to.
    spool: Option<Spool>,
    /// Of the last batch.
    form: Option<Arc<RowForm>>,
    read_bytes: usize,
    /// In order.
    hashing: VecDeque<workers::Task<Digest>>,
}

impl Intake {
    fn form_of(&mut self, part: &SetPart) -> Arc<RowForm> {
        let key = &self.comparison.key;
        let paths = part.good.iter().find_map(|&(_, output)| key.paths(part.batch.record(output)));
        let names = paths.as_ref().map_or_else(|| key.names.clone(), |all| all.iter().map(|it| it.join(".")).collect());
        let form = RowForm::of(&part.batch, &part.read, &part.origin, names);
        if let Some(same) = self.form.as_ref().filter(|last| ***last == form) {
            return Arc::clone(same);
        }
        if let Some(paths) = paths {
            self.comparison.head.delete_shape = deletes::shape(&form, paths, &part.batch.record_type());
        }
        Arc::clone(self.form.insert(Arc::new(form)))
    }

    fn take_spool(&mut self) -> Result<Spool> {
        self.spool.take().ok_or_else(|| Error::outage("`changes` was given a record after it had failed"))
    }

    /// Waits until the workers have no more than `most` batches.
    async fn spool_hashed(&mut self, most: usize) -> Result<()> {
        while self.hashing.len() > most
            && let Some(task) = self.hashing.pop_front()
        {
            let (digest, mut spool) = (task.await, self.take_spool()?);
            self.spool = Some(blocking::run(move || spool.add(digest).map(|()| spool)).await?);
        }
        Ok(())
    }
}

#[async_trait]
impl SetIntake for Intake {
    fn is_outdated(&self, file: Option<&str>, read_at: ReadOrder) -> bool {
        let head = &self.comparison.head;
        read_at < head.read_at || (!head.item.is_empty() && file.is_some_and(|file| file != head.item))
    }

    fn destination(&self, batch: &Batch, index: usize) -> Destination {
        let Comparison { key, head, .. } = &self.comparison;
        Destination {
            key: key.reader(batch).read(index).map_or(0, |key| key.hash()),
            place: Place::Snapshot(head.next_set.cast_signed()),
            generation: head.generation,
            may_be_filtered: true,
            has_zone: false,
        }
    }

    async fn add(&mut self, part: SetPart) -> Result<()> {
        let (key, first) = (Arc::clone(&self.comparison.key), self.comparison.records);
        self.comparison.bad_keys.note(&part, &key);
        if part.good.is_empty() {
            return Ok(());
        } else if first as usize + part.good.len() > MAX_RECORDS as usize {
            return Err(Error::needs_person(format!(
                "`changes` takes at most {MAX_RECORDS} records in a file or poll"
            ))
            .at_public(&part.origin)
            .with_help("split the records among several jobs, each with a `filter` on the key"));
        }
        self.comparison.records += part.good.len() as u32;
        self.read_bytes += part.batch.size_bytes();
        let form = self.form_of(&part);
        // A small set is not worth another thread, and stays in memory.
        if let Some(spool) = self.spool.as_mut().filter(|_| self.read_bytes < workers::MIN_INPUT_BYTES) {
            return spool.add(Digest::of(&part, form, first, &key));
        }
        self.hashing.push_back(workers::spawn(move || Digest::of(&part, form, first, &key)));
        self.spool_hashed(workers::depth().min(MAX_TASKS)).await
    }

    async fn finish(mut self: Box<Self>, is_complete: bool, stop: CancellationToken) -> Result<Option<Txn>> {
        self.spool_hashed(0).await?;
        let spool = self.take_spool()?;
        off_thread::run(self.comparison.finish(spool, is_complete, stop)).await
    }
}
