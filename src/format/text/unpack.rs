//! A file's bytes after `decode_command` and decompression. A stream that is cut short or damaged
//! fails; it never seems to end.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::mem;

use super::DecodeCommand;
use crate::error::{Error, Result};
use crate::format::Input;

const HEAD_BYTES: usize = 2048;
const PACKED_BLOCK_BYTES: usize = 64 * 1024;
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

    /// Compression is known by its first bytes, whatever the file is called.
    pub fn open(input: &mut dyn Input, command: Option<&DecodeCommand>) -> Result<Self> {
        let mut stream = Self::plain(input.open_at(0)?);
        if let Some(command) = command {
            stream = Self { plain: false, ..Self::plain(Box::new(command.start(stream.inner)?)) };
        }
        for _ in 0..MAX_LAYERS {
            stream.read_head()?;
            let unpacked: Box<dyn Read + Send> = match stream.ahead[..] {
                [0x1F, 0x8B, ..] => Box::new(Unpacker("gzip", flate2::bufread::MultiGzDecoder::new(stream.packed()))),
                [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                    Box::new(Unpacker("zstd", zstd::Decoder::with_buffer(stream.packed())?))
                }
                _ => return Ok(stream),
            };
            stream = Self { plain: false, ..Self::plain(unpacked) };
        }
        stream.read_head()?;
        Ok(stream)
    }

    fn read_head(&mut self) -> Result<()> {
        let mut head = Vec::new();
        self.fill(&mut head, HEAD_BYTES)?;
        self.ahead = head;
        Ok(())
    }

    fn packed(self) -> impl io::BufRead + Send {
        BufReader::with_capacity(PACKED_BLOCK_BYTES, Cursor::new(self.ahead).chain(Classed(self.inner)))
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

/// Gives each error its class before it passes through a decompressor.
struct Classed(Box<dyn Read + Send>);

impl Read for Classed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                other => return other.map_err(|error| Error::from(error).into()),
            }
        }
    }
}

/// Blames the file for any error that has no class yet, since that is the decompressor's own.
struct Unpacker<R>(&'static str, R);

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| {
            let ours = error.downcast::<Error>().unwrap_or_else(|error| {
                Error::bad_record(format!("the {} data is cut short or damaged: {error}", self.0))
                    .with_help("have the file sent again")
            });
            ours.into()
        })
    }
}
