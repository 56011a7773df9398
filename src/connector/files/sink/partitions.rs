//! The files of a snapshot in partitions. One that the next snapshot has no record for is removed with that one's commit.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::{Scope, Txn};
use tidepoll_volume::StagedFile;
use tokio::runtime::Handle;

/// In the sink's scope.
const KEY: &[u8] = b"partitions";

#[derive(Serialize, Deserialize)]
struct Partitions {
    /// The folder and the `file_name` under which they were written. Files of another layout are left alone.
    layout: String,
    names: Vec<Vec<u8>>,
}

/// Notes in `txn` that `files` are the snapshot, and gives the names that only the last one had. Blocks.
pub fn replace_with(files: &[StagedFile], layout: &str, state: &Scope, txn: &mut Txn) -> Result<Vec<Vec<u8>>> {
    let names: Vec<Vec<u8>> = files.iter().filter(|file| file.replace).map(|file| file.name.clone()).collect();
    let last: Option<Partitions> = Handle::current().block_on(state.load(KEY))?;
    let mut gone = last.filter(|last| last.layout == layout).map_or_else(Vec::new, |last| last.names);
    let present: HashSet<&Vec<u8>> = names.iter().collect();
    gone.retain(|name| !present.contains(name));
    txn.save(KEY, &Partitions { layout: layout.to_owned(), names });
    Ok(gone)
}
