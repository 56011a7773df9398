//! What the intent holds of a commit: all that is needed to publish it, after a crash too.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_volume::{StagedFile, Staging, Volume, path};

use super::options::SinkOptions;

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// `Volume::identity` when the files were staged.
    pub folder: Option<u128>,
    pub files: Vec<StagedFile>,
    /// For each file, what it is made of. Only the history needs that.
    #[serde(skip)]
    pub origins: Vec<String>,
    /// Those of `done_file`, each once.
    #[serde(default)]
    pub markers: Vec<StagedFile>,
    /// For each file, the index of its marker.
    #[serde(default)]
    pub marker_of: Vec<usize>,
    /// The partitions of the last snapshot that this one lacks.
    #[serde(default)]
    pub outdated: Vec<Vec<u8>>,
    /// What the commit stores in the sink's scope, which recovery needs before it is there.
    pub seq: u64,
}

impl Receipt {
    /// Each step is durable before the next, and can be repeated.
    pub fn publish(&self, options: &SinkOptions, staging: &dyn Staging) -> Result<()> {
        self.remove_old_markers(&*options.volume, staging)?;
        let lost = staging.publish(&self.files, self.folder, self.markers.is_empty() && options.may_number())?;
        if !self.markers.is_empty() {
            let withheld: BTreeSet<usize> = lost.iter().filter_map(|&file| self.marker_of.get(file).copied()).collect();
            let mut due = Vec::new();
            for (index, marker) in self.markers.iter().enumerate() {
                if withheld.contains(&index) { staging.discard(&marker.staged)? } else { due.push(marker.clone()) }
            }
            staging.publish_markers(&due, self.folder)?.iter().try_for_each(|&it| staging.discard(&due[it].staged))?;
        }
        self.remove_outdated(options)?;
        // Last, since a file that is discarded is no longer known to be lost.
        lost.iter().try_for_each(|&file| staging.discard(&self.files[file].staged))
    }

    fn remove_outdated(&self, SinkOptions { volume, marker, .. }: &SinkOptions) -> Result<()> {
        let is_renewed = |name: &Vec<u8>| self.markers.iter().any(|marker| marker.name == *name);
        if self.outdated.is_empty() {
            return Ok(());
        }
        let folded = |name: &[u8]| path::text(name).to_lowercase();
        let present: HashMap<String, &StagedFile> = self.files.iter().map(|file| (folded(&file.name), file)).collect();
        for file in &self.outdated {
            // On a volume that is blind to case, a new file may have just this name.
            if let Some(twin) = present.get(&folded(file))
                && volume.stat(&twin.name)? == volume.stat(file)?
            {
                continue;
            }
            if let Some(marker) = marker.as_ref().map(|marker| marker.of(file)).filter(|name| !is_renewed(name)) {
                volume.remove(&marker)?;
            }
            volume.remove(file)?;
            let folder = path::split(file).0;
            if volume.is_folder(folder)? {
                volume.sync_folder(folder)?;
            }
        }
        Ok(())
    }

    /// Left in place, one would vouch for the new file before the commit does.
    fn remove_old_markers(&self, volume: &dyn Volume, staging: &dyn Staging) -> Result<()> {
        let mut folders = BTreeSet::new();
        for (file, marker) in self.files.iter().zip(self.marker_of.iter().filter_map(|&index| self.markers.get(index)))
        {
            let old = if file.replace { volume.stat(&marker.name) } else { volume.stat_quickly(&marker.name) }?;
            // A file that stays in the way keeps its marker.
            if old.is_some() && staging.is_staged(file)? && (file.replace || volume.stat(&file.name)?.is_none()) {
                volume.remove(&marker.name)?;
                folders.insert(path::split(&marker.name).0);
            }
        }
        folders.into_iter().try_for_each(|folder| volume.sync_folder(folder))
    }
}
