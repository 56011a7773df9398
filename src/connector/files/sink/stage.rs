//! The files of the commit under way. Small ones stay in memory until `prepare`, so that they cost no
//! trip to another thread; large ones go to their staged names as they grow.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::copy::{RawCopy, start_lost};
use super::naming::{Namer, StagedNames, Subject};
use super::receipt::Receipt;
use super::spool::Spool;
use crate::connector::files::settings::IfExists;
use crate::connector::sink::{Readiness, Written};
use crate::error::{Error, Result};
use crate::format::{Encoder, Stop, WriteOptions};
use crate::record::{Batch, FilePart};
use crate::state::{Scope, Txn};
use crate::volume::{StagedFile, Staging, Volume, path, side_by_side};

/// In the sink's scope.
const SEQ: &[u8] = b"seq";

/// A larger file does not wait in memory.
const HELD_BYTES: usize = 256 * 1024;
/// A batch up to this size is encoded faster than it is handed to another thread.
const QUICK_BYTES: usize = 32 * 1024;
const COMMIT_FILES: usize = 256;
const COMMIT_HELD_BYTES: usize = 4 << 20;

pub struct SinkOptions {
    pub volume: Arc<dyn Volume>,
    pub options: Arc<WriteOptions>,
    pub namer: Namer,
    pub if_exists: Option<IfExists>,
    pub max_records: Option<u64>,
    pub max_bytes: Option<u64>,
    pub compressed: bool,
}

impl SinkOptions {
    pub fn may_number(&self) -> bool {
        self.if_exists != Some(IfExists::Error)
    }
}

/// Lives from one `recover` until the next error.
pub struct CommitFiles {
    settings: Arc<SinkOptions>,
    state: Scope,
    pub staging: Arc<dyn Staging>,
    names: StagedNames,
    /// The last `{seq}` that was given out.
    seq: u64,
    /// Whether what comes until the next `cut` is only part of its source file, and so must replace nothing.
    pub fragment: bool,
    open: Option<OpenOutput>,
    pub copy: Option<RawCopy>,
    ended: Vec<EndedFile>,
    held_bytes: usize,
}

struct OpenOutput {
    origin: String,
    staged: String,
    encoder: Encoder,
    records: u64,
    buffer: Vec<u8>,
    spool: Option<Spool>,
}

struct EndedFile {
    subject: Subject,
    staged: String,
    /// `None` once it is written and durable.
    content: Option<Bytes>,
    /// Whether an earlier file of the same name may hold records that this one lacks.
    continues: bool,
}

impl CommitFiles {
    /// Blocks. `landed` is the commit that has just been finished, whose changes `state` lacks so far.
    pub fn new(
        settings: Arc<SinkOptions>,
        staging: Arc<dyn Staging>,
        names: StagedNames,
        landed: Option<&Receipt>,
    ) -> Result<Self> {
        let state = names.owner.state.clone();
        let seq = match landed {
            Some(receipt) => receipt.seq,
            None => tokio::runtime::Handle::current().block_on(state.load(SEQ))?.unwrap_or(0),
        };
        let copy =
            if staging.needs_names() { None } else { RawCopy::recover(&*settings.volume, &state, names.owner.epoch)? };
        Ok(Self {
            settings,
            state,
            staging,
            names,
            seq,
            fragment: false,
            open: None,
            copy,
            ended: Vec::new(),
            held_bytes: 0,
        })
    }

    /// Whether `write` would neither block nor take long.
    pub fn writes_quickly(&self, batch: &Batch) -> bool {
        match batch.as_file_part() {
            Some(part) => is_small(part) && self.copy.is_none() && self.open.is_none(),
            None => batch.size_bytes() <= QUICK_BYTES && self.cuts_quickly() && self.open_bytes() < HELD_BYTES,
        }
    }

    /// Whether `cut` would neither block nor take long.
    pub fn cuts_quickly(&self) -> bool {
        self.open.as_ref().is_none_or(|open| open.spool.is_none() && !self.settings.compressed)
            && !self.copy.as_ref().is_some_and(RawCopy::is_open)
    }

    fn open_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.buffer.len())
    }

    /// Touches the volume only if `may_block`, or if `writes_quickly` was false.
    pub fn write(&mut self, batch: &Batch, records: Range<usize>, origin: &str, may_block: bool) -> Result<Written> {
        if let Some(part) = batch.as_file_part() {
            return self.write_part(part, records.len());
        }
        if self.open.as_ref().is_some_and(|open| open.origin != origin) && self.settings.namer.uses("stem") {
            self.end_file(true)?;
        }
        let SinkOptions { options, max_records, max_bytes, .. } = &*self.settings;
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let (origin, staged, encoder) = (origin.to_owned(), self.names.next(), Encoder::new(options)?);
                none.insert(OpenOutput { origin, staged, encoder, records: 0, buffer: Vec::new(), spool: None })
            }
        };
        let room = max_records.map_or(usize::MAX, |most| usize::try_from(most - open.records).unwrap_or(usize::MAX));
        let fitting = records.start..records.start + records.len().min(room);
        let encoded = open.encoder.encode(batch, fitting, *max_bytes, &mut open.buffer)?;
        open.records += encoded.taken as u64;
        if may_block && open.buffer.len() >= HELD_BYTES {
            let spool = match &mut open.spool {
                Some(spool) => spool,
                none => none.insert(Spool::start(self.staging.stage(&open.staged, b"")?)?),
            };
            spool.write(&mut open.buffer)?;
        }
        let full = Some(open.records) == *max_records;
        match encoded.stop {
            Some(Stop::Rejected(error)) => return Ok(Written { taken: encoded.taken, rejected: Some(error) }),
            None if !full => {}
            _ => self.end_file(false)?,
        }
        if encoded.taken == 0 && !records.is_empty() {
            return self.write(batch, records, origin, may_block);
        }
        Ok(Written { taken: encoded.taken, rejected: None })
    }

    fn write_part(&mut self, part: &FilePart, records: usize) -> Result<Written> {
        let volume = Arc::clone(&self.settings.volume);
        let subject = Subject::Raw(part.path.clone());
        if !path::is_inside(&part.path) || !volume.can_name(&self.settings.namer.name(&subject, 0)) {
            let why = format!("{:?} cannot be the name of a file in {}", path::text(&part.path), volume.location());
            return Ok(Written {
                taken: 0,
                rejected: part.last.then(|| Error::bad_record(why).with_help("rename the file")),
            });
        }
        self.end_file(true)?;
        // A small file that overtakes an unfinished copy leaves it alone, unless it takes its place.
        let outdated =
            |copy: &mut RawCopy| if is_small(part) { copy.file == part.path } else { !copy.is_continued_by(part) };
        if let Some(staged) = self.copy.take_if(outdated).map(|copy| copy.staged) {
            volume.remove(staged.as_bytes())?;
        }
        if is_small(part) {
            let staged = self.names.next();
            self.push(EndedFile { subject, staged, content: Some(part.data.clone()), continues: false });
            return Ok(Written { taken: records, rejected: None });
        }
        let copy = match &mut self.copy {
            Some(copy) => copy,
            None if part.offset > 0 => return Err(start_lost()),
            none => {
                volume.make_folder(b"")?;
                none.insert(RawCopy::new(part, &mut self.names))
            }
        };
        copy.write(part, &*volume, &self.state)?;
        if let Some(copy) = self.copy.take_if(|_| part.last) {
            self.push(EndedFile { subject, staged: copy.staged, content: None, continues: false });
        }
        Ok(Written { taken: records, rejected: None })
    }

    pub fn cut(&mut self) -> Result<()> {
        self.end_file(true)?;
        self.fragment = false;
        self.copy.as_mut().map_or(Ok(()), |copy| copy.suspend(&*self.settings.volume, &self.state))
    }

    /// `whole` says that the file's origin has ended too.
    fn end_file(&mut self, whole: bool) -> Result<()> {
        let Some(OpenOutput { origin, staged, encoder, mut buffer, spool, .. }) =
            self.open.take().filter(|it| it.records > 0)
        else {
            return Ok(());
        };
        encoder.finish(&mut buffer)?;
        let content = match spool {
            Some(spool) => spool.finish(buffer).map(|()| None)?,
            None => Some(buffer.into_boxed_slice().into()),
        };
        // An origin that is not UTF-8 may stand for several files.
        let continues = self.fragment || origin.contains(char::REPLACEMENT_CHARACTER);
        self.fragment |= !whole;
        self.push(EndedFile { subject: Subject::Records(origin), staged, content, continues });
        Ok(())
    }

    fn push(&mut self, file: EndedFile) {
        self.held_bytes += file.content.as_ref().map_or(0, Bytes::len);
        self.ended.push(file);
    }

    pub fn readiness(&self) -> Readiness {
        if self.open.as_ref().is_some_and(|open| open.records > 0) {
            Readiness::Open
        } else if self.ended.len() >= COMMIT_FILES || self.held_bytes >= COMMIT_HELD_BYTES {
            Readiness::Full
        } else {
            Readiness::Ready
        }
    }

    /// Makes every ended file and its staged name durable, and gives it the name that it will have.
    pub fn prepare(&mut self, txn: &mut Txn) -> Result<Option<Receipt>> {
        self.end_file(false)?;
        self.copy.as_mut().map_or(Ok(()), |copy| copy.checkpoint(&*self.settings.volume, &self.state))?;
        if self.ended.is_empty() {
            return Ok(None);
        }
        let SinkOptions { volume, namer, if_exists, .. } = &*self.settings;
        let held = self.ended.iter().filter_map(|file| Some((&*file.staged, file.content.as_ref()?)));
        let held: Vec<(&str, &Bytes)> = held.collect();
        let store = |(staged, content): &(&str, &Bytes)| {
            let mut upload = self.staging.stage(staged, b"")?;
            upload.write_all(content)?;
            upload.finish()
        };
        let stored = side_by_side(volume.concurrency(), &held, store);
        held.iter().zip(stored).filter(|(_, stored)| stored.is_none()).try_for_each(|(file, _)| store(file))?;

        let mut files = Vec::new();
        for EndedFile { subject, staged, continues, .. } in std::mem::take(&mut self.ended) {
            self.seq += 1;
            let replace = if_exists.map_or(matches!(subject, Subject::Raw(_)), |choice| choice == IfExists::Replace);
            let own_name = !continues || namer.uses("seq");
            files.push(StagedFile { staged, name: namer.name(&subject, self.seq), replace: replace && own_name });
        }
        let folder = self.staging.seal(&mut files)?;
        self.held_bytes = 0;
        txn.save(SEQ, &self.seq);
        Ok(Some(Receipt { folder, files, seq: self.seq }))
    }

    /// The staged files that no intent can name.
    pub fn into_unprepared(self) -> Vec<String> {
        let spooled = self.open.filter(|open| open.spool.is_some()).map(|open| open.staged);
        self.ended.into_iter().map(|file| file.staged).chain(spooled).collect()
    }
}

fn is_small(part: &FilePart) -> bool {
    part.offset == 0 && part.last && part.data.len() <= HELD_BYTES
}
