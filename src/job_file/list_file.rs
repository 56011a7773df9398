//! Notices a change to a file that `each` or `holidays` names.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file that has changed more recently may be half written.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
struct Stamp {
    modified: SystemTime,
    /// Also changes with the file's permissions, and where a copy keeps the time of its original.
    changed: (i64, i64),
    size: u64,
    inode: u64,
}

fn stamp(path: &Path) -> Option<Stamp> {
    let meta = std::fs::metadata(path).ok()?;
    let changed = (meta.ctime(), meta.ctime_nsec());
    Some(Stamp { modified: meta.modified().ok()?, changed, size: meta.len(), inode: meta.ino() })
}

#[derive(Clone, Debug)]
pub struct ListFile {
    path: PathBuf,
    /// `None` if it was missing.
    stamp: Option<Stamp>,
}

impl ListFile {
    /// Comes before the file is read, so that no change is missed.
    pub fn note(path: PathBuf) -> Self {
        Self { stamp: stamp(&path), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_changed(&self) -> bool {
        let now = stamp(&self.path);
        now != self.stamp && !now.is_some_and(|now| now.modified.elapsed().is_ok_and(|age| age < SETTLE))
    }
}
