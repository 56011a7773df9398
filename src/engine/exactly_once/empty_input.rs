//! Tells a sink that keeps a snapshot, or a stage before one, that a source file or a poll has given it no record.
//!
//! It is told of a file once. If the file is read again for another sink, a later file's records may have taken its place.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidepoll_base::error::Result;

use super::lane::{DeliveredBy, ExactlyOnceLane, FileWithoutRecords};
use crate::connector::source::Naming;
use crate::engine::pass::file_marks::{self, FileMark};
use crate::engine::pass::sink_batch::SinkBatch;

impl ExactlyOnceLane<'_, '_> {
    /// Comes before `announce`. Keeps `empty_file` set from a file's start for as long as it has had nothing for the sink.
    pub(super) fn watch_for_empty_file(&mut self, work: &SinkBatch) {
        let (records, chunk) = (&work.records, &work.records.chunk);
        let has_none = work.sink_records.is_empty() && work.left_out.is_empty() && records.kept.is_empty();
        if !has_none || records.replay.is_some() || work.has_steps() || chunk.batch.source_table().is_some() {
            self.empty_file = None;
        } else if self.unreadable_since_cut == Some(0)
            && self.open.sink.as_emptiable().is_some_and(|sink| sink.keeps_snapshot_of_files())
            && let Naming::Stream { stream, version, ordinal } = chunk.positions.name(&chunk.batch, 0)
            && (ordinal == 0 || self.pass.is_gathered(&work.item))
        {
            let may_be_routed = chunk.batch.len() > 0 || self.pass.has_several_sinks || chunk.positions.may_be_routed();
            self.empty_file =
                Some(FileWithoutRecords { origin: Arc::clone(&chunk.origin), file: (stream, version), may_be_routed });
        }
    }

    /// At the end of a file.
    pub(super) async fn end_empty_file(&mut self) -> Result<()> {
        let Some(FileWithoutRecords { origin, file, may_be_routed }) = self.empty_file.take() else { return Ok(()) };
        let (pass, name) = (self.pass, self.side.name);
        if self.gap.is_some()
            || (!self.snapshot.gives_all() && file_marks::has(pass, name, FileMark::NoRecords, file).await?)
        {
            return Ok(());
        }
        self.note_uncommitted();
        self.open.is_staged = true;
        if let Some(sink) = self.open.sink.as_emptiable() {
            sink.empty_snapshot(&origin, may_be_routed).await?;
        }
        if matches!(self.delivered_by, DeliveredBy::Marks) {
            file_marks::add(pass, name, self.open.landed.serial + 1, FileMark::NoRecords, file, &mut self.open.kept);
        }
        Ok(())
    }

    /// At the end of a poll: has the sink write an empty file, if it wants one and the poll had no record for it.
    pub(super) async fn end_empty_poll(&mut self) -> Result<()> {
        // A stage goes by the job's source alone. What an earlier one has stored may be nothing although that has rows.
        let may_tell = self.pass.source.is_some() || self.pass.is_fed || self.open.sink.as_folder().is_some();
        let sink = self.open.sink.as_emptiable();
        let Some(sink) = sink.filter(|sink| may_tell && sink.writes_empty()) else { return Ok(()) };
        let has_all = self.gap.is_none() && !self.pass.shared.has_part_of_poll.load(Relaxed);
        if has_all && !std::mem::replace(&mut self.has_output, true) {
            sink.write_empty().await?;
            self.note_uncommitted();
            self.open.is_staged = true;
        }
        Ok(())
    }
}
