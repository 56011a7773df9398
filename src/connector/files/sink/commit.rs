//! The files of the commit under way. Small ones stay in memory until `prepare`, so that they cost no trip to another
//! thread. A large one is staged as it grows, unless it must wait on this machine: see `SinkOptions::stores_late`.

pub mod emptied;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_format::Stop;
use tidepoll_record::{Batch, FilePart, Schema};
use tidepoll_store::Txn;
use tidepoll_volume::Staging;
use xxhash_rust::xxh3::xxh3_64;

use super::copy::{RawCopy, start_lost};
use super::empty::{EmptyFile, LastFile};
use super::ended::{EndedFiles, OutputName};
use super::file_encoder::FileEncoder;
use super::folder_fields::WithoutFolderFields;
use super::name_parts::NamePart;
use super::naming::{StagedNames, Subject};
use super::options::SinkOptions;
use super::overflow::{HeldContent, Overflow, OverflowFile};
use super::partitions;
use super::receipt::Receipt;
use super::replacing::{Replacing, require_name_for_each_record, row_key, snapshot_too_wide, snapshot_would_split};
use super::spool::Spool;
use crate::connector::sink::{Readiness, Wholeness, Written};

/// In the sink's scope.
const SEQ: &[u8] = b"seq";

/// A larger file does not wait in memory.
const HELD_BYTES: usize = 256 * 1024;
/// A batch up to this size is encoded faster than it is handed to another thread.
const QUICK_BYTES: usize = 32 * 1024;
const COMMIT_FILES: usize = 256;
const COMMIT_HELD_BYTES: usize = 4 << 20;
/// More files than this, or more stretches of them on disk, force a commit in the middle of a source file.
const MAX_FILES: usize = 10_000;
const MAX_STRETCHES: usize = 1 << 20;
/// A partition's records come a few at a time, so its columns are chosen from those among this many.
const LOOK_AHEAD_RECORDS: usize = 512;
/// For all open files together.
const OPEN_BYTES: usize = 32 << 20;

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
        let seq = match landed {
            Some(receipt) => receipt.seq,
            None => tokio::runtime::Handle::current().block_on(state.load(SEQ))?.unwrap_or(0),
        };
        let can_resume = !staging.needs_names() && !options.stores_late();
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
        let is_little = match batch.as_file_part() {
            Some(part) => is_small(part) && self.copy.is_none() && self.open.is_empty(),
            None => batch.size_bytes() <= QUICK_BYTES && self.open.values().all(|(_, it)| it.buffer.len() < HELD_BYTES),
        };
        is_little && !self.options.stores_late() && self.cuts_quickly()
    }

    /// Whether `cut` would neither block nor take long.
    pub fn cuts_quickly(&self) -> bool {
        let is_slow = self.options.is_packed || self.options.stores_late();
        self.open.values().all(|(_, file)| !is_slow && file.spool.is_none())
            && self.single_copy.is_none()
            && !self.copy.as_ref().is_some_and(RawCopy::is_open)
    }

    /// Touches the volume only if `may_block`.
    pub fn write(
        &mut self,
        batch: &Arc<Batch>,
        records: Range<usize>,
        origin: &str,
        may_block: bool,
    ) -> Result<Written> {
        if let Some(part) = batch.as_file_part() {
            return self.write_part(part, records.len());
        }
        let options = Arc::clone(&self.options);
        let is_other = |(_, file): &(_, GrowingFile)| !matches!(&file.subject, Subject::Records { origin: own, .. } if own == origin);
        if options.namer.uses(&NamePart::Stem) && self.open.values().next().is_some_and(is_other) {
            self.end_files()?;
        }
        if options.writes_empty() && self.open.is_empty() && !records.is_empty() {
            self.described = batch.schema().cloned();
            self.last_file = Some(LastFile::of(batch, records.start, origin));
        }
        self.is_by_row = row_key(options.replacing, &options.namer, batch).is_some();
        let (stored, is_table) =
            (self.narrowed.of(batch, options.namer.folder_fields()), batch.source_table().is_some());
        let (mut written, mut partition, mut next) =
            (Written { taken: 0, rejected: None }, String::new(), String::new());
        while records.start + written.taken < records.end && written.rejected.is_none() {
            let start = records.start + written.taken;
            let mut end = records.end;
            if options.namer.uses_fields() {
                match options.namer.partition(batch.record(start), &mut partition) {
                    Err(error) if error.class() == Class::BadRecord => {
                        written.rejected = Some(error);
                        break;
                    }
                    named => named?,
                }
                let differs = |&index: &usize| {
                    options.namer.partition(batch.record(index), &mut next).is_err() || next != partition
                };
                end = (start + 1..end).find(differs).unwrap_or(end);
            }
            if !self.open.contains_key(&partition) {
                if self.is_snapshot() && self.open.len() + self.ended.count() + 1 >= MAX_FILES {
                    return Err(snapshot_too_wide(MAX_FILES));
                }
                if written.taken > 0 && self.readiness() == Readiness::Full {
                    break;
                }
                let subject = Subject::Records { origin: origin.into(), is_table, partition: partition.clone() };
                written.rejected = options.check_name(&subject).err().filter(|_| options.namer.uses_fields());
                if written.rejected.is_some() {
                    break;
                }
                let mut opened = (FileEncoder::new(&options.format)?, self.begin(subject));
                if options.namer.uses_fields() && end - start < LOOK_AHEAD_RECORDS {
                    let is_alike = |&index: &usize| {
                        options.namer.partition(batch.record(index), &mut next).is_ok() && next == partition
                    };
                    let alike: Vec<usize> = (start..records.end).take(LOOK_AHEAD_RECORDS).filter(is_alike).collect();
                    opened.0.look_ahead(&stored.select(&alike));
                }
                self.open.insert(partition.clone(), opened);
            }
            if options.replacing == Replacing::Versions && !self.fragment && !self.is_by_row {
                let earlier = self.open.get(&partition).map_or(0, |(_, file)| file.records);
                require_name_for_each_record(batch, earlier + (end - start) as u64)?;
            }
            let run = self.write_run(&partition, &stored, start..end, may_block)?;
            written = Written { taken: written.taken + run.taken, ..run };
        }
        if options.namer.uses_fields() {
            self.bound_memory()?;
        }
        Ok(written)
    }

    /// Whether the open files are to land in one commit, and together take the place of the last ones.
    fn is_snapshot(&self) -> bool {
        let SinkOptions { replacing, wholeness, .. } = *self.options;
        replacing == Replacing::Snapshots && wholeness != Wholeness::Parts && !self.is_by_row && !self.fragment
    }

    fn begin(&mut self, subject: Subject) -> GrowingFile {
        let (staged, order, (buffer, overflow, spool, name)) =
            (self.names.next(), self.names.count(), Default::default());
        GrowingFile { subject, staged, order, records: 0, buffer, overflow, spool, name }
    }

    /// Records of one partition, whose file is open. Ends that file if it is then full.
    fn write_run(&mut self, partition: &str, batch: &Batch, records: Range<usize>, may_block: bool) -> Result<Written> {
        let SinkOptions { max_records, max_bytes, .. } = *self.options;
        let is_snapshot = self.is_snapshot();
        let Some((encoder, file)) = self.open.get_mut(partition) else {
            return Ok(Written { taken: 0, rejected: None });
        };
        let room = max_records.map_or(usize::MAX, |most| usize::try_from(most - file.records).unwrap_or(usize::MAX));
        let fitting = records.start..records.start + records.len().min(room);
        let encoded = encoder.encode(batch, fitting, max_bytes, &mut file.buffer)?;
        file.records += encoded.taken as u64;
        let is_full = Some(file.records) == max_records || matches!(encoded.stop, Some(Stop::FileFull));
        let is_large = may_block && file.buffer.len() >= HELD_BYTES;
        if is_full && file.records > 0 && is_snapshot {
            return Err(snapshot_would_split());
        }
        if let Some((partition, (encoder, mut file))) =
            (is_full || is_large).then(|| self.open.remove_entry(partition)).flatten()
        {
            let drained = if is_large { self.drain(&mut file) } else { Ok(()) };
            if is_full && drained.is_ok() {
                if file.records > 0 {
                    self.end_records(encoder, file)?;
                }
            } else {
                self.open.insert(partition, (encoder, file));
            }
            drained?;
        }
        let rejected = if let Some(Stop::Rejected(error)) = encoded.stop { Some(error) } else { None };
        Ok(Written { taken: encoded.taken, rejected })
    }

    /// Empties the file's buffer.
    fn drain(&mut self, file: &mut GrowingFile) -> Result<()> {
        if self.options.stores_late() {
            return self.overflow.append(&mut file.overflow, &file.buffer).map(|()| file.buffer.clear());
        }
        if file.spool.is_none() {
            let replace = self.replaces(&file.subject);
            let access = self.ended.peek_access(&file.subject, replace);
            file.name = self.ended.early_name(&file.subject, replace)?;
            let name = file.name.as_ref().map_or(&b""[..], |it| &it.name);
            file.spool = Some(Spool::start(self.staging.stage(&file.staged, name, &access)?)?);
        }
        file.spool.iter_mut().try_for_each(|spool| spool.write(&mut file.buffer))
    }

    /// Moves the largest files to disk, until the rest take half of what they may.
    fn bound_memory(&mut self) -> Result<()> {
        let bytes = |(encoder, file): &(FileEncoder, GrowingFile)| encoder.held_bytes() + file.buffer.capacity();
        let mut total: usize = self.open.values().map(bytes).sum();
        if total <= OPEN_BYTES {
            return Ok(());
        }
        let mut largest: Vec<_> = self.open.values_mut().collect();
        largest.sort_by_cached_key(|open| bytes(open));
        while total > OPEN_BYTES / 2
            && let Some(open) = largest.pop()
        {
            total -= bytes(open);
            let (encoder, file) = open;
            encoder.flush(&mut file.buffer)?;
            self.overflow.append(&mut file.overflow, &std::mem::take(&mut file.buffer))?;
        }
        Ok(())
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
            self.ended.push(self.names.next(), name, replace, Some(content));
        } else if self.copy.is_none() && self.single_copy.is_none() && part.offset > 0 {
            return Err(start_lost());
        } else if self.staging.needs_names() || self.options.stores_late() {
            let mut file = self.single_copy.take().map_or_else(|| self.begin(subject.clone()), |(file, ..)| file);
            // Only the last part may tell that the server has removed the file.
            file.subject = subject;
            file.buffer.extend_from_slice(&part.data);
            self.drain(&mut file)?;
            match part.last {
                true => self.end(file)?,
                false => self.single_copy = Some((file, part.version, part.offset + part.data.len() as u64)),
            }
        } else {
            if self.copy.is_none() {
                self.staging.require_folder()?;
            }
            let copy = self
                .copy
                .get_or_insert_with(|| RawCopy::new(part, &mut self.names, self.ended.peek_access(&subject, replace)));
            copy.write(part, &*volume, &self.names.owner.state)?;
            if let Some(copy) = self.copy.take_if(|_| part.last) {
                let name = self.ended.next_name(&subject, replace);
                self.ended.push(copy.staged, name, replace, None);
            }
        }
        Ok(Written { taken: records, rejected: None })
    }

    fn drop_single_copy(&mut self) -> Result<()> {
        let staged = self.single_copy.take().and_then(|(file, ..)| file.spool.is_some().then_some(file.staged));
        staged.map_or(Ok(()), |staged| self.staging.discard(&staged))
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
        let empty = EmptyFile::due(&self.options, &self.ended, &self.names.owner.state, self.described.as_ref())?;
        if let Some(EmptyFile { subject, replace, content }) = empty {
            let name = self.ended.next_name(&subject, replace);
            let content = HeldContent { rest: content.into(), ..HeldContent::default() };
            self.ended.push(self.names.next(), name, replace, Some(content));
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
        open.into_iter().try_for_each(|(encoder, file)| self.end_records(encoder, file))
    }

    fn end_records(&mut self, encoder: FileEncoder, mut file: GrowingFile) -> Result<()> {
        encoder.finish(&mut file.buffer)?;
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
        let name = file.name.unwrap_or_else(|| self.ended.next_name(&file.subject, replace));
        self.ended.push(file.staged, name, replace, content);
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
