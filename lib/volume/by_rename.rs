//! Staging for volumes that can rename.
//!
//! Each file is published by one rename from a dot name that is never used again, so whoever tries, and however often,
//! it is published once. A staged file that is gone has landed, provided that this is the folder in which it was staged.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tokio::runtime::Handle;

use super::access::Access;
use super::interface::{Filter, Found, Renamed, Volume, name_taken, rename_numbered};
use super::known_folder::KnownFolder;
use super::path;
use super::staging::{GIVING_UP, StagedFile, Staging, StagingOwner, Upload};

/// The key of the `KnownFolder` in the sink's scope.
const FOLDER: &[u8] = b"folder";

pub struct ByRename {
    volume: Arc<dyn Volume>,
    owner: StagingOwner,
    /// The state's connections live on it.
    runtime: Handle,
    /// Whether the folder has been found or made for the commit under way.
    has_folder: Mutex<bool>,
    /// When each file of that commit was begun.
    begun: Mutex<Vec<(String, Instant)>>,
    /// The last name that needed a number, and that number, so that a fixed name is not counted up anew.
    numbered: Mutex<(Vec<u8>, u64)>,
}

impl ByRename {
    pub fn on(volume: Arc<dyn Volume>, owner: StagingOwner) -> Arc<dyn Staging> {
        let (has_folder, begun, numbered) = Default::default();
        Arc::new(Self { volume, owner, runtime: Handle::current(), has_folder, begun, numbered })
    }

    fn folder(&self) -> KnownFolder<'_> {
        KnownFolder {
            volume: &*self.volume,
            folder: b"",
            state: &self.owner.state,
            key: FOLDER,
            runtime: &self.runtime,
        }
    }

    /// Whether the staged file was still there.
    fn rename(&self, file: &StagedFile, may_number: bool) -> Result<bool> {
        let (volume, staged) = (&*self.volume, file.staged.as_bytes());
        if file.replace || !may_number {
            return match volume.rename(staged, &file.name, file.replace)? {
                Renamed::Taken => Err(name_taken(&file.name, volume.location())),
                outcome => Ok(outcome == Renamed::Done),
            };
        }
        let mut last = self.numbered.lock();
        let number = rename_numbered(volume, staged, &file.name, if last.0 == file.name { last.1 + 1 } else { 1 })?;
        *last = (file.name.clone(), number.unwrap_or(0));
        Ok(number.is_some())
    }
}

impl Staging for ByRename {
    fn needs_names(&self) -> bool {
        false
    }

    fn stage(&self, staged: &str, _name: &[u8], access: &Access) -> Result<Box<dyn Upload>> {
        self.require_folder()?;
        self.begun.lock().push((staged.to_owned(), Instant::now()));
        self.volume.create(staged.as_bytes(), access)
    }

    fn require_folder(&self) -> Result<()> {
        let mut has_folder = self.has_folder.lock();
        if !*has_folder {
            self.folder().require()?;
            *has_folder = true;
        }
        Ok(())
    }

    fn seal(&self, files: &mut [StagedFile]) -> Result<Option<u128>> {
        let volume = &*self.volume;
        *self.has_folder.lock() = false;
        // Once there is an intent, a staged file that cannot be seen would pass for published. Of those that were
        // written just now, one stands for all.
        let begun = std::mem::take(&mut *self.begun.lock());
        let recent = begun.iter().filter(|(_, at)| at.elapsed() < Duration::from_secs(1));
        let recent: HashSet<&String> = recent.map(|(staged, _)| staged).collect();
        let (recent, older): (Vec<_>, Vec<_>) = files.iter().partition(|file| recent.contains(&file.staged));
        for file in older.into_iter().chain(recent.first().copied()) {
            if let Err(error) = expect_visible(volume, file.staged.as_bytes()) {
                let _ = files.iter().try_for_each(|file| volume.remove(file.staged.as_bytes()));
                return Err(error);
            }
        }
        volume.sync_folder(b"")?;
        volume.identity()?.map(Some).ok_or_else(|| Error::outage(format!("the folder {} has gone", volume.location())))
    }

    fn publish(&self, files: &[StagedFile], folder: Option<u128>, may_number: bool) -> Result<Vec<usize>> {
        let volume = &*self.volume;
        let (mut folders, mut all_found) = (BTreeSet::from([&b""[..]]), true);
        for file in files {
            let folder = path::split(&file.name).0;
            // A file that has landed needs no folder, and must not bring back one that is not mounted.
            if !folders.contains(folder) && volume.stat(file.staged.as_bytes())?.is_some() {
                volume.make_folder(folder)?;
                folders.insert(folder);
            }
            all_found &= self.rename(file, may_number)?;
        }
        if !all_found && volume.identity()? != folder && volume.stat(self.owner.prefix.as_bytes())?.is_none() {
            let place = volume.location();
            return Err(Error::needs_person(format!("{place} is not the folder that holds this sink's last files"))
                .with_help(format!(
                    "mount or restore it. If it is gone for good, create the empty file {place}/{}: {GIVING_UP}",
                    self.owner.prefix
                )));
        }
        // The renames of an earlier try may not be durable yet either.
        for file in files {
            let folder = path::split(&file.name).0;
            if !folders.contains(folder) && volume.stat(&file.name)?.is_some() {
                folders.insert(folder);
            }
        }
        folders.iter().rev().try_for_each(|folder| volume.sync_folder(folder)).map(|()| Vec::new())
    }

    fn is_staged(&self, file: &StagedFile) -> Result<bool> {
        Ok(self.volume.stat(file.staged.as_bytes())?.is_some())
    }

    fn discard(&self, staged: &str) -> Result<()> {
        self.volume.remove(staged.as_bytes())
    }

    fn discard_stale(&self, spared: Option<&str>) -> Result<()> {
        if self.volume.identity()?.is_none() {
            return Ok(());
        }
        self.folder().note()?;
        let mut staged = Vec::new();
        self.volume.list(&self.owner, &mut |found| {
            if let Found::File(file, _) = found
                && Some(file) != spared.map(str::as_bytes)
            {
                staged.push(file.to_vec());
            }
            Ok(())
        })?;
        staged.iter().try_for_each(|file| self.volume.remove(file))
    }
}

impl Filter for StagingOwner {
    fn enters(&self, _folder: &[u8]) -> bool {
        false
    }

    fn wants(&self, file: &[u8]) -> bool {
        self.may_discard(file)
    }

    fn wants_hidden(&self) -> bool {
        true
    }
}

/// Fails unless a file that has been written can be seen.
pub fn expect_visible(volume: &dyn Volume, staged: &[u8]) -> Result<()> {
    volume.stat(staged)?.map(drop).ok_or_else(|| {
        Error::needs_person(format!("{} was written to {}, but is not there", path::text(staged), volume.location()))
            .with_help("this user must be able to see and rename files there, and consumers must leave dot files alone")
    })
}
