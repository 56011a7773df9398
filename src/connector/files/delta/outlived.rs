//! Deals with a mirror that has outlived the state which filled it. A new state knows none of its rows, and so would never delete
//! those that the source has lost meanwhile.
//!
//! The table is emptied only if it says that all its rows have the origin of those to come, or if someone says so.

use tidepoll_base::error::Result;
use tidepoll_delta::{Draft, Snapshot};
use tidepoll_record::Batch;

use super::plan::DeltaPlan;
use super::upkeep::{Kept, Upkeep};
use crate::connector::table_context::UNKNOWN_ORIGIN;

/// The property that holds `TableContext::origin_of` all the table's rows.
const ORIGIN: &str = "tidepoll.mirrorOrigin";
const CAUSE: &str = "outlived";

impl Upkeep {
    /// Comes before `draft` is given anything of `batch`. Blocks the thread.
    pub fn take_over(
        &self,
        plan: &DeltaPlan,
        snapshot: Option<&Snapshot>,
        kept: &mut Kept,
        draft: &mut Draft,
        batch: &Batch,
    ) -> Result<()> {
        let Some(context) = self.context.as_ref().filter(|_| plan.is_mirror()) else { return Ok(()) };
        let source = batch.source_table().map(|source| &**source);
        let stored = snapshot.and_then(|snapshot| snapshot.property(ORIGIN)?.parse().ok()).unwrap_or(UNKNOWN_ORIGIN);
        let (origin, was_inherited) = (context.origin_of(source), kept.is_inherited);
        if was_inherited && source.is_some_and(|source| !source.compared_key.is_empty()) {
            let is_same_copy = origin != UNKNOWN_ORIGIN && origin == stored && self.source_compares();
            if !is_same_copy && !self.runtime.block_on(context.is_overruled(CAUSE))? {
                let table = format!("the Delta table {}", plan.location());
                return Err(context.outlived(&table, &plan.job, "give this sink another folder"));
            }
            (kept.is_inherited, kept.starts_afresh) = (false, true);
            self.remember(plan, kept, Some("the job's state does not know its rows"))?;
            self.runtime.block_on(context.forget_block(CAUSE))?;
            draft.start_afresh()?;
        }
        kept.is_inherited = false;
        let now = match () {
            () if !kept.has_rows || kept.starts_afresh => origin,
            () if was_inherited && origin != stored => UNKNOWN_ORIGIN,
            () if origin == UNKNOWN_ORIGIN || stored == UNKNOWN_ORIGIN => stored,
            () => origin,
        };
        if now != stored {
            draft.set_property(ORIGIN, &now.to_string());
        }
        Ok(())
    }
}
