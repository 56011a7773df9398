//! Removes the files that no recent version needs, and the start of a long log.
//!
//! A file goes only if the log says that it was removed, or if its name shows that a writer left it behind. Whatever else lies
//! in the folder stays. So does a file with the name of one that is needed, whatever its folder: a share that ignores case may
//! list a partition's folder in another spelling than the log has.

use std::collections::HashSet;

use tidepoll_base::error::Result;

use crate::data::vectors::{self, FILE_PREFIX};
use crate::data::writer::FILE_SUFFIX;
use crate::log::actions::now_ms;
use crate::log::features;
use crate::log::names::{self, LOG, LogFile};
use crate::log::snapshot::{DAY_MS, Snapshot};
use crate::log::table::Table;

/// A younger file that no version names may belong to a commit that is under way.
const UNNAMED_FOR_MS: i64 = 7 * DAY_MS;
/// An entry can go only once a checkpoint has followed it, and its statistics hold values that may have been masked since.
const CHECKPOINT_WITHIN_MS: i64 = 7 * DAY_MS;

pub fn sweep(table: &mut Table) -> Result<()> {
    let mut listed = Vec::new();
    let enters = |folder: &str| folder == LOG || folder.split('/').all(|name| name.contains('='));
    table.folder.list(true, enters, &mut |file, stamp| {
        listed.push((file.to_owned(), stamp.modified_ns.map_or(i64::MAX, |ns| ns / 1_000_000)));
    })?;
    // Only now, so that it knows of every file that was listed and has landed.
    table.refresh()?;
    let Some(snapshot) = table.snapshot() else { return Ok(()) };
    features::check(snapshot, table.folder.location(), false)?;
    listed.sort_unstable();
    let spent = spent_files(snapshot, &listed).into_iter().chain(spent_log(snapshot, &listed));
    spent.into_iter().try_for_each(|file| table.folder.remove(file))?;
    if awaits_checkpoint(snapshot, &listed) { table.checkpoint_after(1) } else { Ok(()) }
}

fn awaits_checkpoint(snapshot: &Snapshot, listed: &[(String, i64)]) -> bool {
    let next = names::entry(snapshot.checkpoint.unwrap_or(0) + 1);
    listed.iter().any(|(file, ms)| *file == next && *ms < now_ms() - CHECKPOINT_WITHIN_MS)
}

fn name_of(file: &str) -> &str {
    file.rsplit_once('/').map_or(file, |(_, name)| name)
}

/// `listed` has each file with the time at which it was written.
fn spent_files<'a>(snapshot: &Snapshot, listed: &'a [(String, i64)]) -> Vec<&'a str> {
    let since_ms = snapshot.needs_files_since_ms();
    let (mut needed, mut expired) = (HashSet::<String>::new(), HashSet::new());
    for (file, add) in &snapshot.files {
        needed.extend(add.deletion_vector.iter().filter_map(vectors::file_of).chain([file.clone()]));
    }
    for ((file, _), removed) in &snapshot.removed {
        let set = if removed.deletion_timestamp.is_some_and(|ms| ms < since_ms) { &mut expired } else { &mut needed };
        set.extend(removed.deletion_vector.iter().filter_map(vectors::file_of).chain([file.clone()]));
    }
    let needed: HashSet<&str> = needed.iter().map(|file| name_of(file)).collect();
    let left_before_ms = since_ms.min(now_ms() - UNNAMED_FOR_MS);
    let is_left_behind = |file: &str, written_ms: i64| {
        (file.ends_with(FILE_SUFFIX) || (file.starts_with(FILE_PREFIX) && file.ends_with(".bin")))
            && written_ms < left_before_ms
    };
    let spent = listed
        .iter()
        .filter(|(file, ms)| !needed.contains(name_of(file)) && (expired.contains(file) || is_left_behind(file, *ms)));
    spent.map(|(file, _)| file.as_str()).collect()
}

/// All before the latest checkpoint that is older than the log must be, the oldest first.
fn spent_log<'a>(snapshot: &Snapshot, listed: &'a [(String, i64)]) -> Vec<&'a str> {
    if snapshot.property("delta.enableExpiredLogCleanup").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        return Vec::new();
    }
    let since_ms = snapshot.ago_ms("delta.logRetentionDuration", 30);
    let log = || listed.iter().filter_map(|(file, ms)| Some((file.as_str(), *ms, names::parse(file)?)));
    let old = log().filter(|(_, ms, (_, kind))| *ms < since_ms && *kind == LogFile::Checkpoint(None));
    let first_kept = old.map(|(_, _, (version, _))| version).max().unwrap_or(0);
    log().filter(|(_, _, (version, _))| *version < first_kept).map(|(file, ..)| file).collect()
}
