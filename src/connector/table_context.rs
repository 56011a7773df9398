//! What a sink that keeps a table is told of its job, and how it asks for a load: all rows again, for itself alone.
//!
//! The sink stores a new random number under `keys::LOAD` before it does anything that needs a load. The engine hands the
//! sum of its sinks' numbers to the source, which stores that under `keys::LOADED` with the progress of the last row. Only
//! then are the sinks' numbers removed, so a load that is cut short is made again.

use tidepoll_base::error::{Error, Result};
use tidepoll_record::SourceTable;
use tidepoll_store::{Durability, Scope, Txn, keys};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// In place of `TableContext::origin_of`: the rows may be anyone's.
pub const UNKNOWN_ORIGIN: u64 = 0;
/// Followed by a cause: how many allowances there were when it first blocked the sink.
const BLOCKED_AT: &[u8] = b"blocked-at/";

/// How a sink can get the rows again that it has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refill {
    /// Only by a reset.
    Never,
    /// Each poll gives all rows anyway.
    EveryPoll,
    /// By a load. A source that compares also gives deletes, so its copy holds nothing that it does not.
    OnRequest { compares: bool },
}

/// Valid until the next is given.
#[derive(Clone)]
pub struct TableContext {
    pub refill: Refill,
    /// Raised by a reset.
    pub generation: u64,
    /// How often someone has said `trigger --allow-deletes`.
    pub allowances: u64,
    /// A hash of the settings of the transforms before the sink.
    pub transforms: u64,
    /// The masked fields of its records, each with an id of the method and the key.
    pub masks: Vec<(String, u64)>,
    /// As in `SourceCapabilities`.
    pub row_choice: Option<u64>,
    /// The sink's own scope.
    pub state: Scope,
    /// The source's scope, whose notices `status` shows.
    pub notices: Scope,
    /// The start of the topics of this sink's notices.
    pub topic: String,
}

impl TableContext {
    pub fn topic_of(sink: &str) -> String {
        format!("sink\0{sink}\0")
    }

    /// What a mirror stores beside its job's name, to know its rows again when the state is lost: a hash of the table that they come
    /// from, and of how they are chosen and made. It fits a signed column.
    pub fn origin_of(&self, source: Option<&SourceTable>) -> u64 {
        let known = source.filter(|source| !source.place.is_empty()).zip(self.row_choice);
        known.map_or(UNKNOWN_ORIGIN, |(source, choice)| {
            (xxh3_64_with_seed(source.place.as_bytes(), choice ^ self.transforms) >> 1) | 1
        })
    }

    /// The refusal to go on with `table`, which an earlier state of `job` has filled, or another installation's job of that name.
    pub fn outlived(&self, table: &str, job: &str, other_way_out: &str) -> Error {
        let refilled = match self.refill {
            Refill::OnRequest { .. } => "loaded",
            _ => "filled with what the job delivers next; behind a queue, reset the job that publishes to it too",
        };
        Error::needs_person(format!(
            "{table} has rows that this job's state does not know, so those that the source has deleted would stay"
        )).public()
        .with_help(format!(
            "if it is this job's alone, run `tidepoll trigger {job} --allow-deletes` to have it emptied and {refilled}\n  help: if \
             another job or installation writes to it, {other_way_out}"
        ))
    }

    /// For a sink that `cause` blocks: whether someone has said `trigger --allow-deletes` since it first did.
    pub async fn is_overruled(&self, cause: &str) -> Result<bool> {
        let (key, mut txn) = (keys::named(BLOCKED_AT, cause), Txn::default());
        if let Some(allowances) = self.state.load::<u64>(&key).await? {
            return Ok(allowances != self.allowances);
        }
        txn.save(key, &self.allowances);
        self.state.commit(txn, Durability::Synced).await.map(|()| false)
    }

    /// Once `cause` is gone, so that no allowance for something else counts when it returns.
    pub async fn forget_block(&self, cause: &str) -> Result<()> {
        let (key, mut txn) = (keys::named(BLOCKED_AT, cause), Txn::default());
        if self.state.get(&key).await?.is_some() {
            txn.delete(key);
        }
        self.state.commit(txn, Durability::Logged).await
    }

    /// Has `status` show `text`, or no longer, and logs it once.
    pub async fn set_notice(&self, topic: &str, text: Option<&str>) -> Result<()> {
        if self.notices.set_notice(&format!("{}{topic}", self.topic), text).await?
            && let Some(text) = text
        {
            tracing::warn!("{text}");
        }
        Ok(())
    }
}
