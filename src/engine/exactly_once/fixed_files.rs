//! Keeps windows from counting a record twice when its file is fixed for another sink. They cannot give a record back, so its
//! new version becomes a dead letter.

use std::collections::HashSet;

use tidepoll_base::error::{Error, Result};

use super::lane::{CountedFile, ExactlyOnceLane};
use crate::connector::source::{FileStart, Naming};
use crate::engine::pass::file_marks::{self, FileMark};
use crate::engine::pass::marks;
use crate::engine::pass::sink_batch::SinkBatch;

impl ExactlyOnceLane<'_, '_> {
    pub(super) async fn set_aside_fixed(&mut self, work: &mut SinkBatch) -> Result<()> {
        if !self.pass.settings.reads_files || !self.open.sink.landing(&work.batch).counts_records {
            return Ok(());
        }
        let fixed = self.find_fixed(work).await?;
        if !fixed.is_empty() {
            self.counted_file.is_same = true;
            let error = Error::bad_record("the file has changed, and windows have counted this line as it was before");
            let help = "discard the dead letter, or replay it to count it as one more record";
            work.fail(&fixed, &error.with_help(help).past_mending());
        }
        Ok(())
    }

    async fn find_fixed(&mut self, work: &SinkBatch) -> Result<HashSet<usize>> {
        let (pass, sink, chunk, file) = (self.pass, self.side.name, &work.records.chunk, &mut self.counted_file);
        file.is_same |= !work.left_out.is_empty() || chunk.positions.file_start() == Some(FileStart::Resumed);
        if pass.is_gathered(&work.item)
            && let Naming::Stream { stream, .. } = chunk.positions.name(&chunk.batch, 0)
        {
            // A new group may have rows of one that was counted.
            if file_marks::has(pass, sink, FileMark::AllCounted, (stream, 0)).await? {
                return Ok(work.sink_records.iter().map(|record| record.input).collect());
            }
            // A group has its place by its key, so another one in that place is a new version of it.
            (file.is_same, file.groups) = (true, Some(stream));
        }
        marks::find_fixed(pass, sink, work, file.is_same).await
    }

    /// At the end of a file.
    pub(super) fn end_counted_file(&mut self) {
        let CountedFile { groups, .. } = std::mem::take(&mut self.counted_file);
        if let Some(stream) = groups.filter(|_| self.gap.is_none()) {
            let serial = self.open.landed.serial + 1;
            file_marks::add(self.pass, self.side.name, serial, FileMark::AllCounted, (stream, 0), &mut self.open.kept);
            self.note_uncommitted();
        }
    }
}
