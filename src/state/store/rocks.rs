//! The state in RocksDB, for one process.
//!
//! RocksDB has no compare-and-swap, so a commit locks its guard and its counters until it is written.
//! Reads and small unsynced commits take microseconds and run in place; the rest go to a thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, DBRecoveryMode, ErrorKind, LogLevel, Options,
    ReadOptions, WriteBatch, WriteOptions,
};
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{Durability, Entry, Guard, KeyRange, SCAN_BYTES, Store, Txn};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use crate::state::folder::Folder;

const LOCKS: usize = 256;
const INLINE_COMMIT_BYTES: usize = 64 * 1024;
/// Range tombstones slow every read until they are compacted, so fewer keys are deleted one by one.
const POINT_DELETES: usize = 512;
/// Clearing this much asks for a compaction, which is what gives the space back.
const COMPACT_AFTER_BYTES: usize = 8 << 20;

pub struct RocksStore {
    database: Arc<Database>,
    locks: Vec<Arc<tokio::sync::Mutex<()>>>,
}

/// Fields are dropped in this order: the folder is unlocked last.
struct Database {
    compactor: Mutex<Compactor>,
    db: Arc<DB>,
    _folder: Folder,
}

impl RocksStore {
    pub fn open(folder: Folder) -> Result<Self> {
        // The default would drop, in silence, all that follows damage in the middle of the log.
        let db = open(&folder, DBRecoveryMode::TolerateCorruptedTailRecords).map_err(unopened)?;
        folder.stamp()?;
        let database = Database { compactor: Mutex::default(), db: Arc::new(db), _folder: folder };
        Ok(Self { database: Arc::new(database), locks: (0..LOCKS).map(|_| Arc::default()).collect() })
    }

    /// As `State::repair`.
    pub fn repair(folder: Folder) -> Result<Option<PathBuf>> {
        match open(&folder, DBRecoveryMode::TolerateCorruptedTailRecords) {
            Ok(_) => return Ok(None),
            Err(error) if error.kind() != ErrorKind::Corruption => return Err(unopened(error)),
            Err(_) => {}
        }
        let kept = folder.keep_logs()?;
        let beyond = |error| {
            Error::needs_person(format!("more than its log is damaged: {error}"))
                .with_help("restore it from a backup, or move the folder away to deliver everything again")
        };
        // Opening writes what the log held up to the damage into a table, and starts a new log.
        open(&folder, DBRecoveryMode::PointInTime).and_then(|db| db.flush()).map_err(beyond)?;
        open(&folder, DBRecoveryMode::TolerateCorruptedTailRecords).map(|_| Some(kept)).map_err(beyond)
    }
}

fn open(folder: &Folder, recovery: DBRecoveryMode) -> Result<DB, rocksdb::Error> {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(4 << 20));
    table.set_block_size(16 * 1024);
    table.set_bloom_filter(10.0, false);
    let mut options = Options::default();
    options.create_if_missing(!folder.stamped);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(4 << 20);
    options.set_max_write_buffer_number(3);
    options.set_target_file_size_base(16 << 20);
    options.set_max_bytes_for_level_base(64 << 20);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_wal_recovery_mode(recovery);
    // Gives a large value a block of its own. Else each read of a small neighbour would unpack megabytes.
    let options = options.get_options_from_string("block_based_table_factory={block_size_deviation=99}")?;
    DB::open(&options, folder.database())
}

fn unopened(error: rocksdb::Error) -> Error {
    let help = match error.kind() {
        ErrorKind::Corruption => "run `tidepoll state repair`, which goes back to its last good commit",
        ErrorKind::IOError => {
            "check the folder's owner, the disk's free space, and the limit on open files (LimitNOFILE)"
        }
        _ => "restore it from a backup, or move the folder away to deliver everything again",
    };
    Error::needs_person(format!("it cannot be opened: {error}")).with_help(help)
}

impl Database {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key).map_err(unreadable)
    }

    fn seek(&self, range: &KeyRange) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(range.end.clone());
        let mut cursor = self.db.raw_iterator_opt(options);
        cursor.seek(&range.start);
        cursor
    }

    fn write(&self, txn: Txn, guard: Option<&Guard>, durability: Durability) -> Result<()> {
        if let Some(guard) = guard
            && self.get(&guard.key)? != guard.expected
        {
            return Err(Guard::refusal());
        }
        let mut batch = WriteBatch::default();
        let freed: Vec<usize> = txn.cleared.iter().map(|range| self.clear(range, &mut batch)).collect::<Result<_>>()?;
        let mut totals = std::collections::BTreeMap::new();
        let mut add = |key: &[u8], amount: i64| -> Result<u64> {
            let before = match (totals.get(key), txn.writes.get(key)) {
                (Some(&total), _) => total,
                (None, Some(written)) => written.as_deref().map_or(Ok(0), trailing_number)?,
                (None, None) if txn.cleared.iter().any(|range| range.contains(key)) => 0,
                (None, None) => self.get(key)?.as_deref().map_or(Ok(0), trailing_number)?,
            };
            let total = before.saturating_add_signed(amount);
            totals.insert(key.to_vec(), total);
            Ok(total)
        };
        for (key, value) in &txn.writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        for (key, &amount) in &txn.counts {
            add(key, amount)?;
        }
        for entry in &txn.appends {
            batch.put(numbered(&entry.log, add(&entry.log, entry.items.cast_signed())?), &entry.value);
        }
        totals.iter().for_each(|(key, total)| batch.put(key, total.to_be_bytes()));

        let sync = durability == Durability::Synced;
        if batch.is_empty() && sync {
            self.db.flush_wal(true).map_err(unwritable)?;
        } else {
            let mut options = WriteOptions::default();
            options.set_sync(sync);
            self.db.write_opt(batch, &options).map_err(unwritable)?;
        }
        for (range, bytes) in txn.cleared.into_iter().zip(freed) {
            self.compactor.lock().note(&self.db, range, bytes);
        }
        Ok(())
    }

    /// Says about how many bytes that frees.
    fn clear(&self, range: &KeyRange, batch: &mut WriteBatch) -> Result<usize> {
        let (mut cursor, mut keys, mut bytes) = (self.seek(range), Vec::new(), 0);
        while let Some((key, value)) = cursor.item() {
            bytes += key.len() + value.len();
            if keys.len() == POINT_DELETES || bytes >= COMPACT_AFTER_BYTES {
                batch.delete_range(&range.start, &range.end);
                return Ok(COMPACT_AFTER_BYTES);
            }
            keys.push(key.to_vec());
            cursor.next();
        }
        cursor.status().map_err(unreadable)?;
        keys.iter().for_each(|key| batch.delete(key));
        Ok(bytes)
    }
}

fn next_page(cursor: &mut DBRawIterator<'_>, limit: usize) -> Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some((key, value)) = cursor.item().filter(|_| entries.len() < limit && bytes < SCAN_BYTES) {
        bytes += key.len() + value.len();
        entries.push((key.to_vec(), value.to_vec()));
        cursor.next();
    }
    cursor.status().map_err(unreadable)?;
    Ok(entries)
}

#[async_trait]
impl Store for RocksStore {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        tokio::task::coop::consume_budget().await;
        keys.iter().map(|key| self.database.get(key)).collect()
    }

    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        tokio::task::coop::consume_budget().await;
        if range.is_empty() { Ok(Vec::new()) } else { next_page(&mut self.database.seek(range), limit) }
    }

    async fn commit(&self, txn: Txn, guard: Option<&Guard>, durability: Durability) -> Result<()> {
        let contended = guard.map(|guard| &guard.key).into_iter();
        let contended = contended.chain(txn.counts.keys()).chain(txn.appends.iter().map(|entry| &entry.log));
        let wanted: std::collections::BTreeSet<usize> = contended.map(|key| xxh3_64(key) as usize % LOCKS).collect();
        let mut held = Vec::with_capacity(wanted.len());
        for lock in wanted {
            held.push(Arc::clone(&self.locks[lock]).lock_owned().await);
        }
        if durability == Durability::Logged && txn.size_bytes() <= INLINE_COMMIT_BYTES {
            return self.database.write(txn, guard, durability);
        }
        let (database, guard) = (Arc::clone(&self.database), guard.cloned());
        // The locks go with the work, which carries on even if this future is dropped.
        blocking::run(move || {
            let _held = held;
            database.write(txn, guard.as_ref(), durability)
        })
        .await
    }

    async fn snapshot(&self, pages: mpsc::Sender<Vec<Entry>>) -> Result<()> {
        let database = Arc::clone(&self.database);
        blocking::run(move || {
            let mut cursor = database.seek(&KeyRange::prefix([]));
            loop {
                let page = next_page(&mut cursor, 4096)?;
                if page.is_empty() || pages.blocking_send(page).is_err() {
                    return Ok(());
                }
            }
        })
        .await
    }
}

/// Compacts cleared ranges on a thread of its own. Left alone, RocksDB would keep a drained queue on
/// disk until enough new writes came along.
#[derive(Default)]
struct Compactor {
    freed_bytes: usize,
    worker: Option<(Sender<KeyRange>, JoinHandle<()>)>,
}

impl Compactor {
    /// Ranges that are cleared within this time are compacted together.
    const GATHER: Duration = Duration::from_secs(3);

    fn note(&mut self, db: &Arc<DB>, range: KeyRange, bytes: usize) {
        self.freed_bytes += bytes;
        if self.freed_bytes < COMPACT_AFTER_BYTES {
            return;
        }
        self.freed_bytes = 0;
        let (ranges, _) = self.worker.get_or_insert_with(|| {
            let ((ranges, asked), db) = (channel::<KeyRange>(), Arc::clone(db));
            let work = move || {
                while let Ok(mut all) = asked.recv() {
                    let deadline = Instant::now() + Self::GATHER;
                    while let Ok(more) = asked.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                        all = KeyRange::new(all.start.min(more.start), all.end.max(more.end));
                    }
                    db.compact_range(Some(all.start), Some(all.end));
                }
            };
            (ranges, std::thread::spawn(work))
        });
        let _ = ranges.send(range);
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        if let Some((ranges, worker)) = self.worker.take() {
            drop(ranges);
            let _ = worker.join();
        }
    }
}

fn unreadable(error: rocksdb::Error) -> Error {
    Error::fatal(format!("the state cannot be read: {error}"))
        .with_help("check the disk; if the state is damaged, restore it from a backup")
}

fn unwritable(error: rocksdb::Error) -> Error {
    Error::fatal(format!("the state cannot be written: {error}"))
        .with_help("free space on its disk and start tidepoll again; it goes on from the last commit")
}
