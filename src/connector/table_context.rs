//! What a sink that keeps a table is told of its job, and how it asks for a load: all rows again, for itself alone.
//!
//! The sink stores a new random number under `keys::LOAD` before it does anything that needs a load. The engine hands the
//! sum of its sinks' numbers to the source, which stores that under `keys::LOADED` with the progress of the last row. Only
//! then are the sinks' numbers removed, so a load that is cut short is made again.

use tidepoll_store::Scope;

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

    /// Has `status` show `text`, or no longer, and logs it once.
    pub async fn set_notice(&self, topic: &str, text: Option<&str>) -> tidepoll_base::error::Result<()> {
        if self.notices.set_notice(&format!("{}{topic}", self.topic), text).await?
            && let Some(text) = text
        {
            tracing::warn!("{text}");
        }
        Ok(())
    }
}
