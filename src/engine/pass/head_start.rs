//! Runs the pure transforms at the start of a list on the workers, for batches whose turn has not come.
//!
//! A head start has no effect until its batch's turn, and gives what would have been computed then. So nothing that a job
//! does depends on which batches got one.

use std::sync::Arc;

use futures_util::future::{MaybeDone, maybe_done};
use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_base::workers::{self, Reservation, Task};
use tidepoll_record::Batch;

use super::chain::{self, Chain};
use crate::stage::{PureTransform, Transform};

pub struct HeadStart(MaybeDone<Task<(Result<Chain>, Reservation)>>);

impl HeadStart {
    /// `room` holds `held_bytes` of input, and an estimate of the output.
    pub fn begin(chain: Chain, pure: Vec<Arc<dyn PureTransform>>, mut room: Reservation, held_bytes: usize) -> Self {
        Self(maybe_done(workers::spawn(move || {
            let chain = chain.run_pure(&pure);
            room.resize(held_bytes + chain.as_ref().map_or(0, |chain| chain.batch().size_bytes()));
            (chain, room)
        })))
    }

    /// May be dropped while it waits.
    pub async fn done(&mut self) {
        (&mut self.0).await;
    }

    pub async fn into_chain(mut self) -> Result<Chain> {
        self.done().await;
        let MaybeDone::Done((chain, _room)) = self.0 else { unreachable!("the task has been awaited") };
        chain
    }
}

/// The pure transforms that `transforms` start with, unless they have nothing to compute for `batch`.
pub fn pure_work(transforms: &[Box<dyn Transform>], batch: &Batch) -> Option<Vec<Arc<dyn PureTransform>>> {
    let pure = chain::pure_start(transforms);
    (batch.as_file_part().is_none() && pure.iter().any(|transform| !transform.is_instant(batch))).then_some(pure)
}

/// For one batch: the head starts that lanes have given their own transforms, each with the lane's index.
#[derive(Default)]
pub struct LaneHeadStarts(Mutex<Vec<(usize, HeadStart)>>);

impl LaneHeadStarts {
    pub fn has(&self, lane: usize) -> bool {
        self.0.lock().iter().any(|(own, _)| *own == lane)
    }

    pub fn add(&self, lane: usize, head_start: HeadStart) {
        self.0.lock().push((lane, head_start));
    }

    pub fn take(&self, lane: usize) -> Option<HeadStart> {
        let mut all = self.0.lock();
        let found = all.iter().position(|(own, _)| *own == lane)?;
        Some(all.swap_remove(found).1)
    }
}
