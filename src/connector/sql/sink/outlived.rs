//! Deals with a mirror's table that has outlived the state which filled it. A new state knows none of its rows, and so would never
//! delete those that the source has lost meanwhile.
//!
//! The table is emptied only if its claim shows that a load brings back all that the source still has of it, or if someone says
//! so. The claim becomes the new state's last, so a crash before that leaves the same steps to the next try.

use tidepoll_base::error::Result;
use tidepoll_database::table::TableName;
use tidepoll_database::write::declared::Fill;
use tidepoll_database::write::destination::Destination;
use tidepoll_record::{Batch, SourceTable};

use super::checkpoint::Checkpoint;
use super::definition;
use super::follow::Follower;
use super::layout::Layout;
use super::table::refuse_own_source;
use super::upkeep::{Upkeep, has_rows};
use crate::connector::table_context::UNKNOWN_ORIGIN;

impl Follower<'_> {
    /// Comes before anything else is done to the table, for a source that gives deletes. `has_landed` is as in `follow`.
    pub async fn take_over(
        &mut self,
        checkpoint: &Checkpoint,
        batch: &Batch,
        source: &SourceTable,
        has_landed: bool,
    ) -> Result<()> {
        let (plan, upkeep, cause) = (self.plan, self.upkeep, format!("outlived {}", self.name));
        let Some(found) = self.look().await? else { return upkeep.context.forget_block(&cause).await };
        if let Some(holder) = checkpoint.namesake(self.database, &found, plan, source).await?
            && (holder.is_handed_over() || !has_written(upkeep, &self.name, has_landed).await?)
            && has_rows(self.database, &found.table).await?
        {
            refuse_own_source(plan, Some(source), &found)?;
            self.check_kind(&found, &Layout::of(plan, batch, source)).await?;
            let origin = upkeep.context.origin_of(Some(source));
            let is_same_copy = origin != UNKNOWN_ORIGIN && origin == holder.origin && upkeep.source_compares();
            let is_safe = is_same_copy && self.is_refilled_whole(&found, batch);
            if !is_safe && !upkeep.context.is_overruled(&cause).await? {
                let keep_rows = format!("keep its rows with {}", checkpoint.release(&holder));
                return Err(upkeep.context.outlived(&format!("table {}", self.name), &plan.job, &keep_rows));
            }
            upkeep.request_load(&self.name, "the job's state does not know its rows").await?;
            self.remove_rows(&found).await?;
            checkpoint.inherit(self.database, &holder, origin).await?;
        }
        upkeep.context.forget_block(&cause).await
    }

    /// Whether a load would bring back every value, also of a column that someone has added or that the source has dropped.
    fn is_refilled_whole(&self, found: &Destination, batch: &Batch) -> bool {
        let written = definition::places(found, &definition::wanted(self.plan, batch, 0..0));
        let is_refilled = |at: usize| written.contains(&Some(at)) || found.columns[at].declared.fill == Fill::Computed;
        self.plan.keeps_old_rows() || (0..found.columns.len()).all(is_refilled)
    }
}

/// Whether this state has kept up the table so far, as it may have beside another installation.
async fn has_written(upkeep: &Upkeep, name: &TableName, has_landed: bool) -> Result<bool> {
    let is_same_table = upkeep.followed().await?.is_none_or(|it| it.table == name.to_string());
    let has_written = (has_landed && is_same_table) || upkeep.has_noted_rows(name).await?;
    Ok(has_written && !upkeep.has_missed_records().await?)
}
