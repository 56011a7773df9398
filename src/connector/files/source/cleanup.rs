//! Deletes or moves the files that the state says are finished, and only as they were when they were read.
//!
//! The transaction that finishes a file also stores the pending clean-up, under `owed/PATH\0VERSION`, so a crash
//! or a dropped link delays the clean-up and repeats no delivery. `gone/WEEK PATH` then keeps its outcome
//! for `explain`, for one to two weeks. Where a move is a copy and a delete, `copied/PATH` stands between the two.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Txn};
use tidepoll_volume::{KnownFolder, Renamed, Stamp, first_free, path, side_by_side};

use super::folder::Folder;
use super::ledger::{self, DAY_NS, FileStatus, Ledger, LedgerEntry};
use super::move_target::MoveTarget;
use super::position::now_ns;
use crate::connector::files::settings::{After, Watermark};

pub const PENDING: &[u8] = b"owed/";
/// The `KnownFolder` of `move_to` and of `failed_to`, under those names.
pub const TARGETS: &[u8] = b"target/";
const COPIED: &[u8] = b"copied/";
const GONE: &[u8] = b"gone/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOutcome {
    Delivered,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct PendingCleanup {
    pub file: Vec<u8>,
    stamp: Stamp,
    created_ns: Option<i64>,
    outcome: FileOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    duplicate_of: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Gone {
    pub outcome: FileOutcome,
    pub at_ns: i64,
    /// `None` if it was deleted.
    pub moved_to: Option<Vec<u8>>,
    /// The first name of a file that was skipped as a duplicate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duplicate_of: Option<String>,
}

impl Gone {
    pub fn save(&self, file: &[u8], txn: &mut Txn) {
        txn.save(gone_key(0, file), self);
    }
}

pub fn schedule(file: &[u8], entry: &LedgerEntry, outcome: FileOutcome, txn: &mut Txn) {
    let duplicate_of = if let FileStatus::Duplicate(first) = &entry.stage { Some(first.clone()) } else { None };
    let pending =
        PendingCleanup { file: file.to_vec(), stamp: entry.stamp, created_ns: entry.created_ns, outcome, duplicate_of };
    txn.save(numbered(&[PENDING, file, b"\0"].concat(), entry.version), &pending);
}

/// What tidepoll lately did with a file that it removed.
pub fn gone(ledger: &Ledger, file: &[u8]) -> Result<Option<Gone>> {
    let values = ledger.wait(ledger.scope.get_many([gone_key(0, file), gone_key(1, file)]))?;
    values.into_iter().flatten().next().map(|bytes| decode(&bytes)).transpose()
}

/// The path of the last file with this name that tidepoll removed, in any subfolder.
pub fn last_gone_named(ledger: &Ledger, name: &[u8]) -> Result<Option<Vec<u8>>> {
    let (mut pages, mut last, start) = (ledger.scope.pages(KeyRange::prefix(GONE)), None, gone_key(0, b"").len());
    while let Some(page) = ledger.wait(pages.next())? {
        for (key, value) in page.iter().filter(|(key, _)| path::split(&key[start..]).1 == name) {
            last = last.max(Some((decode::<Gone>(value)?.at_ns, key[start..].to_vec())));
        }
    }
    Ok(last.map(|(_, file)| file))
}

/// Drops the outcomes from before last week.
pub fn forget_old(ledger: &Ledger, txn: &mut Txn) -> Result<()> {
    let old = KeyRange::new(GONE, gone_key(1, b""));
    if !ledger.wait(ledger.scope.scan(&old, 1))?.is_empty() {
        txn.clear(old);
    }
    Ok(())
}

fn gone_key(weeks_ago: i64, file: &[u8]) -> Vec<u8> {
    [&numbered(GONE, (now_ns() / (7 * DAY_NS) - weeks_ago).max(0) as u64), file].concat()
}

/// Carries out a page of pending clean-ups. A file that may not be removed does not hold up the others.
pub fn carry_out(folder: &Folder, ledger: &Ledger, page: Vec<tidepoll_store::Entry>) -> Result<()> {
    let page = page.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect::<Result<Vec<_>>>()?;
    // Were a loss of power to undo a delivery, its file would have to be there still. This checks the fence too.
    ledger.wait(ledger.scope.commit(Txn::default(), Durability::Synced))?;
    if folder.volume.identity()?.is_none() {
        return Ok(());
    }
    let needed_markers = markers_still_needed(folder, &page)?;
    let work = Cleanup {
        folder,
        ledger,
        needed_markers,
        touched: Mutex::default(),
        made: Mutex::default(),
        found: Mutex::default(),
    };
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
    forget_old(ledger, &mut txn)?;
    ledger.commit(txn)?;
    failure.map_or(Ok(()), Err)
}

/// The markers of this page that also stand for a file that stays.
fn markers_still_needed(folder: &Folder, page: &[(Vec<u8>, PendingCleanup)]) -> Result<HashSet<Vec<u8>>> {
    let mut needed = HashSet::new();
    let Some(marker) = folder.rules.marker.as_ref().filter(|marker| marker.is_shared()) else { return Ok(needed) };
    let leaving: HashSet<_> = page.iter().map(|(_, pending)| (&*pending.file, pending.stamp.essence())).collect();
    let markers: HashSet<Vec<u8>> = page.iter().map(|(_, pending)| marker.of(&pending.file)).collect();
    let omissions = folder.list(|file, meta| {
        if !leaving.contains(&(file, meta.stamp.essence())) {
            needed.extend(markers.get(&marker.of(file)).cloned());
        }
        Ok(())
    })?;
    // A file that the listing lacks may be waiting for any of them.
    Ok(if omissions.gap.is_some() { markers } else { needed })
}

struct Cleanup<'a> {
    folder: &'a Folder,
    ledger: &'a Ledger,
    needed_markers: HashSet<Vec<u8>>,
    /// The folders whose names have changed.
    touched: Mutex<HashSet<Vec<u8>>>,
    made: Mutex<HashSet<Vec<u8>>>,
    /// The keys of the move targets that have been found or made.
    found: Mutex<HashSet<&'static str>>,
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
        let Some(now) = volume.stat(&pending.file)?.filter(|now| now.stamp == pending.stamp) else {
            // A file that we did not see go keeps its entry, since it may only be out of sight. But an entry
            // that goes by name would then hide the next file of that name, for good.
            let entry = self.ledger.entries([&*pending.file].into_iter())?.pop().flatten();
            if self.folder.mode == Watermark::Name && entry.is_some_and(|entry| entry.stamp == pending.stamp) {
                txn.delete(ledger::key(&pending.file));
            }
            txn.delete([COPIED, &pending.file].concat());
            return Ok(txn);
        };
        if now.created_ns == pending.created_ns {
            move_target.map_or(Ok(()), |move_target| self.require(move_target))?;
            let move_target = move_target.map(|move_target| move_target.today(*zone)).transpose()?;
            // The marker goes first: left behind, it would vouch for the next upload under that name.
            if let Some(marker) = &rules.marker
                && !self.needed_markers.contains(&marker.of(&pending.file))
                && let Some((marker, meta)) = marker.find(&**volume, &pending.file)?
            {
                self.dispose(&marker, meta.stamp, move_target.as_deref(), &mut txn)?;
            }
            let moved_to = self.dispose(&pending.file, pending.stamp, move_target.as_deref(), &mut txn)?;
            let (outcome, duplicate_of) = (pending.outcome, pending.duplicate_of.clone());
            Gone { outcome, at_ns: now_ns(), moved_to, duplicate_of }.save(&pending.file, &mut txn);
        }
        // Otherwise another file has taken the name, with the same size and time, and must be delivered.
        txn.delete(ledger::key(&pending.file));
        Ok(txn)
    }

    /// A folder inside the source's own may be cleared away, and is made again. Any other may be on a share.
    fn require(&self, target: &MoveTarget) -> Result<()> {
        let (mut found, volume) = (self.found.lock(), &*self.folder.volume);
        if !found.contains(target.key) {
            if target.glob.is_some() {
                volume.make_folder(&target.base)?;
            }
            let (Ledger { scope, runtime }, key) = (self.ledger, [TARGETS, target.key.as_bytes()].concat());
            KnownFolder { volume, folder: &target.base, state: scope, key: &key, runtime }.require()?;
            found.insert(target.key);
        }
        Ok(())
    }

    /// Moves a file that is as `stamp` to its own path under `move_target` and says where that is, or else deletes it.
    fn dispose(&self, file: &[u8], stamp: Stamp, move_target: Option<&[u8]>, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let (volume, note) = (&*self.folder.volume, [COPIED, file].concat());
        self.touched.lock().insert(path::split(file).0.to_vec());
        let Some(move_target) = move_target else { return volume.remove_unchanged(file, stamp).map(|()| None) };
        let noted: Option<(Stamp, Vec<u8>)> = self.ledger.wait(self.ledger.scope.load(&note))?;
        let copy = match noted {
            Some((of, copy)) if of == stamp && volume.stat(&copy)?.is_some() => copy,
            _ => {
                let target = path::join(move_target, file);
                self.make_folder(path::split(&target).0)?;
                let (outcome, number) = first_free(&target, 1, |name| volume.move_unchanged(file, name, stamp))?;
                let moved = path::numbered(&target, number);
                if outcome != Renamed::Copied {
                    return Ok((outcome == Renamed::Done).then_some(moved));
                }
                // Otherwise a delete that keeps failing would leave one more copy at each try.
                let mut copied = Txn::default();
                copied.save(note.clone(), &(stamp, &moved));
                self.ledger.commit(copied)?;
                moved
            }
        };
        volume.remove_unchanged(file, stamp)?;
        txn.delete(note);
        Ok(Some(copy))
    }

    fn make_folder(&self, folder: &[u8]) -> Result<()> {
        if !self.made.lock().contains(folder) {
            self.folder.volume.make_folder(folder)?;
            self.made.lock().insert(folder.to_vec());
            self.touched.lock().insert(folder.to_vec());
        }
        Ok(())
    }
}
