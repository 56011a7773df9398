//! What the nodes of a cluster say of themselves.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, keys};

use super::State;

#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    pub beats: u64,
    /// The jobs that it is ready to be given.
    pub jobs: BTreeSet<String>,
    /// It is a `run --once`, and so polls on nobody's request.
    #[serde(default)]
    pub is_once: bool,
}

impl State {
    /// Whether a daemon is listed in the cluster. One that has died stays listed until another node sees that.
    pub async fn has_daemons(&self) -> Result<bool> {
        if !self.is_clustered() {
            return Ok(false);
        }
        for (_, heartbeat) in self.root().all(KeyRange::prefix(keys::NODES)).await? {
            if !decode::<Heartbeat>(&heartbeat)?.is_once {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a `run --once` has the job's lease in the cluster.
    pub async fn is_held_by_once(&self, job: &str) -> Result<bool> {
        let root = self.root();
        let Some(node) = root.get(&keys::named(keys::LEASES, job)).await? else { return Ok(false) };
        let key = keys::named(keys::NODES, &String::from_utf8_lossy(&node));
        Ok(root.load::<Heartbeat>(&key).await?.is_some_and(|heartbeat| heartbeat.is_once))
    }
}
