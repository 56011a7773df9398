//! A file's bytes as it was listed. Its end is given only once the file is known not to have changed.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::folder::Folder;
use crate::error::{Error, Result};
use crate::format::Input;
use crate::volume::{Download, Meta, Stamp, path};

/// A file up to this size is fetched whole before any of it is delivered.
pub const SMALL_BYTES: u64 = 256 * 1024;

pub enum Fetched {
    /// It has gone, or its marker has not come.
    NotReady,
    /// It must settle, as it is now.
    Changed(Meta),
    /// With its content, if it is small.
    Ready(Option<Bytes>),
}

/// Looks at a listed file again, just before it is read. `settled` says that its wait is over.
pub fn fetch(folder: &Folder, file: &[u8], listed: &Meta, settled: bool) -> Result<Fetched> {
    if let Some(marker) = &folder.rules.marker {
        let Some(marker) = folder.volume.stat(&marker.of(file))? else { return Ok(Fetched::NotReady) };
        // A marker that is older than its file may be left from an earlier upload, so the file must settle too.
        let time = |meta: &Meta| meta.touched_ns.or(meta.stamp.modified_ns);
        if !settled && !folder.settle.is_zero() && time(&marker) < time(listed) {
            return Ok(Fetched::Changed(*listed));
        }
    }
    let size = listed.stamp.size;
    let (now, content) = if size <= SMALL_BYTES {
        let Some(mut download) = folder.volume.read(file, 0..size)? else { return Ok(Fetched::NotReady) };
        let mut content = Vec::with_capacity(size as usize);
        download.by_ref().take(size).read_to_end(&mut content)?;
        // Some servers delete a file once it has been downloaded.
        (download.finish()?.or(Some(*listed)), Some(Bytes::from(content)))
    } else {
        (folder.volume.stat(file)?, None)
    };
    let Some(now) = now else { return Ok(Fetched::NotReady) };
    // Some uploads set size and time first, so only the ctime shows that they are still at work.
    let steady = if folder.settle.is_zero() { still_holds(folder, listed.stamp, now.stamp) } else { now == *listed };
    match content {
        _ if !steady => Ok(Fetched::Changed(now)),
        Some(content) if content.len() as u64 != size => {
            Err(cut_short(content.len() as u64, size).at(path::text(file)))
        }
        content => Ok(Fetched::Ready(content)),
    }
}

/// Whether a file that is `now` still holds the bytes that were listed.
fn still_holds(folder: &Folder, listed: Stamp, now: Stamp) -> bool {
    now == listed || (folder.append && now.size > listed.size)
}

#[derive(Clone)]
pub struct FileInput {
    pub folder: Arc<Folder>,
    pub file: Arc<[u8]>,
    pub stamp: Stamp,
    pub content: Option<Bytes>,
    /// How far the latest stream has come.
    pub position: Arc<AtomicU64>,
}

impl Input for FileInput {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let offset = offset.min(self.stamp.size);
        if let Some(content) = &self.content {
            return Ok(Box::new(Cursor::new(content.slice(offset as usize..))));
        }
        let download = self.folder.volume.read(&self.file, offset..self.stamp.size)?.ok_or_else(changed)?;
        Ok(Box::new(Checked { input: self.clone(), download: Some(download), offset, failure: None }))
    }
}

struct Checked {
    input: FileInput,
    download: Option<Box<dyn Download>>,
    offset: u64,
    /// Given again on every later read, so that no parser takes a failure for the end.
    failure: Option<Error>,
}

impl Checked {
    fn advance(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let FileInput { folder, stamp, position, .. } = &self.input;
        let Some(download) = self.download.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let room = usize::try_from(stamp.size - self.offset).unwrap_or(usize::MAX).min(buffer.len());
        let count = if room == 0 { 0 } else { download.read(&mut buffer[..room])? };
        self.offset += count as u64;
        position.store(self.offset, Ordering::Relaxed);
        if let Some(download) = self.download.take_if(|_| count == 0 || self.offset == stamp.size) {
            if download.finish()?.is_some_and(|now| !still_holds(folder, *stamp, now.stamp)) {
                return Err(changed());
            }
            if self.offset < stamp.size {
                return Err(cut_short(self.offset, stamp.size));
            }
        }
        Ok(count)
    }
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.failure.clone().map_or_else(|| self.advance(buffer), Err);
        Ok(outcome.inspect_err(|error| self.failure = Some(error.clone()))?)
    }
}

fn changed() -> Error {
    Error::outage("the file changed while it was read")
        .with_help("it is read again; if that keeps happening, raise `settle` or use a `done_file`")
}

fn cut_short(got: u64, size: u64) -> Error {
    Error::outage(format!("the download ended after {got} of {size} bytes"))
}
