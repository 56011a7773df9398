//! Deletes from a mirror the rows that its transforms now drop, since it may hold an earlier version of them.
//!
//! The deletes of a batch are staged before its rows, and claim no progress of their own. So the watermark never passes a
//! dropped row whose delete has not landed, and after a crash they are simply made again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::delete_keys::{keys_of, source_key};
use super::lane::ExactlyOnceLane;
use crate::connector::sink::Readiness;
use crate::engine::pass::chain::{self, Fault, Lineage};
use crate::engine::pass::identity::fields_hash;
use crate::engine::pass::marks;
use crate::engine::pass::newer_rows::Noted;
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};

/// Why there is no delete for a record of the chunk.
type Failures = BTreeMap<usize, Error>;

impl ExactlyOnceLane<'_, '_> {
    /// A row for which no delete can be made becomes a bad record of `work`.
    pub(super) async fn delete_dropped(&mut self, work: &mut SinkBatch) -> Result<()> {
        let inputs = std::mem::take(&mut work.dropped);
        if inputs.is_empty() || !self.open.sink.as_table().is_some_and(|table| table.is_mirror()) {
            return Ok(());
        }
        let mut done = take_superseded(work, &inputs);
        let mut dropped =
            work.with_sink_records(Arc::clone(&work.batch), inputs.into_iter().map(whole_record).collect());
        marks::leave_out_marked(self.pass, self.side.name, &mut dropped).await?;
        let inputs: Vec<usize> = dropped.sink_records.iter().map(|sink_record| sink_record.input).collect();

        let rows = &work.records.chunk.batch;
        let astray = self.deletes_astray(work, &inputs).await?;
        let sound: Vec<usize> = inputs.iter().copied().filter(|input| !astray.contains(input)).collect();
        let mut failures = self.delete(work, keys_of(&rows.select(&sound)), sound).await?;
        // A `map` may need the other fields. With a key of the sink's own, they could lead to another row's copy.
        if !failures.is_empty() && self.open.sink.landing(&work.batch).key_fields == source_key(&work.batch) {
            let failed: Vec<usize> = failures.into_keys().collect();
            failures = self.delete(work, rows.select(&failed), failed).await?;
        }
        failures
            .extend(astray.into_iter().map(|input| (input, Error::bad_record("its key is made of other columns too"))));

        done.extend(inputs.into_iter().filter(|input| !failures.contains_key(input)));
        done.sort_unstable();
        let done: Vec<_> = done.into_iter().map(whole_record).collect();
        // A key that gets stuck further on makes the lane go by marks, and a later row of the batch would then have one.
        match self.pass.ordering_key {
            Some(_) => self.mark(work, &done).await?,
            None => self.note_delivered(work, &done).await?,
        }
        for (input, error) in failures {
            work.faults.insert(input, Fault { error: cannot_delete(&error), key: None });
            work.sink_records.push(whole_record(input));
        }
        work.sink_records.sort_by_key(|sink_record| sink_record.input);
        Ok(())
    }

    /// Sends `rows`, which are made of the chunk's records `inputs`, through the transforms and to the sink as deletes.
    async fn delete(&mut self, work: &SinkBatch, rows: Batch, inputs: Vec<usize>) -> Result<Failures> {
        let (rows, chunk, job) = (Arc::new(rows.into_deletes()), &work.records.chunk, &self.pass.settings.job);
        let (mut failures, mut first, lineage) = (Failures::new(), 0, Lineage::of(inputs));
        while rows.len() > 0 && first < chunk.batch.len() {
            let transforms = self.side.delete_transforms.as_deref_mut().unwrap_or_default();
            let made = chain::apply(transforms, job, None, chunk, &rows, &lineage, first).await?;
            failures.extend(made.faults.into_iter().map(|(input, fault)| (input, fault.error)));
            let to_chunk = lineage.then(&made.lineage);
            let sink_record = |output| SinkRecord { output: Some(output), ..whole_record(to_chunk.input(output)) };
            let sink_records = (0..made.batch.len())
                .map(sink_record)
                .filter(|sink_record| !failures.contains_key(&sink_record.input))
                .collect();
            self.stage_deletes(work.with_sink_records(made.batch, sink_records), &mut failures).await?;
            first = made.end;
        }
        Ok(failures)
    }

    async fn stage_deletes(&mut self, mut deletes: SinkBatch, failures: &mut Failures) -> Result<()> {
        let identity = self.compare_with_newer_rows(&mut deletes).await?;
        let outputs: Vec<usize> = deletes.sink_records.iter().filter_map(|sink_record| sink_record.output).collect();
        let mut at = 0;
        for run in outputs.chunk_by(|one, next| one + 1 == *next) {
            let end = at + run.len();
            while at < end {
                let (taken, rejected) = self.stage(&deletes, outputs[at]..outputs[at] + end - at).await?;
                if let (Some(rows), Some(identity)) = (&self.newer_rows, &identity) {
                    let sink_records = &deletes.sink_records[at..at + taken];
                    rows.note(self.pass, identity, &deletes, Noted::Written, sink_records, &mut self.open.kept);
                }
                at += taken;
                if let Some(error) = rejected {
                    failures.insert(deletes.sink_records[at].input, error);
                    at += 1;
                } else if self.open.sink.readiness() == Readiness::Full {
                    self.commit().await?;
                }
            }
        }
        Ok(())
    }
}

fn whole_record(input: usize) -> SinkRecord {
    SinkRecord { input, output: None, part: 0, key: None }
}

/// A queue may give several versions of a row in one batch. Takes those that a later, dropped one replaces out of `work`,
/// or they would be written after its delete.
fn take_superseded(work: &mut SinkBatch, dropped: &[usize]) -> Vec<usize> {
    let rows = Arc::clone(&work.records.chunk.batch);
    let key = |input: usize| fields_hash(rows.record(input), source_key(&rows));
    let last_dropped: HashMap<u128, usize> = dropped.iter().filter_map(|&input| Some((key(input)?, input))).collect();
    let is_superseded = |sink_record: &mut SinkRecord| {
        sink_record.output.is_some()
            && key(sink_record.input).and_then(|key| last_dropped.get(&key)) > Some(&sink_record.input)
    };
    let mut inputs: Vec<usize> =
        work.sink_records.extract_if(.., is_superseded).map(|sink_record| sink_record.input).collect();
    inputs.dedup();
    inputs
}

fn cannot_delete(cause: &Error) -> Error {
    let cause = cause.message();
    Error::bad_record(format!("a transform drops this row, so the mirror must delete it, but cannot: {cause}")).with_help(
        "have each `map` give the mirror's key from the source's key alone when `$meta.deleted` is true; to leave such \
         rows in the table, use mode = \"upsert\"",
    )
}
