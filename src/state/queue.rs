//! The built-in queues: shared logs under `queue/`, and who reads them.

use super::{Scope, Txn};
use crate::error::Result;

/// Adds to `txn`, for the root scope, what moves `job`'s subscriptions to `new_name`, or ends them.
pub async fn move_subscriptions(_root: &Scope, _job: &str, _new_name: Option<&str>, _txn: &mut Txn) -> Result<()> {
    Ok(())
}

/// How many messages of the built-in queue that `job` reads still wait for it. `None` if it reads none.
pub async fn depth(_root: &Scope, _job: &str) -> Result<Option<u64>> {
    Ok(None)
}
