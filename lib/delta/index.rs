//! An index of the keys of those files that commits keep reading for a few rows, as they must where keys come in no order.
//!
//! It is only a cache. Data files never change, and it lists all their rows, deleted or not. So whatever anyone does to the
//! table, it is right for each file that it has finished, and the other files are read.

use std::collections::{BTreeMap, HashMap};

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{pack, unpack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::data::reader::DataFile;
use crate::data::vectors;
use crate::folder::Folder;
use crate::key_rows::KeyHash;
use crate::keys::{KeyHasher, Keys, Matches};
use crate::log::actions::Add;
use crate::log::features;
use crate::log::table::Table;
use crate::shape::Column;

/// A `Contents`.
const CONTENTS: &[u8] = b"contents";
/// Followed by a key's hash: the files and rows that have it.
const ROWS: &[u8] = b"rows/";
/// A commit is wasteful if it reads more rows than this, and more than so many for each key.
const FREE_ROWS: u64 = 200_000;
const ROWS_FOR_A_KEY: u64 = 20;
/// A file is indexed once so many wasteful commits have read it.
const READS: u8 = 8;
/// A smaller file is soon merged.
const MIN_FILE_ROWS: u64 = 10_000;
/// After one commit, no further file is begun once so many rows are indexed.
const MAX_STEP_ROWS: u64 = 500_000;
const PAGE_KEYS: usize = 4096;

type FileId = u64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Contents {
    key: Vec<String>,
    /// Of the key's names and types.
    signature: u64,
    /// Those that are finished, each with its number of rows.
    files: BTreeMap<FileId, u64>,
    /// How often each of the others has been read.
    reads: BTreeMap<FileId, u8>,
    /// Of the files that it has had, and that the table has lost.
    lost_rows: u64,
}

fn id_of(add: &Add) -> FileId {
    xxh3_64_with_seed(add.file().as_bytes(), add.size)
}

fn signature(columns: &[Column]) -> u64 {
    let described = columns.iter().map(|column| format!("{}\0{}\0", column.name, column.field["type"]));
    xxh3_64(described.collect::<String>().as_bytes())
}

fn place_of(hash: KeyHash) -> Vec<u8> {
    [ROWS, &hash[0].to_be_bytes(), &hash[1].to_be_bytes()].concat()
}

/// Its methods block.
pub struct KeyIndex {
    /// All of it is the index's.
    pub state: Scope,
    pub runtime: Handle,
}

impl KeyIndex {
    fn contents(&self) -> Result<Contents> {
        Ok(self.runtime.block_on(self.state.load(CONTENTS))?.unwrap_or_default())
    }

    /// Losing the end of the state's log does no harm, since a file is noted only after its rows.
    fn store(&self, contents: &Contents, mut txn: Txn) -> Result<()> {
        txn.save(CONTENTS, contents);
        self.runtime.block_on(self.state.commit(txn, Durability::Logged))
    }

    fn rows_with(&self, hashes: &[KeyHash]) -> Result<Vec<Vec<(FileId, u64)>>> {
        let stored = self.runtime.block_on(self.state.get_many(hashes.iter().copied().map(place_of)))?;
        stored.iter().map(|rows| rows.as_deref().map_or(Ok(Vec::new()), unpack)).collect()
    }

    /// As `Keys::find_in`, for each of `files`, which are all that the table has.
    pub(crate) fn find(&self, folder: &Folder, files: &[&Add], keys: &Keys) -> Result<Vec<Option<Matches>>> {
        let (before, ids) = (self.contents()?, Vec::from_iter(files.iter().map(|add| id_of(add))));
        let (mut contents, mut txn) = (of_live_files(&before, &ids), Txn::default());
        let live_rows: u64 = contents.files.values().sum();
        if contents.signature != signature(&keys.columns) || contents.lost_rows > live_rows + FREE_ROWS {
            let key = keys.columns.iter().map(|column| column.name.clone()).collect();
            contents = Contents { key, signature: signature(&keys.columns), ..Contents::default() };
            if before.signature != 0 {
                txn.clear(KeyRange::prefix(ROWS));
            }
        }
        let is_of_use =
            files.iter().zip(&ids).any(|(add, id)| contents.files.contains_key(id) && keys.may_be_in_file(add));
        let mut listed = if is_of_use { self.look_up(keys)? } else { HashMap::new() };
        let (mut found, mut read, mut read_rows) = (Vec::new(), Vec::new(), 0);
        for (add, id) in files.iter().zip(ids) {
            found.push(match (contents.files.get(&id), listed.remove(&id)) {
                (Some(_), None) => None,
                (Some(&file_rows), Some(rows)) => {
                    let deleted = vectors::read(folder, add)?;
                    (!rows.is_subset(&deleted)).then(|| Matches { deleted: deleted | rows, file_rows })
                }
                (None, _) => {
                    let search = keys.find_in(folder, add, false)?;
                    read.extend((search.read_rows >= MIN_FILE_ROWS).then_some(id));
                    read_rows += search.read_rows;
                    search.matches
                }
            });
        }
        if read_rows > FREE_ROWS.max(ROWS_FOR_A_KEY * keys.count() as u64) {
            for id in read {
                let reads = contents.reads.entry(id).or_default();
                *reads = reads.saturating_add(1);
            }
        }
        // A table that needs no index has nothing stored.
        if contents != before && (before.signature != 0 || !contents.reads.is_empty()) {
            self.store(&contents, txn)?;
        }
        Ok(found)
    }

    fn look_up(&self, keys: &Keys) -> Result<HashMap<FileId, RoaringTreemap>> {
        let mut found = HashMap::<_, RoaringTreemap>::new();
        for page in Vec::from_iter(keys.hashes()).chunks(PAGE_KEYS) {
            for (file, row) in self.rows_with(page)?.into_iter().flatten() {
                found.entry(file).or_default().insert(row);
            }
        }
        Ok(found)
    }

    /// Comes after a commit: indexes some of the files that have earned it.
    pub fn extend(&self, table: &Table) -> Result<()> {
        let mut contents = self.contents()?;
        let Some(snapshot) = table.snapshot().filter(|_| contents.reads.values().any(|reads| *reads >= READS)) else {
            return Ok(());
        };
        let shape = features::check(snapshot, table.folder.location(), false)?;
        let key: Vec<Column> =
            contents.key.iter().filter_map(|name| Some(shape.columns[shape.find(name)?].clone())).collect();
        let mut step_rows = 0;
        for add in snapshot.files.values() {
            if step_rows >= MAX_STEP_ROWS || signature(&key) != contents.signature {
                break;
            } else if contents.reads.get(&id_of(add)).is_some_and(|reads| *reads >= READS) {
                let rows = self.add(&table.folder, add, &key, &contents)?;
                contents.reads.remove(&id_of(add));
                contents.files.insert(id_of(add), rows);
                self.store(&contents, Txn::default())?;
                step_rows += rows;
            }
        }
        Ok(())
    }

    /// Gives how many rows the file has.
    fn add(&self, folder: &Folder, add: &Add, key: &[Column], contents: &Contents) -> Result<u64> {
        let (file, id, mut hasher) = (DataFile::open(folder, add, key)?, id_of(add), KeyHasher::default());
        file.read_all(&RoaringTreemap::new(), &mut |rows, numbers| {
            let mut new = BTreeMap::<KeyHash, Vec<(FileId, u64)>>::new();
            for (row, number) in rows.records().zip(numbers) {
                if let Some(hash) = hasher.hash(key, |part| row.cell(part)) {
                    new.entry(hash).or_default().push((id, *number));
                }
            }
            let (known, mut txn) = (self.rows_with(&Vec::from_iter(new.keys().copied()))?, Txn::default());
            for ((hash, mut rows), known) in new.into_iter().zip(known) {
                rows.extend(known.into_iter().filter(|(file, _)| *file == id || contents.files.contains_key(file)));
                rows.sort_unstable();
                rows.dedup();
                txn.put(place_of(hash), pack(&rows));
            }
            self.runtime.block_on(self.state.commit(txn, Durability::Logged))
        })?;
        Ok(file.rows())
    }
}

fn of_live_files(contents: &Contents, live: &[FileId]) -> Contents {
    let files: BTreeMap<_, _> = live.iter().filter_map(|id| Some((*id, *contents.files.get(id)?))).collect();
    Contents {
        lost_rows: contents.lost_rows + contents.files.values().sum::<u64>() - files.values().sum::<u64>(),
        reads: live.iter().filter_map(|id| Some((*id, *contents.reads.get(id)?))).collect(),
        key: contents.key.clone(),
        signature: contents.signature,
        files,
    }
}
