//! Lands an entry in the log.
//!
//! It takes the first free version, unless an entry before that conflicts with it. That depends on the log alone, whose entries
//! never change. So a node that recovers and one that was only slow come to the same end, and the entry lands at most once.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};

use super::actions::{self, Action, file_of};
use super::names;
use super::table::Table;

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub table_id: String,
    /// The version after the one that it was made from.
    pub(crate) version: u64,
    pub(crate) entry: String,
    /// The files that were written for it.
    pub(crate) files: Vec<String>,
    /// Whether it is right only for the rows that the table had.
    pub(crate) depends_on_rows: bool,
    /// Whether the table has rows after it.
    pub leaves_rows: bool,
}

impl Commit {
    /// False if it has not landed and never will. `is_old` says that it may have waited while others cleaned up.
    pub fn land(&self, table: &mut Table, is_old: bool) -> Result<bool> {
        table.refresh()?;
        let folder = &table.folder;
        let ours = actions::parse(self.entry.as_bytes()).map_err(Error::needs_person)?;
        let free_from = match table.snapshot() {
            None => 0,
            Some(snapshot) if snapshot.id() != self.table_id => return Ok(false),
            Some(snapshot) => {
                let mut own = ours.iter().filter_map(|action| action.txn.as_ref());
                if own.any(|txn| snapshot.sequence_of(&txn.app_id) >= Some(txn.version)) {
                    return Ok(true);
                }
                snapshot.version + 1
            }
        };
        // The table has been put back to an earlier state.
        if free_from < self.version {
            return Ok(false);
        }
        for file in self.files.iter().filter(|_| is_old) {
            if folder.stamp(file)?.is_none() {
                return Ok(false);
            }
        }
        for version in self.version.. {
            let name = names::entry(version);
            if version >= free_from && folder.put(&name, self.entry.as_bytes(), false)? {
                break;
            }
            let Some(theirs) = folder.read(&name)? else { return Ok(false) };
            if theirs == self.entry.as_bytes() {
                break;
            } else if self.conflicts(&ours, &actions::parse(&theirs).map_err(|error| folder.damaged(&name, error))?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn conflicts(&self, ours: &[Action], theirs: &[Action]) -> bool {
        let removed: HashSet<String> = ours.iter().filter_map(|it| Some(file_of(&it.remove.as_ref()?.path))).collect();
        let writer = ours.iter().find_map(|action| action.txn.as_ref()).map(|txn| &txn.app_id);
        theirs.iter().any(|action| {
            let added = action.add.as_ref().map(|add| (&add.path, add.data_change));
            let mut files = added.into_iter().chain(action.remove.as_ref().map(|it| (&it.path, it.data_change)));
            action.protocol.is_some()
                || action.meta_data.is_some()
                || action.restores().is_some()
                || action.txn.as_ref().is_some_and(|txn| Some(&txn.app_id) == writer)
                || files.any(|(path, changes_rows)| {
                    (changes_rows && self.depends_on_rows) || removed.contains(&file_of(path))
                })
        })
    }
}
