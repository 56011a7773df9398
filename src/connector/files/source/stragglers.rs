//! Finds the files that a listing missed although it holds a later one.
//!
//! A listing is no snapshot: of two files that arrive during it, it may hold only the later. A second listing holds
//! all that arrived before the first one ended.

use tidepoll_base::error::Result;
use tidepoll_volume::{Meta, SECOND_NS};
use xxhash_rust::xxh3::xxh3_64;

use super::backlog::Candidate;
use super::folder::Folder;
use super::position::now_ns;

/// How far the clock of a server or a mounted share may be from ours. Beyond that, a missed file comes with the next poll.
const SKEW_NS: i64 = 10 * SECOND_NS;

pub struct Stragglers {
    began_ns: i64,
    /// A hash of the path of each new file in the first listing.
    listed: Vec<u64>,
    /// Of those that may have arrived during it, the last to be delivered.
    last_arrival: Option<Candidate>,
}

impl Stragglers {
    /// Comes just before the first listing.
    pub fn new() -> Self {
        Self { began_ns: now_ns(), listed: Vec::new(), last_arrival: None }
    }

    pub fn note_listed(&mut self, file: &Candidate) {
        self.listed.push(xxh3_64(&file.path));
        if self.may_have_just_arrived(&file.meta) && self.last_arrival.as_ref().is_none_or(|last| file > last) {
            self.last_arrival = Some(file.clone());
        }
    }

    fn may_have_just_arrived(&self, meta: &Meta) -> bool {
        let time_ns = meta.touched_ns.or(meta.stamp.modified_ns);
        time_ns.is_none_or(|ns| ns >= self.began_ns - SKEW_NS && ns <= now_ns() + SKEW_NS)
    }

    /// Lists again if need be, and gives each file that `is_new`, was missed, and belongs before one that was not.
    /// Later files are left to the next poll, since this listing may have missed their forerunners in turn.
    pub fn find(
        mut self,
        folder: &Folder,
        mut is_new: impl FnMut(&[u8], &Meta) -> Result<bool>,
        mut each: impl FnMut(Candidate) -> Result<()>,
    ) -> Result<()> {
        let Some(last_arrival) = self.last_arrival else { return Ok(()) };
        self.listed.sort_unstable();
        folder.list(|file, meta| {
            let hash = xxh3_64(file);
            if self.listed.binary_search(&hash).is_ok() || !is_new(file, &meta)? {
                return Ok(());
            }
            let file = Candidate::new(file, meta, folder.mode);
            if file < last_arrival { each(file) } else { Ok(()) }
        })?;
        Ok(())
    }
}
