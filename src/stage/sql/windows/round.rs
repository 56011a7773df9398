//! A *round* is intake's turn at what has closed in memory. It comes between batches, and before each commit.

use tidepoll_query::sql::plan::Plan;
use tidepoll_store::{Scope, Txn};

use super::stored::Head;

/// What a round works with.
pub struct Round<'a> {
    pub plan: &'a Plan,
    pub state: &'a Scope,
    pub head: &'a mut Head,
    /// Of the next commit.
    pub txn: &'a mut Txn,
    pub limits: Limits,
}

/// How much intake holds and does at once. No result depends on these, and tests lower them.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A commit is due once open groups take this much. Sliding rows that wait may take half of it.
    pub open_bytes: usize,
    /// A commit is also due once this much waits for it.
    pub staged_bytes: usize,
    /// A round is due once groups or rows of this size have come.
    pub round_bytes: usize,
    /// The fewest records that are worth a worker of their own.
    pub block_records: usize,
    /// The most blocks that are read side by side.
    pub blocks: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let blocks = tidepoll_base::workers::count();
        Self { open_bytes: 10 << 20, staged_bytes: 5 << 20, round_bytes: 2 << 20, block_records: 1024, blocks }
    }
}
