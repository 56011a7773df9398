//! Remembers that `records` has given this job a record, and which XML elements have stood beside its records. From then on, an
//! XML file that has only those is a statement without entries, and not a sign of a wrong path or of renamed records.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_format::{Neighbours, ReadOptions};
use tidepoll_store::Txn;

use super::ledger::Ledger;

/// Holds the path.
const PROVEN: &[u8] = b"proven";
/// Holds the path, and the names.
const NEIGHBOURS: &[u8] = b"neighbours";

/// What one poll knows of it.
pub struct PathProof {
    ledger: Ledger,
    /// `None` until the state has been asked, which an idle poll never does.
    stored: Mutex<Option<StoredProof>>,
    neighbours: Neighbours,
}

/// What the state has, or has been given.
struct StoredProof {
    path: String,
    is_proven: bool,
    neighbours: Option<BTreeSet<String>>,
}

impl PathProof {
    pub fn new(ledger: &Ledger) -> Arc<Self> {
        Arc::new(Self { ledger: ledger.clone(), stored: Mutex::default(), neighbours: Neighbours::default() })
    }

    /// The options to read the next file with.
    pub fn applied_to(&self, options: &Arc<ReadOptions>) -> Result<Arc<ReadOptions>> {
        let Some(path) = options.path_to_prove() else { return Ok(Arc::clone(options)) };
        let mut stored = self.stored.lock();
        let stored = match &mut *stored {
            Some(stored) => stored,
            none => none.insert(self.load(path)?),
        };
        Ok(options.with_proof(stored.is_proven, Arc::clone(&self.neighbours)))
    }

    fn load(&self, path: String) -> Result<StoredProof> {
        let scope = &self.ledger.scope;
        let is_proven = self.ledger.wait(scope.get(PROVEN))?.is_some_and(|it| it == path.as_bytes());
        let neighbours: Option<(String, BTreeSet<String>)> = self.ledger.wait(scope.load(NEIGHBOURS))?;
        let neighbours = neighbours.filter(|(of, _)| *of == path).map(|(_, names)| names);
        self.neighbours.lock().clone_from(&neighbours);
        Ok(StoredProof { path, is_proven, neighbours })
    }

    /// Called when a file has given a record. Gives the change to the state, if that is news.
    pub fn prove(&self) -> Option<Txn> {
        let (mut stored, mut txn) = (self.stored.lock(), Txn::default());
        let stored = stored.as_mut().filter(|stored| !stored.is_proven)?;
        stored.is_proven = true;
        txn.put(PROVEN, stored.path.clone());
        Some(txn)
    }

    /// Called when a file has ended. Adds to `txn` the names that it has taught.
    pub fn note_neighbours(&self, txn: &mut Txn) {
        let (mut stored, now) = (self.stored.lock(), self.neighbours.lock());
        if let (Some(stored), Some(names)) = (stored.as_mut().filter(|stored| stored.neighbours != *now), &*now) {
            txn.save(NEIGHBOURS, &(&stored.path, names));
            stored.neighbours = Some(names.clone());
        }
    }
}

/// Lets `status` name the latest file that was taken for empty.
pub fn note_empty(file: &str, txn: &mut Txn) {
    let text = format!("{file} had nothing at `records`, and was taken for empty; `allow_empty` decides that for good");
    tracing::warn!("{text}");
    txn.set_notice("empty", &text);
}
