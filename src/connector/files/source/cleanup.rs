//! Deletes or moves the files that the state says are finished, and only as they were when they were read.
//!
//! The transaction that finishes a file also stores the pending clean-up, under `owed/PATH\0VERSION`, so a crash
//! or a dropped link delays the clean-up and repeats no delivery. `gone/WEEK PATH` then keeps its outcome
//! for `explain`, for one to two weeks.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::ledger::{self, DAY_NS, Ledger, LedgerEntry};
use super::position::now_ns;
use crate::connector::files::settings::{After, Watermark};
use crate::error::{Class, Error, Result};
use crate::state::codec::{decode, numbered};
use crate::state::{self, Durability, KeyRange, Txn};
use crate::volume::{Stamp, path, rename_numbered, side_by_side};

pub const PENDING: &[u8] = b"owed/";
const GONE: &[u8] = b"gone/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOutcome {
    Delivered,
    Failed,
}

#[derive(Serialize, Deserialize)]
struct PendingCleanup {
    file: Vec<u8>,
    stamp: Stamp,
    created_ns: Option<i64>,
    outcome: FileOutcome,
}

#[derive(Serialize, Deserialize)]
pub struct Gone {
    pub outcome: FileOutcome,
    pub at_ns: i64,
    /// `None` if it was deleted.
    pub moved_to: Option<Vec<u8>>,
}

pub fn schedule(file: &[u8], entry: &LedgerEntry, outcome: FileOutcome, txn: &mut Txn) {
    let pending = PendingCleanup { file: file.to_vec(), stamp: entry.stamp, created_ns: entry.created_ns, outcome };
    txn.save(numbered(&[PENDING, file, b"\0"].concat(), entry.version), &pending);
}

/// What tidepoll lately did with a file that it removed.
pub fn gone(ledger: &Ledger, file: &[u8]) -> Result<Option<Gone>> {
    let values = ledger.wait(ledger.scope.get_many([gone_key(0, file), gone_key(1, file)]))?;
    values.into_iter().flatten().next().map(|bytes| decode(&bytes)).transpose()
}

fn gone_key(weeks_ago: i64, file: &[u8]) -> Vec<u8> {
    [&numbered(GONE, (now_ns() / (7 * DAY_NS) - weeks_ago).max(0) as u64), file].concat()
}

/// Carries out a page of pending clean-ups. A file that may not be removed does not hold up the others.
pub fn carry_out(folder: &Folder, ledger: &Ledger, page: Vec<state::Entry>) -> Result<()> {
    let page = page.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect::<Result<Vec<_>>>()?;
    // Were a loss of power to undo a delivery, its file would have to be there still. This checks the fence too.
    ledger.wait(ledger.scope.commit(Txn::default(), Durability::Synced))?;
    if folder.volume.identity()?.is_none() {
        return Ok(());
    }
    let needed_markers = markers_still_needed(folder, &page)?;
    let work = Cleanup { folder, ledger, needed_markers, touched: Mutex::default(), made: Mutex::default() };
    let removed = side_by_side(folder.cleanup_concurrency, &page, |(_, pending)| work.remove(pending));
    let (mut txn, mut failure) = (Txn::default(), None::<Error>);
    for ((key, pending), removed) in page.into_iter().zip(removed) {
        let is_outage = failure.as_ref().is_some_and(|error| error.class() != Class::NeedsPerson);
        match removed.map(Ok).or_else(|| (!is_outage).then(|| work.remove(&pending))) {
            Some(Ok(changes)) => {
                txn.merge(changes);
                txn.delete(key);
            }
            Some(Err(error)) => failure = Some(error),
            None => {}
        }
    }
    // Were a loss of power to bring a file back, its entry would have to be there still.
    work.touched.lock().iter().try_for_each(|touched| folder.volume.sync_folder(touched))?;
    let old = KeyRange::new(GONE, gone_key(1, b""));
    if !ledger.wait(ledger.scope.scan(&old, 1))?.is_empty() {
        txn.clear(old);
    }
    ledger.commit(txn)?;
    failure.map_or(Ok(()), Err)
}

/// The markers of this page that also stand for a file that stays.
fn markers_still_needed(folder: &Folder, page: &[(Vec<u8>, PendingCleanup)]) -> Result<HashSet<Vec<u8>>> {
    let mut needed = HashSet::new();
    let Some(marker) = folder.rules.marker.as_ref().filter(|marker| marker.is_shared()) else { return Ok(needed) };
    let leaving: HashSet<_> = page.iter().map(|(_, pending)| (&*pending.file, pending.stamp.essence())).collect();
    let markers: HashSet<Vec<u8>> = page.iter().map(|(_, pending)| marker.of(&pending.file)).collect();
    folder.list(|file, meta| {
        if !leaving.contains(&(file, meta.stamp.essence())) {
            needed.extend(markers.get(&marker.of(file)).cloned());
        }
        Ok(())
    })?;
    Ok(needed)
}

struct Cleanup<'a> {
    folder: &'a Folder,
    ledger: &'a Ledger,
    needed_markers: HashSet<Vec<u8>>,
    /// The folders whose names have changed.
    touched: Mutex<HashSet<Vec<u8>>>,
    made: Mutex<HashSet<Vec<u8>>>,
}

impl Cleanup<'_> {
    /// Gives the change to the state.
    fn remove(&self, pending: &PendingCleanup) -> Result<Txn> {
        let Folder { volume, rules, after, move_to, failed_to, zone, .. } = self.folder;
        let mut txn = Txn::default();
        let move_target = match (pending.outcome, after) {
            (FileOutcome::Delivered, After::Delete) => None,
            (FileOutcome::Delivered, After::Move) => move_to.as_ref(),
            (FileOutcome::Failed, _) if failed_to.is_some() => failed_to.as_ref(),
            // The job's settings have changed since.
            _ => return Ok(txn),
        };
        let move_target = move_target.map(|move_target| move_target.today(*zone)).transpose()?;
        let Some(now) = volume.stat(&pending.file)?.filter(|now| now.stamp == pending.stamp) else {
            // A file that we did not see go keeps its entry, since it may only be out of sight. But an entry
            // that goes by name would then hide the next file of that name, for good.
            let entry = self.ledger.entries([&*pending.file].into_iter())?.pop().flatten();
            if self.folder.mode == Watermark::Name && entry.is_some_and(|entry| entry.stamp == pending.stamp) {
                txn.delete(ledger::key(&pending.file));
            }
            return Ok(txn);
        };
        if now.created_ns == pending.created_ns {
            // The marker goes first: left behind, it would vouch for the next upload under that name.
            let marker = rules.marker.as_ref().map(|marker| marker.of(&pending.file));
            if let Some(marker) = marker.filter(|marker| !self.needed_markers.contains(marker)) {
                self.dispose(&marker, move_target.as_deref())?;
            }
            let moved_to = self.dispose(&pending.file, move_target.as_deref())?;
            txn.save(gone_key(0, &pending.file), &Gone { outcome: pending.outcome, at_ns: now_ns(), moved_to });
        }
        // Otherwise another file has taken the name, with the same size and time, and must be delivered.
        txn.delete(ledger::key(&pending.file));
        Ok(txn)
    }

    /// Moves a file to its own path under `move_target` and says where that is, or else deletes it.
    fn dispose(&self, file: &[u8], move_target: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let volume = &*self.folder.volume;
        self.touched.lock().insert(path::split(file).0.to_vec());
        let Some(move_target) = move_target else { return volume.remove(file).map(|()| None) };
        let target = path::join(move_target, file);
        let parent = path::split(&target).0;
        if !self.made.lock().contains(parent) {
            volume.make_folder(parent)?;
            self.made.lock().insert(parent.to_vec());
            self.touched.lock().insert(parent.to_vec());
        }
        Ok(rename_numbered(volume, file, &target, 1)?.map(|number| path::numbered(&target, number)))
    }
}
