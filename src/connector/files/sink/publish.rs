//! Makes a commit's staged files visible, and finishes that after a crash.
//!
//! Each file is published by one rename from a name that is never used again, so whoever tries, and
//! however often, it is published once. A staged file that is gone has landed, provided that this is
//! the folder in which it was staged.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::naming::StagedNames;
use crate::error::{Error, Result};
use crate::state::{Durability, Scope, Txn};
use crate::volume::{Found, Renamed, Volume, path, rename_numbered};

/// In the sink's scope once a cluster's node has put the marker in the folder.
const MARKED: &[u8] = b"marked";

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// `Volume::identity` when the files were staged.
    pub folder: Option<u128>,
    pub files: Vec<Move>,
    /// What the commit stores in the sink's scope, which recovery needs before it is there.
    pub seq: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub staged: String,
    pub name: Vec<u8>,
    pub replace: bool,
}

#[derive(Default)]
pub struct Publisher {
    /// `if_exists = "error"`.
    refuse_taken: bool,
    /// The last name that needed a number, and that number, so that a fixed name is not counted up anew.
    numbered: (Vec<u8>, u64),
}

impl Publisher {
    pub fn new(refuse_taken: bool) -> Self {
        Self { refuse_taken, ..Self::default() }
    }

    pub fn publish(&mut self, volume: &dyn Volume, receipt: &Receipt, names: &StagedNames) -> Result<()> {
        let (mut folders, mut all_found) = (BTreeSet::from([&b""[..]]), true);
        for file in &receipt.files {
            let folder = path::split(&file.name).0;
            // A file that has landed needs no folder, and must not bring back one that is not mounted.
            if !folders.contains(folder) && volume.stat(file.staged.as_bytes())?.is_some() {
                volume.make_folder(folder)?;
                folders.insert(folder);
            }
            all_found &= self.rename(volume, file)?;
        }
        if !all_found && volume.identity()? != receipt.folder && volume.stat(names.stem.as_bytes())?.is_none() {
            let place = volume.location();
            return Err(Error::needs_person(format!("{place} is not the folder that holds this sink's last files"))
                .with_help(format!(
                    "mount or restore it. If it is gone for good, create the empty file {place}/{}: those files then \
                     count as delivered, and `tidepoll watermark reset` can deliver them again",
                    names.stem
                )));
        }
        // The renames of an earlier try may not be durable yet either.
        for file in &receipt.files {
            let folder = path::split(&file.name).0;
            if !folders.contains(folder) && volume.stat(&file.name)?.is_some() {
                folders.insert(folder);
            }
        }
        folders.iter().rev().try_for_each(|folder| volume.sync_folder(folder))
    }

    /// Whether the staged file was still there.
    fn rename(&mut self, volume: &dyn Volume, file: &Move) -> Result<bool> {
        let staged = file.staged.as_bytes();
        if file.replace || self.refuse_taken {
            return match volume.rename(staged, &file.name, file.replace)? {
                Renamed::Taken => Err(Error::needs_person(format!(
                    "{} already exists in {}",
                    path::text(&file.name),
                    volume.location()
                ))
                .with_help("move that file away and the job goes on, or set if_exists = \"number\"")),
                outcome => Ok(outcome == Renamed::Done),
            };
        }
        let first = if self.numbered.0 == file.name { self.numbered.1 + 1 } else { 1 };
        let number = rename_numbered(volume, staged, &file.name, first)?;
        self.numbered = (file.name.clone(), number.unwrap_or(0));
        Ok(number.is_some())
    }
}

/// Fails unless a file that has been written can be seen.
pub fn expect_visible(volume: &dyn Volume, staged: &[u8]) -> Result<()> {
    volume.stat(staged)?.map(drop).ok_or_else(|| {
        Error::needs_person(format!("{} was written to {}, but is not there", path::text(staged), volume.location()))
            .with_help("this user must be able to see and rename files there, and consumers must leave dot files alone")
    })
}

/// Throws away what this owner staged, in this epoch or an earlier one, except `spared`.
pub fn sweep(volume: &dyn Volume, names: &StagedNames, spared: Option<&str>) -> Result<()> {
    if volume.identity()?.is_none() {
        return Ok(());
    }
    let mut staged = Vec::new();
    volume.list(names, &mut |found| {
        if let Found::File(file, _) = found
            && Some(file) != spared.map(str::as_bytes)
        {
            staged.push(file.to_vec());
        }
        Ok(())
    })?;
    staged.iter().try_for_each(|file| volume.remove(file))
}

/// Makes sure that this node sees the folder that the others used. The first one leaves a marker in it.
pub fn check_shared(volume: &dyn Volume, state: &Scope, names: &StagedNames) -> Result<()> {
    let (runtime, marker) = (Handle::current(), names.stem.as_bytes());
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
        Error::needs_person(format!("{place} is not the folder that this job wrote to before: it lacks {}", names.stem))
            .with_help(
                "every node must mount the same folder there. If only the marker was deleted, create it again, empty",
            )
    })
}
