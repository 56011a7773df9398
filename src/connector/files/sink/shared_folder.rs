//! Makes sure that a cluster's node sees the folder that the others used. The first one leaves a file in it.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Txn};
use tidepoll_volume::{StagingOwner, Volume};
use tokio::runtime::Handle;

/// In the sink's scope once that file is there.
const MARKED: &[u8] = b"marked";

pub fn check(volume: &dyn Volume, owner: &StagingOwner) -> Result<()> {
    let StagingOwner { state, prefix, .. } = owner;
    let (runtime, marker) = (Handle::current(), prefix.as_bytes());
    if runtime.block_on(state.get(MARKED))?.is_none() {
        volume.make_folder(b"")?;
        volume.write(marker, 0)?.finish()?;
        volume.sync_folder(b"")?;
        let mut txn = Txn::default();
        txn.put(MARKED, []);
        return runtime.block_on(state.commit(txn, Durability::Synced));
    }
    let place = volume.location();
    volume.stat(marker)?.map(drop).ok_or_else(|| {
        Error::needs_person(format!("{place} is not the folder that this job wrote to before: it lacks {prefix}"))
            .with_help(
                "every node must mount the same folder there. If only the marker was deleted, create it again, empty",
            )
    })
}
