//! What the state holds of each file. A file is new unless an entry covers it, whatever its date.
//!
//! | Key | Value |
//! |---|---|
//! | `file/PATH` | Its `LedgerEntry` |
//! | `floor` | The `FilePosition` that a reset set |
//! | `begun` | Present once `start_after = "now"` has taken effect |
//! | `round` | Under `watermark = "none"`, how many polls have been completed |
//! | `swept` | When entries were last checked for files that have gone |
//! | `proven` | See `proof` |
//! | `content/…`, `blocked-duplicate` | See `duplicates` |
//! | `sequence`, `gap-…` | See `sequence` |
//! | `fetched/…`, `kept/…`, `removes-fetched` | See `mailbox` |
//! | `owed/…`, `gone/…`, `target/…` | See `cleanup` |
//! | `mail/…` | A mailbox's own |

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_format::Bookmark;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tidepoll_volume::{Meta, SECOND_NS, Stamp};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::folder::Folder;
use super::position::{Floor, now_ns};
use super::sample::Sample;
use crate::connector::files::settings::Watermark;

const FILES: &[u8] = b"file/";
pub const FLOOR: &[u8] = b"floor";
pub const BEGUN: &[u8] = b"begun";
pub const ROUND: &[u8] = b"round";
const SWEPT: &[u8] = b"swept";

pub const DAY_NS: i64 = 86_400 * SECOND_NS;
/// How long an entry outlives its file, in case the file is only out of sight.
pub const KEPT_NS: i64 = 90 * DAY_NS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub stamp: Stamp,
    pub created_ns: Option<i64>,
    pub stage: FileStatus,
    /// `Naming::Stream::version`.
    pub version: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u64,
    /// How far the file has succeeded, if it is unfinished or may grow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<Bookmark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent_since_ns: Option<i64>,
    /// Under `append`: the file as it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sample>,
    /// `Naming::Stream::stream`, which stays when a log is rotated. Default: a hash of the path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<u128>,
    /// Under `append`: whether a reset or `start_after` passed over the records that it had then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_start: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileStatus {
    Started,
    Delivered,
    /// Unreadable for this reason, and kept as a dead letter.
    Failed(String),
    /// It existed at a reset to `now`.
    Skipped,
    /// It existed at the first poll under `start_after = "now"`.
    Preceded,
    /// As `Started`, but a dead letter holds only the start of one of its records, so it must not be deleted.
    StartedWithExcerpt,
    /// As `Delivered`, and not deleted for that reason.
    DeliveredWithExcerpt,
    /// Skipped, because its bytes were delivered under this name.
    Duplicate(String),
}

impl LedgerEntry {
    pub fn new(meta: &Meta, stage: FileStatus) -> Self {
        let Meta { stamp, created_ns, .. } = *meta;
        Self {
            stamp,
            created_ns,
            stage,
            version: 0,
            round: 0,
            bookmark: None,
            absent_since_ns: None,
            sample: None,
            stream: None,
            skipped_start: false,
        }
    }

    pub fn stream(&self, file: &[u8]) -> u128 {
        self.stream.unwrap_or_else(|| xxh3_128(file))
    }

    pub fn save(&self, file: &[u8], txn: &mut Txn) {
        txn.save(key(file), self);
    }

    /// Whether there is nothing to do for `file` as it is now.
    pub fn covers(&self, file: &[u8], meta: &Meta, mode: Watermark, round: u64) -> bool {
        self.digest(file, mode, round).is_some_and(|own| digests(file, meta, mode).any(|other| other == own))
    }

    /// Stands for the files that this entry covers, if it covers any.
    fn digest(&self, file: &[u8], mode: Watermark, round: u64) -> Option<u128> {
        match self.stage {
            FileStatus::Started | FileStatus::StartedWithExcerpt => None,
            FileStatus::Delivered if self.round != round => None,
            // A fixed file is read again in every mode.
            FileStatus::Failed(_) | FileStatus::DeliveredWithExcerpt | FileStatus::Duplicate(_) => {
                Some(digest(file, self.stamp, None, Watermark::Modified))
            }
            _ => Some(digest(file, self.stamp, self.created_ns, mode)),
        }
    }
}

pub fn key(file: &[u8]) -> Vec<u8> {
    [FILES, file].concat()
}

/// A digest's two lowest bits are free for these flags.
const SEEN: u128 = 1;
const ABSENT: u128 = 2;
const FLAGS: u128 = SEEN | ABSENT;

fn digest(file: &[u8], stamp: Stamp, created_ns: Option<i64>, mode: Watermark) -> u128 {
    let (size, time) = match mode {
        Watermark::Modified | Watermark::None => stamp.essence(),
        Watermark::Created => (u64::MAX, created_ns),
        Watermark::Name => (u64::MAX, None),
    };
    let parts = [xxh3_128_with_seed(file, 0), u128::from(size) << 64 | u128::from(time.unwrap_or(i64::MIN) as u64)];
    xxh3_128_with_seed(parts.map(u128::to_le_bytes).as_flattened(), 0) & !FLAGS
}

/// The digests of the entries that would cover a file.
fn digests(file: &[u8], meta: &Meta, mode: Watermark) -> impl Iterator<Item = u128> {
    let failed = matches!(mode, Watermark::Created | Watermark::Name).then_some(Watermark::Modified);
    std::iter::once(mode).chain(failed).map(move |mode| digest(file, meta.stamp, meta.created_ns, mode))
}

/// A source's scope, for use on a blocking thread.
#[derive(Clone)]
pub struct Ledger {
    pub scope: Scope,
    pub runtime: Handle,
}

impl Ledger {
    pub fn new(scope: &Scope) -> Self {
        Self { scope: scope.clone(), runtime: Handle::current() }
    }

    pub fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(request)
    }

    pub fn commit(&self, txn: Txn) -> Result<()> {
        self.wait(self.scope.commit(txn, Durability::Logged))
    }

    /// Keeps a long run of changes, which need not land together, out of memory.
    pub fn commit_if_large(&self, txn: &mut Txn) -> Result<()> {
        if txn.size_bytes() < 1 << 20 { Ok(()) } else { self.commit(std::mem::take(txn)) }
    }

    pub fn entries<'a>(&self, files: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<LedgerEntry>>> {
        let values = self.wait(self.scope.get_many(files.map(key)))?;
        values.into_iter().map(|value| value.map(|bytes| decode(&bytes)).transpose()).collect()
    }

    pub fn for_each(&self, mut each: impl FnMut(&[u8], LedgerEntry) -> Result<()>) -> Result<()> {
        let mut pages = self.scope.pages(KeyRange::prefix(FILES));
        while let Some(page) = self.wait(pages.next())? {
            page.iter().try_for_each(|(key, value)| each(&key[FILES.len()..], decode(value)?))?;
        }
        Ok(())
    }

    /// The floor in force, and the round.
    pub fn floor_and_round(&self, folder: &Folder) -> Result<(Option<Floor>, u64)> {
        let values = self.wait(self.scope.get_many([FLOOR, BEGUN, ROUND]))?;
        let floor = match (&values[0], &folder.start_after) {
            (Some(reset), _) => Some(Floor::After(decode(reset)?)),
            (None, Some(Floor::Existing)) if values[1].is_some() => None,
            (None, configured) => configured.clone(),
        };
        Ok((floor, values[2].as_deref().map_or(Ok(0), decode)?))
    }
}

/// The whole ledger in 17 bytes an entry, so that a listing needs no request for a file that is not new.
pub struct LedgerDigests {
    /// Sorted.
    digests: Vec<u128>,
    /// Where each bucket's digests start, and last where they end. It spares a search its cache misses.
    starts: Vec<usize>,
    entries: usize,
    mode: Watermark,
    pub round: u64,
}

impl LedgerDigests {
    pub fn load(ledger: &Ledger, mode: Watermark, round: u64, keep: impl Fn(&LedgerEntry) -> bool) -> Result<Self> {
        let mut known = Self { digests: Vec::new(), starts: Vec::new(), entries: 0, mode, round };
        ledger.for_each(|file, entry| {
            known.entries += 1;
            let flag = if entry.absent_since_ns.is_some() { ABSENT } else { 0 };
            known.digests.extend(entry.digest(file, mode, round).filter(|_| keep(&entry)).map(|digest| digest | flag));
            Ok(())
        })?;
        known.digests.sort_unstable();
        known.starts = vec![0; known.digests.len() / 16 + 2];
        for &digest in &known.digests {
            let bucket = known.bucket(digest);
            known.starts[bucket + 1] += 1;
        }
        (1..known.starts.len()).for_each(|at| known.starts[at] += known.starts[at - 1]);
        Ok(known)
    }

    /// As `LedgerEntry::covers`, and notes that the file was seen.
    pub fn covers(&mut self, file: &[u8], meta: &Meta) -> bool {
        let found = digests(file, meta, self.mode).find_map(|digest| self.find(digest));
        found.map(|index| self.digests[index] |= SEEN).is_some()
    }

    /// Whether the listing showed the file as this entry has it.
    pub fn has_seen(&self, file: &[u8], entry: &LedgerEntry) -> bool {
        let index = entry.digest(file, self.mode, self.round).and_then(|digest| self.find(digest));
        index.is_some_and(|index| self.digests[index] & SEEN != 0)
    }

    fn find(&self, digest: u128) -> Option<usize> {
        let bucket = self.bucket(digest);
        let (start, end) = (self.starts[bucket], self.starts[bucket + 1]);
        self.digests[start..end].binary_search_by_key(&digest, |known| known & !FLAGS).ok().map(|at| start + at)
    }

    fn bucket(&self, digest: u128) -> usize {
        (((digest >> 64) * (self.starts.len() - 1) as u128) >> 64) as usize
    }

    /// After a complete listing: notes since when each file has been absent, and drops the entries of
    /// those that have been gone for long. It does so once a day, and whenever a file has come back.
    pub fn sweep(&self, ledger: &Ledger, folder: &Folder) -> Result<()> {
        let now = now_ns();
        let any_returned = self.digests.iter().any(|digest| digest & FLAGS == FLAGS);
        let all_seen = self.digests.iter().filter(|&digest| digest & SEEN != 0).count() == self.entries;
        let recent = |swept: i64| (0..DAY_NS).contains(&(now - swept));
        if !any_returned && (all_seen || ledger.wait(ledger.scope.load(SWEPT))?.is_some_and(recent)) {
            return Ok(());
        }
        let mut txn = Txn::default();
        ledger.for_each(|file, entry| {
            match (self.has_seen(file, &entry), entry.absent_since_ns) {
                (true, None) => {}
                (false, None) => LedgerEntry { absent_since_ns: Some(now), ..entry }.save(file, &mut txn),
                (false, Some(since)) if now - since < KEPT_NS => {}
                // A file that the rules only leave out for now keeps its entry.
                (false, Some(_)) if folder.volume.stat(file)?.is_none() => txn.delete(key(file)),
                (_, Some(_)) => LedgerEntry { absent_since_ns: None, ..entry }.save(file, &mut txn),
            }
            ledger.commit_if_large(&mut txn)
        })?;
        txn.save(SWEPT, &now);
        ledger.commit(txn)
    }
}
