//! The files of the commit under way. Small ones stay in memory until `prepare`, so that they cost no trip to another
//! thread. A large one is staged as it grows, unless it must wait on this machine: see `SinkOptions::stores_late`.

pub mod emptied;
mod records;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_record::{Batch, FilePart, Schema};
use tidepoll_store::Txn;
use tidepoll_volume::Staging;
use xxhash_rust::xxh3::xxh3_64;

use super::copy::{RawCopy, start_lost};
use super::done_text::Checksum;
use super::empty::{EmptyFile, LastFile};
use super::ended::{EndedFiles, OutputName, Tally};
use super::file_encoder::FileEncoder;
use super::folder_fields::WithoutFolderFields;
use super::naming::{StagedNames, Subject};
use super::options::SinkOptions;
use super::overflow::{HeldContent, Overflow, OverflowFile};
use super::parquet_columns::ParquetColumns;
use super::partitions;
use super::receipt::Receipt;
use super::replacing::Replacing;
use super::spool::Spool;
use crate::connector::sink::{Readiness, SEQ, Wholeness, Written};

/// A larger file does not wait in memory.
const HELD_BYTES: usize = 256 * 1024;
/// A batch up to this size is encoded faster than it is handed to another thread.
const QUICK_BYTES: usize = 32 * 1024;
const COMMIT_FILES: usize = 256;
const COMMIT_HELD_BYTES: usize = 4 << 20;
/// More files than this, or more stretches of them on disk, force a commit in the middle of a source file.
const MAX_FILES: usize = 50_000;
const MAX_STRETCHES: usize = 1 << 20;

/// Lives from one `recover` until the next error.
pub struct CommitFiles {
    options: Arc<SinkOptions>,
    pub staging: Arc<dyn Staging>,
    names: StagedNames,
    /// Whether what comes until the next `cut` is only part of its source file, and so must replace nothing.
    pub fragment: bool,
    /// Under `Snapshots`: a hash of each name that has been given a file since the last `cut`. A further one is a fragment.
    names_used: HashSet<u64>,
    /// Whether each file is one row, named by its key.
    is_by_row: bool,
    /// Whether the commit under way holds all of a poll.
    has_whole_poll: bool,
    /// By partition.
    open: HashMap<String, (FileEncoder, GrowingFile)>,
    /// At least the memory that the bytes of the open files take.
    open_bytes: usize,
    /// From the first Parquet file of a commit until `prepare`.
    parquet: Option<ParquetColumns>,
    /// The origin of the last records for a Parquet file, if that is a table.
    table: Option<String>,
    /// A large `raw` file that can be resumed.
    pub copy: Option<RawCopy>,
    /// One that cannot, with its version and its length so far.
    single_copy: Option<(GrowingFile, u128, u64)>,
    ended: EndedFiles,
    overflow: OverflowFile,
    /// Of the commit's last file, to be stored.
    last_file: Option<LastFile>,
    pub narrowed: WithoutFolderFields,
    /// The latest columns that a batch has had, even one without records.
    pub described: Option<Arc<Schema>>,
    /// Whether this poll began by publishing an earlier one's files, which then stand for it.
    pub has_just_landed: bool,
}

struct GrowingFile {
    subject: Subject,
    staged: String,
    /// Counts the files in the order of their first records.
    order: u64,
    records: u64,
    /// From its first record on. A `raw` file takes it only at its end, since its copy may be dropped.
    seq: Option<u64>,
    /// Of what has gone to the `spool`, under `done_text`.
    checksum: Option<Checksum>,
    buffer: Vec<u8>,
    overflow: Overflow,
    spool: Option<Spool>,
    name: Option<OutputName>,
}

impl CommitFiles {
    /// Blocks. `landed` is the commit that has just been finished, whose changes the state lacks so far.
    pub fn new(
        options: Arc<SinkOptions>,
        staging: Arc<dyn Staging>,
        names: StagedNames,
        landed: Option<&Receipt>,
    ) -> Result<Self> {
        let state = &names.owner.state;
        // The stored number is the higher one if the series has gone on in another folder since that commit.
        let stored: Option<u64> = tokio::runtime::Handle::current().block_on(state.load(SEQ))?;
        let seq = stored.max(landed.map(|receipt| receipt.seq)).unwrap_or(0);
        let can_resume = !staging.needs_names() && options.may_resume();
        let copy = if can_resume { RawCopy::recover(&*options.volume, state, names.owner.epoch)? } else { None };
        let (ended, (open, overflow)) = (EndedFiles::new(&options, &staging, seq), Default::default());
        Ok(Self {
            options,
            staging,
            names,
            fragment: false,
            names_used: HashSet::new(),
            is_by_row: false,
            has_whole_poll: false,
            open,
            open_bytes: 0,
            parquet: None,
            table: None,
            copy,
            single_copy: None,
            ended,
            overflow,
            last_file: None,
            narrowed: WithoutFolderFields::default(),
            described: None,
            has_just_landed: landed.is_some(),
        })
    }

    /// Whether `write` would neither block nor take long.
    pub fn writes_quickly(&self, batch: &Batch) -> bool {
        if self.options.stores_late() || self.options.is_parquet() {
            return false;
        }
        let is_little = match batch.as_file_part() {
            Some(part) => is_small(part) && self.copy.is_none() && self.open.is_empty(),
            None => batch.size_bytes() <= QUICK_BYTES && self.open.values().all(|(_, it)| it.buffer.len() < HELD_BYTES),
        };
        is_little && self.cuts_quickly()
    }

    /// Whether `cut` would neither block nor take long.
    pub fn cuts_quickly(&self) -> bool {
        let is_slow = self.options.is_packed || self.options.stores_late();
        self.open.values().all(|(_, file)| !is_slow && file.spool.is_none())
            && self.single_copy.is_none()
            && !self.copy.as_ref().is_some_and(RawCopy::is_open)
    }

    /// Whether the open files are to land in one commit, and together take the place of the last ones.
    fn is_snapshot(&self) -> bool {
        let SinkOptions { replacing, wholeness, .. } = *self.options;
        replacing == Replacing::Snapshots && wholeness != Wholeness::Parts && !self.is_by_row && !self.fragment
    }

    fn begin(&mut self, subject: Subject) -> GrowingFile {
        let (staged, order, (buffer, overflow, spool, name)) =
            (self.names.next(), self.names.count(), Default::default());
        GrowingFile { subject, staged, order, records: 0, seq: None, checksum: None, buffer, overflow, spool, name }
    }

    /// Empties the file's buffer.
    fn drain(&mut self, file: &mut GrowingFile) -> Result<()> {
        if self.options.stores_late() {
            return self.overflow.append(&mut file.overflow, &file.buffer).map(|()| file.buffer.clear());
        }
        if file.spool.is_none() {
            let replace = self.replaces(&file.subject);
            let seq = file.seq.unwrap_or(self.ended.next_seq());
            let access = self.ended.access(&file.subject, seq, replace);
            file.name = self.ended.early_name(&file.subject, seq, replace)?;
            let name = file.name.as_ref().map_or(&b""[..], |it| &it.name);
            let mut upload = self.staging.stage(&file.staged, name, &access)?;
            if self.options.done_text.is_some() {
                upload = file.checksum.insert(Checksum::default()).follow(upload);
            }
            file.spool = Some(Spool::start(upload)?);
        }
        file.spool.iter_mut().try_for_each(|spool| spool.write(&mut file.buffer))
    }

    fn write_part(&mut self, part: &FilePart, records: usize) -> Result<Written> {
        let volume = Arc::clone(&self.options.volume);
        let subject = Subject::Raw { file: part.path.clone(), mode: part.mode, is_moved: part.is_moved };
        if let Err(error) = self.options.check_name(&subject) {
            return Ok(Written { taken: 0, rejected: part.last.then_some(error) });
        }
        self.end_files()?;
        // A small file that overtakes an unfinished copy leaves it alone, unless it takes its place.
        let outdated =
            |copy: &mut RawCopy| if is_small(part) { copy.file == part.path } else { !copy.is_continued_by(part) };
        if let Some(copy) = self.copy.take_if(outdated) {
            let staged = copy.staged.clone();
            drop(copy);
            self.staging.discard(&staged)?;
        }
        if self
            .single_copy
            .as_ref()
            .is_some_and(|(_, version, length)| (*version, *length) != (part.version, part.offset))
        {
            self.drop_single_copy()?;
        }
        let replace = self.replaces(&subject);
        if is_small(part) {
            let (name, content) = (
                self.ended.next_name(&subject, replace),
                HeldContent { rest: part.data.clone(), ..HeldContent::default() },
            );
            self.ended.push(self.names.next(), name, replace, Some(content), Tally::of(1));
        } else if self.copy.is_none() && self.single_copy.is_none() && part.offset > 0 {
            return Err(start_lost());
        } else if self.staging.needs_names() || !self.options.may_resume() {
            let mut file = self.single_copy.take().map_or_else(|| self.begin(subject.clone()), |(file, ..)| file);
            // Only the last part may tell that the server has removed the file.
            file.subject = subject;
            file.buffer.extend_from_slice(&part.data);
            self.drain(&mut file)?;
            match part.last {
                true => self.end(GrowingFile { records: 1, ..file })?,
                false => self.single_copy = Some((file, part.version, part.offset + part.data.len() as u64)),
            }
        } else {
            if self.copy.is_none() {
                self.staging.require_folder()?;
            }
            let access = self.ended.access(&subject, self.ended.next_seq(), replace);
            let copy = self.copy.get_or_insert_with(|| RawCopy::new(part, &mut self.names, access));
            copy.write(part, &*volume, &self.names.owner.state)?;
            if let Some(copy) = self.copy.take_if(|_| part.last) {
                let name = self.ended.next_name(&subject, replace);
                self.ended.push(copy.staged, name, replace, None, Tally::of(1));
            }
        }
        Ok(Written { taken: records, rejected: None })
    }

    fn drop_single_copy(&mut self) -> Result<()> {
        let Some((file, ..)) = self.single_copy.take() else { return Ok(()) };
        if let Some(name) = &file.name {
            self.ended.release(name);
        }
        let is_staged = file.spool.is_some();
        drop(file.spool);
        if is_staged { self.staging.discard(&file.staged) } else { Ok(()) }
    }

    /// Adds a file with no records, if one is due.
    pub fn write_empty(&mut self) -> Result<()> {
        if self.has_just_landed {
            return Ok(());
        }
        if self.options.namer.uses_fields() {
            self.has_whole_poll = true;
            return Ok(());
        }
        if self.options.is_parquet() {
            self.parquet_columns()?;
        }
        let (state, parquet) = (&self.names.owner.state, self.parquet.as_mut().map(|parquet| &mut parquet.columns));
        let empty = EmptyFile::due(&self.options, &self.ended, state, self.described.as_ref(), parquet)?;
        if let Some(EmptyFile { subject, replace, content }) = empty {
            let name = self.ended.next_name(&subject, replace);
            let content = HeldContent { rest: content.into(), ..HeldContent::default() };
            self.ended.push(self.names.next(), name, replace, Some(content), Tally::of(0));
        }
        Ok(())
    }

    pub fn cut(&mut self) -> Result<()> {
        self.has_whole_poll |= !self.open.is_empty() && self.is_snapshot();
        self.end_files()?;
        self.start_next_origin();
        self.drop_single_copy()?;
        self.copy.as_mut().map_or(Ok(()), |copy| copy.suspend(&*self.options.volume, &self.names.owner.state))
    }

    pub fn start_next_origin(&mut self) {
        (self.fragment, self.names_used) = (false, HashSet::new());
    }

    fn end_files(&mut self) -> Result<()> {
        let mut open: Vec<_> =
            std::mem::take(&mut self.open).into_values().filter(|(_, file)| file.records > 0).collect();
        open.sort_unstable_by_key(|(_, file)| file.order);
        open.into_iter().try_for_each(|(encoder, file)| self.end_records(encoder, file))?;
        self.open_bytes = 0;
        if let Some(parquet) = &mut self.parquet {
            parquet.start_next_files();
        }
        Ok(())
    }

    fn end_records(&mut self, encoder: FileEncoder, mut file: GrowingFile) -> Result<()> {
        let columns = self.parquet.as_mut().map(|parquet| parquet.columns.file_columns()).unwrap_or_default();
        if !encoder.has_fixed_columns() {
            self.note_parquet_written();
        }
        encoder.finish(&columns, &mut file.overflow, &mut file.buffer, &mut self.overflow)?;
        self.end(file)
    }

    fn end(&mut self, mut file: GrowingFile) -> Result<()> {
        // A commit may have to wait, as it does under `whole`.
        if file.spool.is_none() && self.ended.held_bytes + file.buffer.len() > 2 * COMMIT_HELD_BYTES {
            self.overflow.append(&mut file.overflow, &std::mem::take(&mut file.buffer))?;
        }
        let content = match file.spool {
            Some(spool) => spool.finish(file.buffer).map(|()| None)?,
            None => Some(HeldContent { start: file.overflow, rest: file.buffer.into_boxed_slice().into() }),
        };
        let replace = self.replaces(&file.subject);
        self.names_used.extend(self.name_hash(&file.subject));
        let seq = file.seq.unwrap_or_else(|| self.ended.take_seq());
        let name = file.name.unwrap_or_else(|| self.ended.name(&file.subject, seq, replace));
        self.ended.push(file.staged, name, replace, content, Tally { records: file.records, checksum: file.checksum });
        Ok(())
    }

    /// `None` where it does not matter whether a name has been used.
    fn name_hash(&self, subject: &Subject) -> Option<u64> {
        let is_tracked = self.options.replacing == Replacing::Snapshots && !self.is_by_row;
        is_tracked.then(|| xxh3_64(&self.options.namer.name(subject, 0)))
    }

    fn replaces(&self, subject: &Subject) -> bool {
        // An origin that is not UTF-8 may stand for several files.
        let is_unclear =
            matches!(subject, Subject::Records { origin, .. } if origin.contains(char::REPLACEMENT_CHARACTER));
        let is_used = self.name_hash(subject).is_some_and(|name| self.names_used.contains(&name));
        self.options.replacing.replaces(subject, !self.is_by_row && (self.fragment || is_unclear || is_used))
    }

    pub fn readiness(&self) -> Readiness {
        if self.open.len() + self.ended.count() >= MAX_FILES || self.overflow.stretches >= MAX_STRETCHES {
            Readiness::Full
        } else if self.open.values().any(|(_, file)| file.records > 0) {
            Readiness::Open
        } else if self.ended.count() >= COMMIT_FILES || self.ended.held_bytes >= COMMIT_HELD_BYTES {
            Readiness::Full
        } else if self.staging.needs_names()
            && self.options.wholeness == Wholeness::Parts
            && self.ended.ends_with_large()
        {
            // If a bucket loses a large file, that can be read again only while no other file of its commit has landed.
            Readiness::Full
        } else {
            Readiness::Ready
        }
    }

    pub fn prepare(&mut self, txn: &mut Txn) -> Result<Option<Receipt>> {
        self.end_files()?;
        self.copy.as_mut().map_or(Ok(()), |copy| copy.checkpoint(&*self.options.volume, &self.names.owner.state))?;
        let mut receipt = self.ended.seal(&mut self.names)?;
        if let (true, Some(layout)) = (std::mem::take(&mut self.has_whole_poll), &self.options.partition_layout) {
            let files = receipt.as_ref().map_or(&[][..], |receipt| &receipt.files);
            let outdated = partitions::replace_with(files, layout, &self.names.owner.state, txn)?;
            if !outdated.is_empty() {
                receipt = Some(Receipt { outdated, ..receipt.map_or_else(|| self.ended.seal_none(), Ok)? });
            }
        }
        receipt.as_ref().inspect(|receipt| txn.save(SEQ, &receipt.seq));
        // The next commit reads them from the state, and so knows only what a published file has shown.
        if let Some(parquet) = self.parquet.take().filter(|_| receipt.is_some()) {
            parquet.save(txn);
        }
        if let Some(last_file) = self.last_file.take() {
            last_file.save(txn);
        }
        if self.single_copy.is_none() {
            self.overflow = OverflowFile::default();
        }
        Ok(receipt)
    }

    /// Throws away the staged files that no intent can name.
    pub fn discard_unprepared(self) -> Result<()> {
        let growing = self.open.into_values().map(|(_, file)| file).chain(self.single_copy.map(|(file, ..)| file));
        let staged: Vec<String> = growing.filter(|file| file.spool.is_some()).map(|file| file.staged).collect();
        self.ended.into_staged().chain(staged).try_for_each(|staged| self.staging.discard(&staged))
    }
}

fn is_small(part: &FilePart) -> bool {
    part.offset == 0 && part.last && part.data.len() <= HELD_BYTES
}
