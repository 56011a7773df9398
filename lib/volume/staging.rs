//! How files get into a folder exactly once: staged out of sight, published, or discarded when stale.

use std::io::Write;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::Scope;

use super::access::Access;
use super::path;

/// How the names of tidepoll's own files start. No source ever takes them.
pub const OWN_PREFIX: &str = ".tidepoll-";

/// Ends the help on how to give up staged files that are lost.
pub const GIVING_UP: &str = "those files then count as delivered, and `after` may remove their source. \
                             To have them sent again, run `tidepoll watermark reset` first";

/// One sink's staged files, from one recovery to the next. Each commit is `stage` for each file, `seal`, the stored
/// intent, and `publish`. The process may die between any two. Every method blocks.
pub trait Staging: Send + Sync {
    /// Whether a file is given its name as it is staged, and can then be neither renamed nor resumed.
    fn needs_names(&self) -> bool;

    /// `staged` has never been used before. `name` counts only if `needs_names`.
    fn stage(&self, staged: &str, name: &[u8], access: &Access) -> Result<Box<dyn Upload>>;

    /// Makes the folder if it is new, and fails if it has gone. `stage` does so by itself.
    fn require_folder(&self) -> Result<()> {
        Ok(())
    }

    /// Makes finished uploads outlive a crash, and adds to each what `publish` needs. Gives the folder's identity.
    fn seal(&self, files: &mut [StagedFile]) -> Result<Option<u128>>;

    /// Whether a sealed file has yet to be published.
    fn is_staged(&self, file: &StagedFile) -> Result<bool>;

    /// Whether the server refused these files for good before any of them had landed, so that all can be written anew.
    fn is_void(&self, _files: &[StagedFile]) -> Result<bool> {
        Ok(false)
    }

    /// Makes the files visible, durably. However often it is called, and by whom, each appears once, even if a
    /// consumer has taken it since. A name that is taken gets a number if `may_number` and the volume can rename.
    /// Gives the indexes of those that the server lost and a person has given up, which are left to `discard`.
    fn publish(&self, files: &[StagedFile], folder: Option<u128>, may_number: bool) -> Result<Vec<usize>>;

    /// As `publish`, for markers whose data has landed. One that the server has refused is made anew.
    fn publish_markers(&self, markers: &[StagedFile], folder: Option<u128>) -> Result<Vec<usize>> {
        self.publish(markers, folder, false)
    }

    /// Throws away a file that will never be published, if it is there.
    fn discard(&self, staged: &str) -> Result<()>;

    /// Throws away what this owner staged, in this epoch or an earlier one, except `spared`. No intent may name any of it.
    fn discard_stale(&self, spared: Option<&str>) -> Result<()>;
}

pub trait Upload: Write + Send {
    /// Makes what has been written durable, as far as the server allows.
    fn sync(&mut self) -> Result<()>;

    /// Syncs and closes. Only its success shows that the server has every byte.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Stored in the intent.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedFile {
    pub staged: String,
    pub name: Vec<u8>,
    pub replace: bool,
    #[serde(default)]
    pub upload: Option<Multipart>,
    /// What a marker holds, so that it can be made anew.
    #[serde(default)]
    pub text: String,
}

/// An upload to a bucket that lacks only its completion.
#[derive(Clone, Serialize, Deserialize)]
pub struct Multipart {
    pub key: String,
    pub id: String,
    /// Their ETags, or the IDs of their blocks.
    pub parts: Vec<String>,
    /// Seconds since 1970.
    pub begun_s: i64,
}

/// Who stages.
#[derive(Clone)]
pub struct StagingOwner {
    /// `.tidepoll-OWNER`. Staged names go on with `-EPOCH-RUN-N`.
    pub prefix: String,
    pub epoch: u64,
    /// The sink's own scope.
    pub state: Scope,
}

impl StagingOwner {
    /// Whether it is this owner's, of this epoch or an earlier one.
    pub fn may_discard(&self, staged: &[u8]) -> bool {
        let Some(rest) = staged.strip_prefix(self.prefix.as_bytes()) else { return false };
        path::text(rest).split('-').nth(1).and_then(|epoch| epoch.parse().ok()).is_some_and(|it: u64| it <= self.epoch)
    }
}
