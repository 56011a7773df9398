//! What operators ask of a folder: a reset, how much it would deliver, and the story of one file.

use std::sync::Arc;

use super::cleanup::{self, OWED, Outcome};
use super::folder::Folder;
use super::ledger::{BEGUN, FLOOR, Known, Ledger, Stage};
use super::position::{Floor, Position, is_above, now_ns, time_text};
use super::reading::passed_over;
use crate::connector::files::settings::Watermark;
use crate::connector::source::{Explanation, ResetTo, Verdict};
use crate::error::Result;
use crate::state::{KeyRange, Txn};
use crate::volume::{Meta, path};

/// The whole content of the source's scope after the reset.
pub fn reset(folder: &Arc<Folder>, ledger: &Ledger, to: &ResetTo) -> Result<Txn> {
    let mut txn = Txn::default();
    let begun = ledger.wait(ledger.scope.get(BEGUN))?.is_some();
    if begun || *to == ResetTo::Now {
        txn.put(BEGUN, []);
    }
    let shown = match (to, &folder.start_after) {
        (ResetTo::Value(value), _) => {
            let floor = Position::parse(value, folder.mode, folder.zone)?;
            txn.save(FLOOR, &floor);
            Some(floor)
        }
        (ResetTo::Start, None) => None,
        (ResetTo::Start, Some(Floor::After(floor))) => Some(floor.clone()),
        (ResetTo::Start, Some(Floor::Existing)) => {
            ledger.for_each(|file, entry| {
                if entry.stage == Stage::Preceded {
                    entry.save(file, &mut txn);
                }
                Ok(())
            })?;
            None
        }
        // Entries rather than a floor, so that a file that is moved in later with an old date arrives.
        (ResetTo::Now, _) => {
            let mut last_name = None;
            folder.list(|file, meta| {
                if folder.mode == Watermark::Name {
                    last_name = last_name.take().max(Position::of(file, &meta, folder.mode));
                }
                passed_over(folder, file, &meta, Stage::Skipped).map(|entry| entry.save(file, &mut txn))
            })?;
            ledger
                .wait(ledger.scope.all(KeyRange::prefix(OWED)))?
                .into_iter()
                .for_each(|(key, owed)| txn.put(key, owed));
            if folder.mode == Watermark::Name { last_name } else { Some(Position::Time(now_ns())) }
        }
    };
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
        ResetTo::Value(value) => Some(Floor::After(Position::parse(value, folder.mode, folder.zone)?)),
    };
    let mut preceded = match floor {
        Some(Floor::Existing) if ledger.wait(ledger.scope.get(BEGUN))?.is_none() => return Ok(0),
        Some(Floor::Existing) => Some(Known::load(ledger, folder.mode, 0, |entry| entry.stage == Stage::Preceded)?),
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

fn explain_present(folder: &Folder, ledger: &Ledger, file: &[u8], meta: &Meta) -> Result<(Verdict, String)> {
    let entry = ledger.entries([file].into_iter())?.pop().flatten();
    let (floor, round) = ledger.footing(folder)?;
    let stage = entry.as_ref().map(|entry| (&entry.stage, entry.covers(file, meta, folder.mode, round)));
    let unchanged = entry.as_ref().is_some_and(|entry| entry.stamp == meta.stamp);
    let refusal = folder.rules.refuse_path(file).or_else(|| folder.rules.refuse_size(meta.stamp.size));
    let marker = folder.rules.marker.as_ref().map(|marker| marker.of(file));
    let unsettled = folder.time_to_settle(meta, now_ns());
    Ok(match (stage, refusal, floor, marker) {
        (Some((Stage::Delivered, _)), ..) if unchanged => {
            let again = if folder.has_rounds() { ", and watermark = \"none\" reads it on every poll" } else { "" };
            (Verdict::Delivered, format!("all its {} bytes were read{again}", meta.stamp.size))
        }
        (Some((Stage::Delivered, true)), ..) => {
            (Verdict::Delivered, "it has changed since, but this `watermark` takes each file once".into())
        }
        (Some((Stage::Failed(why), true)), ..) => (Verdict::Failed, format!("{why}; it is read again once it changes")),
        (Some((Stage::DeliveredWithExcerpt, true)), ..) => {
            (Verdict::Failed, "one of its records is too large for its dead letter, so the file is not deleted".into())
        }
        (Some((Stage::Skipped, true)), ..) => (Verdict::Skipped, "it was there at a reset to \"now\"".into()),
        (_, Some(refusal), ..) => (Verdict::Skipped, refusal.to_string()),
        (Some((Stage::Preceded, true)), ..) | (_, _, Some(Floor::Existing), _) => {
            (Verdict::Skipped, "start_after = \"now\" leaves out what is there at the first poll".into())
        }
        (_, _, Some(ref floor @ Floor::After(ref position)), _) if !is_above(Some(floor), file, meta, folder.mode)? => {
            (Verdict::Skipped, format!("it does not come after {position}, which `start_after` or a reset set"))
        }
        (.., Some(marker)) if folder.volume.stat(&marker)?.is_none() => {
            (Verdict::Pending, format!("its `done_file` marker, {}, is not there yet", path::text(&marker)))
        }
        (Some((Stage::Started | Stage::StartedWithExcerpt, _)), ..) => {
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

fn explain_missing(folder: &Folder, ledger: &Ledger, file: &[u8]) -> Result<(Verdict, String)> {
    let missing = format!("there is no such file in {}", folder.volume.location());
    let stage = ledger.entries([file].into_iter())?.pop().flatten().map(|entry| entry.stage);
    Ok(match (stage, cleanup::gone(ledger, file)?) {
        (Some(Stage::Delivered), _) => (Verdict::Delivered, "it has since left the folder".into()),
        (Some(Stage::Failed(why)), _) => (Verdict::Failed, format!("{why}; it has since left the folder")),
        (Some(Stage::Started), _) => (Verdict::Absent, format!("{missing}; it left before all of it was delivered")),
        (_, Some(gone)) => {
            let fate = gone.moved_to.map_or("deleted".into(), |target| format!("moved to {}", path::text(&target)));
            match (gone.outcome, time_text(gone.at_ns)) {
                (Outcome::Delivered, at) => (Verdict::Delivered, format!("it was then {fate}, at {at} (`after`)")),
                (Outcome::Failed, at) => {
                    (Verdict::Failed, format!("it was unreadable, and {fate} at {at} (`failed_to`)"))
                }
            }
        }
        _ => (Verdict::Absent, missing),
    })
}
