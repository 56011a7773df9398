//! The sessions of each key. Every session is also stored under its due time, which is where closing finds it.

use serde::{Deserialize, Serialize};
use tidepoll_store::Txn;
use tidepoll_store::codec::pack;

use super::distinct;
use super::stored::{Group, entry_key};
use crate::stage::keyed::KeyedValue;

/// Stored without names.
#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    /// As `Value::write_key` spells the group.
    key: Vec<u8>,
    /// In order, and more than a gap apart. The first few may have closed since the last row.
    list: Vec<Session>,
    /// The end of the last one that has left the list.
    closed_end: Option<i64>,
    /// One gap after the last has closed. No row that is on time can then belong to any of them.
    expiry: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    group: Group,
    /// If not, it is stored under its due time as it is, or closing has taken it from there.
    #[serde(skip)]
    is_changed: bool,
}

impl KeyedValue for Sessions {
    fn expiry(&self) -> Option<i64> {
        self.expiry
    }
}

/// A row at the very end still joins, so a session closes only once the frontier has passed it.
pub fn due(end: i64) -> i64 {
    end + 1
}

impl Sessions {
    /// Whether a row that makes the session `row` by itself comes too late.
    pub fn is_late(&self, row: &Group, frontier: i64) -> bool {
        if self.expiry.is_none_or(|expiry| expiry <= frontier) {
            return due(row.end) <= frontier;
        }
        let (closed, open) =
            self.list.split_at(self.list.partition_point(|session| due(session.group.end) <= frontier));
        let closed_end = closed.last().map(|session| session.group.end).or(self.closed_end);
        let joins_open = open.first().is_some_and(|first| first.group.start <= row.end);
        closed_end.is_some_and(|end| row.start <= end) || (due(row.end) <= frontier && !joins_open)
    }

    /// Adds a row that is not late, and gives its session's due time. Entries that move are noted in `txn`.
    pub fn add(&mut self, key: &[u8], row: Group, frontier: i64, txn: &mut Txn) -> i64 {
        let (gap, closed) = (row.end - row.start, self.list.partition_point(|it| due(it.group.end) <= frontier));
        for session in self.list.drain(..closed) {
            self.closed_end = Some(session.group.end);
            if session.is_changed {
                txn.put(entry_key(due(session.group.end), key, 0), pack(&session.group));
            }
        }
        if self.expiry.is_none_or(|expiry| expiry <= frontier) {
            // What was known of the key is forgotten, so all that could have closed by now counts as closed.
            (self.key, self.closed_end) = (key.to_vec(), frontier.checked_sub(gap + 1));
        }
        let first = self.list.partition_point(|session| session.group.end < row.start);
        let end = self.list.partition_point(|session| session.group.start <= row.end);
        for session in self.list[first..end].iter().filter(|session| !session.is_changed) {
            txn.delete(entry_key(due(session.group.end), key, 0));
        }
        let joined = self.list.drain(first..end).map(|session| session.group).chain([row]);
        let group = joined.reduce(|mut all, more| {
            all.add(more.has_zone, &more.partials);
            (all.start, all.end) = (all.start.min(more.start), all.end.max(more.end));
            all
        });
        let session = Session { group: group.unwrap_or_default(), is_changed: true };
        let due = due(session.group.end);
        self.list.insert(first, session);
        self.expiry = self.expiry.max(Some(due + gap));
        due
    }

    /// Those of the session that has a row at `micros`, unless it has left the list.
    pub fn edges_around(&self, micros: i64) -> Option<(i64, i64)> {
        let mut edges = self.list.iter().map(|session| (session.group.start, session.group.end));
        edges.find(|(start, end)| (*start..=*end).contains(&micros))
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn store_changed(&mut self, txn: &mut Txn) {
        for session in self.list.iter_mut().filter(|session| session.is_changed) {
            let entry = entry_key(due(session.group.end), &self.key, 0);
            distinct::move_out(&entry, &mut session.group, txn);
            txn.put(entry, pack(&session.group));
            session.is_changed = false;
        }
    }
}
