//! What operators ask of a folder: a reset, how much it would deliver, and the story of one file.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_store::{KeyRange, Txn};
use tidepoll_volume::{Meta, path};

use super::admission;
use super::cleanup::{self, FileOutcome, PENDING, TARGETS};
use super::duplicates::{self, CONTENTS};
use super::folder::Folder;
use super::ledger::{BEGUN, FLOOR, FileStatus, Ledger, LedgerDigests};
use super::mailbox::{FETCHED, KEPT, Mailbox};
use super::position::{FilePosition, Floor, is_above, now_ns, time_text};
use super::skim::passed_over;
use crate::connector::files::settings::Watermark;
use crate::connector::source::{Explanation, ResetTo, Verdict};

const FATES: &str = "a record may have been dropped by a filter, or become a dead letter";
const BEFORE_RESET: &str = "what was delivered before a reset is not remembered";

/// The whole content of the source's scope after the reset.
pub fn reset(folder: &Arc<Folder>, ledger: &Ledger, to: &ResetTo) -> Result<Txn> {
    let mut txn = Txn::default();
    let begun = ledger.wait(ledger.scope.get(BEGUN))?.is_some();
    if begun || *to == ResetTo::Now {
        txn.put(BEGUN, []);
    }
    let shown = match (to, &folder.start_after) {
        (ResetTo::Value(value), _) => {
            let floor = FilePosition::parse(value, folder.mode, folder.zone)?;
            txn.save(FLOOR, &floor);
            Some(floor)
        }
        (ResetTo::Start, None) => None,
        (ResetTo::Start, Some(Floor::After(floor))) => Some(floor.clone()),
        (ResetTo::Start, Some(Floor::Existing)) => {
            ledger.for_each(|file, entry| {
                if entry.stage == FileStatus::Preceded {
                    entry.save(file, &mut txn);
                }
                Ok(())
            })?;
            None
        }
        // Entries rather than a floor, so that a file that is moved in later with an old date arrives.
        (ResetTo::Now, _) => {
            let mut last_name = None;
            folder.list_first(|file, meta| {
                if folder.mode == Watermark::Name {
                    last_name = last_name.take().max(FilePosition::of(file, &meta, folder.mode));
                }
                passed_over(folder, file, &meta, FileStatus::Skipped).map(|entry| entry.save(file, &mut txn))
            })?;
            for prefix in [PENDING, CONTENTS] {
                for (key, value) in ledger.wait(ledger.scope.all(KeyRange::prefix(prefix)))? {
                    txn.put(key, value);
                }
            }
            if folder.mode == Watermark::Name { last_name } else { Some(FilePosition::Time(now_ns())) }
        }
    };
    // The server no longer has these files.
    for prefix in [FETCHED, KEPT].into_iter().filter(|_| *to != ResetTo::Now) {
        ledger
            .wait(ledger.scope.all(KeyRange::prefix(prefix)))?
            .into_iter()
            .for_each(|(key, value)| txn.put(key, value));
    }
    for (key, target) in ledger.wait(ledger.scope.all(KeyRange::prefix(TARGETS)))? {
        txn.put(key, target);
    }
    if let Some(shown) = shown {
        txn.set_watermark(&shown.to_string());
    }
    Ok(txn)
}

/// How many of the files that are there now would be delivered after the reset.
pub fn count_after(folder: &Folder, ledger: &Ledger, to: &ResetTo) -> Result<u64> {
    let floor = match to {
        ResetTo::Now => return Ok(0),
        ResetTo::Start => folder.start_after.clone(),
        ResetTo::Value(value) => Some(Floor::After(FilePosition::parse(value, folder.mode, folder.zone)?)),
    };
    let mut preceded = match floor {
        Some(Floor::Existing) if ledger.wait(ledger.scope.get(BEGUN))?.is_none() => return Ok(0),
        Some(Floor::Existing) => {
            Some(LedgerDigests::load(ledger, folder.mode, 0, |entry| entry.stage == FileStatus::Preceded)?)
        }
        _ => None,
    };
    let mut count = 0;
    folder.list(|file, meta| {
        let passed = preceded.as_mut().is_some_and(|known| known.covers(file, &meta));
        count += u64::from(!passed && is_above(floor.as_ref(), file, &meta, folder.mode)?);
        Ok(())
    })?;
    Ok(count)
}

pub fn explain(folder: &Folder, ledger: &Ledger, item: &str) -> Result<Explanation> {
    let item = path::normalize(item.as_bytes());
    let file = path::strip_folder(&item, folder.volume.root()).filter(|_| item.starts_with(b"/")).unwrap_or(&item);
    let (verdict, reason) = if !path::is_inside(file) {
        (Verdict::Absent, format!("that is not the path of a file inside {}", folder.volume.location()))
    } else if let Some(meta) = folder.volume.stat(file)? {
        explain_present(folder, ledger, file, &meta)?
    } else {
        explain_missing(folder, ledger, file)?
    };
    Ok(Explanation { verdict, reason })
}

pub fn explain_present(folder: &Folder, ledger: &Ledger, file: &[u8], meta: &Meta) -> Result<(Verdict, String)> {
    let entry = ledger.entries([file].into_iter())?.pop().flatten();
    let (floor, round) = ledger.floor_and_round(folder)?;
    let stage = entry.as_ref().map(|entry| (&entry.stage, entry.covers(file, meta, folder.mode, round)));
    let unchanged = entry.as_ref().is_some_and(|entry| entry.stamp == meta.stamp);
    let is_followed = entry.is_some() && folder.rules.is_rotated_log(file);
    let refusal =
        folder.rules.refuse_path(file).filter(|_| !is_followed).or_else(|| folder.rules.refuse_size(meta.stamp.size));
    let marker = folder.rules.marker.as_ref();
    let unsettled = folder.time_to_settle(meta, now_ns());
    Ok(match (stage, refusal, floor, marker) {
        (Some((FileStatus::Delivered, _)), ..) if unchanged => {
            let again = if folder.has_rounds() { ", and watermark = \"none\" reads it on every poll" } else { "" };
            let read = match entry.as_ref().is_some_and(|entry| entry.skipped_start) {
                true => {
                    "the whole records that were added since a reset or `start_after` passed over it were read".into()
                }
                false if folder.append => format!("the whole records in its {} bytes were read", meta.stamp.size),
                false => format!("all its {} bytes were read", meta.stamp.size),
            };
            (Verdict::Delivered, format!("{read}{again}; {FATES}"))
        }
        (Some((FileStatus::Delivered, true)), ..) => (
            Verdict::Delivered,
            "only as it was earlier: it has changed since, but this `watermark` takes each file once".into(),
        ),
        (Some((FileStatus::Failed(why), true)), ..) => {
            (Verdict::Failed, format!("{why}; it is read again once it changes"))
        }
        (Some((FileStatus::DeliveredWithExcerpt, true)), ..) => {
            (Verdict::Failed, "one of its records is too large for its dead letter, so the file is not deleted".into())
        }
        (Some((FileStatus::Duplicate(first), true)), ..) => (Verdict::Skipped, duplicates::reason(first)),
        (Some((FileStatus::Skipped, true)), ..) => {
            (Verdict::Skipped, format!("it was there at a reset to \"now\"; {BEFORE_RESET}"))
        }
        (Some((FileStatus::Delivered | FileStatus::DeliveredWithExcerpt, _)), Some(refusal), ..) => {
            (Verdict::Skipped, format!("it was delivered as it was earlier, but has changed, and now {refusal}"))
        }
        (Some((FileStatus::Started | FileStatus::StartedWithExcerpt, _)), Some(refusal), ..) => {
            (Verdict::Skipped, format!("some of its records may have been delivered, but now {refusal}"))
        }
        (_, Some(refusal), ..) => (Verdict::Skipped, refusal.to_string()),
        (Some((FileStatus::Preceded, true)), ..) | (_, _, Some(Floor::Existing), _) => {
            (Verdict::Skipped, "start_after = \"now\" leaves out what is there at the first poll".into())
        }
        (_, _, Some(ref floor @ Floor::After(ref position)), _) if !is_above(Some(floor), file, meta, folder.mode)? => {
            let earlier = match stage {
                Some((FileStatus::Delivered, _)) => "it was delivered as it was earlier",
                _ => BEFORE_RESET,
            };
            (
                Verdict::Skipped,
                format!("it does not come after {position}, which `start_after` or a reset set; {earlier}"),
            )
        }
        (.., Some(marker)) if marker.find(&*folder.volume, file)?.is_none() => {
            (Verdict::Pending, format!("its `done_file` marker, {}, is not there yet", path::text(&marker.of(file))))
        }
        _ if let Some(why) = admission::hindrance(folder, ledger, file, meta.stamp)? => (Verdict::Pending, why),
        (Some((FileStatus::Started | FileStatus::StartedWithExcerpt, _)), ..) => {
            (Verdict::Pending, "it has been begun, and goes on from where it stopped".into())
        }
        (.., None) if !unsettled.is_zero() => {
            let settle = humantime::format_duration(folder.settle);
            (Verdict::Pending, format!("it must first stay unchanged for {settle} (`settle`)"))
        }
        (Some(_), ..) => (Verdict::Pending, "it has changed, so the next poll reads it again".into()),
        (None, ..) => (Verdict::Pending, "it is new, and the next poll reads it".into()),
    })
}

pub fn explain_missing(folder: &Folder, ledger: &Ledger, file: &[u8]) -> Result<(Verdict, String)> {
    let missing = format!("there is no such file in {}", folder.volume.location());
    let stage = ledger.entries([file].into_iter())?.pop().flatten().map(|entry| entry.stage);
    let kept = Mailbox::of(folder, ledger).map(|mailbox| mailbox.kept_stamp(file)).transpose()?.flatten();
    if kept.is_some() && !matches!(stage, Some(FileStatus::Failed(_) | FileStatus::DeliveredWithExcerpt)) {
        return Ok((
            Verdict::Pending,
            "the server removed it once it was fetched, and the next poll reads the state's copy".into(),
        ));
    }
    Ok(match (stage, cleanup::gone(ledger, file)?) {
        (Some(FileStatus::Delivered), _) => (Verdict::Delivered, format!("it has since left the folder; {FATES}")),
        (Some(FileStatus::DeliveredWithExcerpt), _) => (
            Verdict::Failed,
            "one of its records was too large for its dead letter; it has since left the folder".into(),
        ),
        (Some(FileStatus::Duplicate(first)), _) => (Verdict::Skipped, duplicates::reason(&first)),
        (Some(FileStatus::Failed(why)), _) => (Verdict::Failed, format!("{why}; it has since left the folder")),
        (Some(FileStatus::Started | FileStatus::StartedWithExcerpt), _) => {
            (Verdict::Absent, format!("{missing}; it left before all of it was delivered"))
        }
        (_, Some(gone)) => {
            let fate = gone.moved_to.map_or("deleted".into(), |target| format!("moved to {}", path::text(&target)));
            match (gone.outcome, time_text(gone.at_ns)) {
                (_, at) if let Some(first) = &gone.duplicate_of => {
                    (Verdict::Skipped, format!("{}; it was {fate} at {at} (`after`)", duplicates::reason(first)))
                }
                (FileOutcome::Delivered, at) => (Verdict::Delivered, format!("it was then {fate}, at {at} (`after`)")),
                (FileOutcome::Failed, at) => {
                    (Verdict::Failed, format!("it was unreadable, and {fate} at {at} (`failed_to`)"))
                }
            }
        }
        (Some(_), _) => (Verdict::Absent, format!("{missing}; it was passed over by a reset or `start_after`")),
        _ => (Verdict::Absent, format!("{missing}, and the state no longer knows of one, if it ever did")),
    })
}
