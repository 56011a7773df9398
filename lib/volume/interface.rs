//! What every kind of folder does.
//!
//! Every method blocks. Paths are bytes, as the server spells them, and start at the volume's folder
//! unless they start with `/`. "Not there" is an answer only when the server has shown it, never after an error.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::access::Access;
use super::messages::Messages;
pub use super::meta::{Meta, SECOND_NS, Stamp};
use super::path;
use super::staging::{OWN_PREFIX, Staging, StagingOwner, Upload};

/// Says which parts of a folder a listing looks at. It is asked before any costly request.
pub trait Filter {
    fn enters(&self, folder: &[u8]) -> bool;
    fn wants(&self, file: &[u8]) -> bool;
    /// Whether it may want dot files, which some servers show only on request.
    fn wants_hidden(&self) -> bool;
}

pub enum Found<'a> {
    File(&'a [u8], Meta),
    /// Why the listing may lack files.
    Gap(String),
    /// The path of a link to a folder, which is not followed.
    LinkedFolder(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renamed {
    Done,
    /// There is no file to rename.
    Gone,
    /// The file is there, and so is another under the new name.
    Taken,
    /// Only from `move_unchanged`: the file has the new name, and must still be removed from the old one.
    Copied,
}

pub trait Volume: Send + Sync {
    /// The folder as people know it, without credentials.
    fn location(&self) -> &str;

    /// The folder's path, without host or user. On a server, one that is not absolute starts at home.
    fn root(&self) -> &[u8];

    /// How many calls are worth making side by side.
    fn concurrency(&self) -> usize;

    /// `None` if the folder is missing. The value changes when another folder takes its place, where
    /// that can be told.
    fn identity(&self) -> Result<Option<u128>>;

    fn is_folder(&self, path: &[u8]) -> Result<bool>;

    /// Gives each wanted file, in any order. Follows links to files but not to folders. A missing
    /// folder is an error. `found` must not use the volume, which may have no second connection.
    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()>;

    /// `None` unless there is a file at `path`.
    fn stat(&self, path: &[u8]) -> Result<Option<Meta>>;

    /// As `stat`, where a wrong `None` does no harm, and so is not worth a listing.
    fn stat_quickly(&self, path: &[u8]) -> Result<Option<Meta>> {
        self.stat(path)
    }

    /// Reads from the start of `expected`, up to its end at least. `None` if the file is gone.
    fn read(&self, path: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>>;

    /// A short stretch of a file, or as much of it as there is. `None` if the file is gone.
    fn read_range(&self, path: &[u8], range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let Some(download) = self.read(path, range.clone())? else { return Ok(None) };
        let mut bytes = Vec::new();
        download.take(range.end - range.start).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// Makes or empties the file if `offset` is 0, and otherwise goes on after its first `offset` bytes.
    /// A server may leave the bytes beyond those until they are overwritten.
    fn write(&self, path: &[u8], offset: u64) -> Result<Box<dyn Upload>>;

    /// As `write` from the start, of a file that is never open to more readers than `access` allows, where the volume
    /// has modes.
    fn create(&self, path: &[u8], _access: &Access) -> Result<Box<dyn Upload>> {
        self.write(path, 0)
    }

    /// Makes a small file appear whole and durably, in a folder that exists. Without `replace`, one of several writers
    /// wins, and the others get false. So may the winner, if its request was repeated. A volume without an atomic
    /// `rename` needs its own.
    fn put(&self, path: &[u8], content: &[u8], replace: bool) -> Result<bool> {
        let folder = path::split(path).0;
        let staged = path::join(folder, format!("{OWN_PREFIX}put-{:016x}", fastrand::u64(..)).as_bytes());
        let mut upload = self.write(&staged, 0)?;
        upload.write_all(content)?;
        upload.finish()?;
        match self.rename(&staged, path, replace)? {
            Renamed::Taken => self.remove(&staged).map(|()| false),
            Renamed::Gone => Err(Error::outage(format!("a file vanished from {} as it was written", self.location()))),
            Renamed::Done | Renamed::Copied => self.sync_folder(folder).map(|()| true),
        }
    }

    /// Overwrites only if `replace` is set, and then atomically where the server can.
    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed>;

    /// Succeeds if the file is already gone.
    fn remove(&self, path: &[u8]) -> Result<()>;

    /// As `rename` without `replace`, of a file that has just been seen as `stamp`. Where the volume can tell that
    /// another has taken its name since, that one stays and the answer is `Gone`.
    fn move_unchanged(&self, from: &[u8], to: &[u8], _stamp: Stamp) -> Result<Renamed> {
        self.rename(from, to, false)
    }

    /// As `remove`, with the same care.
    fn remove_unchanged(&self, path: &[u8], _stamp: Stamp) -> Result<()> {
        self.remove(path)
    }

    /// Makes the folder and its parents, durably, unless they exist.
    fn make_folder(&self, path: &[u8]) -> Result<()>;

    /// Makes the folder's names durable, as far as the server allows.
    fn sync_folder(&self, path: &[u8]) -> Result<()>;

    /// The way in for a sink's files.
    fn staging(self: Arc<Self>, owner: StagingOwner) -> Arc<dyn Staging>;

    /// Whether a file can be written at this relative path, and would be inside the folder.
    fn can_name(&self, path: &[u8]) -> bool {
        path::is_inside(path) && path.split(|&byte| byte == b'/').all(|name| name.len() <= path::NAME_BYTES)
    }

    /// Where the file is on this machine, if it is.
    fn local_path(&self, _path: &[u8]) -> Option<std::path::PathBuf> {
        None
    }

    /// `Some` for a mailbox.
    fn as_messages(&self) -> Option<&dyn Messages> {
        None
    }

    /// The poll is over: lets go of all connections but one. Does not block.
    fn rest(&self) {}
}

pub trait Download: Read + Send {
    /// The file that is being read, where that is known without a request.
    fn opened(&self) -> Option<Meta> {
        None
    }

    /// Ends the transfer, and gives the file's state after all that was read. `None` if it is gone.
    fn finish(self: Box<Self>) -> Result<Option<Meta>>;
}

/// Renames without overwriting, and adds a number to a name that is taken, trying from `first` on. The
/// number 0 stands for the plain name. Gives the number used, or `None` if the file is gone.
pub fn rename_numbered(volume: &dyn Volume, from: &[u8], to: &[u8], first: u64) -> Result<Option<u64>> {
    let (outcome, number) = first_free(to, first, |name| volume.rename(from, name, false))?;
    Ok((outcome != Renamed::Gone).then_some(number))
}

/// Tries `name`, and then its numbered forms from `first` on, until one is not taken. Gives that outcome and number.
pub fn first_free(name: &[u8], first: u64, rename: impl Fn(&[u8]) -> Result<Renamed>) -> Result<(Renamed, u64)> {
    let mut number = 0;
    loop {
        match rename(&path::numbered(name, number))? {
            Renamed::Taken => number = first.max(number + 1),
            outcome => return Ok((outcome, number)),
        }
    }
}

pub fn missing_folder(location: &str) -> Error {
    Error::outage(format!("the folder {location} does not exist"))
        .public()
        .with_help("create or mount it, or fix the job's `path` or `url`")
}

pub fn name_taken(name: &[u8], location: &str) -> Error {
    Error::needs_person(format!("{} already exists in {location}", path::text(name)))
        .with_help("move that file away and the job goes on, or set if_exists = \"number\"")
}
