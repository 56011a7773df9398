//! The groups of tumbling windows and of panes, in flat arrays.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use hashbrown::HashTable;
use tidepoll_query::sql::eval::list::ValueList;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::Grouping;

use super::stored::group_order;

/// What a group costs beyond its keys and tallies, here and in the commit that stores it.
const GROUP_BYTES: usize = 300;
/// What a table costs beyond its groups.
const TABLE_BYTES: usize = 600;

/// The groups of one tumbling window, or of one pane.
#[derive(Clone)]
pub struct GroupTable {
    /// Of its last window.
    pub start: i64,
    /// What its entries are stored under, once it has any.
    pub run: Option<u64>,
    /// Of `groups`, by their hashes.
    indexes: HashTable<u32>,
    groups: Vec<GroupHead>,
    /// As `Value::write_key` spells each group.
    spelled_keys: Vec<u8>,
    keys: ValueList,
    tallies: Vec<Tally>,
    /// How many keys and tallies a group has.
    widths: (usize, usize),
    heap_bytes: usize,
}

#[derive(Clone)]
struct GroupHead {
    hash: u64,
    spelled_key: Range<usize>,
    has_zone: bool,
    /// Since it was last stored.
    is_changed: bool,
}

/// A group of a table, or a row as a group by itself. The keys are apart, since only a new group needs them.
#[derive(Clone, Copy)]
pub struct GroupView<'a> {
    pub hash: u64,
    pub spelled_key: &'a [u8],
    pub has_zone: bool,
    pub tallies: &'a [Tally],
}

impl GroupTable {
    fn with_capacity(grouping: &Grouping, start: i64, groups: usize) -> Self {
        Self {
            start,
            run: None,
            indexes: HashTable::with_capacity(groups),
            groups: Vec::with_capacity(groups),
            spelled_keys: Vec::new(),
            keys: ValueList::default(),
            tallies: Vec::with_capacity(groups * grouping.aggregates.len()),
            widths: (grouping.keys.len(), grouping.aggregates.len()),
            heap_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    #[inline]
    fn size_bytes(&self) -> usize {
        let of_keys = self.spelled_keys.len() + self.keys.size_bytes();
        TABLE_BYTES + self.groups.len() * GROUP_BYTES + of_keys + size_of_val(&self.tallies[..]) + self.heap_bytes
    }

    /// What its keys and long values take.
    pub fn value_bytes(&self) -> usize {
        self.spelled_keys.len() + self.heap_bytes
    }

    #[inline]
    pub fn group(&self, index: usize) -> GroupView<'_> {
        let GroupHead { hash, ref spelled_key, has_zone, .. } = self.groups[index];
        let tallies = &self.tallies[index * self.widths.1..][..self.widths.1];
        GroupView { hash, spelled_key: &self.spelled_keys[spelled_key.clone()], has_zone, tallies }
    }

    #[inline]
    pub fn keys(&self, index: usize) -> impl Iterator<Item = Value<'_>> {
        self.keys.row(index, self.widths.0)
    }

    pub fn changed(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|&index| self.groups[index].is_changed)
    }

    pub fn set_stored(&mut self, run: u64) {
        self.run = Some(run);
        self.groups.iter_mut().for_each(|group| group.is_changed = false);
    }

    /// Adds rows that came after its own, and says by how many bytes it has grown.
    #[inline(always)]
    fn add<'v>(&mut self, later: GroupView<'_>, keys: impl Iterator<Item = Value<'v>>) -> isize {
        let is_same =
            |&index: &u32| self.spelled_keys[self.groups[index as usize].spelled_key.clone()] == *later.spelled_key;
        let Some(&index) = self.indexes.find(later.hash, is_same) else { return self.insert(later, keys) };
        let (group, mut growth) = (&mut self.groups[index as usize], 0);
        (group.has_zone, group.is_changed) = (group.has_zone | later.has_zone, true);
        for (own, more) in self.tallies[index as usize * self.widths.1..].iter_mut().zip(later.tallies) {
            growth += own.merge(more);
        }
        self.heap_bytes = self.heap_bytes.wrapping_add_signed(growth);
        growth
    }

    #[inline(never)]
    fn insert<'v>(&mut self, group: GroupView<'_>, keys: impl Iterator<Item = Value<'v>>) -> isize {
        let (before, GroupView { hash, has_zone, .. }) = (self.size_bytes(), group);
        // The limit on memory keeps a table far below 2^32 groups.
        self.indexes.insert_unique(hash, self.groups.len() as u32, |&index| self.groups[index as usize].hash);
        let spelled_key = self.spelled_keys.len()..self.spelled_keys.len() + group.spelled_key.len();
        self.groups.push(GroupHead { hash, spelled_key, has_zone, is_changed: true });
        self.spelled_keys.extend_from_slice(group.spelled_key);
        keys.for_each(|key| self.keys.push(key));
        self.tallies.extend_from_slice(group.tallies);
        self.heap_bytes += group.tallies.iter().map(Tally::heap_bytes).sum::<usize>();
        (self.size_bytes() - before).cast_signed()
    }

    /// Adds the rows of `later`, which came after its own. Says by how many bytes it has grown.
    pub fn merge(&mut self, later: &Self) -> isize {
        (0..later.len()).map(|index| self.add(later.group(index), later.keys(index))).sum()
    }

    /// The indexes of its groups, in the order of their entries.
    pub fn order(&self) -> Vec<usize> {
        let with_start = |index: usize| {
            let (key, mut start) = (self.group(index).spelled_key, [0; 8]);
            start.iter_mut().zip(key).for_each(|(byte, of_key)| *byte = *of_key);
            (u64::from_be_bytes(start), index)
        };
        let mut order: Vec<(u64, usize)> = (0..self.len()).map(with_start).collect();
        order.sort_unstable_by(|one, other| {
            one.0
                .cmp(&other.0)
                .then_with(|| group_order(self.group(one.1).spelled_key, self.group(other.1).spelled_key))
        });
        order.into_iter().map(|(_, index)| index).collect()
    }
}

/// The ends of the first and the last window that some rows count in. They are the same unless the windows hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub first: i64,
    pub last: i64,
}

/// Tables in the order in which they merge.
#[derive(Default)]
pub struct GroupTables {
    tables: BTreeMap<Ends, GroupTable>,
    size_bytes: usize,
}

impl GroupTables {
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn all(&self) -> &BTreeMap<Ends, GroupTable> {
        &self.tables
    }

    /// `start` is that of the row's last window.
    #[inline(always)]
    pub fn add<'v>(
        &mut self,
        grouping: &Grouping,
        (start, ends): (i64, Ends),
        row: GroupView<'_>,
        keys: impl Iterator<Item = Value<'v>>,
    ) {
        let table = match self.tables.get_mut(&ends) {
            Some(table) => table,
            None => {
                self.size_bytes += TABLE_BYTES;
                // A window that follows the last one mostly has about as many groups.
                let last = self.tables.last_key_value().filter(|(last, _)| **last < ends);
                let groups = last.map_or(0, |(_, table)| table.len());
                self.tables.entry(ends).or_insert_with(|| GroupTable::with_capacity(grouping, start, groups))
            }
        };
        self.size_bytes = self.size_bytes.wrapping_add_signed(table.add(row, keys));
    }

    /// Adds the rows of `later`, which came after its own.
    pub fn merge(&mut self, later: Self) {
        for (ends, table) in later.tables {
            let growth = match self.tables.entry(ends) {
                Entry::Vacant(entry) => entry.insert(table).size_bytes().cast_signed(),
                Entry::Occupied(entry) => entry.into_mut().merge(&table),
            };
            self.size_bytes = self.size_bytes.wrapping_add_signed(growth);
        }
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(Ends, &mut GroupTable) -> bool) {
        self.tables.retain(|ends, table| is_kept(*ends, table));
        self.size_bytes = self.tables.values().map(GroupTable::size_bytes).sum();
    }
}
