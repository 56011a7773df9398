//! Downloads a large file by keeping many large reads under way. libssh2's small ones cost both ends a
//! wake-up and several copies each.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;

use bytes::Bytes;
use ssh2::{Channel, FileStat};

use super::wire::{RequestId, Wire, not_sftp};

pub struct Bulk<C = Channel> {
    wire: Wire<C>,
    handle: Bytes,
    read_bytes: u32,
    /// How many reads are kept under way.
    depth: usize,
    /// What is yet to be asked for, of the file as it was listed.
    unasked: Range<u64>,
    /// In the order of the file, each with its offset and length.
    asked: VecDeque<(RequestId, u64, u32)>,
    state: BulkState,
}

enum BulkState {
    Going,
    Ended,
    /// The next reply would leave a gap.
    Failed,
}

impl<C: Read + Write> Bulk<C> {
    pub fn new(wire: Wire<C>, handle: Bytes, expected: Range<u64>, read_bytes: u32, ahead_bytes: u64) -> Self {
        let depth = (ahead_bytes / u64::from(read_bytes)).clamp(1, 256) as usize;
        Self { wire, handle, read_bytes, depth, unasked: expected, asked: VecDeque::new(), state: BulkState::Going }
    }

    /// Gives the wire back, and what the server says of the file after all that was read.
    pub fn finish(mut self) -> io::Result<(Wire<C>, Option<FileStat>)> {
        self.asked.drain(..).try_for_each(|(request, ..)| self.wire.ignore(request))?;
        self.wire.close(&self.handle).map(|stat| (self.wire, stat))
    }

    /// Zero at the end of the file.
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let count @ 1.. = self.wire.read_data(buffer)? {
            return Ok(count);
        }
        while self.asked.is_empty() || (self.asked.len() < self.depth && !self.unasked.is_empty()) {
            let (offset, length) = (self.unasked.start, self.read_bytes);
            self.asked.push_back((self.wire.ask_for_data(&self.handle, offset, length), offset, length));
            self.unasked.start = offset.saturating_add(length.into());
        }
        let Some((request, offset, length)) = self.asked.pop_front() else { return Ok(0) };
        let Some(got) = self.wire.data(request)? else { return Ok(0) };
        let got = u32::try_from(got).ok().filter(|got| (1..=length).contains(got)).ok_or_else(not_sftp)?;
        // A server may give less than was asked for anywhere, not only at the end.
        if got < length {
            let (offset, length) = (offset.saturating_add(got.into()), length - got);
            self.asked.push_front((self.wire.ask_for_data(&self.handle, offset, length), offset, length));
        }
        self.wire.read_data(buffer)
    }
}

impl<C: Read + Write> Read for Bulk<C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.state {
            BulkState::Failed => Err(io::Error::other("the download has failed")),
            BulkState::Going if !buffer.is_empty() => {
                let outcome = self.read_on(buffer);
                self.state = match outcome {
                    Ok(0) => BulkState::Ended,
                    Ok(_) => BulkState::Going,
                    Err(_) => BulkState::Failed,
                };
                outcome
            }
            _ => Ok(0),
        }
    }
}

#[cfg(test)]
#[path = "tests/bulk.rs"]
mod tests;
