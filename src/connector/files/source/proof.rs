//! Remembers that `records` has given this job a record. From then on, an XML file without that path's
//! last step is a statement without entries, and not a sign of a wrong path.

use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_format::ReadOptions;
use tidepoll_store::Txn;

use super::ledger::Ledger;

/// Holds the path.
const PROVEN: &[u8] = b"proven";

/// What one poll knows of it.
pub struct PathProof {
    ledger: Ledger,
    /// `None` until the state has been asked, which an idle poll never does.
    is_proven: Mutex<Option<bool>>,
}

impl PathProof {
    pub fn new(ledger: &Ledger) -> Arc<Self> {
        Arc::new(Self { ledger: ledger.clone(), is_proven: Mutex::default() })
    }

    /// The options to read the next file with.
    pub fn applied_to(&self, options: &Arc<ReadOptions>) -> Result<Arc<ReadOptions>> {
        let Some(path) = options.path_to_prove() else { return Ok(Arc::clone(options)) };
        let mut is_proven = self.is_proven.lock();
        if is_proven.is_none() {
            *is_proven = Some(self.ledger.wait(self.ledger.scope.get(PROVEN))?.is_some_and(|it| it == path.as_bytes()));
        }
        Ok(if *is_proven == Some(true) { options.with_proven_path() } else { Arc::clone(options) })
    }

    /// Called when a file has given a record. Gives the change to the state, if that is news.
    pub fn prove(&self, options: &ReadOptions) -> Option<Txn> {
        *self.is_proven.lock().as_mut().filter(|is_proven| !**is_proven)? = true;
        let mut txn = Txn::default();
        txn.put(PROVEN, options.path_to_prove()?);
        Some(txn)
    }
}

/// Lets `status` name the latest file that was taken for empty.
pub fn note_empty(file: &str, txn: &mut Txn) {
    let text = format!("{file} had nothing at `records`, and was taken for empty; `allow_empty` decides that for good");
    tracing::warn!("{text}");
    txn.set_notice("empty", &text);
}
