//! Compares one partition of a set with the same partition of the last set. It only computes, so any worker may run it.

use std::collections::HashSet;

use hashbrown::HashTable;
use tidepoll_base::error::Result;

use super::key::Key;
use super::last_set::{self, GONE, LACKING, OUTDATED, StoredPartition, Undelivered};
use super::spool::{self, Verdict};

/// A partition with this many layers is written anew as one.
const MAX_LAYERS: usize = 16;
/// About what a short key's entry takes.
const ENTRY_BYTES: usize = 18;
const UNMET: u32 = u32::MAX;

pub struct JoinRules<'a> {
    /// Whether a key that the set lacks has gone, unless it is among `kept`.
    pub deletes: bool,
    /// As `Key::loose_hash`.
    pub kept: &'a HashSet<u64>,
    /// After a reset: the sinks are to get every record again.
    pub gives_all: bool,
    /// Whether `Joined::added` is wanted.
    pub lists_added: bool,
}

#[derive(Default)]
pub struct Joined {
    /// By ordinal, for each record that is not the same.
    pub verdicts: Vec<(u32, Verdict)>,
    /// The first record whose key an earlier one has, and that one.
    pub duplicate: Option<(u32, u32)>,
    /// The `Key::loose_hash` of each new key.
    pub added: Vec<u64>,
    /// As `last_set::push_key` spells them.
    pub gone_keys: Vec<u8>,
    pub counts: Counts,
    /// The entries of the set's layer.
    pub layer: Vec<u8>,
    /// Whether that takes the place of all earlier layers.
    pub is_whole_layer: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub before: u64,
    pub gone: u64,
    pub after: u64,
}

struct Slot<'a> {
    key: Key<'a>,
    hash: u64,
    /// What the layers say.
    stored: u64,
    content: u64,
    /// The ordinal of the first record with this key.
    met_at: u32,
}

struct Slots<'a> {
    slots: Vec<Slot<'a>>,
    indexes: HashTable<u32>,
}

/// The table goes by a hash's highest bits too, which are the same throughout a partition.
#[inline]
fn spread(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<'a> Slots<'a> {
    /// The slot of a key that is new has `GONE` in it.
    #[inline]
    fn of(&mut self, key: Key<'a>) -> &mut Slot<'a> {
        let (slots, hash) = (&mut self.slots, key.hash());
        let is_own = |&at: &u32| slots[at as usize].hash == hash && slots[at as usize].key.text() == key.text();
        let entry = self.indexes.entry(spread(hash), is_own, |&at| spread(slots[at as usize].hash));
        let at = *entry.or_insert(slots.len() as u32).get() as usize;
        if at == slots.len() {
            slots.push(Slot { key, hash, stored: GONE, content: GONE, met_at: UNMET });
        }
        &mut slots[at]
    }

    /// Does nothing if a later set has changed the key again.
    fn take_back(&mut self, change: &'a Undelivered) {
        match change {
            Undelivered::Record { key, content, was_added } => {
                let is_own = |slot: &Slot<'_>| slot.hash == *key && slot.content == *content;
                if let Some(&at) = self.indexes.find(spread(*key), |&at| is_own(&self.slots[at as usize])) {
                    self.slots[at as usize].content = if *was_added { LACKING } else { OUTDATED };
                }
            }
            Undelivered::Delete { key } => {
                let slot = self.of(Key(key));
                if slot.content == GONE {
                    slot.content = OUTDATED;
                }
            }
        }
    }
}

/// `entries` are the set's, from `Spool::take_partition`.
pub fn join(stored: &StoredPartition, mut entries: &[u8], rules: &JoinRules<'_>) -> Result<Joined> {
    let capacity = stored.entries.len().max(entries.len()) / ENTRY_BYTES;
    let mut all = Slots { slots: Vec::with_capacity(capacity), indexes: HashTable::with_capacity(capacity) };
    let (mut joined, mut layers, mut stored_entries) = (Joined::default(), stored.entries.as_slice(), 0);
    while !layers.is_empty() {
        let (content, key) = last_set::take_entry(&mut layers)?;
        let slot = all.of(key);
        (slot.key, slot.stored) = (key, content);
        slot.content = if rules.gives_all && content != GONE { LACKING } else { content };
        stored_entries += 1;
    }
    stored.undelivered.iter().for_each(|change| all.take_back(change));
    joined.counts.before = all.slots.iter().filter(|slot| slot.content != GONE).count() as u64;

    while !entries.is_empty() {
        let (ordinal, content, key) = spool::take_entry(&mut entries)?;
        let slot = all.of(key);
        if slot.met_at != UNMET {
            joined.verdicts.push((ordinal, Verdict::Bad));
            joined.duplicate.get_or_insert((ordinal, slot.met_at));
            continue;
        }
        (slot.key, slot.met_at) = (key, ordinal);
        match std::mem::replace(&mut slot.content, content) {
            before if before == content => {}
            GONE | LACKING => {
                joined.verdicts.push((ordinal, Verdict::Added));
                joined.added.extend(rules.lists_added.then(|| key.loose_hash()));
            }
            _ => joined.verdicts.push((ordinal, Verdict::Changed)),
        }
    }

    let mut changed = 0;
    for slot in &mut all.slots {
        let is_missing = rules.deletes && slot.met_at == UNMET && slot.content != GONE;
        if is_missing && (rules.kept.is_empty() || !rules.kept.contains(&slot.key.loose_hash())) {
            last_set::push_key(slot.key, &mut joined.gone_keys);
            joined.counts.gone += 1;
            slot.content = GONE;
        }
        joined.counts.after += u64::from(slot.content != GONE);
        changed += u64::from(slot.content != slot.stored);
    }
    let is_wasteful = stored.layers >= MAX_LAYERS || 2 * (stored_entries + changed) > 3 * joined.counts.after;
    joined.is_whole_layer = changed > 0 && is_wasteful;
    for slot in &all.slots {
        if slot.content != if joined.is_whole_layer { GONE } else { slot.stored } {
            last_set::push_entry(slot.content, slot.key, &mut joined.layer);
        }
    }
    Ok(joined)
}
