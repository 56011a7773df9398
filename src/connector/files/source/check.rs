//! Reads a file to its end before any of it is delivered, so that nothing lands of one that then proves bad.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::{Piece, Reader};

use crate::connector::body::Body;

/// The records of a file up to this size are kept from the check, which saves reading it again.
const MAX_HELD_BYTES: usize = 4 << 20;
const FETCH_BYTES: u64 = 1 << 20;

/// What holds back all of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Any record that cannot be read, and all that `End` covers.
    EveryRecord,
    /// A file that is cut short, a `decode_command` that fails, or a trailer that is wrong.
    End,
}

/// A piece, and the member of an archive that it comes from.
pub type MemberPiece = (Piece, Option<String>);

/// A file's pieces: first those that a check has kept, then those that are still to be read.
pub struct Pieces {
    pub reader: Reader,
    held: VecDeque<MemberPiece>,
    has_ended: bool,
}

impl Pieces {
    pub fn new(reader: Reader) -> Self {
        Self { reader, held: VecDeque::new(), has_ended: false }
    }

    pub fn next(&mut self) -> Result<Option<MemberPiece>> {
        if self.has_ended {
            return Ok(self.held.pop_front());
        }
        Ok(self.reader.next_piece()?.map(|piece| (piece, self.reader.member())))
    }
}

/// A check that is under way.
pub struct Checking {
    pieces: Pieces,
    read_bytes: usize,
}

impl Checking {
    pub fn new(reader: Reader) -> Self {
        Self { pieces: Pieces::new(reader), read_bytes: 0 }
    }

    pub fn next(&mut self) -> Result<Option<MemberPiece>> {
        self.pieces.next()
    }

    pub fn hold(&mut self, piece: MemberPiece) {
        self.read_bytes += match &piece.0 {
            Piece::Records { batch, .. } => batch.size_bytes(),
            Piece::Bad { raw, .. } => raw.len(),
        } + size_of::<MemberPiece>();
        if self.read_bytes <= MAX_HELD_BYTES {
            self.pieces.held.push_back(piece);
        } else {
            self.pieces.held.clear();
        }
    }

    /// At the file's end. `None` if the file was too large to keep, and must be read again.
    pub fn finish(self) -> Option<Pieces> {
        (self.read_bytes <= MAX_HELD_BYTES).then_some(Pieces { has_ended: true, ..self.pieces })
    }
}

/// Copies a file to this machine: because its server may remove it once it has been fetched for the check, or because it
/// is the output of a command that may yet fail.
pub struct Fetching {
    stream: Box<dyn Read + Send>,
    copy: Arc<File>,
    pub fetched_bytes: u64,
}

impl Fetching {
    pub fn new(stream: Box<dyn Read + Send>) -> Result<Self> {
        Ok(Self { stream, copy: Arc::new(tempfile::tempfile().map_err(no_room)?), fetched_bytes: 0 })
    }

    /// Fetches a part. Gives the copy once it is whole.
    pub fn step(&mut self) -> Result<Option<Body>> {
        let mut part = Vec::new();
        self.stream.by_ref().take(FETCH_BYTES).read_to_end(&mut part)?;
        io::Write::write_all(&mut self.copy, &part).map_err(no_room)?;
        self.fetched_bytes += part.len() as u64;
        Ok(part.is_empty().then(|| Body::File(Arc::clone(&self.copy))))
    }
}

fn no_room(cause: io::Error) -> Error {
    Error::outage(format!("cannot copy the file to the temporary folder, to check it before it is delivered: {cause}"))
        .with_help("make room there, or point TMPDIR at a larger disk")
}
