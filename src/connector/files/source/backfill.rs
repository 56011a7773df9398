//! The files whose time or name lies in a range, for a backfill: those in the folder, and those that it has moved away.
//!
//! They are read as any poll reads them, with a ledger of their own, from a folder whose settings remove nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_volume::settings::VolumeSettings;
use tidepoll_volume::{Filter, Found, LocalKeys, Meta, Volume, path};

use super::folder::{Folder, Narrowing};
use super::ledger::{FileStatus, Ledger, LedgerDigests};
use super::mailbox::Mailbox;
use super::move_target::MoveTarget;
use super::position::{FilePosition, is_above, now_ns};
use crate::connector::files::settings::{After, Duplicates, Watermark};
use crate::connector::ranged::{WatermarkRange, no_range};

struct FileRange {
    positions: std::ops::Range<FilePosition>,
    asked_ns: i64,
    /// The ledger of the job's own polls, and the folder as those see it.
    live: (Ledger, Arc<Folder>),
    /// Whether a file that the job has yet to deliver is left to it: it may go by being fetched or delivered, or be held back.
    leaves_new_files: bool,
    /// Lists `move_to` from the part on that is the same on every day, where that lies outside the folder.
    outside: Option<Arc<dyn Volume>>,
}

/// Makes `own` the folder of a backfill. `live` is another instance of it.
pub fn narrow(own: &mut Folder, live: Arc<Folder>, range: &WatermarkRange, context: &Context) -> Result<()> {
    if own.mode == Watermark::None {
        return Err(no_range("its files have watermark = \"none\""));
    } else if own.append {
        return Err(no_range("the time of a log that is appended to says nothing of its lines"));
    }
    let position = |text: &str| FilePosition::parse(text, own.mode, own.zone);
    let (from, to) = (position(&range.from)?, position(&range.to)?);
    if from >= to {
        return Err(range.is_backwards());
    }
    let outside = live.move_to.as_ref().map(|target| lister_of(&live, target, context)).transpose()?.flatten();
    let holds_back = own.numbering.is_some() || own.duplicates != Duplicates::Deliver;
    let leaves_new_files = own.may_be_mailbox || own.after != After::Keep || holds_back;
    let asked_ns = range.asked_at.timestamp_nanos_opt().unwrap_or(i64::MAX);
    let live = (Ledger::new(&range.live), live);
    own.range = Some(Box::new(FileRange { positions: from..to, asked_ns, live, leaves_new_files, outside }));
    (own.after, own.move_to, own.failed_to, own.start_after, own.numbering) = (After::Keep, None, None, None, None);
    if own.duplicates == Duplicates::Block {
        own.duplicates = Duplicates::Skip;
    }
    Ok(())
}

/// Lists a folder that `narrow` has made.
pub fn check(folder: &Folder) -> Result<()> {
    let mut has_any = false;
    let omissions = folder.list(|_, _| {
        has_any = true;
        Ok(())
    })?;
    if !has_any && folder.range.as_ref().is_some_and(|range| range.after() == After::Delete) {
        return Err(no_range("after = \"delete\" has removed the files that were delivered"));
    }
    omissions.gap.map_or(Ok(()), Err)
}

/// `None` if the folder's own listing reaches `target`.
fn lister_of(folder: &Folder, target: &MoveTarget, context: &Context) -> Result<Option<Arc<dyn Volume>>> {
    let by_hand = "deliver single files with `tidepoll redeliver`, or copy them back into the folder";
    // Of all volumes, only a bucket is neither local nor a possible mailbox.
    if folder.mode != Watermark::Name && !folder.local && !folder.may_be_mailbox {
        return Err(
            no_range("an object in `move_to` has the time of its move, and no longer its own").with_help(by_hand)
        );
    }
    if target.glob.is_some() {
        return Ok(None);
    } else if !folder.local || target.base.is_empty() {
        return Err(
            no_range("`move_to` lies outside the source's folder, where it cannot be listed").with_help(by_hand)
        );
    }
    let base = path::normalize(&path::join(folder.volume.root(), &target.base));
    LocalKeys { path: OsStr::from_bytes(&base).into() }.open(context).map(Some)
}

impl FileRange {
    /// The path that a file had before it was moved, with the number that it may have got then. `None` if it was not.
    fn former_path(&self, file: &[u8]) -> Result<Option<Vec<u8>>> {
        let folder = &self.live.1;
        folder.move_to.as_ref().map_or(Ok(None), |target| target.strip_from(file, &*folder.volume))
    }

    fn holds(&self, name: &[u8], meta: &Meta) -> Result<bool> {
        let position = FilePosition::of(name, meta, self.live.1.mode).ok_or_else(|| {
            Error::invalid(format!("{:?} has no exact time, so it may or may not lie in the range", path::text(name)))
        })?;
        // What has come since the request is the job's own to deliver. A file may also have been dated ahead long ago.
        let has_come_since = matches!(position, FilePosition::Time(ns)
            if ns > self.asked_ns && (self.asked_ns..=now_ns()).contains(&meta.touched_ns.unwrap_or(ns)));
        Ok(self.positions.contains(&position) && !has_come_since)
    }

    fn list_moved(&self, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let folder = &self.live.1;
        let Some(target) = &folder.move_to else { return Ok(()) };
        let base = path::normalize(&path::join(folder.volume.root(), &target.base));
        let (volume, inside, prefix) = match &self.outside {
            Some(volume) if volume.identity()?.is_none() => return Ok(()),
            Some(volume) => (volume, &[][..], &target.base[..]),
            None => (&folder.volume, path::strip_folder(&base, folder.volume.root()).unwrap_or_default(), &[][..]),
        };
        volume.list(&Under(inside), &mut |entry| {
            let Found::File(file, meta) = entry else {
                return if matches!(entry, Found::Gap(_)) { found(entry) } else { Ok(()) };
            };
            let file = path::normalize(&path::join(prefix, file));
            // Another job may move its files there too.
            let is_own = |name: &[u8]| folder.rules.refuse_path(name).is_none();
            match self.former_path(&file)?.filter(|name| is_own(name) || is_own(&without_number(name))) {
                Some(name) if self.holds(&name, &meta)? => found(Found::File(&file, meta)),
                _ => Ok(()),
            }
        })
    }
}

impl Narrowing for FileRange {
    fn list(&self, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let (ledger, folder) = &self.live;
        if Mailbox::of(folder, ledger).map(|mailbox| mailbox.removes_files()).transpose()?.flatten() == Some(true) {
            return Err(no_range("the server removes each file that is fetched"));
        }
        let (floor, round) = ledger.floor_and_round(folder)?;
        let is_passed = |stage: &FileStatus| !matches!(stage, FileStatus::Duplicate(_));
        let load = || LedgerDigests::load(ledger, folder.mode, round, |entry| is_passed(&entry.stage));
        let mut passed = self.leaves_new_files.then(load).transpose()?;
        folder.volume.list(&folder.rules, &mut |entry| {
            if let Found::File(file, meta) = &entry {
                let is_known = passed.as_mut().is_none_or(|passed| passed.covers(file, meta));
                if !self.holds(file, meta)? || (!is_known && is_above(floor.as_ref(), file, meta, folder.mode)?) {
                    return Ok(());
                }
            }
            found(entry)
        })?;
        self.list_moved(found)
    }

    fn after(&self) -> After {
        self.live.1.after
    }

    fn is_moved(&self, file: &[u8]) -> Result<bool> {
        Ok(self.former_path(file)?.is_some())
    }
}

/// `a-2.csv` as `a.csv`.
fn without_number(file: &[u8]) -> Vec<u8> {
    let Some(dash) = memchr::memrchr(b'-', file) else { return file.to_vec() };
    let digits = file[dash + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    if digits == 0 { file.to_vec() } else { [&file[..dash], &file[dash + 1 + digits..]].concat() }
}

/// All that lies in one subfolder.
struct Under<'a>(&'a [u8]);

impl Filter for Under<'_> {
    fn enters(&self, folder: &[u8]) -> bool {
        path::strip_folder(self.0, folder).is_some() || self.wants(folder)
    }

    fn wants(&self, file: &[u8]) -> bool {
        path::strip_folder(file, self.0).is_some()
    }

    fn wants_hidden(&self) -> bool {
        true
    }
}
