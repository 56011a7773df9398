//! A file's bytes as it was listed. Its end is given only once the file is known not to have changed.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tempfile::SpooledTempFile;
use tidepoll_base::error::{Error, Result};
use tidepoll_format::Input;
use tidepoll_volume::{Download, Meta, Stamp, path};

use super::folder::{FileContent, Folder};
use super::mailbox::{MAX_HELD_BYTES, Mailbox};
use crate::connector::files::settings::After;

/// A file up to this size is fetched whole before any of it is delivered.
pub const SMALL_BYTES: u64 = 256 * 1024;

/// No copy is made of a larger file while it is not known whether its server removes files.
const MAX_TRIAL_BYTES: u64 = 1 << 30;

pub enum Fetched {
    /// It has gone, or its marker has not come.
    NotReady,
    /// It must settle, as it is now.
    Changed(Meta),
    /// With its content, if it is small.
    Ready(Option<Bytes>),
}

/// Looks at a listed file again, just before it is read. `settled` says that its wait is over.
pub fn fetch(folder: &Folder, mailbox: Option<&Mailbox>, file: &[u8], listed: &Meta, settled: bool) -> Result<Fetched> {
    // A file that has been moved was complete, wherever its marker is now.
    if let Some(marker) = &folder.rules.marker
        && !folder.range.as_ref().map_or(Ok(false), |range| range.is_moved(file))?
    {
        let Some((_, marker)) = marker.find(&*folder.volume, file)? else { return Ok(Fetched::NotReady) };
        // A marker that is older than its file may be left from an earlier upload, so the file must settle too.
        let time = |meta: &Meta| meta.touched_ns.or(meta.stamp.modified_ns);
        if !settled && !folder.settle.is_zero() && time(&marker) < time(listed) {
            return Ok(Fetched::Changed(*listed));
        }
    }
    let size = listed.stamp.size;
    let (now, content) = if size <= SMALL_BYTES && folder.volume.as_messages().is_none() {
        let Some(mut download) = folder.volume.read(file, 0..size)? else { return Ok(Fetched::NotReady) };
        mailbox.map_or(Ok(()), |mailbox| mailbox.note(file, listed.stamp))?;
        let mut content = Vec::with_capacity(size as usize);
        download.by_ref().take(size).read_to_end(&mut content)?;
        let now = download.finish()?;
        if let Some(mailbox) = mailbox.filter(|_| now.is_none() && content.len() as u64 == size) {
            mailbox.keep(file, listed.stamp, Some(&*content))?;
        }
        (now.or(Some(*listed)), Some(Bytes::from(content)))
    } else {
        (folder.volume.stat(file)?, None)
    };
    let Some(now) = now else { return Ok(Fetched::NotReady) };
    // Some uploads set size and time first, so only the ctime shows that they are still at work.
    let steady = if folder.settle.is_zero() { still_holds(folder, listed.stamp, now.stamp) } else { now == *listed };
    match content {
        _ if !steady => Ok(Fetched::Changed(now)),
        Some(content) if content.len() as u64 != size => {
            Err(cut_short(content.len() as u64, size).at_public(path::text(file)))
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
    pub mailbox: Option<Mailbox>,
    /// How far the latest stream has come.
    pub position: Arc<AtomicU64>,
}

impl FileInput {
    /// For a reading that delivers nothing.
    pub fn of(folder: &Arc<Folder>, file: &[u8], stamp: Stamp) -> Self {
        let folder = Arc::clone(folder);
        Self { folder, file: file.into(), stamp, content: None, mailbox: None, position: Arc::default() }
    }

    /// Whether a download that is wanted from `offset` on makes a copy of the whole file. `removes` is as in `Mailbox`.
    fn needs_copy(&self, removes: Option<bool>, offset: u64) -> bool {
        let may_prove_bad = matches!(self.folder.content, FileContent::Records(_)) || self.folder.raw_command.is_some();
        let size = self.stamp.size;
        (offset == 0 && size <= MAX_HELD_BYTES) || removes.unwrap_or(may_prove_bad && size <= MAX_TRIAL_BYTES)
    }

    /// What sinks get of a `raw` file whose bytes `stream` gives.
    pub fn decoded(&self, stream: Box<dyn Read + Send>) -> Result<Box<dyn Read + Send>> {
        match &self.folder.raw_command {
            Some(command) => Ok(Box::new(command.start(stream, &path::text(&self.file))?)),
            None => Ok(stream),
        }
    }

    /// The path that sinks get of a `raw` file, and whether the next with that path is another file.
    pub fn raw_path(&self, path: &[u8]) -> Result<(Vec<u8>, bool)> {
        match self.folder.volume.as_messages() {
            Some(_) => Ok((path::split(path).1.to_vec(), true)),
            None => Ok((path.to_vec(), self.leaves_source()?)),
        }
    }

    /// Whether the job will remove the file, or its server has done so.
    fn leaves_source(&self) -> Result<bool> {
        match &self.mailbox {
            _ if self.folder.after != After::Keep => Ok(true),
            Some(mailbox) => Ok(mailbox.kept_stamp(&self.file)? == Some(self.stamp)),
            None => Ok(false),
        }
    }
}

impl Input for FileInput {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let offset = offset.min(self.stamp.size);
        if let Some(content) = &self.content {
            return Ok(Box::new(Cursor::new(content.slice(offset as usize..))));
        }
        let (mut removes, mut copy) = (None, None);
        if let Some(mailbox) = &self.mailbox {
            // The server may have a new file of that name by now.
            if let Some(kept) = mailbox.open_kept(&self.file, self.stamp, offset)? {
                return Ok(kept);
            }
            removes = mailbox.removes_files()?;
            let memory_bytes = if self.stamp.size <= MAX_HELD_BYTES { self.stamp.size } else { 0 };
            copy = (mailbox.can_keep() && self.needs_copy(removes, offset))
                .then(|| SpooledTempFile::new(memory_bytes as usize));
        }
        let (start, is_kept_first) = (if copy.is_some() { 0 } else { offset }, copy.is_some() && removes == Some(true));
        let download = self.folder.volume.read(&self.file, start..self.stamp.size)?.ok_or_else(changed)?;
        if download.opened().is_some_and(|now| !still_holds(&self.folder, self.stamp, now.stamp)) {
            return Err(changed());
        }
        self.mailbox.as_ref().map_or(Ok(()), |mailbox| mailbox.note(&self.file, self.stamp))?;
        let mut download = CheckedDownload {
            input: self.clone(),
            download: Some(download),
            offset: start,
            copy,
            removes,
            failure: None,
        };
        if is_kept_first {
            // A download that waited for a sink could be dropped after the server has sent all of it.
            io::copy(&mut download, &mut io::sink())?;
            return self.open_at(offset);
        }
        io::copy(&mut download.by_ref().take(offset - start), &mut io::sink())?;
        Ok(Box::new(download))
    }

    fn local_file(&mut self) -> Result<Option<File>> {
        let Some(path) = self.folder.volume.local_path(&self.file).filter(|_| self.content.is_none()) else {
            return Ok(None);
        };
        let file = File::open(path)?;
        // From here on, the reader watches the open file for changes.
        match self.folder.volume.stat(&self.file)? {
            Some(now) if now.stamp == self.stamp => Ok(Some(file)),
            _ => Err(changed()),
        }
    }
}

struct CheckedDownload {
    input: FileInput,
    download: Option<Box<dyn Download>>,
    offset: u64,
    /// All that has been read, in case the server removes the file.
    copy: Option<SpooledTempFile>,
    /// Whether the server has removed the last file.
    removes: Option<bool>,
    /// Given again on every later read, so that no parser takes a failure for the end.
    failure: Option<Error>,
}

impl CheckedDownload {
    fn advance(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let FileInput { folder, file, stamp, mailbox, position, .. } = &self.input;
        let Some(download) = self.download.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let room = usize::try_from(stamp.size - self.offset).unwrap_or(usize::MAX).min(buffer.len());
        let count = if room == 0 { 0 } else { download.read(&mut buffer[..room])? };
        self.offset += count as u64;
        match self.copy.as_mut().map(|copy| copy.write_all(&buffer[..count])) {
            Some(Err(cause)) if self.removes == Some(true) => return Err(no_room(&cause)),
            // Most servers remove nothing, so their jobs must not depend on that room.
            Some(Err(_)) => self.copy = None,
            _ => {}
        }
        position.store(self.offset, Ordering::Relaxed);
        if let Some(download) = self.download.take_if(|_| count == 0 || self.offset == stamp.size) {
            let now = download.finish()?;
            if now.is_some_and(|now| !still_holds(folder, *stamp, now.stamp)) {
                return Err(changed());
            }
            if self.offset < stamp.size {
                return Err(cut_short(self.offset, stamp.size));
            }
            let copy = self.copy.take().map(|mut copy| copy.rewind().map(|()| copy)).transpose()?;
            match (mailbox, now) {
                (Some(mailbox), None) => mailbox.keep(file, *stamp, copy)?,
                (Some(mailbox), Some(_)) if self.removes != Some(false) => mailbox.note_stayed()?,
                _ => {}
            }
        }
        Ok(count)
    }
}

impl Read for CheckedDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.failure.clone().map_or_else(|| self.advance(buffer), Err);
        Ok(outcome.inspect_err(|error| self.failure = Some(error.clone()))?)
    }
}

fn changed() -> Error {
    Error::outage("the file changed while it was read")
        .with_help("it is read again; if that keeps happening, raise `settle` or use a `done_file`")
}

fn no_room(cause: &io::Error) -> Error {
    Error::outage(format!("cannot copy the file to the temporary folder, in case its server removes it: {cause}"))
        .with_help("make room there, or point TMPDIR at a larger disk")
}

fn cut_short(got: u64, size: u64) -> Error {
    Error::outage(format!("the download ended after {got} of {size} bytes"))
}
