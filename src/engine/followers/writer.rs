//! The leader's side: adds what it has succeeded with to its followers' log.

use tidepoll_base::error::Result;
use tidepoll_record::{Batch, Description};
use tidepoll_store::{Scope, Txn, keys};

use super::log::{self, LogBlock, LogEntry};
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};
use crate::state::carried::{self, Carried};

/// One leader's log, for the length of a pass. Its transactions are in the job's scope.
pub struct FollowerLog {
    prefix: Vec<u8>,
    last_written: u64,
    last_published: u64,
    /// Whether blocks of a commit that never landed may still be there.
    may_have_leftovers: bool,
}

impl FollowerLog {
    /// The leader must have recovered.
    pub async fn open(job: &Scope, pipeline: &str) -> Result<Self> {
        let prefix = keys::sink(pipeline);
        let last = job.nested(&prefix).count(log::LAST_ADDED).await?;
        Ok(Self { prefix, last_written: last, last_published: last, may_have_leftovers: true })
    }

    /// Adds an entry for each sink record, with its reply as JSON. No follower sees them until `publish`.
    pub fn write<'a>(
        &mut self,
        work: &SinkBatch,
        sink_records: impl Iterator<Item = (&'a SinkRecord, Option<&'a str>)>,
        txn: &mut Txn,
    ) {
        let (chunk, shared) = (&work.records.chunk, Description::of(&work.records.batch));
        let (origin, file) = (chunk.origin.to_string(), chunk.batch.as_file_part().cloned());
        let (mut block, mut bytes) = (LogBlock { origin, file, ..LogBlock::default() }, 0);
        for (sink_record, reply) in sink_records {
            let (record, json_nulls, description) = match work.kept_for_followers(sink_record) {
                Some(kept) => (kept.json.clone(), kept.form.json_nulls.clone(), &kept.form.description),
                None => {
                    let record = work.records.batch.record(work.shared_index(sink_record));
                    (record.to_json(), carried::json_nulls(shared.as_ref(), record), &shared)
                }
            };
            if bytes >= Batch::TARGET_BYTES / 4 || *description != block.description {
                self.store(&mut block, txn);
                (block.description, bytes) = (description.clone(), 0);
            }
            bytes += record.len() + reply.map_or(0, str::len);
            let (line, item) =
                (chunk.batch.line(sink_record.input), chunk.positions.item(&chunk.batch, sink_record.input));
            let item = item.map(|item| work.records.masks.item(sink_record.input, &chunk.origin).unwrap_or(item));
            let (row, change) = (chunk.row(sink_record.input), chunk.positions.change(sink_record.input));
            let carried = Carried { reply: reply.map(str::to_owned), row, change, ..Carried::default() };
            block.entries.push(LogEntry { record, json_nulls, line, item, carried });
        }
        self.store(&mut block, txn);
    }

    /// `txn` is what records the leader's success with all that has been written.
    pub fn publish(&mut self, txn: &mut Txn) {
        if std::mem::replace(&mut self.last_published, self.last_written) < self.last_written {
            txn.put([self.prefix.as_slice(), log::LAST_ADDED].concat(), self.last_written.to_be_bytes());
        }
    }

    /// Leaves the block empty.
    fn store(&mut self, block: &mut LogBlock, txn: &mut Txn) {
        if block.entries.is_empty() {
            return;
        }
        if std::mem::take(&mut self.may_have_leftovers) {
            txn.clear(log::range(self.last_written, u64::MAX).under(&self.prefix));
        }
        self.last_written += block.entries.len() as u64;
        txn.save([self.prefix.as_slice(), &log::key(self.last_written)].concat(), &*block);
        block.entries.clear();
    }
}
