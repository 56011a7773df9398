//! Turns one file into reads, each with the ledger entry that would stand for its success.
//!
//! A file is admitted, and then either copied, or perhaps checked and then parsed. Each of those has its module.

mod admitting;
mod checking;
mod copying;
mod parsing;
mod positions;
mod progress;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_format::{Bookmark, Input, ReadOptions};
use tidepoll_record::PartialCopy;
use tidepoll_store::codec::pack;
use tidepoll_volume::{Meta, Stamp, path};
use xxhash_rust::xxh3::xxh3_64;

use super::admission::Admission;
use super::bad_share::BadShare;
use super::check::{Checking, Fetching, Pieces};
use super::duplicates::Hashing;
use super::folder::FileContent;
use super::input::FileInput;
use super::ledger::{FileStatus, LedgerEntry};
use super::proof::PathProof;
use crate::connector::body::Body;
use crate::connector::source::{FileStart, Read};

/// What a poll gives each of its readings.
#[derive(Clone)]
pub struct PollContext {
    pub partial: Option<PartialCopy>,
    pub proof: Arc<PathProof>,
    pub admission: Arc<Admission>,
    /// Under `max_bad`. It has counted nothing yet.
    pub bad_share: Option<BadShare>,
}

pub struct Reading {
    input: FileInput,
    /// Is read in place of `input`, once a file that is read twice has been fetched.
    local_copy: Option<Body>,
    /// The file's path.
    name: Arc<str>,
    /// That, and the member of an archive that is being read.
    origin: Arc<str>,
    /// What the ledger holds of it from an earlier poll.
    earlier: Option<LedgerEntry>,
    /// The entry for this reading, without a bookmark.
    entry: LedgerEntry,
    /// The place after all that has succeeded or been given.
    reached: Option<Bookmark>,
    /// What the watermark becomes once the file is delivered, if it moves.
    watermark: Option<String>,
    partial: Option<PartialCopy>,
    mode: Option<u32>,
    /// For an attachment: `$meta.mail`.
    mail: Option<Arc<str>>,
    /// For one whose message names its charset: what takes the place of the folder's options.
    declared: Option<Arc<ReadOptions>>,
    proof: Arc<PathProof>,
    admission: Arc<Admission>,
    bad_share: Option<BadShare>,
    /// For its first chunk.
    start: Option<FileStart>,
    phase: ReadingPhase,
}

enum ReadingPhase {
    Unopened,
    /// Says whether it is then hashed.
    Fetching(Fetching, bool),
    Hashing(Hashing),
    Checking(Checking, Arc<ReadOptions>),
    Parsing(Pieces),
    /// Runs `decode_command` on a `raw` file to its end, before a sink gets any of it.
    Decoding(Fetching),
    Copying {
        stream: Box<dyn std::io::Read + Send>,
        rest: Range<u64>,
    },
    Done,
}

impl Reading {
    pub fn new(
        input: FileInput,
        meta: &Meta,
        earlier: Option<LedgerEntry>,
        round: u64,
        watermark: Option<String>,
        PollContext { partial, proof, admission, bad_share }: PollContext,
    ) -> Self {
        let origin: Arc<str> = path::text(&input.file).into();
        let mut entry = LedgerEntry { round, ..LedgerEntry::new(meta, FileStatus::Started) };
        if let Some(earlier) = earlier.as_ref().filter(|_| input.folder.append) {
            (entry.sample, entry.stream, entry.skipped_start) = (earlier.sample, earlier.stream, earlier.skipped_start);
        }
        let unfinished = |entry: &&LedgerEntry| {
            input.folder.append
                || matches!(entry.stage, FileStatus::Started | FileStatus::StartedWithExcerpt | FileStatus::Failed(_))
        };
        let resumed = earlier.as_ref().filter(unfinished).filter(|_| !input.folder.never_resumes);
        let reached = resumed.and_then(|entry| entry.bookmark.clone());
        Self {
            input,
            local_copy: None,
            name: Arc::clone(&origin),
            origin,
            earlier,
            entry,
            reached,
            watermark,
            partial,
            mode: meta.mode,
            mail: None,
            declared: None,
            proof,
            admission,
            bad_share,
            start: None,
            phase: ReadingPhase::Unopened,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, ReadingPhase::Done)
    }

    pub fn input(&self) -> &FileInput {
        &self.input
    }

    /// Does a bounded piece of work, which may give no read.
    pub fn step(&mut self, out: &mut VecDeque<Read>) -> Result<()> {
        let next = match std::mem::replace(&mut self.phase, ReadingPhase::Done) {
            ReadingPhase::Unopened => self.look(out),
            ReadingPhase::Fetching(fetching, is_hashed) => self.fetch(fetching, is_hashed, out),
            ReadingPhase::Hashing(hashing) => self.hash(hashing, out),
            ReadingPhase::Checking(checking, options) => self.check(checking, options, out),
            ReadingPhase::Parsing(pieces) => self.parse(pieces, out),
            ReadingPhase::Decoding(fetching) => self.decode(fetching),
            ReadingPhase::Copying { stream, rest } => self.copy(stream, rest, out),
            ReadingPhase::Done => Ok(ReadingPhase::Done),
        };
        self.phase = match next {
            Ok(phase) => phase,
            Err(error) if error.class() == Class::BadRecord => {
                // The error names the member.
                self.origin = Arc::clone(&self.name);
                self.give_up(error, None, None, out)
            }
            Err(error) => return Err(error.at_public(&self.name)),
        };
        Ok(())
    }

    fn bytes(&self) -> Box<dyn Input> {
        match &self.local_copy {
            Some(copy) => Box::new(copy.clone()),
            None => Box::new(self.input.clone()),
        }
    }

    fn open(&mut self, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let folder = Arc::clone(&self.input.folder);
        let FileContent::Records(options) = &folder.content else { return self.start_copying() };
        let options = self.declared.take().unwrap_or_else(|| Arc::clone(options));
        if folder.check.is_some() {
            return self.start_checking(options);
        }
        let reader = self.reader(&options)?;
        Ok(self.start_parsing(Pieces::new(reader), out))
    }

    /// The version of the earlier reading, if this one goes on with it.
    fn continued_version(&self) -> Option<u64> {
        let earlier = self.earlier.as_ref()?;
        (self.reached.is_some() || earlier.stage == FileStatus::Started).then_some(earlier.version)
    }

    /// Made only of what a retry finds again.
    fn new_version(&self) -> u64 {
        let LedgerEntry { stamp, created_ns, round, .. } = self.entry;
        let stamp = (!self.input.folder.append).then(|| hashed_form(stamp));
        xxh3_64(&pack(&(self.earlier.as_ref().map(|entry| entry.version), round, created_ns, stamp)))
    }
}

/// Idempotency keys are made of this, so its packing never changes. An object's time tells one that is put again, as it
/// was, from the one that was deleted.
fn hashed_form(stamp: Stamp) -> (u64, Option<i64>) {
    (stamp.size ^ stamp.tag.unwrap_or(0), stamp.modified_ns)
}
