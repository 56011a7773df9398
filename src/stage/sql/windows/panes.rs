//! Hopping windows as sums of panes. A pane holds the rows of one group that fall into the same open windows.
//!
//! It is stored as a `Group` with the end of its first window, under which it is due, and the start of its last. When
//! the first window closes, the pane is cut where the windows' numbers are roundest in binary, and each piece moves on
//! to its own first window. Pieces of different panes then cover the same windows, and merge. So a pane costs the
//! logarithm of the number of its windows, and each window about one merge more.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tidepoll_base::error::Result;
use tidepoll_store::Txn;
use tidepoll_store::codec::{numbered, pack, unpack};

use super::stored::{Group, Hop, WINDOWS, due_time};
use crate::stage::keyed::{FULL_BYTES, timed};

/// Set in the last eight bytes of the key of a piece that closing has moved, which keeps it apart from intake's panes.
const MOVED: u64 = 1 << 63;
/// What a piece costs beyond its group, in the map and in the commit that stores it.
const PIECE_BYTES: usize = 300;

/// The `end` and `start` of the pane that a value came from. Where two values tie, as in `FIRST_VALUE`, the lower rank
/// counts as the earlier. Pieces merge in no set order, and this keeps the answer the same in each.
pub type Rank = (i64, i64);

#[derive(Clone)]
struct Pane {
    group: Group,
    /// Of the keys, and then of each partial. They are stored after the group, and left empty while all are its own.
    ranks: Vec<Rank>,
}

impl Pane {
    fn read(bytes: &[u8]) -> Result<Self> {
        let (group, mut ranks): (Group, Vec<Rank>) = unpack(bytes)?;
        ranks.resize(1 + group.partials.len(), (group.end, group.start));
        Ok(Self { group, ranks })
    }

    fn merge(&mut self, other: &Self) {
        self.group.has_zone |= other.group.has_zone;
        if other.ranks[0] < self.ranks[0] {
            self.ranks[0] = other.ranks[0];
            self.group.keys.clone_from(&other.group.keys);
        }
        let all_own = self.group.partials.iter_mut().zip(&mut self.ranks[1..]);
        for ((own, own_rank), (theirs, their_rank)) in all_own.zip(other.group.partials.iter().zip(&other.ranks[1..])) {
            if !theirs.is_one_value() {
                own.merge(theirs);
                continue;
            }
            let is_replaced = if *their_rank < *own_rank { !theirs.yields_to(own) } else { own.yields_to(theirs) };
            if is_replaced {
                (*own, *own_rank) = (theirs.clone(), *their_rank);
            }
        }
    }

    fn size_bytes(&self) -> usize {
        PIECE_BYTES + self.group.size_bytes()
    }
}

/// The last eight bytes of the key of a pane that intake stores for the windows that end at `first_end` to `last_end`.
pub fn run_of(hop: Hop, first_end: i64, last_end: i64, run: u64) -> u64 {
    // A row has fewer than 2^16 windows.
    (run << 16) | ((last_end - first_end) / hop.slide_micros).cast_unsigned()
}

/// An entry's key without its last eight bytes: the due time and the group.
pub fn place_of(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(8)]
}

/// The panes of one step of closing.
pub struct Panes {
    hop: Hop,
    /// Of the group and the window at hand, by their last window.
    due: BTreeMap<i64, Pane>,
    /// The pieces that have moved on and are not stored yet, by their place and their last window.
    moved: BTreeMap<(Vec<u8>, i64), Pane>,
    moved_bytes: usize,
}

impl Panes {
    pub fn new(hop: Hop) -> Self {
        Self { hop, due: BTreeMap::new(), moved: BTreeMap::new(), moved_bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.moved_bytes >= FULL_BYTES
    }

    /// The place of the first piece that has moved on.
    pub fn first_place(&self) -> Option<&[u8]> {
        self.moved.keys().next().map(|(place, _)| place.as_slice())
    }

    /// Adds a stored entry of the place that closes next.
    pub fn add(&mut self, stored: &[u8]) -> Result<()> {
        let pane = Pane::read(stored)?;
        merge_at(&mut self.due, self.hop.last_window(&pane.group), Cow::Owned(pane));
        Ok(())
    }

    /// Gives the group of the window at `place`, and moves on what its panes hold for later windows.
    pub fn close(&mut self, place: &[u8]) -> Result<Option<Group>> {
        while let Some(entry) = self.moved.first_entry().filter(|entry| entry.key().0 == place) {
            let ((_, last), pane) = entry.remove_entry();
            self.moved_bytes = self.moved_bytes.saturating_sub(pane.size_bytes());
            merge_at(&mut self.due, last, Cow::Owned(pane));
        }
        let (hop, end) = (self.hop, due_time(place)?);
        let (first, key) = (hop.window_ending(end), &place[WINDOWS.len() + 8..]);
        while let Some((last, pane)) = self.due.pop_last() {
            if last <= first {
                return Ok(Some(Group { start: end - hop.size_micros, end, ..pane.group }));
            }
            let bit = (first ^ last).cast_unsigned().ilog2();
            let cut = (last >> bit) << bit;
            let mut later = timed(WINDOWS, cut * hop.slide_micros + hop.size_micros);
            later.extend_from_slice(key);
            self.moved_bytes += merge_at(&mut self.moved, (later, last), Cow::Borrowed(&pane));
            merge_at(&mut self.due, cut - 1, Cow::Owned(pane));
        }
        Ok(None)
    }

    /// `stored` counts all pieces that were ever stored.
    pub fn store_moved(self, stored: &mut u64, txn: &mut Txn) -> Result<()> {
        for ((place, last), Pane { mut group, ranks }) in self.moved {
            (group.start, group.end) = (last * self.hop.slide_micros, due_time(&place)?);
            txn.put(numbered(&place, MOVED | *stored), pack(&(group, ranks)));
            *stored += 1;
        }
        Ok(())
    }
}

/// Says by how many bytes `panes` has grown.
fn merge_at<K: Ord>(panes: &mut BTreeMap<K, Pane>, key: K, pane: Cow<'_, Pane>) -> usize {
    match panes.entry(key) {
        Entry::Vacant(entry) => entry.insert(pane.into_owned()).size_bytes(),
        Entry::Occupied(entry) => {
            let own = entry.into_mut();
            let before = own.size_bytes();
            own.merge(&pane);
            own.size_bytes().saturating_sub(before)
        }
    }
}
