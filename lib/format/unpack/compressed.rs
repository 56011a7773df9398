//! Reads gzip and zstd: any number of parts, with the padding that tapes and block transfers leave.
//! A fault of the bytes is a bad record; a fault of their transport keeps its class.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::GzDecoder;
use tidepoll_base::error::{Error, Result};

use crate::magic::Packing;

const BLOCK_BYTES: usize = 64 * 1024;
/// Past this size, a file may unpack to `MAX_RATIO` times its own. One layer of gzip never does.
const ANY_RATIO_BYTES: u64 = 1 << 30;
const MAX_RATIO: u64 = 2000;

pub struct Decompressor {
    packing: Packing,
    /// `None` at the end.
    part: Option<Part>,
    /// What the outermost layer has read.
    packed_bytes: Arc<AtomicU64>,
    unpacked_bytes: u64,
}

enum Part {
    Gzip(Box<GzDecoder<BufReader<Packed>>>),
    Zstd(zstd::Decoder<'static, BufReader<Packed>>),
}

impl Part {
    fn new(packing: Packing, packed: BufReader<Packed>) -> io::Result<Self> {
        Ok(match packing {
            Packing::Gzip => Self::Gzip(Box::new(GzDecoder::new(packed))),
            Packing::Zstd => Self::Zstd(zstd::Decoder::with_buffer(packed)?.single_frame()),
        })
    }
}

impl Decompressor {
    pub fn new(
        packing: Packing,
        inner: Box<dyn Read + Send>,
        packed_bytes: Arc<AtomicU64>,
        is_outermost: bool,
    ) -> Result<Self> {
        let packed = Packed { inner, count: if is_outermost { Arc::clone(&packed_bytes) } else { Arc::default() } };
        let part = Some(Part::new(packing, BufReader::with_capacity(BLOCK_BYTES, packed))?);
        Ok(Self { packing, part, packed_bytes, unpacked_bytes: 0 })
    }

    fn advance(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match &mut self.part {
                None => return Ok(0),
                Some(Part::Gzip(part)) => part.read(buffer)?,
                Some(Part::Zstd(part)) => part.read(buffer)?,
            };
            let Some(ended) = self.part.take_if(|_| length == 0 && !buffer.is_empty()) else { return Ok(length) };
            let mut packed = match ended {
                Part::Gzip(part) => part.into_inner(),
                Part::Zstd(part) => part.finish(),
            };
            if skip_padding(&mut packed)? {
                self.part = Some(Part::new(self.packing, packed)?);
            }
        }
    }
}

/// Says whether anything follows it.
fn skip_padding(packed: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let block = packed.fill_buf()?;
        let padding = block.iter().take_while(|byte| matches!(byte, 0 | 0x1A | b'\r' | b'\n')).count();
        if padding == 0 {
            return Ok(!block.is_empty());
        }
        packed.consume(padding);
    }
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // An error that has no class yet is the decompressor's own.
        let length = self.advance(buffer).map_err(|error| {
            error.downcast::<Error>().unwrap_or_else(|error| {
                let name = format!("{:?}", self.packing).to_lowercase();
                Error::bad_record(format!("the {name} data is cut short or damaged: {error}"))
                    .with_help("have the file sent again")
            })
        })?;
        self.unpacked_bytes += length as u64;
        if self.unpacked_bytes > ANY_RATIO_BYTES.max(self.packed_bytes.load(Ordering::Relaxed) * MAX_RATIO) {
            let error = Error::bad_record(format!("it unpacks to over 1 GiB, and over {MAX_RATIO} times its size"));
            return Err(error.with_help("if that is right, unpack it with `decode_command`").into());
        }
        Ok(length)
    }
}

/// Gives each error its class before it passes through a decompressor.
struct Packed {
    inner: Box<dyn Read + Send>,
    count: Arc<AtomicU64>,
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.inner.read(buffer) {
                Ok(length) => {
                    self.count.fetch_add(length as u64, Ordering::Relaxed);
                    return Ok(length);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::from(error).into()),
            }
        }
    }
}
