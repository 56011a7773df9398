//! A commit that a stage makes by itself, and not through the engine.

use crate::error::{Class, Result};
use crate::state::{Durability, Scope, Txn};

/// After an outage the commit may yet land, on top of later ones. The error then has the job move its fence first.
pub async fn alone(state: &Scope, txn: Txn, durability: Durability) -> Result<()> {
    let committed = state.commit(txn, durability).await;
    committed.map_err(|error| if error.class() == Class::Outage { error.with_class(Class::Superseded) } else { error })
}
