//! A transform with state that gives each record out at once, or drops it. It runs in the same pass as the sinks.
//!
//! Its changes are stored straight away, so that they need no memory, but only for now: they become final in the commit that
//! moves the watermark past their records. Each pass first takes back what never became final. So input that is read again
//! meets the state that it met the first time, and gives the same output.

use std::ops::Range;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_store::{Scope, Txn};

/// A pass is `open`, then `Transform::apply` and `store` for each batch, then `close`. Until it is first opened, a step works on a
/// state in memory, as a preview needs.
#[async_trait]
pub trait Step: Send {
    fn name(&mut self) -> &mut StepName;

    /// `state` is the step's own scope. What it holds from an earlier `generation` was reset, and is dropped.
    /// `may_read_again` says that the watermark may not have passed the records that are replayed in this pass.
    fn open(&mut self, state: Scope, generation: u64, may_read_again: bool);

    /// Stores the changes of the first `count` records of the last `apply`. The others will be given to it again.
    async fn store(&mut self, count: usize) -> Result<Box<dyn Changes>>;

    /// The pass is over: frees its memory.
    fn close(&mut self);
}

/// The name that a step's state is kept under.
#[derive(Default)]
pub struct StepName {
    pub name: String,
    /// If it ends in a sink's label: what comes before that, and the label.
    pub named_after: Option<(String, String)>,
}

/// What one `store` has changed. Records are counted in the batch that the step was given.
pub trait Changes: Send + Sync {
    /// The key under which the step remembers a record that it has passed.
    fn key(&self, record: usize) -> Option<u128>;

    /// Adds to `txn`, in the step's scope, that the changes of `records` are final, except for those that `has_failed`:
    /// they became dead letters, and reached no sink. Calls come in order, for all the batches of a pass.
    ///
    /// Gives the records that were dropped in favour of one that has failed. They must come to the step again.
    fn advance(&self, records: Range<usize>, has_failed: &dyn Fn(usize) -> bool, txn: &mut Txn) -> Vec<usize>;
}
