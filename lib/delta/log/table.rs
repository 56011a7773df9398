//! Keeps up with a table's log. Once it is loaded, it reads only the entries that are new.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_volume::Stamp;

use super::checkpoint::{self, Pointer};
use super::names::{self, LAST_CHECKPOINT, LOG, LogFile};
use super::snapshot::Snapshot;
use super::{actions, features};
use crate::folder::Folder;

/// How many versions lie between two checkpoints.
const CHECKPOINT_EVERY: u64 = 25;

pub struct Table {
    pub folder: Arc<Folder>,
    snapshot: Option<Snapshot>,
    /// Of the snapshot's last entry. A log is cleaned from its start, so while that entry is there, all later ones are.
    last_entry: Option<Stamp>,
}

impl Table {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self { folder, snapshot: None, last_entry: None }
    }

    /// As of the last `refresh`. `None` if there is no table.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    pub fn refresh(&mut self) -> Result<()> {
        if let Some(mut snapshot) = self.snapshot.take()
            && let Some(stamp) = self.last_entry
            && self.folder.stamp(&names::entry(snapshot.version))? == Some(stamp)
        {
            let before = snapshot.version;
            while self.play(snapshot.version + 1, &mut snapshot)? {}
            if snapshot.version > before {
                self.last_entry = self.folder.stamp(&names::entry(snapshot.version))?;
            }
            self.snapshot = Some(snapshot);
            return Ok(());
        }
        let Some(snapshot) = self.load()? else { return Ok(()) };
        self.last_entry = self.folder.stamp(&names::entry(snapshot.version))?;
        self.snapshot = Some(snapshot);
        Ok(())
    }

    /// False if there is no such entry.
    fn play(&self, version: u64, snapshot: &mut Snapshot) -> Result<bool> {
        let name = names::entry(version);
        let Some(entry) = self.folder.read(&name)? else { return Ok(false) };
        for action in actions::parse(&entry).map_err(|error| self.folder.damaged(&name, error))? {
            snapshot.apply(action);
        }
        snapshot.version = version;
        Ok(true)
    }

    fn load(&self) -> Result<Option<Snapshot>> {
        let pointer = self.folder.read(LAST_CHECKPOINT)?.and_then(|text| serde_json::from_slice(&text).ok());
        if let Some(Pointer { version, parts, .. }) = pointer
            && self.folder.stamp(&names::entry(version))?.is_some()
            && let Some(mut snapshot) = checkpoint::read(&self.folder, version, parts)?
        {
            while self.play(snapshot.version + 1, &mut snapshot)? {}
            if self.folder.stamp(&names::entry(snapshot.version + 2))?.is_none() {
                return Ok(Some(snapshot));
            }
        }
        self.load_by_listing()
    }

    fn load_by_listing(&self) -> Result<Option<Snapshot>> {
        let (mut latest, mut checkpoints, mut is_v2) = (None, BTreeSet::new(), false);
        self.folder.list(false, |folder| folder == LOG, &mut |file, _| {
            let Some((version, kind)) = names::parse(file).filter(|(_, kind)| *kind != LogFile::Other) else { return };
            latest = latest.max(Some(version));
            is_v2 |= kind == LogFile::V2Checkpoint;
            if let LogFile::Checkpoint(parts) = kind {
                checkpoints.insert((version, parts));
            }
        })?;
        let Some(latest) = latest else { return Ok(None) };
        if is_v2 {
            return Err(features::refusal(self.folder.location(), "the feature v2Checkpoint"));
        }
        let read = |(version, parts)| checkpoint::read(&self.folder, version, parts).transpose();
        let start = checkpoints.into_iter().rev().find_map(read).transpose()?;
        let mut next = start.as_ref().map_or(0, |snapshot| snapshot.version + 1);
        let mut snapshot = start.unwrap_or_default();
        while self.play(next, &mut snapshot)? {
            next += 1;
        }
        // To write into a gap would bring the entries behind it back to life.
        if next <= latest {
            return Err(self.folder.missing(&names::entry(next)));
        }
        Ok(Some(snapshot))
    }

    /// Writes a checkpoint of the latest version, if the last one is far enough back.
    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        self.refresh()?;
        self.checkpoint_after(CHECKPOINT_EVERY)
    }

    /// Writes a checkpoint of the snapshot, if so many versions have followed the last one.
    pub(crate) fn checkpoint_after(&mut self, versions: u64) -> Result<()> {
        let is_due = |it: &&mut Snapshot| it.version >= it.checkpoint.unwrap_or(0) + versions;
        let Some(snapshot) = self.snapshot.as_mut().filter(is_due) else { return Ok(()) };
        // A checkpoint would lose the actions of a feature that we do not know.
        features::check(snapshot, self.folder.location(), false)?;
        checkpoint::write(&self.folder, snapshot)
    }
}
