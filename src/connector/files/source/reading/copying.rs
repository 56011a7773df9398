//! Gives a `raw` file in parts, as it is or as `decode_command` makes it.

use std::collections::VecDeque;
use std::io::Read as _;
use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::Input as _;
use tidepoll_record::{Batch, FilePart, PartialCopy};
use tidepoll_store::Txn;
use tidepoll_store::codec::pack;
use xxhash_rust::xxh3::xxh3_128;

use super::positions::Success;
use super::{Reading, ReadingPhase, hashed_form};
use crate::connector::files::source::check::Fetching;
use crate::connector::files::source::folder::FileContent;
use crate::connector::source::Read;

const PART_BYTES: u64 = 1 << 20;

impl Reading {
    pub(super) fn start_copying(&self) -> Result<ReadingPhase> {
        let (folder, size) = (&self.input.folder, self.entry.stamp.size);
        if folder.raw_command.is_some() {
            return Ok(ReadingPhase::Decoding(Fetching::new(self.input.decoded(self.bytes().open_at(0)?)?)?));
        }
        if let FileContent::RawWhole(limit) = folder.content
            && size > limit
        {
            return Err(too_large(format_args!("has {size} bytes"), limit));
        }
        let resumes = |partial: &PartialCopy| {
            matches!(folder.content, FileContent::Raw)
                && partial.version == self.raw_version()
                && partial.length <= size
        };
        let offset = self.partial.filter(resumes).map_or(0, |partial| partial.length);
        Ok(ReadingPhase::Copying { stream: self.bytes().open_at(offset)?, rest: offset..size })
    }

    /// The copy always starts at the beginning, since nothing says that the command gives the same bytes twice.
    pub(super) fn decode(&self, mut fetching: Fetching) -> Result<ReadingPhase> {
        let (decoded, size) = (fetching.step()?, fetching.fetched_bytes);
        match (decoded, &self.input.folder.content) {
            (_, &FileContent::RawWhole(limit)) if size > limit => {
                Err(too_large(format_args!("decodes to {size} bytes or more"), limit))
            }
            (Some(mut decoded), _) => Ok(ReadingPhase::Copying { stream: decoded.open_at(0)?, rest: 0..size }),
            (None, _) => Ok(ReadingPhase::Decoding(fetching)),
        }
    }

    pub(super) fn copy(
        &mut self,
        mut stream: Box<dyn std::io::Read + Send>,
        rest: Range<u64>,
        out: &mut VecDeque<Read>,
    ) -> Result<ReadingPhase> {
        let (offset, left) = (rest.start, rest.end - rest.start);
        let length = if matches!(self.input.folder.content, FileContent::Raw) { left.min(PART_BYTES) } else { left };
        let mut data = vec![0; length as usize];
        stream.read_exact(&mut data)?;
        let last = length == left;
        if last {
            // Even with nothing left to fetch, reading the end is what checks that the file is unchanged.
            stream.read_to_end(&mut Vec::new())?;
        }
        let ((path, is_moved), version) = (self.input.raw_path(&self.input.file)?, self.raw_version());
        let part = FilePart { path, version, offset, data: data.into(), last, mode: self.mode, is_moved };
        let success = Success::Whole(if last { self.delivered(None, rest.end > 0) } else { Txn::default() });
        out.push_back(self.chunk(Batch::file_part(part), 0, success));
        if last {
            out.push_back(self.end(Txn::default()));
        }
        Ok(if last { ReadingPhase::Done } else { ReadingPhase::Copying { stream, rest: offset + length..rest.end } })
    }

    fn raw_version(&self) -> u128 {
        xxh3_128(&pack(&(&*self.input.file, hashed_form(self.entry.stamp), self.entry.version)))
    }
}

fn too_large(size: std::fmt::Arguments<'_>, limit: u64) -> Error {
    Error::bad_record(format!("the file {size}, and `max_record_size` is {limit}"))
        .with_help("raise `max_record_size`; only sinks that write files take a file of any size")
}
