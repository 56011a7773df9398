//! Some servers remove a file once it has been fetched, which may be long before a sink has it.
//!
//! So each download from a server is noted under `fetched/PATH` until the file is delivered. If the file is gone when
//! its download ends, the state keeps its bytes under `kept/PATH`, and later polls read those. A noted file that goes
//! with no copy kept is reported.
//!
//! The reader is ahead of the sinks, so a download ends while much of its file is still on its way. A copy of a large file
//! costs room in `TMPDIR`, and so the state remembers whether the server removed the last one.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn};
use tidepoll_volume::{Meta, Stamp, path};

use super::folder::Folder;
use super::ledger::{FileStatus, Ledger, LedgerEntry};

pub const FETCHED: &[u8] = b"fetched/";
pub const KEPT: &[u8] = b"kept/";
/// Whether the server removed the last file that was fetched to its end.
const REMOVES: &[u8] = b"removes-fetched";
/// The copy of a larger file is made in `TMPDIR`, and kept in parts.
pub const MAX_HELD_BYTES: u64 = 16 << 20;
const PART_BYTES: u64 = 4 << 20;

fn part_key(file: &[u8], part: u64) -> Vec<u8> {
    [KEPT, file, &[0], &part.to_be_bytes()].concat()
}

fn parts_of(file: &[u8]) -> KeyRange {
    KeyRange::prefix([KEPT, file, &[0]].concat())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct FetchNote {
    stamp: Stamp,
    is_kept: bool,
}

#[derive(Clone)]
pub struct Mailbox(Ledger);

impl Mailbox {
    /// `None` where no file goes by being read.
    pub fn of(folder: &Folder, ledger: &Ledger) -> Option<Self> {
        folder.may_be_mailbox.then(|| Self(ledger.clone()))
    }

    /// Comes before the first byte is read.
    pub fn note(&self, file: &[u8], stamp: Stamp) -> Result<()> {
        let mut txn = Txn::default();
        txn.save([FETCHED, file].concat(), &FetchNote { stamp, is_kept: false });
        self.0.commit(txn)
    }

    /// `None` until a download has shown it.
    pub fn removes_files(&self) -> Result<Option<bool>> {
        self.0.wait(self.0.scope.load(REMOVES))
    }

    /// For a file that is still there after its download.
    pub fn note_stayed(&self) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(REMOVES, &false);
        self.0.commit(txn)
    }

    /// For a file that has gone with its download. `content` is its copy, if one was made.
    pub fn keep(&self, file: &[u8], stamp: Stamp, content: Option<impl Read>) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(REMOVES, &true);
        let Some(mut content) = content else { return self.0.commit(txn) };
        let mut next = |bytes: u64| {
            let mut part = Vec::new();
            content.by_ref().take(bytes).read_to_end(&mut part).map(|_| part)
        };
        if stamp.size <= MAX_HELD_BYTES {
            txn.put([KEPT, file].concat(), next(stamp.size)?);
        } else {
            txn.clear(parts_of(file));
            for part in 0..stamp.size.div_ceil(PART_BYTES) {
                txn.put(part_key(file, part), next(PART_BYTES)?);
                self.0.commit(std::mem::take(&mut txn))?;
            }
        }
        txn.save([FETCHED, file].concat(), &FetchNote { stamp, is_kept: true });
        self.0.wait(self.0.scope.commit(txn, Durability::Synced))
    }

    /// The state's copy from `offset` on, if it has one.
    pub fn open_kept(&self, file: &[u8], stamp: Stamp, offset: u64) -> Result<Option<Box<dyn Read + Send>>> {
        if self.kept_stamp(file)? != Some(stamp) {
            return Ok(None);
        } else if stamp.size > MAX_HELD_BYTES {
            let (ledger, file, part) = (self.0.clone(), file.to_vec(), io::Cursor::default());
            return Ok(Some(Box::new(KeptParts { ledger, file, rest: offset..stamp.size, part })));
        }
        let Some(content) = self.0.wait(self.0.scope.get(&[KEPT, file].concat()))? else { return Ok(None) };
        let mut content = io::Cursor::new(content);
        content.set_position(offset);
        Ok(Some(Box::new(content)))
    }

    /// Whether `keep` has an effect.
    pub fn can_keep(&self) -> bool {
        !self.0.scope.is_preview()
    }

    pub fn kept_stamp(&self, file: &[u8]) -> Result<Option<Stamp>> {
        let note: Option<FetchNote> = self.0.wait(self.0.scope.load(&[FETCHED, file].concat()))?;
        Ok(note.filter(|note| note.is_kept).map(|note| note.stamp))
    }

    /// Goes with the file's delivery.
    pub fn forget(&self, file: &[u8], stamp: Stamp, txn: &mut Txn) {
        if stamp.size > MAX_HELD_BYTES {
            txn.clear(parts_of(file));
        }
        txn.delete([FETCHED, file].concat());
        txn.delete([KEPT, file].concat());
    }

    /// The files that an earlier poll fetched and did not finish.
    pub fn unfinished(&self, folder: &Folder) -> Result<UnfinishedFiles> {
        let notes = self.0.wait(self.0.scope.all(KeyRange::prefix(FETCHED)))?;
        let mut unfinished = UnfinishedFiles::default();
        if notes.is_empty() {
            return Ok(unfinished);
        }
        let entries = self.0.entries(notes.iter().map(|(key, _)| &key[FETCHED.len()..]))?;
        let mut txn = Txn::default();
        for ((key, note), entry) in notes.iter().zip(entries) {
            let (file, note): (_, FetchNote) = (&key[FETCHED.len()..], decode(note)?);
            let has_failed = |it: LedgerEntry| {
                matches!(it.stage, FileStatus::Failed(_) | FileStatus::DeliveredWithExcerpt)
                    && it.covers(file, &note.stamp.into(), folder.mode, it.round)
            };
            match (entry.is_some_and(has_failed), note.is_kept) {
                // The copy is all there is of what a dead letter names.
                (true, true) => {}
                (true, false) => self.forget(file, note.stamp, &mut txn),
                (false, true) => drop(unfinished.kept.insert(file.to_vec(), note.stamp.into())),
                (false, false) => drop(unfinished.unseen.insert(file.to_vec(), note.stamp.into())),
            }
        }
        self.0.commit(txn).map(|()| unfinished)
    }

    /// After the listing: reports the files that have left before they were delivered.
    pub fn report_lost(&self, folder: &Folder, unseen: &BTreeMap<Vec<u8>, Meta>) -> Result<()> {
        let (mut txn, mut lost) = (Txn::default(), 0);
        for (file, meta) in unseen {
            self.forget(file, meta.stamp, &mut txn);
            if folder.volume.stat(file)?.is_some() {
                continue;
            }
            let text = format!(
                "{} was fetched, and left the server before all of it was delivered; unless it was withdrawn on purpose, have it sent again",
                path::text(file)
            );
            tracing::warn!("{text}");
            let more = if lost > 0 { format!(" (and {lost} more, which the log names)") } else { String::new() };
            txn.set_notice("lost", &(text + &more));
            if self.0.entries([&**file].into_iter())?.pop().flatten().is_none_or(|it| it.stamp != meta.stamp) {
                LedgerEntry::new(meta, FileStatus::Started).save(file, &mut txn);
            }
            lost += 1;
        }
        self.0.commit(txn)
    }
}

/// Reads the parts of a large file from the state.
struct KeptParts {
    ledger: Ledger,
    file: Vec<u8>,
    /// From the end of `part` to that of the file.
    rest: Range<u64>,
    part: io::Cursor<Vec<u8>>,
}

impl Read for KeptParts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.position() >= self.part.get_ref().len() as u64 && !self.rest.is_empty() {
            let (number, skipped) = (self.rest.start / PART_BYTES, self.rest.start % PART_BYTES);
            let part = self.ledger.wait(self.ledger.scope.get(&part_key(&self.file, number)))?;
            self.part = io::Cursor::new(part.ok_or_else(|| Error::outage("the state's copy of the file has gone"))?);
            self.part.set_position(skipped);
            self.rest.start = (number + 1) * PART_BYTES;
        }
        self.part.read(buffer)
    }
}

#[derive(Default)]
pub struct UnfinishedFiles {
    /// Those whose bytes are in the state.
    pub kept: BTreeMap<Vec<u8>, Meta>,
    /// The others, until the listing shows them.
    pub unseen: BTreeMap<Vec<u8>, Meta>,
}
