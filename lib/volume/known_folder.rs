//! A folder that is written to is made the first time, and never again.
//!
//! One that has gone may be on a share that is not mounted. Files written in its place would be hidden once it is back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Scope, Txn};
use tokio::runtime::Handle;

use super::interface::Volume;
use super::path;
use super::staging::OWN_PREFIX;

/// The folder as it was last seen.
#[derive(PartialEq, Serialize, Deserialize)]
struct Sighting {
    place: String,
    /// Of a local folder: where its file system is mounted.
    mount_point: Option<Vec<u8>>,
}

/// Its methods block.
pub struct KnownFolder<'a> {
    pub volume: &'a dyn Volume,
    /// Empty for the volume's own folder.
    pub folder: &'a [u8],
    pub state: &'a Scope,
    pub key: &'a [u8],
    pub runtime: &'a Handle,
}

impl KnownFolder<'_> {
    /// Makes the folder if it is new to this job. Fails if it has gone, or is no longer mounted.
    pub fn require(&self) -> Result<()> {
        let (place, earlier) = (self.place(), self.earlier()?);
        if !self.volume.is_folder(self.folder)? {
            if earlier.is_some() {
                let message =
                    format!("the folder {place} has gone, as when a share is not mounted, so nothing is put there");
                return Err(Error::needs_person(message)
                    .with_help("mount it, or create it again if it was removed on purpose, and the job goes on"));
            }
            self.volume.make_folder(self.folder)?;
        }
        let now = self.sighting()?;
        if earlier.as_ref() == Some(&now) {
            return Ok(());
        }
        let voucher = format!("{OWN_PREFIX}unmounted");
        if let Some((then, now)) = earlier.and_then(|it| it.mount_point).zip(now.mount_point.as_ref())
            && path::strip_folder(&then, now).is_some()
            && !is_mount_point(Path::new(OsStr::from_bytes(&then)))
            && self.volume.stat(&path::join(self.folder, voucher.as_bytes()))?.is_none()
        {
            let message = format!("{} is no longer mounted, so nothing is put in {place}", path::text(&then));
            return Err(Error::needs_person(message).with_help(format!(
                "mount it and the job goes on. If it is to stay unmounted, create the empty file {place}/{voucher}"
            )));
        }
        self.save(&now)
    }

    /// Remembers a folder that is there and has not been seen yet. It neither makes nor requires one.
    pub fn note(&self) -> Result<()> {
        if self.earlier()?.is_none() && self.volume.is_folder(self.folder)? {
            self.save(&self.sighting()?)
        } else {
            Ok(())
        }
    }

    fn place(&self) -> String {
        let (location, root) = (self.volume.location(), path::text(self.volume.root()));
        match self.folder {
            [] => location.to_owned(),
            [b'/', ..] => format!("{}{}", location.strip_suffix(&*root).unwrap_or(""), path::text(self.folder)),
            _ => format!("{location}/{}", path::text(self.folder)),
        }
    }

    /// `None` also if the job has been given another folder since.
    fn earlier(&self) -> Result<Option<Sighting>> {
        let earlier: Option<Sighting> = self.runtime.block_on(self.state.load(self.key))?;
        Ok(earlier.filter(|it| it.place == self.place()))
    }

    fn sighting(&self) -> Result<Sighting> {
        let mounted = self.volume.local_path(self.folder).map(|folder| mount_point(&folder)).transpose()?;
        Ok(Sighting { place: self.place(), mount_point: mounted.map(|it| it.as_os_str().as_bytes().to_vec()) })
    }

    fn save(&self, sighting: &Sighting) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(self.key, sighting);
        self.runtime.block_on(self.state.commit(txn, Durability::Logged))
    }
}

/// Where the file system that holds `folder` is mounted. A bind mount within one file system, as systemd makes, does
/// not count.
fn mount_point(folder: &Path) -> Result<PathBuf> {
    let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
    let real =
        folder.canonicalize().map_err(|error| Error::from(error).at(format!("cannot reach {}", folder.display())))?;
    let own = device(&real);
    Ok(real.ancestors().take_while(|above| device(above) == own).last().unwrap_or(&real).to_owned())
}

fn is_mount_point(folder: &Path) -> bool {
    mount_point(folder).is_ok_and(|it| it == folder)
}
