//! Some servers remove a file once it has been fetched, which may be long before a sink has it.
//!
//! So each download from a server is noted under `fetched/PATH` until the file is delivered. If the file is gone when
//! its download ends, the state keeps its bytes under `kept/PATH`, and later polls read those. A noted file that goes
//! with no copy kept is reported.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn};
use tidepoll_volume::{Meta, Stamp, path};

use super::folder::Folder;
use super::ledger::{FileStatus, Ledger, LedgerEntry};

pub const FETCHED: &[u8] = b"fetched/";
pub const KEPT: &[u8] = b"kept/";
/// No copy is kept of a larger file.
pub const MAX_KEPT_BYTES: u64 = 16 << 20;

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

    pub fn keep(&self, file: &[u8], stamp: Stamp, content: &[u8]) -> Result<()> {
        let mut txn = Txn::default();
        txn.save([FETCHED, file].concat(), &FetchNote { stamp, is_kept: true });
        txn.put([KEPT, file].concat(), content);
        self.0.wait(self.0.scope.commit(txn, Durability::Synced))
    }

    pub fn kept(&self, file: &[u8], stamp: Stamp) -> Result<Option<Bytes>> {
        if self.kept_stamp(file)? != Some(stamp) {
            return Ok(None);
        }
        Ok(self.0.wait(self.0.scope.get(&[KEPT, file].concat()))?.map(Bytes::from))
    }

    pub fn kept_stamp(&self, file: &[u8]) -> Result<Option<Stamp>> {
        let note: Option<FetchNote> = self.0.wait(self.0.scope.load(&[FETCHED, file].concat()))?;
        Ok(note.filter(|note| note.is_kept).map(|note| note.stamp))
    }

    /// Goes with the file's delivery.
    pub fn forget(&self, file: &[u8], txn: &mut Txn) {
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
                (true, false) => self.forget(file, &mut txn),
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
            self.forget(file, &mut txn);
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

#[derive(Default)]
pub struct UnfinishedFiles {
    /// Those whose bytes are in the state.
    pub kept: BTreeMap<Vec<u8>, Meta>,
    /// The others, until the listing shows them.
    pub unseen: BTreeMap<Vec<u8>, Meta>,
}
