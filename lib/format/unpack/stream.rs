//! Bytes that can be looked at before they are read. A stream that is cut short or damaged fails; it
//! never seems to end.

use std::io::{Cursor, ErrorKind, Read};
use std::mem;
use std::sync::Arc;

use tidepoll_base::error::Result;

use super::command::FilterCommand;
use super::compressed::Decompressor;
use crate::input::Input;
use crate::magic;

const HEAD_BYTES: usize = 2048;
/// A file that was compressed twice is unpacked twice; one that unpacks to itself must not loop.
const MAX_LAYERS: usize = 3;

pub struct Stream {
    inner: Box<dyn Read + Send>,
    /// Read from `inner`, but not yet given.
    ahead: Vec<u8>,
    ended: bool,
    plain: bool,
}

impl Stream {
    pub fn plain(inner: Box<dyn Read + Send>) -> Self {
        Self { inner, ahead: Vec::new(), ended: false, plain: true }
    }

    /// Compression is known by its first bytes, whatever the file is called. `name` is for the log.
    pub fn open(input: &mut dyn Input, name: &str, command: Option<&FilterCommand>) -> Result<Self> {
        let mut stream = Self::plain(input.open_at(0)?);
        if let Some(command) = command {
            stream = Self { plain: false, ..Self::plain(Box::new(command.start(stream.inner, name)?)) };
        }
        let packed_bytes = Arc::default();
        for layer in 0..=MAX_LAYERS {
            stream.read_head()?;
            let Some(packing) = magic::packing(&stream.ahead).filter(|_| layer < MAX_LAYERS) else { break };
            let unpacked = Decompressor::new(packing, stream.into_read(), Arc::clone(&packed_bytes), layer == 0)?;
            stream = Self { plain: false, ..Self::plain(Box::new(unpacked)) };
        }
        Ok(stream)
    }

    fn read_head(&mut self) -> Result<()> {
        let mut head = Vec::new();
        self.fill(&mut head, HEAD_BYTES)?;
        self.ahead = head;
        Ok(())
    }

    /// All that has not been given yet.
    pub fn into_read(self) -> Box<dyn Read + Send> {
        let ahead = Cursor::new(self.ahead);
        if self.ended { Box::new(ahead) } else { Box::new(ahead.chain(self.inner)) }
    }

    /// The first bytes, until anything is read.
    pub fn head(&self) -> &[u8] {
        &self.ahead
    }

    pub fn drop_head(&mut self, length: usize) {
        self.ahead.drain(..length);
    }

    /// Whether these are the file's own bytes.
    pub fn is_plain(&self) -> bool {
        self.plain
    }

    /// Makes the end of what was just read the start of the next read.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.ahead = bytes.to_vec();
    }

    /// Appends what was put back and `wanted` more bytes, or fewer if the stream ends. Says whether it has.
    pub fn fill(&mut self, out: &mut Vec<u8>, wanted: usize) -> Result<bool> {
        let wanted = if self.ended { 0 } else { wanted };
        // The spare room takes the cells that a parser rewrites, without moving the buffer.
        out.reserve_exact(self.ahead.len() + wanted + wanted / 32);
        out.extend(mem::take(&mut self.ahead));
        let mut filled = out.len();
        out.resize(filled + wanted, 0);
        while filled < out.len() && !self.ended {
            match self.inner.read(&mut out[filled..]) {
                Ok(0) => self.ended = true,
                Ok(length) => filled += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        out.truncate(filled);
        Ok(self.ended)
    }
}
