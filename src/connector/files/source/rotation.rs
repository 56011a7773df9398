//! Follows logs through their rotations, under `append`.
//!
//! A ledger entry belongs to a content, not to a name. Before a poll reads, each entry whose file has changed or gone is
//! given to the file that now holds what it had read, whether that was renamed, copied or compressed. All entries move
//! in one commit, so a crash finds them either all before or all after.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_store::codec::pack;
use tidepoll_store::{Durability, Txn};
use tidepoll_volume::{Meta, Stamp};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::folder::Folder;
use super::ledger::{self, DAY_NS, FileStatus, Ledger, LedgerDigests, LedgerEntry};
use super::log_names::{self, RotatedName};
use super::position::now_ns;
use super::rules::SkipReason;
use super::sample::{SAMPLED_BYTES, Sample};
use super::skim::{holds_bookmark, passed_over};

/// One poll follows this many changed files, and as many that have gone.
pub const MAX_FOLLOWED: usize = 10_000;
/// A smaller log is checked in full each time that it grows.
const LARGE_LOG_BYTES: u64 = 8 << 20;

/// A listed file that no entry covers.
pub struct ChangedFile {
    path: Vec<u8>,
    meta: Meta,
    rotated: Option<RotatedName>,
    /// The index of the `Generation` that it holds.
    holds: Option<usize>,
}

impl ChangedFile {
    pub fn new(path: &[u8], meta: Meta) -> Self {
        Self { path: path.to_vec(), meta, rotated: log_names::parse(path), holds: None }
    }
}

/// An entry whose file has changed or gone.
struct Generation {
    path: Vec<u8>,
    entry: LedgerEntry,
    /// The index of the `ChangedFile` that holds it, and whether its sample was enough to tell.
    found: Option<(usize, bool)>,
}

/// A file to read, with the entry that it now has.
pub struct FollowedFile {
    pub meta: Meta,
    pub entry: LedgerEntry,
    /// Whether what comes before the bookmark need not be read again.
    pub has_only_grown: bool,
    /// Puts older generations first among files of the same time.
    pub age: i64,
}

struct Rotations<'a> {
    folder: &'a Arc<Folder>,
    files: Vec<ChangedFile>,
    by_path: HashMap<Vec<u8>, usize>,
    /// Longest first, since a header alone is the start of every generation.
    generations: Vec<Generation>,
    /// The entries of the names that rotated files come from.
    live: HashMap<Vec<u8>, LedgerEntry>,
}

/// `known` has seen the whole listing.
pub fn follow(
    folder: &Arc<Folder>,
    ledger: &Ledger,
    known: &LedgerDigests,
    files: Vec<ChangedFile>,
) -> Result<HashMap<Vec<u8>, FollowedFile>> {
    let by_path: HashMap<Vec<u8>, usize> = files.iter().map(|file| file.path.clone()).zip(0..).collect();
    let live_names: HashSet<&[u8]> = files.iter().filter_map(|file| Some(&*file.rotated.as_ref()?.live)).collect();
    let (mut generations, mut live, mut gone) = (Vec::new(), HashMap::new(), 0);
    ledger.for_each(|path, entry| {
        if live_names.contains(path) {
            live.insert(path.to_vec(), entry.clone());
        }
        let is_changed = by_path.contains_key(path);
        let has_just_gone = entry.absent_since_ns.is_none_or(|since| now_ns() - since < 2 * DAY_NS);
        if is_changed || (has_just_gone && gone < MAX_FOLLOWED && !known.has_seen(path, &entry)) {
            gone += usize::from(!is_changed);
            generations.push(Generation { path: path.to_vec(), entry, found: None });
        }
        Ok(())
    })?;
    generations.sort_by_key(|it| Reverse(it.entry.sample.map_or(it.entry.stamp.size, |sample| sample.size)));
    let mut rotations = Rotations { folder, files, by_path, generations, live };
    rotations.find_generations()?;
    rotations.store(ledger)
}

impl Rotations<'_> {
    fn find_generations(&mut self) -> Result<()> {
        let (mut by_birth, mut by_log) = (HashMap::<_, Vec<usize>>::new(), HashMap::<_, Vec<usize>>::new());
        for (index, file) in self.files.iter().enumerate() {
            by_birth.entry(file.meta.created_ns).or_default().push(index);
            if let Some(name) = file.rotated.as_ref().filter(|name| self.live.contains_key(&name.live)) {
                by_log.entry(name.live.clone()).or_default().push(index);
            }
        }
        by_birth.remove(&None);
        for by_sample in [true, false] {
            for generation in 0..self.generations.len() {
                let Generation { path, entry, found: None } = &self.generations[generation] else { continue };
                let own = self.by_path.get(path).copied();
                let same_file = own.filter(|&own| self.files[own].meta.created_ns == entry.created_ns);
                let log =
                    log_names::parse(path).filter(|_| !by_log.contains_key(path)).map_or(path.clone(), |it| it.live);
                let renamed = by_birth.get(&entry.created_ns).into_iter().flatten().copied();
                let copied = by_log.get(&log).into_iter().flatten().copied();
                let mut tried = HashSet::new();
                let mut found = None;
                for file in same_file.into_iter().chain(renamed).chain(own).chain(copied) {
                    if tried.insert(file) && self.holds(&self.files[file], &self.generations[generation], by_sample)? {
                        found = Some(file);
                        break;
                    }
                }
                if let Some(file) = found {
                    (self.files[file].holds, self.generations[generation].found) =
                        (Some(generation), Some((file, by_sample)));
                }
            }
        }
        Ok(())
    }

    fn holds(&self, file: &ChangedFile, generation: &Generation, by_sample: bool) -> Result<bool> {
        let (volume, Generation { path, entry, .. }) = (&*self.folder.volume, generation);
        let has_moved = file.path != *path;
        if file.holds.is_some() || (has_moved && file.meta.stamp.modified_ns < entry.stamp.modified_ns) {
            return Ok(false);
        }
        let sample = entry.sample.filter(|sample| sample.size > 0 || !has_moved);
        let holds = match (sample, &entry.bookmark) {
            (Some(sample), _) if by_sample => {
                sample.size <= file.meta.stamp.size && sample.matches(volume, &file.path)?
            }
            (_, Some(bookmark)) if !by_sample => holds_bookmark(self.folder, &file.path, &file.meta, bookmark)?,
            _ => false,
        };
        // The listing may only have left the entry's own file out.
        let may_have_stayed = holds && has_moved && !self.by_path.contains_key(path);
        Ok(holds && !(may_have_stayed && sample.map_or(Ok(false), |sample| sample.matches(volume, path))?))
    }

    fn store(self, ledger: &Ledger) -> Result<HashMap<Vec<u8>, FollowedFile>> {
        let (mut txn, mut followed, mut is_news) = (Txn::default(), HashMap::new(), false);
        for Generation { path, entry, found } in &self.generations {
            if found.is_some_and(|(file, _)| self.files[file].path != *path) {
                // Until the log is written again, this says that it is one, and when it was last read.
                let vacant = LedgerEntry::new(&Stamp { size: 0, ..entry.stamp }.into(), FileStatus::Delivered);
                if self.live.contains_key(path) {
                    vacant.save(path, &mut txn)
                } else {
                    txn.delete(ledger::key(path))
                }
                is_news = true;
            }
        }
        let lost: HashMap<&[u8], &LedgerEntry> =
            self.generations.iter().filter(|it| it.found.is_none()).map(|it| (&*it.path, &it.entry)).collect();
        for file in &self.files {
            let entry = match file.holds.map(|generation| &self.generations[generation]) {
                Some(Generation { path, entry, .. }) => {
                    Some(LedgerEntry { stream: Some(entry.stream(path)), absent_since_ns: None, ..entry.clone() })
                }
                None => self.entry_for_new(file, &lost)?,
            };
            let Some(mut entry) = entry else {
                if lost.contains_key(&*file.path) {
                    txn.delete(ledger::key(&file.path));
                }
                continue;
            };
            let has_only_grown = self.has_only_grown(file)?;
            entry.sample = Sample::take(&*self.folder.volume, &file.path, file.meta.stamp.size)?.or(entry.sample);
            entry.save(&file.path, &mut txn);
            is_news |= file.holds.is_none();
            if !entry.covers(&file.path, &file.meta, self.folder.mode, 0) {
                let age = if file.rotated.is_some() { 1 + i64::from(file.holds.is_some()) } else { 0 };
                followed.insert(file.path.clone(), FollowedFile { meta: file.meta, entry, has_only_grown, age });
            }
        }
        // A new version must outlast a loss of power, as the idempotency keys are made of it.
        ledger.wait(ledger.scope.commit(txn, if is_news { Durability::Synced } else { Durability::Logged }))?;
        Ok(followed)
    }

    fn has_only_grown(&self, file: &ChangedFile) -> Result<bool> {
        let Some(Generation { entry, found: Some((_, true)), .. }) = file.holds.map(|it| &self.generations[it]) else {
            return Ok(false);
        };
        let size = entry.stamp.size;
        let is_same_file = entry.stage == FileStatus::Delivered && entry.created_ns == file.meta.created_ns;
        // Half of a line break is only put together by a reading from the start.
        Ok(is_same_file
            && (LARGE_LOG_BYTES..file.meta.stamp.size).contains(&size)
            && self.folder.volume.read_range(&file.path, size - 1..size)?.is_some_and(|last| last != b"\r"))
    }

    /// For a file that holds no generation. `None` if it is not to be read, at least for now.
    fn entry_for_new(&self, file: &ChangedFile, lost: &HashMap<&[u8], &LedgerEntry>) -> Result<Option<LedgerEntry>> {
        let refusal = self.folder.rules.refuse_path(&file.path);
        match file.rotated.as_ref().and_then(|name| Some((name, self.live.get(&name.live)?))) {
            None if refusal.is_some() => return Ok(None),
            None => {}
            Some((name, live)) => {
                let has_moved = |it: &Generation| it.found.is_some_and(|(to, _)| self.files[to].path != it.path);
                let was_rotated = self.generations.iter().any(|it| it.path == name.live && has_moved(it));
                // The log was rotated more than once since the last poll.
                let was_missed =
                    file.meta.stamp.modified_ns > live.stamp.modified_ns && (name.is_certain || was_rotated);
                let is_wanted = refusal.is_none_or(|refusal| refusal == SkipReason::NotIncluded && was_missed);
                if !is_wanted || self.is_being_made(file, &name.live)? {
                    return Ok(None);
                }
                // Lines that were written between a copy and the truncation have been read, but are not in the copy.
                let sample =
                    lost.get(&*name.live).filter(|it| it.stage == FileStatus::Delivered).and_then(|it| it.sample);
                if let Some(sample) = sample.filter(|it| (SAMPLED_BYTES..it.size).contains(&file.meta.stamp.size))
                    && sample.matches_start(&*self.folder.volume, &file.path)?
                {
                    return passed_over(self.folder, &file.path, &file.meta, FileStatus::Delivered).map(Some);
                }
            }
        }
        let version = xxh3_64(&pack(&(&file.path, now_ns())));
        let mut entry = LedgerEntry {
            version,
            stream: Some(xxh3_128(&pack(&(&file.path, version)))),
            ..LedgerEntry::new(&file.meta, FileStatus::Started)
        };
        // A file whose first record was fixed is still the same file.
        if let Some(earlier) =
            lost.get(&*file.path).filter(|it| it.stage == FileStatus::Started && it.bookmark.is_none())
        {
            (entry.version, entry.stream) = (earlier.version, earlier.stream);
        }
        // It has yet to settle.
        entry.stamp.size = 0;
        Ok(Some(entry))
    }

    /// Whether it is a copy of a log that is still to be truncated, or the packed form of a file that is still there.
    fn is_being_made(&self, file: &ChangedFile, live: &[u8]) -> Result<bool> {
        let volume = &*self.folder.volume;
        if let Some(plain) = log_names::unpacked(&file.path) {
            return Ok(volume.stat_quickly(plain)?.is_some());
        }
        let is_new_log = self.by_path.get(live).is_some_and(|&live| self.files[live].holds.is_none());
        let sample = if is_new_log { None } else { Sample::take(volume, &file.path, file.meta.stamp.size)? };
        sample.map_or(Ok(false), |sample| sample.matches(volume, live))
    }
}
