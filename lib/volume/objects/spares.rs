//! Copies of the files of a commit, from which one is uploaded again if the server loses it.
//!
//! A commit of which no file has landed is simply read again from its source. Once one has landed that would repeat it, so
//! the files of a commit with several are kept in the sink's state, under `spare/STAGED`, until they have landed.

use std::collections::HashMap;

use bytes::Bytes;
use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::parts::PART_BYTES;
use crate::staging::StagedFile;

const SPARES: &str = "spare/";
/// For all files of a commit together.
const MAX_BYTES: usize = 8 << 20;

/// Those that are in memory, by staged name, until their commit is sealed.
#[derive(Default)]
pub struct Spares(Mutex<(HashMap<String, Bytes>, usize)>);

impl Spares {
    /// Is shown each part of an upload. Keeps it if it is the whole file, and there is room.
    pub fn note_part(&self, staged: &str, number: usize, body: &Bytes) {
        let (held, held_bytes) = &mut *self.0.lock();
        if number == 1 && body.len() < PART_BYTES && *held_bytes + body.len() <= MAX_BYTES {
            *held_bytes += body.len();
            held.insert(staged.to_owned(), body.clone());
        }
    }

    /// What has to be in the state before the intent that names `files`.
    pub fn seal(&self, files: &[StagedFile]) -> Txn {
        let ((mut held, _), mut txn) = (std::mem::take(&mut *self.0.lock()), Txn::default());
        if files.len() > 1 {
            for (staged, body) in files.iter().filter_map(|file| held.remove_entry(&file.staged)) {
                txn.put(key(&staged), body);
            }
        }
        txn
    }
}

pub fn key(staged: &str) -> Vec<u8> {
    format!("{SPARES}{staged}").into()
}

/// For when no intent waits to be published.
pub async fn remove_all(state: &Scope) -> Result<()> {
    let (range, mut txn) = (KeyRange::prefix(SPARES), Txn::default());
    if !state.scan(&range, 1).await?.is_empty() {
        txn.clear(range);
    }
    state.commit(txn, Durability::Logged).await
}
