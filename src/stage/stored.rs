//! What a stateful stage's scope says to those who do not run the stage: `explain`, `trace`, and a job that has lost it.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_store::{KeyRange, Scope, keys};

use crate::state::history::RecordOutcome;
use crate::state::results::Destination;

/// Reads the state of one kind of stage. It may be given the scope of any other stage or sink, and then finds nothing.
/// `generation` is the job's.
#[async_trait]
pub trait StoredStage: Sync {
    /// The word with which the name of each such stage begins: its `type` in a job file, or `join`.
    fn kind(&self) -> &'static str;

    /// Whether records have gone into windows that have not closed. What else waits is under `HELD_RECORDS`.
    async fn has_open_windows(&self, _state: &Scope, _generation: u64) -> Result<bool> {
        Ok(false)
    }

    /// In words, what has not reached the sinks of the file `item`, which the source has moved past. Without a file: of
    /// any record.
    async fn holds(&self, state: &Scope, generation: u64, item: Option<&str>) -> Result<Option<&'static str>>;

    /// What it tells of the last result at `destination`, supposing that this has not come out. `None` if the
    /// destination is in another kind of stage.
    async fn standing(&self, state: &Scope, generation: u64, destination: &Destination) -> Result<Option<Standing>>;
}

pub struct Standing {
    pub outcome: RecordOutcome,
    /// Those of a session that the stage still knows.
    pub edges: Option<(i64, i64)>,
}

/// Of all the sinks and stages that have anything in the scope of `job`.
pub async fn scope_names(job: &Scope) -> Result<Vec<String>> {
    let (mut rest, mut names) = (KeyRange::prefix(keys::SINKS), Vec::new());
    while let Some((key, _)) = job.scan(&rest, 1).await?.pop() {
        let name = key[keys::SINKS.len()..].split(|&byte| byte == keys::END_OF_NAME).next().unwrap_or_default();
        let name = String::from_utf8_lossy(name).into_owned();
        rest.start = KeyRange::prefix(keys::sink(&name)).end;
        names.push(name);
    }
    Ok(names)
}

/// Whether `origin` is the file `item`, or a file inside that archive.
pub fn is_origin_of(origin: &[u8], item: &str) -> bool {
    origin.strip_prefix(item.as_bytes()).is_some_and(|rest| rest.first().is_none_or(|&next| next == b'/'))
}
