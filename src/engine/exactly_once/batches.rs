//! Takes one batch through the steps between the lane's inbox and its sink: the sink's transforms, the checks, and staging.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_config::OnError;
use tidepoll_record::Batch;

use super::lane::{ExactlyOnceLane, Flow};
use crate::connector::sink::Wholeness;
use crate::engine::pass::item::{Item, Records};

impl ExactlyOnceLane<'_, '_> {
    /// The sink's transforms may give the batch out in several parts, with a commit between two.
    pub(super) async fn take_records(&mut self, item: &Arc<Item>, records: &Arc<Records>) -> Result<Flow> {
        if records.chunk.is_repeat() && !self.side.is_loading && !self.takes_columns(records) {
            return Ok(Flow::On);
        }
        let pass = self.pass;
        let stops_at_bad_record = pass.on_error == OnError::Block && pass.ordering_key.is_none();
        self.is_amid_groups = stops_at_bad_record && pass.settings.reads_files && pass.is_gathered(item);
        // Commit the finished files now, so that they neither wait for a large file nor are thrown away with its groups.
        if self.at_boundary && (self.is_amid_groups || records.batch.size_bytes() >= Batch::TARGET_BYTES / 4) {
            self.commit().await?;
        }
        self.at_boundary = false;
        if records.replay.is_none() {
            self.begin_snapshot(item).await;
        }
        if self.whole_from.is_none() {
            self.begin_whole(item, records).await;
        }
        if let Flow::Blocked(error) = self.check_replacement(records) {
            return Ok(Flow::Blocked(error));
        }
        let mut first = 0;
        loop {
            let mut work = match self.side.prepare(self.pass, item, records, first).await {
                Ok(work) => work,
                Err(error) => return Ok(Flow::Blocked(error)),
            };
            if let Some(error) = self.check_delete_keys(&work).await? {
                return Ok(Flow::Blocked(error));
            }
            if let Flow::Blocked(error) = self.complete_snapshot(&mut work).await? {
                return Ok(Flow::Blocked(error));
            }
            self.set_aside_fixed(&mut work).await?;
            let identity = self.compare_with_newer_rows(&mut work).await?;
            self.watch_for_empty_file(&work);
            self.announce(&work, first);
            self.delete_dropped(&mut work).await?;
            self.has_output |= !work.left_out.is_empty();
            let flow = self.write(&work, identity.as_ref()).await?;
            if matches!(flow, Flow::Blocked(_)) || !work.has_rest() {
                return Ok(flow);
            }
            first = work.end;
            self.commit_if_due(item.start + first as u64, false).await?;
        }
    }

    /// Whether `records` is an empty batch that tells a table its source's columns. A table that replaces its rows is not
    /// told, since it would empty itself.
    fn takes_columns(&mut self, records: &Records) -> bool {
        let sink = &mut self.open.sink;
        records.chunk.batch.len() == 0
            && sink.as_table().is_some()
            && sink.landing(&records.batch).wholeness != Wholeness::Replacing
    }
}
