//! Turns one file into reads, each with the ledger entry that would stand for its success.

use std::collections::VecDeque;
use std::io::Read as _;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::{Bookmark, Bookmarks, Input, Piece, ReadOptions, Reader, Start};
use tidepoll_record::{Batch, DocumentBuilder, FilePart, PartialCopy};
use tidepoll_store::Txn;
use tidepoll_store::codec::pack;
use tidepoll_volume::{Meta, Stamp, path};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::admission::Admission;
use super::bad_share::BadShare;
use super::check::{Check, Checking, Fetching, MemberPiece, Pieces};
use super::cleanup::{self, FileOutcome};
use super::duplicates::{self, Hashing};
use super::folder::{FileContent, Folder};
use super::input::FileInput;
use super::ledger::{FileStatus, LedgerEntry};
use super::mailbox::MAX_HELD_BYTES;
use super::proof::{PathProof, note_empty};
use crate::connector::body::Body;
use crate::connector::files::settings::{After, Watermark};
use crate::connector::source::{Chunk, FileOrder, FileStart, Naming, Positions, Read, Unreadable};

const PART_BYTES: u64 = 1 << 20;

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
            Err(error) => return Err(error.at(&self.name)),
        };
        Ok(())
    }

    fn look(&mut self, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        self.entry.version = self.continued_version().unwrap_or_else(|| self.new_version());
        let (folder, is_hashed) = (&self.input.folder, self.admission.look_at(&self.input.file)?);
        let is_checked = folder.check.is_some() && matches!(folder.content, FileContent::Records(_));
        if (is_hashed || is_checked) && folder.may_be_mailbox && self.entry.stamp.size > MAX_HELD_BYTES {
            return Ok(ReadingPhase::Fetching(Fetching::new(self.input.open_at(0)?)?, is_hashed));
        }
        self.start_reading(is_hashed, out)
    }

    fn start_reading(&mut self, is_hashed: bool, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        if is_hashed {
            Ok(ReadingPhase::Hashing(Hashing::new(self.bytes().open_at(0)?)))
        } else {
            self.admit(None, out)
        }
    }

    fn hash(&mut self, mut hashing: Hashing, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let Some(hash) = hashing.step()? else { return Ok(ReadingPhase::Hashing(hashing)) };
        drop(hashing);
        self.admit(Some(hash), out)
    }

    fn admit(&mut self, hash: Option<u128>, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let (mut progress, file) = (Txn::default(), (&*self.input.file, self.entry.stamp));
        let Some(first) = self.admission.admit(file, hash, self.reached.is_some(), &mut progress)? else {
            out.extend((!progress.is_empty()).then_some(Read::Progress(progress)));
            return self.open(out);
        };
        tracing::info!("{} is skipped: {}", self.name, duplicates::reason(&first));
        self.entry.stage = FileStatus::Duplicate(first);
        progress.merge(self.delivered(None));
        out.push_back(Read::Progress(progress));
        Ok(ReadingPhase::Done)
    }

    fn bytes(&self) -> Box<dyn Input> {
        match &self.local_copy {
            Some(copy) => Box::new(copy.clone()),
            None => Box::new(self.input.clone()),
        }
    }

    fn open(&mut self, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let folder = Arc::clone(&self.input.folder);
        let size = self.entry.stamp.size;
        match &folder.content {
            FileContent::Records(options) if folder.check.is_none() => {
                let reader = self.reader(options)?;
                Ok(self.start_parsing(Pieces::new(reader), out))
            }
            FileContent::Records(options) => self.start_checking(Arc::clone(options)),
            _ if folder.raw_command.is_some() => {
                Ok(ReadingPhase::Decoding(Fetching::new(self.input.decoded(self.bytes().open_at(0)?)?)?))
            }
            FileContent::RawWhole(limit) if size > *limit => Err(too_large(format_args!("has {size} bytes"), *limit)),
            FileContent::Raw | FileContent::RawWhole(_) => {
                let resumes = |partial: &PartialCopy| {
                    matches!(folder.content, FileContent::Raw)
                        && partial.version == self.raw_version()
                        && partial.length <= size
                };
                let offset = self.partial.filter(resumes).map_or(0, |partial| partial.length);
                Ok(ReadingPhase::Copying { stream: self.bytes().open_at(offset)?, rest: offset..size })
            }
        }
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

    fn raw_version(&self) -> u128 {
        xxh3_128(&pack(&(&*self.input.file, hashed_form(self.entry.stamp), self.entry.version)))
    }

    fn reader(&mut self, options: &Arc<ReadOptions>) -> Result<Reader> {
        // A file may have failed before its bookmark could be checked.
        let checked = |earlier: &LedgerEntry| {
            earlier.stamp == self.entry.stamp && !matches!(earlier.stage, FileStatus::Failed(_))
        };
        let unchanged = self.earlier.as_ref().is_some_and(checked);
        let start = self.reached.clone().map_or(Start::Beginning, |bookmark| Start::Resume { bookmark, unchanged });
        let reader = Reader::open(self.bytes(), &self.name, &self.proof.applied_to(options)?, start)?;
        if self.reached.is_some() && !reader.resumed() {
            tracing::info!("{} cannot go on from where it stopped, so it is read from its start", self.origin);
            (self.reached, self.entry.version) = (None, self.new_version());
        }
        Ok(reader)
    }

    fn fetch(&mut self, mut fetching: Fetching, is_hashed: bool, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        self.local_copy = fetching.step()?;
        if self.local_copy.is_none() {
            return Ok(ReadingPhase::Fetching(fetching, is_hashed));
        }
        drop(fetching);
        self.start_reading(is_hashed, out)
    }

    /// The copy always starts at the beginning, since nothing says that the command gives the same bytes twice.
    fn decode(&self, mut fetching: Fetching) -> Result<ReadingPhase> {
        let (decoded, size) = (fetching.step()?, fetching.fetched_bytes);
        match (decoded, &self.input.folder.content) {
            (_, &FileContent::RawWhole(limit)) if size > limit => {
                Err(too_large(format_args!("decodes to {size} bytes or more"), limit))
            }
            (Some(mut decoded), _) => Ok(ReadingPhase::Copying { stream: decoded.open_at(0)?, rest: 0..size }),
            (None, _) => Ok(ReadingPhase::Decoding(fetching)),
        }
    }

    fn start_checking(&mut self, options: Arc<ReadOptions>) -> Result<ReadingPhase> {
        // A file that has been begun has passed `max_bad`, though what is left of it might not.
        let is_begun = |earlier: &LedgerEntry| {
            earlier.stamp == self.entry.stamp
                && matches!(earlier.stage, FileStatus::Started | FileStatus::StartedWithExcerpt)
                && earlier.bookmark.is_some()
        };
        if self.earlier.as_ref().is_some_and(is_begun) {
            self.bad_share = None;
        }
        Ok(ReadingPhase::Checking(Checking::new(self.reader(&options)?), options))
    }

    fn start_parsing(&mut self, pieces: Pieces, out: &mut VecDeque<Read>) -> ReadingPhase {
        self.start = Some(FileStart::Resumed);
        if self.reached.is_none() {
            // Once a delivered file has been moved or deleted, one of its name is another file.
            let folder = &self.input.folder;
            let is_same = |earlier: &LedgerEntry| earlier.stage != FileStatus::Delivered || folder.after == After::Keep;
            let is_again = self.earlier.as_ref().is_some_and(is_same) && !folder.has_rounds();
            self.start = Some(if is_again { FileStart::Again } else { FileStart::New });
            // This pins the version, so that it outlives a fix of the very first record.
            out.push_back(Read::Progress(self.progress(FileStatus::Started, None)));
        } else if self.earlier.as_ref().is_some_and(|earlier| earlier.stage == FileStatus::StartedWithExcerpt) {
            self.entry.stage = FileStatus::StartedWithExcerpt;
        }
        ReadingPhase::Parsing(pieces)
    }

    fn enter_member(&mut self, member: Option<&str>) {
        self.origin = member.map_or_else(|| Arc::clone(&self.name), |member| format!("{}/{member}", self.name).into());
    }

    fn check(
        &mut self,
        mut checking: Checking,
        options: Arc<ReadOptions>,
        out: &mut VecDeque<Read>,
    ) -> Result<ReadingPhase> {
        match checking.next().map_err(held_back)? {
            Some((Piece::Bad { line, raw, error, .. }, member))
                if self.input.folder.check == Some(Check::EveryRecord) =>
            {
                self.enter_member(member.as_deref());
                let help = "`atomic` holds back the whole file: fix the record, and the file is read again";
                Ok(self.give_up(error.with_help(help), Some(line), Some(raw), out))
            }
            Some(piece) => {
                self.count_bad(&piece)?;
                checking.hold(piece);
                Ok(ReadingPhase::Checking(checking, options))
            }
            None => {
                self.bad_share.take().map_or(Ok(()), BadShare::verdict).map_err(held_back)?;
                let pieces = match checking.finish() {
                    Some(pieces) => pieces,
                    None => Pieces::new(self.reader(&options)?),
                };
                Ok(self.start_parsing(pieces, out))
            }
        }
    }

    fn count_bad(&mut self, (piece, member): &MemberPiece) -> Result<()> {
        let Some(mut share) = self.bad_share.take() else { return Ok(()) };
        self.enter_member(member.as_deref());
        match piece {
            Piece::Records { batch, first, .. } => {
                let chunk = self.positioned(batch.clone(), *first, Success::Whole(Txn::default()));
                share.add_records(chunk, *first, member.as_deref())?;
            }
            Piece::Bad { line, error, .. } => share.add_unreadable(*line, member.as_deref(), error),
        }
        self.bad_share = Some(share);
        Ok(())
    }

    fn parse(&mut self, mut pieces: Pieces, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let (piece, member) = pieces.next()?.unzip();
        self.enter_member(member.unwrap_or_else(|| pieces.reader.member()).as_deref());
        match piece {
            Some(Piece::Records { batch, first, bookmarks }) => {
                if let Some(last) = batch.len().checked_sub(1) {
                    self.reached = Some(bookmarks.after(last));
                    out.push_back(self.chunk(batch, first, Success::UpTo(bookmarks)));
                    out.extend(self.proof.prove().map(Read::Progress));
                }
            }
            Some(Piece::Bad { line, raw, is_excerpt, error, after }) => {
                self.reached = Some(after);
                // The dead letter has only an excerpt, so the file is the only copy of that record.
                if is_excerpt && self.input.folder.after == After::Delete {
                    self.entry.stage = FileStatus::StartedWithExcerpt;
                }
                let progress = self.progress(self.entry.stage.clone(), self.reached.clone());
                out.push_back(self.bad(error, Some(line), Some(raw), progress));
            }
            None => {
                // A sink that keeps a snapshot of the file must learn that it has no records.
                if self.reached.is_none() && !self.input.folder.append {
                    out.push_back(self.chunk(DocumentBuilder::default().finish(), 0, Success::Whole(Txn::default())));
                }
                let bookmark = self.input.folder.append.then(|| pieces.reader.bookmark());
                let mut progress = self.delivered(bookmark);
                self.proof.note_neighbours(&mut progress);
                if pieces.reader.lacked_records() {
                    note_empty(&self.origin, &mut progress);
                }
                out.push_back(self.end(progress));
                return Ok(ReadingPhase::Done);
            }
        }
        Ok(ReadingPhase::Parsing(pieces))
    }

    fn copy(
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
        let (path, version, is_moved) = (self.input.file.to_vec(), self.raw_version(), self.input.leaves_source()?);
        let part = FilePart { path, version, offset, data: data.into(), last, mode: self.mode, is_moved };
        let success = Success::Whole(if last { self.delivered(None) } else { Txn::default() });
        out.push_back(self.chunk(Batch::file_part(part), 0, success));
        if last {
            out.push_back(self.end(Txn::default()));
        }
        Ok(if last { ReadingPhase::Done } else { ReadingPhase::Copying { stream, rest: offset + length..rest.end } })
    }

    /// The rest of the file cannot be read. It is never deleted, and is read again once it changes.
    fn give_up(&self, error: Error, line: Option<u64>, raw: Option<String>, out: &mut VecDeque<Read>) -> ReadingPhase {
        let mut progress = self.progress(FileStatus::Failed(error.message().to_owned()), self.reached.clone());
        if self.input.folder.failed_to.is_some() {
            cleanup::schedule(&self.input.file, &self.entry, FileOutcome::Failed, &mut progress);
        }
        out.extend([self.bad(error, line, raw, progress), self.boundary(Txn::default())]);
        ReadingPhase::Done
    }

    fn delivered(&self, bookmark: Option<Bookmark>) -> Txn {
        let Folder { after, failed_to, .. } = &*self.input.folder;
        let removal = (*after != After::Keep).then_some(FileOutcome::Delivered);
        let (stage, pending) = match self.entry.stage {
            FileStatus::StartedWithExcerpt => {
                (FileStatus::DeliveredWithExcerpt, failed_to.as_ref().map(|_| FileOutcome::Failed))
            }
            FileStatus::Duplicate(_) => (self.entry.stage.clone(), removal),
            _ => (FileStatus::Delivered, removal),
        };
        let mailbox = self.input.mailbox.as_ref().filter(|_| stage != FileStatus::DeliveredWithExcerpt);
        let mut txn = self.progress(stage, bookmark);
        let is_raw = !matches!(self.input.folder.content, FileContent::Records(_));
        let has_records = self.reached.is_some() || (is_raw && self.entry.stamp.size > 0);
        self.admission.note_delivered(&self.input.file, has_records, &mut txn);
        mailbox.inspect(|mailbox| mailbox.forget(&self.input.file, self.entry.stamp, &mut txn));
        if let Some(outcome) = pending {
            cleanup::schedule(&self.input.file, &self.entry, outcome, &mut txn);
        }
        if let Some(watermark) = &self.watermark {
            txn.set_watermark(watermark);
        }
        txn
    }

    fn progress(&self, stage: FileStatus, bookmark: Option<Bookmark>) -> Txn {
        let mut txn = Txn::default();
        LedgerEntry { stage, bookmark, ..self.entry.clone() }.save(&self.input.file, &mut txn);
        txn
    }

    fn chunk(&mut self, batch: Batch, first: u64, success: Success) -> Read {
        Read::Records(self.positioned(batch, first, success))
    }

    fn positioned(&mut self, batch: Batch, first: u64, success: Success) -> Chunk {
        let (file, start) = (Arc::clone(&self.input.file), self.start.take());
        let positions = InFile { file, entry: self.entry.clone(), mode: self.input.folder.mode, first, start, success };
        Chunk { batch: Arc::new(batch), origin: Arc::clone(&self.origin), positions: Arc::new(positions) }
    }

    fn bad(&self, error: Error, line: Option<u64>, raw: Option<String>, progress: Txn) -> Read {
        let origin = Arc::clone(&self.origin);
        Read::Bad(Unreadable { item: self.name.to_string(), origin, line, raw, error, result: None, progress })
    }

    /// The boundary of a file that has been read to its end.
    fn end(&self, mut progress: Txn) -> Read {
        progress.set_ended_file(&self.origin);
        if self.entry.stamp.size == 0 {
            progress.set_ended_file_empty();
        }
        self.boundary(progress)
    }

    fn boundary(&self, progress: Txn) -> Read {
        Read::Boundary { progress, stream: Some(self.entry.stream(&self.input.file)) }
    }
}

fn too_large(size: std::fmt::Arguments<'_>, limit: u64) -> Error {
    Error::bad_record(format!("the file {size}, and `max_record_size` is {limit}"))
        .with_help("raise `max_record_size`; only sinks that write files take a file of any size")
}

/// Without a help of its own, the error would be given one which says that the records before it were delivered.
fn held_back(error: Error) -> Error {
    if error.class() == Class::BadRecord && error.help().is_none() {
        return error.with_help("the whole file is held back, and is read again once it has been fixed or sent again");
    }
    error
}

/// Idempotency keys are made of this, so its packing never changes. An object's time tells one that is put again, as it
/// was, from the one that was deleted.
fn hashed_form(stamp: Stamp) -> (u64, Option<i64>) {
    (stamp.size ^ stamp.tag.unwrap_or(0), stamp.modified_ns)
}

struct InFile {
    file: Arc<[u8]>,
    entry: LedgerEntry,
    mode: Watermark,
    first: u64,
    start: Option<FileStart>,
    success: Success,
}

enum Success {
    UpTo(Bookmarks),
    /// A `raw` file is one record.
    Whole(Txn),
}

impl Positions for InFile {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        match &self.success {
            Success::UpTo(bookmarks) => {
                LedgerEntry { bookmark: Some(bookmarks.after(records.end - 1)), ..self.entry.clone() }
                    .save(&self.file, txn);
            }
            Success::Whole(delivered) => txn.merge(delivered.clone()),
        }
    }

    fn file_start(&self) -> Option<FileStart> {
        self.start
    }

    fn item(&self, _batch: &Batch, _index: usize) -> Option<String> {
        Some(path::text(&self.file).into_owned())
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream {
            stream: self.entry.stream(&self.file),
            version: self.entry.version,
            ordinal: self.first + index as u64,
        }
    }

    fn file_order(&self) -> Option<FileOrder> {
        match self.mode {
            Watermark::Name => Some(FileOrder::Name(self.file.to_vec())),
            Watermark::Created => self.entry.created_ns.map(FileOrder::Created),
            Watermark::Modified | Watermark::None => self.entry.stamp.modified_ns.map(FileOrder::Modified),
        }
    }

    fn stamp(&self) -> u64 {
        xxh3_64(&pack(&hashed_form(self.entry.stamp)))
    }
}

/// The entry that passes over a file as it is now. Under `append` that takes reading it, so that what
/// is appended later still arrives.
pub fn passed_over(folder: &Arc<Folder>, file: &[u8], meta: &Meta, stage: FileStatus) -> Result<LedgerEntry> {
    let mut entry = LedgerEntry::new(meta, stage);
    let (FileContent::Records(options), true) = (&folder.content, folder.append) else { return Ok(entry) };
    let input = FileInput::of(folder, file, meta.stamp);
    entry.skipped_start = entry.stage != FileStatus::Delivered;
    let end = Reader::open(Box::new(input), &path::text(file), options, Start::Beginning).and_then(|mut reader| {
        while reader.next_piece()?.is_some() {}
        Ok(reader.bookmark())
    });
    match end {
        Ok(end) => entry.bookmark = Some(end),
        Err(error) if error.class() == Class::BadRecord => {}
        Err(error) => return Err(error.at(path::text(file))),
    }
    Ok(entry)
}

/// Whether the file, once unpacked and decoded, starts with all that came before the bookmark.
pub fn holds_bookmark(folder: &Arc<Folder>, file: &[u8], meta: &Meta, bookmark: &Bookmark) -> Result<bool> {
    let FileContent::Records(options) = &folder.content else { return Ok(false) };
    let start = Start::Resume { bookmark: bookmark.clone(), unchanged: false };
    match Reader::open(Box::new(FileInput::of(folder, file, meta.stamp)), &path::text(file), options, start) {
        Err(error) if error.class() == Class::BadRecord => Ok(false),
        opened => opened.map(|reader| reader.resumed()).map_err(|error| error.at(path::text(file))),
    }
}
