//! Folders here, on SFTP and on FTP, behind one interface.
//!
//! Every method blocks. Paths are bytes, as the server spells them, and start at the volume's folder
//! unless they start with `/`. "Not there" is an answer only when the server said so, never after an error.

mod ftp;
mod local;
pub mod path;
mod remote;
mod server;
pub mod settings;
mod sftp;
#[cfg(test)]
pub mod tests;

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use self::settings::{Place, Protocol};
use crate::config::Context;
use crate::error::{Error, Result};

pub const SECOND_NS: i64 = 1_000_000_000;

/// How the names of tidepoll's own files start. No source ever takes them.
pub const OWN_PREFIX: &str = ".tidepoll-";

/// What tells one state of a file from the next. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// `None` if the server cannot tell it exactly.
    pub modified_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Meta {
    pub stamp: Stamp,
    /// The birth time, where a local file system keeps one.
    pub created_ns: Option<i64>,
    /// A local file's ctime, which no writer can set back.
    pub touched_ns: Option<i64>,
}

impl From<Stamp> for Meta {
    fn from(stamp: Stamp) -> Self {
        Self { stamp, created_ns: None, touched_ns: None }
    }
}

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renamed {
    Done,
    /// There is no file to rename.
    Gone,
    /// The file is there, and so is another under the new name.
    Taken,
}

pub trait Volume: Send + Sync {
    /// The folder as people know it, without credentials.
    fn location(&self) -> &str;

    /// The folder's path, without host or user. On a server, one that is not absolute starts at home.
    fn root(&self) -> &[u8];

    /// How many calls are worth making side by side.
    fn lanes(&self) -> usize;

    /// `None` if the folder is missing. The value changes when another folder takes its place, where
    /// that can be told.
    fn identity(&self) -> Result<Option<u128>>;

    /// Gives each wanted file, in any order. Follows links to files but not to folders. A missing
    /// folder is an error.
    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()>;

    /// `None` unless there is a file at `path`.
    fn stat(&self, path: &[u8]) -> Result<Option<Meta>>;

    /// Reads from the start of `expected`, whose end only sizes buffers. `None` if the file is gone.
    fn read(&self, path: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>>;

    /// Makes or empties the file if `offset` is 0, and otherwise goes on after its first `offset` bytes.
    /// A server may leave the bytes beyond those until they are overwritten.
    fn write(&self, path: &[u8], offset: u64) -> Result<Box<dyn Upload>>;

    /// Overwrites only if `replace` is set, and then atomically where the server can.
    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed>;

    /// Succeeds if the file is already gone.
    fn remove(&self, path: &[u8]) -> Result<()>;

    /// Makes the folder and its parents, durably, unless they exist.
    fn make_folder(&self, path: &[u8]) -> Result<()>;

    /// Makes the folder's names durable, as far as the server allows.
    fn sync_folder(&self, path: &[u8]) -> Result<()>;

    /// Whether a file can be written at this relative path, and would be inside the folder.
    fn can_name(&self, path: &[u8]) -> bool {
        path::is_inside(path) && path.split(|&byte| byte == b'/').all(|name| name.len() <= path::NAME_BYTES)
    }

    /// The poll is over: lets go of all connections but one. Does not block.
    fn rest(&self) {}
}

pub trait Download: Read + Send {
    /// Ends the transfer, and gives the file's state after all that was read. `None` if it is gone.
    fn finish(self: Box<Self>) -> Result<Option<Meta>>;
}

pub trait Upload: Write + Send {
    /// Makes what has been written durable, as far as the server allows.
    fn sync(&mut self) -> Result<()>;

    /// Syncs and closes. Only its success shows that the server has every byte.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Checks the keys, and connects to nothing.
pub fn open(protocol: Protocol, place: Place<'_>, context: &Context) -> Result<Arc<dyn Volume>> {
    let (local, sftp, ftp) = (protocol == Protocol::Local, protocol == Protocol::Sftp, protocol == Protocol::Ftp);
    let keys = [
        ("path", place.path.is_some(), local),
        ("url", place.url.is_some(), !local),
        ("password", place.password.is_some(), !local),
        ("connections", place.connections.is_some(), !local),
        ("key_file", place.key_file.is_some(), sftp),
        ("key_passphrase", place.key_passphrase.is_some(), sftp),
        ("known_hosts", place.known_hosts.is_some(), sftp),
        ("host_key", place.host_key.is_some(), sftp),
        ("ca_file", place.ca_file.is_some(), ftp),
        ("tls", place.tls.is_some(), ftp),
    ];
    if let Some((key, ..)) = keys.iter().find(|(_, given, fits)| *given && !fits) {
        return Err(Error::setting(key, format!("`{key}` does not go with type = \"{}\"", type_name(protocol)))
            .with_help("type = \"file\" takes a `path`; \"sftp\" and \"ftp\" take a `url` and the keys to log in"));
    }
    match protocol {
        Protocol::Local => {
            let path = place.path.filter(|path| !path.as_os_str().is_empty());
            let path = path.ok_or_else(|| Error::setting("path", "`path` must name a folder"))?;
            Ok(Arc::new(local::Local::new(&context.path(path))))
        }
        Protocol::Sftp => sftp::open(place, context),
        Protocol::Ftp => ftp::open(place, context),
    }
}

/// The `type` that a job file gives.
pub fn type_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Local => "file",
        Protocol::Sftp => "sftp",
        Protocol::Ftp => "ftp",
    }
}

/// Names the folder in a way that survives a new host name, and a move of the job with its folders.
pub fn lasting_name(protocol: Protocol, volume: &dyn Volume, context: &Context) -> String {
    let root = volume.root();
    let within = match protocol {
        Protocol::Local => path::strip_folder(root, &path::normalize(context.folder.as_os_str().as_encoded_bytes())),
        _ if !root.starts_with(b"/") => return path::text(&path::join(b"~", root)).into_owned(),
        _ => None,
    };
    match within.unwrap_or(root) {
        b"" => ".".into(),
        name => path::text(name).into_owned(),
    }
}

/// Renames without overwriting, and adds a number to a name that is taken, trying from `first` on. The
/// number 0 stands for the plain name. Gives the number used, or `None` if the file is gone.
pub fn rename_numbered(volume: &dyn Volume, from: &[u8], to: &[u8], first: u64) -> Result<Option<u64>> {
    let mut number = 0;
    loop {
        match volume.rename(from, &path::numbered(to, number), false)? {
            Renamed::Done => return Ok(Some(number)),
            Renamed::Gone => return Ok(None),
            Renamed::Taken => number = first.max(number + 1),
        }
    }
}

/// Does `work` for each item on up to `lanes` threads. A thread stops at its first failure, as when a
/// server allows no further connection; the caller does again, alone, each item that has no result.
pub fn side_by_side<T: Sync, R: Send>(
    lanes: usize,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Vec<Option<R>> {
    /// Fewer items than this do not pay for a thread or a login.
    const ITEMS_A_LANE: usize = 4;

    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let lanes = lanes.min(items.len() / ITEMS_A_LANE);
    if lanes < 2 {
        return results;
    }
    let (next, shared) = (AtomicUsize::new(0), parking_lot::Mutex::new(&mut results));
    let lane = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(Ok(result)) = items.get(index).map(&work) else { break };
            shared.lock()[index] = Some(result);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..lanes {
            // Without a thread, the other lanes do its share.
            let _ = std::thread::Builder::new().spawn_scoped(scope, lane);
        }
        lane();
    });
    results
}

fn missing_folder(location: &str) -> Error {
    Error::outage(format!("the folder {location} does not exist"))
        .with_help("create or mount it, or mend the job's `path` or `url`")
}

fn linked_folder(path: &[u8]) -> Found<'static> {
    Found::Gap(format!("{:?} is a link to a folder, which is not followed", path::text(path)))
}
