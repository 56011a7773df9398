//! A whole file, for the formats that must seek. A local one is read in place; any other is first copied,
//! so that it is fetched once and is known to be complete.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use tidepoll_base::error::{Error, Result};

use super::input::Input;
use super::unpack::Stream;

/// A larger copy goes to a temporary file.
const MEMORY_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 256 * 1024;

/// Each clone has a position of its own.
#[derive(Clone)]
pub struct Seekable {
    content: Arc<Content>,
    position: u64,
}

struct Content {
    medium: Medium,
    length: u64,
    /// Libraries do not tell a disk's fault from the file's, so it is noted here.
    failure: OnceLock<Error>,
}

enum Medium {
    Memory(Vec<u8>),
    /// With the time of its last change.
    File(File, SystemTime),
}

impl Seekable {
    /// `stream` comes from `input`, and nothing of it has been read.
    pub fn new(mut stream: Stream, input: &mut dyn Input) -> Result<Self> {
        if stream.is_plain()
            && let Some(file) = input.local_file()?
        {
            return Self::of_file(file);
        }
        let mut bytes = Vec::new();
        while bytes.len() < MEMORY_BYTES {
            if stream.fill(&mut bytes, BLOCK_BYTES)? {
                return Ok(Self::of(bytes.len() as u64, Medium::Memory(bytes)));
            }
        }
        let no_room = |error: io::Error| {
            Error::from(error)
                .at("cannot keep a copy in TMPDIR")
                .with_help("make room, or point TMPDIR at another folder")
        };
        let (mut file, mut has_ended) = (tempfile::tempfile().map_err(no_room)?, false);
        loop {
            file.write_all(&bytes).map_err(no_room)?;
            if has_ended {
                return Self::of_file(file);
            }
            bytes.clear();
            has_ended = stream.fill(&mut bytes, BLOCK_BYTES)?;
        }
    }

    pub fn of_file(file: File) -> Result<Self> {
        let about = file.metadata()?;
        Ok(Self::of(about.len(), Medium::File(file, about.modified()?)))
    }

    fn of(length: u64, medium: Medium) -> Self {
        Self { content: Arc::new(Content { medium, length, failure: OnceLock::new() }), position: 0 }
    }

    pub fn length(&self) -> u64 {
        self.content.length
    }

    pub fn at(&self, position: u64) -> Self {
        Self { content: Arc::clone(&self.content), position }
    }

    /// Passes on what was read from the file, unless that has changed or failed meanwhile.
    pub fn vouch<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Some(failure) = self.content.failure.get() {
            return Err(failure.clone());
        }
        if let Medium::File(file, modified) = &self.content.medium {
            let now = file.metadata()?;
            if (now.len(), now.modified()?) != (self.length(), *modified) {
                return Err(Error::outage("the file changed while it was read"));
            }
        }
        outcome
    }

    /// A CRC-32 of all of it.
    pub fn checksum(&self) -> Result<u32> {
        let (mut file, mut block, mut checksum) = (self.at(0), vec![0; BLOCK_BYTES], crc32fast::Hasher::new());
        while let length @ 1.. = file.read(&mut block)? {
            checksum.update(&block[..length]);
        }
        Ok(checksum.finalize())
    }
}

impl Read for Seekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &self.content.medium {
            _ if self.position >= self.length() => 0,
            Medium::Memory(bytes) => (&bytes[self.position as usize..]).read(buffer)?,
            Medium::File(file, _) => file.read_at(buffer, self.position).inspect_err(|error| {
                if error.kind() != io::ErrorKind::Interrupted {
                    self.content.failure.get_or_init(|| Error::outage(error));
                }
            })?,
        };
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// What a library says of a file that it cannot read.
pub fn damaged(what: &str, cause: impl Display) -> Error {
    let mut cause = cause.to_string();
    cause.truncate(cause.floor_char_boundary(200));
    Error::bad_record(format!("the {what} is cut short or damaged: {}", cause.replace(char::is_control, " ")))
        .with_help("have the file sent again")
}
