//! Bytes that wait for their commit on this machine. Any number of files share one temporary file and its descriptor.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tidepoll_base::error::{Error, Result};

/// The temporary file. It goes with the last `Overflow` that has bytes in it.
#[derive(Default)]
pub struct OverflowFile {
    file: Option<Arc<File>>,
    length: u64,
    /// Each costs memory.
    pub stretches: usize,
}

/// The start of one file.
#[derive(Clone, Default)]
pub struct Overflow {
    file: Option<Arc<File>>,
    stretches: VecDeque<Range<u64>>,
}

impl OverflowFile {
    pub fn append(&mut self, to: &mut Overflow, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile().map_err(no_room)?)),
        };
        file.write_all_at(bytes, self.length).map_err(no_room)?;
        let added = self.length..self.length + bytes.len() as u64;
        (to.file, self.length) = (Some(Arc::clone(file)), added.end);
        match to.stretches.back_mut().filter(|last| last.end == added.start) {
            Some(last) => last.end = added.end,
            None => {
                to.stretches.push_back(added);
                self.stretches += 1;
            }
        }
        Ok(())
    }
}

/// Adds all that is written to the start of one file.
pub struct OverflowWriter<'a>(pub &'a mut OverflowFile, pub &'a mut Overflow);

impl Write for OverflowWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(self.1, bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn no_room(error: io::Error) -> Error {
    Error::from(error)
        .at(format!("cannot keep an unfinished file in {}", std::env::temp_dir().display()))
        .with_help("make room there, or point TMPDIR at another folder")
}

/// A whole file that is yet to be staged. Reading uses it up.
#[derive(Clone, Default)]
pub struct HeldContent {
    pub start: Overflow,
    pub rest: Bytes,
}

impl HeldContent {
    pub fn size(&self) -> u64 {
        self.start.stretches.iter().map(|stretch| stretch.end - stretch.start).sum::<u64>() + self.rest.len() as u64
    }
}

impl Read for HeldContent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(file), Some(next)) = (&self.start.file, self.start.stretches.front_mut()) else {
            return (&mut self.rest).reader().read(buffer);
        };
        let count = usize::try_from(next.end - next.start).unwrap_or(usize::MAX).min(buffer.len());
        file.read_exact_at(&mut buffer[..count], next.start)?;
        next.start += count as u64;
        self.start.stretches.pop_front_if(|next| next.is_empty());
        Ok(count)
    }
}
