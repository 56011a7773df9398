//! `duplicates`: knows a file by its bytes, so that one which comes again under another name is found.
//!
//! `content/HASH` holds the first name of each delivered file, and is written with that file's success.

use std::collections::HashMap;
use std::io::Read;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;
use tidepoll_volume::{Stamp, path};
use xxhash_rust::xxh3::Xxh3;

use super::ledger::Ledger;

pub const CONTENTS: &[u8] = b"content/";
/// The path and stamp of the last file that blocked the job, and its first name.
const BLOCKED: &[u8] = b"blocked-duplicate";
const STEP_BYTES: u64 = 1 << 20;
const FEW_RECENT: usize = 4096;

/// A file that is being read for its hash.
pub struct Hashing {
    stream: Box<dyn Read + Send>,
    hasher: Box<Xxh3>,
    part: Vec<u8>,
}

impl Hashing {
    pub fn new(stream: Box<dyn Read + Send>) -> Self {
        Self { stream, hasher: Box::default(), part: Vec::new() }
    }

    /// Reads a part. Gives the hash at the end.
    pub fn step(&mut self) -> Result<Option<u128>> {
        self.part.clear();
        self.stream.by_ref().take(STEP_BYTES).read_to_end(&mut self.part)?;
        self.hasher.update(&self.part);
        Ok(self.part.is_empty().then(|| self.hasher.digest128()))
    }
}

/// What one poll knows of the files that were delivered.
#[derive(Default)]
pub struct Contents {
    /// Those of this poll, which the state may not have yet.
    recent: HashMap<u128, Vec<u8>>,
    /// How many of them the state lacked when it was last asked.
    unstored: usize,
}

impl Contents {
    pub fn first_name(&mut self, hash: u128, ledger: &Ledger) -> Result<Option<Vec<u8>>> {
        if self.recent.len() >= FEW_RECENT.max(self.unstored * 2) {
            let hashes: Vec<u128> = self.recent.keys().copied().collect();
            let stored = ledger.wait(ledger.scope.get_many(hashes.iter().copied().map(key)))?;
            for (hash, _) in hashes.iter().zip(stored).filter(|(_, stored)| stored.is_some()) {
                self.recent.remove(hash);
            }
            self.unstored = self.recent.len();
        }
        match self.recent.get(&hash) {
            Some(first) => Ok(Some(first.clone())),
            None => ledger.wait(ledger.scope.get(&key(hash))),
        }
    }

    pub fn add(&mut self, hash: u128, file: &[u8], txn: &mut Txn) {
        self.recent.insert(hash, file.to_vec());
        txn.put(key(hash), file);
    }
}

fn key(hash: u128) -> Vec<u8> {
    [CONTENTS, &hash.to_be_bytes()].concat()
}

pub fn reason(first: &str) -> String {
    format!("its bytes were delivered before, as {first} (`duplicates`)")
}

/// Leaves a note for `explain`, which must not fetch the file, and gives the error that blocks the job.
pub fn block(ledger: &Ledger, file: &[u8], stamp: Stamp, first: &[u8]) -> Result<Error> {
    let (first, mut txn) = (path::text(first), Txn::default());
    txn.save(BLOCKED, &(file.to_vec(), stamp, &*first));
    ledger.commit(txn)?;
    Ok(Error::needs_person(reason(&first)).with_help(
        "later files wait. Remove the file or `exclude` it; or set `duplicates` to \"skip\" or \"deliver\" for one poll",
    ))
}

/// The first name of the file, if it has blocked the job as it is now.
pub fn blocked_as(ledger: &Ledger, file: &[u8], stamp: Stamp) -> Result<Option<String>> {
    let blocked: Option<(Vec<u8>, Stamp, String)> = ledger.wait(ledger.scope.load(BLOCKED))?;
    Ok(blocked.filter(|(path, own, _)| path == file && *own == stamp).map(|(.., first)| first))
}
