//! The folder around a RocksDB state: who may open it, which format it has, and whose files it holds.
//!
//! The format also stands in a plain file, because merely opening RocksDB rewrites some of its files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use tidepoll_base::error::{Error, Result};

use super::version::{FORMAT_VERSION, check_format};

/// Locked until it is dropped.
pub struct Folder {
    path: PathBuf,
    _lock: File,
    /// Whether it has held a database before, so that a missing one is lost rather than new.
    pub stamped: bool,
    is_current: bool,
}

impl Folder {
    /// `None` if another process holds it.
    pub fn lock(path: PathBuf) -> Result<Option<Self>> {
        private_folder(&path).map_err(unusable)?;
        let lock = File::open(&path).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        let format = match fs::read(path.join("format")) {
            Ok(format) => check_format(&String::from_utf8_lossy(&format)).map(Some)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(unusable(error)),
        };
        let folder = Self { path, _lock: lock, stamped: format.is_some(), is_current: format == Some(FORMAT_VERSION) };
        // It holds the token and dead letters, so it is private even inside a folder that is not.
        private_folder(&folder.database()).map_err(unusable)?;
        Ok(Some(folder))
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("db")
    }

    /// Copies the database's log files to a new folder beside it, and gives that.
    pub fn keep_logs(&self) -> Result<PathBuf> {
        let kept = self.path.join(format!("damaged-log-{}", chrono::Utc::now().format("%Y%m%dT%H%M%S")));
        private_folder(&kept)?;
        for entry in fs::read_dir(self.database())? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|end| end == "log") {
                fs::copy(entry.path(), kept.join(entry.file_name()))?;
                File::open(kept.join(entry.file_name()))?.sync_all()?;
            }
        }
        [&kept, &self.path].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(kept)
    }

    /// Records that the database exists, and that no earlier release may open it. This comes before a migration.
    pub fn stamp(&self) -> Result<()> {
        let write = || {
            let staged = self.path.join(".format");
            let _ = fs::remove_file(&staged);
            let mut file = File::create_new(&staged)?;
            writeln!(file, "{FORMAT_VERSION}")?;
            file.sync_all()?;
            fs::rename(staged, self.path.join("format"))?;
            File::open(&self.path)?.sync_all()?;
            File::open(self.path.join(".."))?.sync_all().or(Ok(()))
        };
        if !self.is_current {
            write().map_err(unusable)?;
        }
        self.hand_back();
        Ok(())
    }

    /// After `sudo tidepoll …`, gives the files that root made to the folder's owner, so that the
    /// service can still open them.
    fn hand_back(&self) {
        let Ok(owner) = fs::metadata(&self.path) else { return };
        if owner.uid() == 0 || !rustix::process::geteuid().is_root() {
            return;
        }
        let entries = walkdir::WalkDir::new(self.database()).follow_root_links(false).into_iter().flatten();
        for path in entries.map(walkdir::DirEntry::into_path).chain([self.path.join("format")]) {
            // A second link could be the owner's way to be handed someone else's file.
            let ours = fs::symlink_metadata(&path).is_ok_and(|it| it.uid() == 0 && (it.is_dir() || it.nlink() == 1));
            if ours && let Err(error) = lchown(&path, Some(owner.uid()), Some(owner.gid())) {
                tracing::warn!("cannot give {} to the state's owner: {error}", path.display());
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.hand_back();
    }
}

fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn unusable(error: io::Error) -> Error {
    let help = match error.kind() {
        io::ErrorKind::ReadOnlyFilesystem => "mount a writable volume there, or choose another folder with --state",
        _ => "run as the user who owns that folder, or choose another with --state",
    };
    Error::needs_person(error).with_help(help)
}
