//! Decides whether a file may be read, by `duplicates` and `sequence`, and notes for both that it was delivered.
//!
//! One poll asks about one file at a time: `look_at`, `admit`, and then perhaps `note_delivered`.

use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_store::Txn;
use tidepoll_volume::{Stamp, path};

use super::duplicates::{self, Contents};
use super::folder::Folder;
use super::ledger::Ledger;
use super::sequence::Sequence;
use crate::connector::files::settings::Duplicates;

pub struct Admission {
    ledger: Ledger,
    duplicates: Duplicates,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    sequence: Option<Sequence>,
    contents: Contents,
    /// That of the file which is being read, unless it has been delivered before.
    new_hash: Option<u128>,
}

impl Admission {
    pub fn new(folder: &Folder, ledger: &Ledger) -> Arc<Self> {
        Arc::new(Self { ledger: ledger.clone(), duplicates: folder.duplicates, known: Mutex::default() })
    }

    /// Comes before the listing. It asks the state only under `sequence`.
    pub fn load(&self, folder: &Folder) -> Result<()> {
        if let Some(numbering) = &folder.numbering {
            self.known.lock().sequence = Some(Sequence::load(numbering, &self.ledger)?);
        }
        Ok(())
    }

    /// Under `sequence`: what takes the place of the file's time in the order of the work.
    pub fn order_of(&self, file: &[u8]) -> Option<i64> {
        self.known.lock().sequence.as_ref().map(|sequence| sequence.order_of(file))
    }

    /// Fails if the file must wait whatever it holds. Says whether `admit` needs its hash.
    pub fn look_at(&self, file: &[u8]) -> Result<bool> {
        let known = self.known.lock();
        let sequence = known.sequence.as_ref().filter(|sequence| !sequence.has_no_turn(file));
        sequence.and_then(|sequence| sequence.refusal(file)).map_or(Ok(self.duplicates != Duplicates::Deliver), Err)
    }

    /// Fails if the file must wait, and gives its first name if it is to be skipped. `txn` gets what is to be committed
    /// before its records. A file that `is_begun` is finished whatever it holds.
    pub fn admit(
        &self,
        (file, stamp): (&[u8], Stamp),
        hash: Option<u128>,
        is_begun: bool,
        txn: &mut Txn,
    ) -> Result<Option<String>> {
        let known = &mut *self.known.lock();
        let first = hash.map(|hash| known.contents.first_name(hash, &self.ledger)).transpose()?.flatten();
        known.new_hash = hash.filter(|_| first.is_none());
        let has_no_turn = known.sequence.as_ref().is_some_and(|sequence| sequence.has_no_turn(file));
        // Under its first name a file may be meant to come again, unless its number has been passed.
        let skips_own_name = has_no_turn && self.duplicates == Duplicates::Skip;
        let first = first.filter(|first| (first != file || skips_own_name) && !is_begun);
        if let Some(first) = first.as_ref().filter(|_| self.duplicates == Duplicates::Block) {
            return Err(duplicates::block(&self.ledger, file, stamp, first)?);
        }
        if let Some(sequence) = known.sequence.as_mut().filter(|_| first.is_none() || !has_no_turn)
            && let Err(refusal) = sequence.begin(file, txn)
        {
            sequence.drop_allowance(&self.ledger)?;
            return Err(refusal);
        }
        Ok(first.map(|first| path::text(&first).into_owned()))
    }

    /// For the transaction that finishes the file, also if it is skipped. One without records is nothing to repeat: each
    /// day without orders gives the same bytes.
    pub fn note_delivered(&self, file: &[u8], has_records: bool, txn: &mut Txn) {
        let known = &mut *self.known.lock();
        if let Some(hash) = known.new_hash.take().filter(|_| has_records) {
            known.contents.add(hash, file, txn);
        }
        if let Some(sequence) = &mut known.sequence {
            sequence.finish(file, txn);
        }
    }

    /// Comes once the poll has been through all its files.
    pub fn end(&self) -> Result<()> {
        self.known.lock().sequence.as_mut().map_or(Ok(()), |sequence| sequence.drop_allowance(&self.ledger))
    }
}

/// For `explain`: why a file that is still to be delivered cannot go now.
pub fn hindrance(folder: &Folder, ledger: &Ledger, file: &[u8], stamp: Stamp) -> Result<Option<String>> {
    if folder.duplicates == Duplicates::Block
        && let Some(first) = duplicates::blocked_as(ledger, file, stamp)?
    {
        return Ok(Some(format!("it blocks the job: {}", duplicates::reason(&first))));
    }
    let Some(numbering) = &folder.numbering else { return Ok(None) };
    Ok(Sequence::load(numbering, ledger)?.refusal(file).map(|refusal| refusal.message().to_owned()))
}
