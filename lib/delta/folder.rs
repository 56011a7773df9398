//! A table's folder, which may be a subfolder of its volume's. Paths start at the table.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::parquet::ParquetParts;
use tidepoll_record::Batch;
use tidepoll_volume::{Filter, Found, Stamp, Upload, Volume, path};

/// Of a file that is read into memory: an entry of the log, or a deletion vector.
const MAX_READ_BYTES: u64 = 512 << 20;
/// So much of a Parquet file's end is fetched with the first request.
const TAIL_BYTES: u64 = 128 * 1024;

pub struct Folder {
    pub volume: Arc<dyn Volume>,
    /// Empty for the volume's own folder.
    pub name: String,
    location: String,
}

impl Folder {
    pub fn new(volume: Arc<dyn Volume>, name: String) -> Arc<Self> {
        let location = path::text(&path::join(volume.location().as_bytes(), name.as_bytes())).into_owned();
        Arc::new(Self { volume, name, location })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    fn path(&self, file: &str) -> Vec<u8> {
        path::join(self.name.as_bytes(), file.as_bytes())
    }

    pub(crate) fn damaged(&self, file: &str, cause: impl std::fmt::Display) -> Error {
        Error::needs_person(format!("the Delta table {} is damaged: {file}: {cause}", self.location))
            .with_help("restore that file, or remove the table's whole folder to start anew")
    }

    /// For a file that the log names, and that has gone.
    pub(crate) fn missing(&self, file: &str) -> Error {
        self.damaged(file, "the file is missing")
    }

    pub(crate) fn stamp(&self, file: &str) -> Result<Option<Stamp>> {
        Ok(self.volume.stat(&self.path(file))?.map(|meta| meta.stamp))
    }

    pub(crate) fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_range(file, 0..MAX_READ_BYTES)?;
        match bytes.as_ref().is_some_and(|bytes| bytes.len() as u64 == MAX_READ_BYTES) {
            true => Err(self.damaged(file, format_args!("it has more than {} MiB", MAX_READ_BYTES >> 20))),
            false => Ok(bytes),
        }
    }

    pub(crate) fn read_range(&self, file: &str, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        self.volume.read_range(&self.path(file), range.start..range.end.min(range.start + MAX_READ_BYTES))
    }

    /// As `Volume::put`.
    pub(crate) fn put(&self, file: &str, content: &[u8], replace: bool) -> Result<bool> {
        self.volume.make_folder(path::split(&self.path(file)).0)?;
        self.volume.put(&self.path(file), content, replace)
    }

    /// For a file whose name is new, and counts only once the log has it.
    pub(crate) fn create(&self, file: &str) -> Result<Box<dyn Upload>> {
        self.volume.make_folder(path::split(&self.path(file)).0)?;
        self.volume.write(&self.path(file), 0)
    }

    pub(crate) fn sync(&self, folder: &str) -> Result<()> {
        self.volume.sync_folder(&self.path(folder))
    }

    pub(crate) fn remove(&self, file: &str) -> Result<()> {
        self.volume.remove(&self.path(file))
    }

    /// Gives the files in each subfolder that it `enters`, and with `at_top` those in the folder itself.
    pub(crate) fn list(&self, at_top: bool, enters: fn(&str) -> bool, each: &mut dyn FnMut(&str, Stamp)) -> Result<()> {
        if !self.volume.is_folder(self.name.as_bytes())? {
            return Ok(());
        }
        let listing = Listing { table: &self.name, at_top, enters };
        self.volume.list(&listing, &mut |found| match found {
            Found::File(file, meta) => {
                if let Some(file) = listing.inside(file) {
                    each(file, meta.stamp);
                }
                Ok(())
            }
            Found::Gap(why) => Err(Error::needs_person(why).at(format!("cannot list {}", self.location))),
            Found::LinkedFolder(link) => Err(Error::needs_person(format!("{} is a link", path::text(link)))
                .at(format!("cannot list {}", self.location))
                .with_help("put the folder itself there")),
        })
    }

    /// Reads the footer.
    pub(crate) fn open_parquet(&self, name: &str, size: u64, is_chosen: impl Fn(&str) -> bool) -> Result<Parquet<'_>> {
        let (file, copy) = match self.volume.local_path(&self.path(name)).map(File::open) {
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Err(self.missing(name)),
            Some(file) => (file?, None),
            None => {
                let (mut copy, mut end) = (tempfile::tempfile()?, [0; 8]);
                copy.set_len(size)?;
                let mut start = size.saturating_sub(TAIL_BYTES);
                self.fetch(name, start..size, &copy)?;
                copy.seek(SeekFrom::Start(size.saturating_sub(8)))?;
                copy.read_exact(&mut end).map_err(|error| self.damaged(name, error))?;
                let footer = ParquetParts::footer_bytes(end).map_err(|error| self.blame(name, error))?;
                self.fetch(name, size.saturating_sub(footer)..start, &copy)?;
                start = start.min(size.saturating_sub(footer));
                (copy.try_clone()?, Some((copy, start)))
            }
        };
        let parts = ParquetParts::open(file, is_chosen).map_err(|error| self.blame(name, error))?;
        Ok(Parquet { folder: self, name: name.to_owned(), parts, copy })
    }

    /// Copies a stretch of the file to the same place in `copy`.
    fn fetch(&self, name: &str, range: Range<u64>, mut copy: &File) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let download = self.volume.read(&self.path(name), range.clone())?.ok_or_else(|| self.missing(name))?;
        copy.seek(SeekFrom::Start(range.start))?;
        match io::copy(&mut download.take(range.end - range.start), &mut copy)? == range.end - range.start {
            true => Ok(()),
            false => Err(self.damaged(name, "the file is shorter than the log says")),
        }
    }

    /// The reader takes a damaged file for a bad record.
    fn blame(&self, name: &str, error: Error) -> Error {
        if error.class() == Class::BadRecord { self.damaged(name, error.message()) } else { error }
    }
}

pub(crate) struct Parquet<'a> {
    folder: &'a Folder,
    name: String,
    pub parts: ParquetParts,
    /// Of a file on a server: a temporary file with holes, and from where on it is complete.
    copy: Option<(File, u64)>,
}

impl Parquet<'_> {
    pub fn read(&self, group: usize, each: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let blame = |error| self.folder.blame(&self.name, error);
        if let Some((copy, complete_from)) = &self.copy {
            let stretches = self.parts.stretches(group).map_err(blame)?;
            for run in stretches.chunk_by(|one, next| one.end == next.start) {
                self.folder.fetch(&self.name, run[0].start..run[run.len() - 1].end.min(*complete_from), copy)?;
            }
        }
        self.parts.read(group, each).map_err(blame)
    }
}

struct Listing<'a> {
    table: &'a str,
    at_top: bool,
    enters: fn(&str) -> bool,
}

impl Listing<'_> {
    fn inside<'p>(&self, path: &'p [u8]) -> Option<&'p str> {
        str::from_utf8(path::strip_folder(path, self.table.as_bytes())?).ok()
    }
}

impl Filter for Listing<'_> {
    fn enters(&self, folder: &[u8]) -> bool {
        self.inside(folder).is_some_and(|inner| inner.is_empty() || (self.enters)(inner))
    }

    fn wants(&self, file: &[u8]) -> bool {
        self.inside(file).is_some_and(|inner| !inner.is_empty() && (self.at_top || inner.contains('/')))
    }

    fn wants_hidden(&self) -> bool {
        false
    }
}
