//! What passes between the lane that gathers and the pipeline that it feeds. Either may end first.

use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_store::Txn;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::connector::source::FileStart;
use crate::engine::pass::trail::OpenLine;
use crate::stage::gather::SetResults;

/// The most dead letters and progress that wait in memory until a set has succeeded. More blocks the job.
pub const MAX_HELD_BYTES: usize = 256 << 20;

/// Asks the pipeline behind a stage for a pass.
pub type FeedRequests = mpsc::UnboundedSender<SetReceiver>;
pub type Sets = mpsc::Receiver<GatheredSet>;

/// A file or poll that has been read to its end.
pub struct GatheredSet {
    pub name: SetName,
    /// One for each origin in it. Never empty.
    pub lines: Vec<Arc<OpenLine>>,
    pub results: Box<dyn SetResults>,
    pub input: SetInput,
}

/// What windows, and a sink that keeps a snapshot, must know of a set.
#[derive(Clone, Copy, Default)]
pub struct SetInput {
    /// Some of its records are dead letters, or went on in an earlier pass. So it cannot show that there are none.
    pub is_partial: bool,
    /// As `Emptiable::empty_snapshot` takes it.
    pub may_be_routed: bool,
    /// As `Positions::stamp` gives it.
    pub stamp: u64,
    /// As `Positions::file_start` gives it. The first chunk of results takes it.
    pub file_start: Option<FileStart>,
}

#[derive(Clone)]
pub struct SetName {
    /// What `explain` would be asked for.
    pub item: Arc<str>,
    /// As in `Naming::Stream`. Its upper half is the job's generation, so no mark outlasts a reset.
    pub stream: u128,
    /// Differs when the same item is delivered again on purpose.
    pub version: u64,
}

impl SetName {
    /// For idempotency keys and traces. `result` is from `result_in_set`.
    pub fn id_of(&self, result: u64) -> u64 {
        self.version ^ result
    }
}

/// Tells the result with this `key` from all others of its set.
pub fn result_in_set(origin: &str, key: u64) -> u64 {
    xxh3_64_with_seed(origin.as_bytes(), key)
}

pub struct SetReceiver {
    pub sets: Sets,
    /// For the progress of each set that has succeeded, in order.
    pub progress: mpsc::UnboundedSender<Txn>,
}

pub fn holds_too_much() -> Error {
    let most = MAX_HELD_BYTES >> 20;
    Error::needs_person(format!(
        "more than {most} MiB of dead letters and progress wait for the end of one file or poll"
    ))
    .with_help("nothing is lost; fix the bad records, or what makes them bad")
}
