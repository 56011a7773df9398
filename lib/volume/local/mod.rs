//! A folder on this machine, or on a share that it mounts.

mod create;
pub mod settings;

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::{Advice, CWD, RenameFlags};
use rustix::io::Errno;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Secret};
use walkdir::cursor::Cursor;
use walkdir::os::unix::MetadataExt as _;

use self::settings::LocalKeys;
use super::access::Access;
use super::by_rename::ByRename;
use super::interface::{Download, Filter, Found, Meta, Renamed, SECOND_NS, Stamp, Volume, missing_folder};
use super::path;
use super::staging::{OWN_PREFIX, Staging, StagingOwner, Upload};
use crate::settings::{Protocol, VolumeSettings};

/// Writing to disk starts after each such stretch, so that the last sync has little left to do.
const WRITE_BACK_BYTES: u64 = 8 << 20;

/// A macro, because the standard library and `walkdir` each have a `Metadata`, with the same methods.
macro_rules! meta {
    ($metadata:expr) => {{
        let (it, nanos) = ($metadata, |seconds: i64, nanos| seconds.saturating_mul(SECOND_NS).saturating_add(nanos));
        let born = it.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Meta {
            stamp: Stamp::new(it.len(), Some(nanos(it.mtime(), it.mtime_nsec()))),
            created_ns: born.and_then(|since| i64::try_from(since.as_nanos()).ok()),
            touched_ns: Some(nanos(it.ctime(), it.ctime_nsec())),
            mode: Some(it.mode()),
        }
    }};
}

impl VolumeSettings for LocalKeys {
    fn protocol(&self) -> Protocol {
        Protocol::Local
    }

    fn url(&self) -> Option<&Secret> {
        None
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        if self.path.as_os_str().is_empty() {
            return Err(Error::setting("path", "`path` must name a folder"));
        }
        let mut folder = context.path(&self.path);
        // Braces in the name of a folder that exists are no mistake.
        if self.path.as_os_str().as_bytes().contains(&b'{') && !folder.is_dir() {
            let plain = crate::braces::plain_folder("path", self.path.as_os_str().as_bytes())?;
            folder = context.path(OsStr::from_bytes(&plain));
        }
        Ok(Arc::new(Local::new(&folder)))
    }
}

pub struct Local {
    /// As the user wrote it: `..` after a link means something else than it seems to.
    folder: PathBuf,
    root: Vec<u8>,
    location: String,
}

impl Local {
    pub fn new(folder: &Path) -> Self {
        let root = path::normalize(folder.as_os_str().as_bytes());
        Self { folder: folder.components().collect(), location: path::text(&root).into_owned(), root }
    }

    fn resolve(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.folder.clone() } else { self.folder.join(OsStr::from_bytes(path)) }
    }
}

impl Volume for Local {
    fn location(&self) -> &str {
        &self.location
    }

    fn root(&self) -> &[u8] {
        &self.root
    }

    /// Syncs that wait side by side share a commit of the file system's journal.
    fn concurrency(&self) -> usize {
        8
    }

    fn identity(&self) -> Result<Option<u128>> {
        let folder = present(fs::metadata(&self.folder)).map_err(failed("reach", &self.folder))?;
        // The device's number is left out, since it changes from one mount to the next.
        let identity =
            |it: Metadata| u128::from(it.ino()) << 64 | u128::from(meta!(&it).created_ns.unwrap_or(0) as u64);
        Ok(folder.filter(Metadata::is_dir).map(identity))
    }

    fn is_folder(&self, path: &[u8]) -> Result<bool> {
        let path = self.resolve(path);
        Ok(present(fs::metadata(&path)).map_err(failed("reach", &path))?.is_some_and(|it| it.is_dir()))
    }

    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let mut cursor = Cursor::builder().build(&self.folder);
        while let Some(entry) = cursor.next() {
            let listed = match entry {
                Ok(listed) => listed,
                Err(error) => {
                    let place = error.path().unwrap_or(&self.folder).to_owned();
                    let error = io::Error::from(error);
                    match error.kind() {
                        ErrorKind::NotFound if place == self.folder => {
                            return Err(missing_folder(&self.location));
                        }
                        ErrorKind::NotFound => {}
                        ErrorKind::PermissionDenied if place != self.folder => {
                            found(Found::Gap(format!("{} cannot be listed: permission denied", place.display())))?;
                        }
                        _ => return Err(failed("list", &place)(error)),
                    }
                    continue;
                }
            };
            let entry = listed.dir_entry();
            // `relative_path` would take 6% of an idle poll.
            let (path, kind) = (last_names(entry.path(), entry.depth()), entry.file_type());
            if entry.depth() == 0 {
                if kind.is_file() {
                    return Err(Error::needs_person(format!("{} is a file, not a folder", self.location))
                        .with_help("give its folder as `path`, and pick the file with `include`"));
                }
            } else if kind.is_dir() {
                if !filter.enters(path) {
                    cursor.skip_current_dir();
                }
            } else if filter.wants(path) || (kind.is_symlink() && filter.enters(path)) {
                // Asking the open folder spares the kernel a walk down the path.
                let metadata = match listed.parent() {
                    Some(folder) => folder.metadata(entry.file_name()),
                    None => walkdir::metadata(entry.path()),
                };
                match present(metadata) {
                    Ok(Some(it)) if it.is_file() && (!kind.is_symlink() || filter.wants(path)) => {
                        found(Found::File(path, meta!(&it)))?;
                    }
                    Ok(Some(it)) if it.is_dir() && filter.enters(path) => found(Found::LinkedFolder(path))?,
                    Ok(_) => {}
                    // A link that is no wanted file could only have led to a folder.
                    Err(_) if !filter.wants(path) => {}
                    Err(error) => found(Found::Gap(failed("reach", entry.path())(error).message().to_owned()))?,
                }
            }
        }
        Ok(())
    }

    fn stat(&self, path: &[u8]) -> Result<Option<Meta>> {
        let path = self.resolve(path);
        Ok(present(fs::metadata(&path)).map_err(failed("reach", &path))?.filter(Metadata::is_file).map(|it| meta!(&it)))
    }

    fn local_path(&self, path: &[u8]) -> Option<PathBuf> {
        Some(self.resolve(path))
    }

    fn read(&self, path: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        let path = self.resolve(path);
        let Some(mut file) = present(File::open(&path)).map_err(failed("read", &path))? else { return Ok(None) };
        if expected.start > 0 {
            file.seek(SeekFrom::Start(expected.start)).map_err(failed("read", &path))?;
        }
        Ok(Some(Box::new(OpenFile { file, path, unflushed: 0..0 })))
    }

    fn write(&self, path: &[u8], offset: u64) -> Result<Box<dyn Upload>> {
        let path = self.resolve(path);
        let open = || {
            if offset == 0 {
                return File::create(&path);
            }
            let file = File::options().append(true).open(&path)?;
            file.set_len(offset).map(|()| file)
        };
        let file = open().map_err(failed("write", &path))?;
        Ok(Box::new(OpenFile { file, path, unflushed: offset..offset }))
    }

    fn create(&self, path: &[u8], access: &Access) -> Result<Box<dyn Upload>> {
        let (path, replaced) = (self.resolve(path), access.replaced.as_deref().map(|replaced| self.resolve(replaced)));
        let file = create::create(&path, access, replaced.as_deref()).map_err(failed("write", &path))?;
        Ok(Box::new(OpenFile { file, path, unflushed: 0..0 }))
    }

    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed> {
        let (from, to) = (self.resolve(from), self.resolve(to));
        let outcome = match rename(&from, &to, replace) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => carry_over(&from, &to, replace),
            outcome => outcome,
        };
        match outcome {
            Ok(()) => Ok(Renamed::Done),
            Err(_) if matches!(present(fs::symlink_metadata(&from)), Ok(None)) => Ok(Renamed::Gone),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Renamed::Taken),
            Err(error) => Err(failed(&format!("rename {} to", from.display()), &to)(error)),
        }
    }

    fn remove(&self, path: &[u8]) -> Result<()> {
        let path = self.resolve(path);
        present(fs::remove_file(&path)).map(drop).map_err(failed("delete", &path))
    }

    fn make_folder(&self, path: &[u8]) -> Result<()> {
        let path = self.resolve(path);
        let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
        if !missing.is_empty() {
            fs::create_dir_all(&path).map_err(failed("make the folder", &path))?;
        }
        let mut parents = missing.iter().filter_map(|folder| folder.parent());
        parents.try_for_each(|parent| sync_folder(parent).map_err(failed("sync", parent)))
    }

    fn staging(self: Arc<Self>, owner: StagingOwner) -> Arc<dyn Staging> {
        ByRename::on(self, owner)
    }

    fn sync_folder(&self, path: &[u8]) -> Result<()> {
        let path = self.resolve(path);
        sync_folder(&path).map_err(failed("sync", &path))
    }
}

/// The end of `path` that has `count` names.
fn last_names(path: &Path, count: usize) -> &[u8] {
    let path = path.as_os_str().as_bytes();
    let Some(before) = count.checked_sub(1) else { return b"" };
    memchr::memrchr_iter(b'/', path).nth(before).map_or(path, |slash| &path[slash + 1..])
}

struct OpenFile {
    file: File,
    path: PathBuf,
    /// What has been written since the kernel was last asked to write back.
    unflushed: Range<u64>,
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.file.read(buffer).map_err(failed("read", &self.path))?)
    }
}

impl Download for OpenFile {
    fn opened(&self) -> Option<Meta> {
        self.file.metadata().ok().map(|it| meta!(it))
    }

    fn finish(self: Box<Self>) -> Result<Option<Meta>> {
        Ok(Some(meta!(self.file.metadata().map_err(failed("read", &self.path))?)))
    }
}

impl Write for OpenFile {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.file.write(data).map_err(failed("write", &self.path))?;
        self.unflushed.end += written as u64;
        let Range { start, end } = self.unflushed;
        if end - start >= WRITE_BACK_BYTES {
            // On Linux this hint starts writing dirty pages and does not wait for them.
            let _ = rustix::fs::fadvise(&self.file, start, NonZeroU64::new(end - start), Advice::DontNeed);
            self.unflushed = end..end;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for OpenFile {
    fn sync(&mut self) -> Result<()> {
        self.file.sync_data().map_err(failed("sync", &self.path))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sync()
    }
}

fn rename(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    if replace {
        return fs::rename(from, to);
    }
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => rename_by_link(from, to),
        outcome => Ok(outcome?),
    }
}

/// For NFS, which has no rename that refuses to overwrite. It finishes a try that stopped half-way.
fn rename_by_link(from: &Path, to: &Path) -> io::Result<()> {
    let inode = |path| fs::symlink_metadata(path).map(|it| (it.dev(), it.ino()));
    match fs::hard_link(from, to) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if inode(from)? != inode(to)? {
                return Err(error);
            }
        }
        // Some FUSE mounts have no links either.
        Err(_) if present(inode(to))?.is_some() => return Err(ErrorKind::AlreadyExists.into()),
        Err(_) => return fs::rename(from, to),
    }
    present(fs::remove_file(from)).map(drop)
}

/// Moves a file to another file system. The original goes only once the copy is durable.
fn carry_over(from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    if !replace && present(fs::symlink_metadata(to))?.is_some() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    let hash = xxhash_rust::xxh3::xxh3_64(from.as_os_str().as_bytes());
    let copy = to.with_file_name(format!("{OWN_PREFIX}moving-{hash:016x}"));
    present(fs::remove_file(&copy))?;
    fs::copy(from, &copy)?;
    let file = File::open(&copy)?;
    file.set_modified(fs::metadata(from)?.modified()?)?;
    file.sync_all()?;
    rename(&copy, to, replace)?;
    to.parent().map_or(Ok(()), sync_folder)?;
    let removed = present(fs::remove_file(from)).map(drop);
    // Otherwise each try would leave one more numbered copy.
    if !replace && removed.is_err() && from.exists() {
        fs::remove_file(to)?;
    }
    removed
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // SMB and some FUSE mounts cannot sync a folder.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}

fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |error| {
        let read_only = error.kind() == ErrorKind::ReadOnlyFilesystem;
        let error = Error::from(error).at(format!("cannot {action} {}", path.display()));
        // A sink may name a file after a record's fields.
        let error = error.with_public_place(format!("cannot {action} a file or folder"));
        if read_only || error.class() == Class::NeedsPerson {
            let help = "give tidepoll's user access to it; under systemd, a folder to write must be in ReadWritePaths";
            error.with_class(Class::NeedsPerson).with_help(help)
        } else {
            error
        }
    }
}

#[cfg(test)]
mod tests;
