//! Notices that someone has restored a table to a version before a writer's last commit.
//!
//! A restore is a new version, and leaves each writer's number as it was. Only its own entry shows it.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;

use super::actions::{self, Action};
use super::commit::Commit;
use super::names;
use super::table::Table;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    /// The version of the writer's last commit.
    own: u64,
    /// The last version that has been looked at.
    seen: u64,
}

impl Trail {
    /// The commit may land behind others' entries, but none of those is a restore.
    pub fn after(commit: &Commit) -> Self {
        Self { own: commit.version, seen: commit.version }
    }

    /// Reads the entries that are new, and says whether they have undone a commit of `writer`.
    pub fn follow(&mut self, table: &Table, writer: &str) -> Result<bool> {
        let Some(latest) = table.snapshot().map(|snapshot| snapshot.version) else { return Ok(false) };
        let mut undone_at = None;
        for version in self.seen + 1..=latest {
            let name = names::entry(version);
            let Some(entry) = table.folder.read(&name)? else { continue };
            let actions = actions::parse(&entry).map_err(|error| table.folder.damaged(&name, error))?;
            if actions.iter().any(|action| action.txn.as_ref().is_some_and(|txn| txn.app_id == writer)) {
                self.own = version;
            } else if let Some(restored) = actions.iter().find_map(Action::restores) {
                let has_commit = (self.own..undone_at.unwrap_or(version)).contains(&restored);
                undone_at = undone_at.or(Some(version)).filter(|_| !has_commit);
            }
        }
        (self.own, self.seen) = (self.own.min(latest), latest);
        Ok(undone_at.is_some())
    }
}
