//! The keys whose rows a commit replaces or deletes, and where the table has them.
//!
//! A file, and then each of its row groups, is passed over if its statistics show that it has none of the keys. Of the rest only
//! the key's columns are read.

use roaring::RoaringTreemap;
use tidepoll_base::error::Result;
use tidepoll_record::{Cell, Record};
use xxhash_rust::xxh3::xxh3_128;

use crate::data::reader::DataFile;
use crate::data::values::comparable;
use crate::data::writer::Position;
use crate::data::{statistics, vectors};
use crate::folder::Folder;
use crate::key_rows::{KeyHash, KeyRows};
use crate::log::actions::Add;
use crate::shape::Column;

/// Beyond this, neighbouring ranges of a column's values are joined.
const MAX_RANGES: usize = 16 * 1024;
/// A range keeps only so much of a value.
const RANGE_BYTES: usize = 64;

/// Hashes the values of a key's columns.
#[derive(Default)]
pub struct KeyHasher {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyHasher {
    /// `None` if a part of the key is null, or no value of its column.
    #[inline]
    pub fn hash<'a>(&mut self, columns: &[Column], cell: impl Fn(usize) -> Cell<'a>) -> Option<KeyHash> {
        self.bytes.clear();
        self.ends.clear();
        for (part, column) in columns.iter().enumerate() {
            comparable(&column.kind, &cell(part), &mut self.bytes)?;
            self.ends.push(self.bytes.len());
        }
        for end in &self.ends[..self.ends.len().saturating_sub(1)] {
            self.bytes.extend((*end as u32).to_be_bytes());
        }
        let hash = xxh3_128(&self.bytes);
        Some([hash as u64, (hash >> 64) as u64])
    }

    /// Of the last key.
    fn part(&self, part: usize) -> &[u8] {
        &self.bytes[part.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[part]]
    }
}

/// Covers all values of one column. Values that come in order stay in narrow ranges, however many there are.
#[derive(Default)]
struct Ranges {
    ranges: Vec<(Vec<u8>, Vec<u8>)>,
    /// How many further values a range takes after its first, and how many the last still takes.
    width: usize,
    room: usize,
}

fn cut(value: &[u8]) -> &[u8] {
    &value[..value.len().min(RANGE_BYTES)]
}

impl Ranges {
    fn add(&mut self, value: &[u8]) {
        let value = cut(value);
        if let Some((low, high)) = self.ranges.last_mut().filter(|_| self.room > 0) {
            self.room -= 1;
            let end = match () {
                () if value > high.as_slice() => high,
                () if value < low.as_slice() => low,
                () => return,
            };
            return value.clone_into(end);
        }
        if self.ranges.len() >= MAX_RANGES {
            self.sort();
            let join = |pair: &[(Vec<u8>, Vec<u8>)]| (pair[0].0.clone(), pair[pair.len() - 1].1.clone());
            self.ranges = self.ranges.chunks(2).map(join).collect();
            self.width = self.width * 2 + 1;
        }
        self.ranges.push((value.to_vec(), value.to_vec()));
        self.room = self.width;
    }

    /// Also joins those that overlap.
    fn sort(&mut self) {
        self.ranges.sort_unstable();
        self.ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps && next.1 > kept.1 {
                kept.1 = std::mem::take(&mut next.1);
            }
            overlaps
        });
    }

    /// They must be sorted.
    fn meet(&self, (low, high): &(Vec<u8>, Vec<u8>)) -> bool {
        let first = self.ranges.partition_point(|(_, end)| end.as_slice() < cut(low));
        self.ranges.get(first).is_some_and(|(start, _)| start <= high)
    }
}

pub struct Keys {
    pub columns: Vec<Column>,
    /// Each with its newest row in this commit, unless it was deleted last.
    rows: KeyRows,
    ranges: Vec<Ranges>,
    hasher: KeyHasher,
    /// Rows of this commit that a later one has replaced or deleted.
    pub outdated: Vec<Position>,
}

const DELETED: Position = Position { partition: u32::MAX, row: u32::MAX };

/// The rows of a file that have one of the keys.
pub struct Matches {
    /// With those that were deleted before.
    pub deleted: RoaringTreemap,
    pub file_rows: u64,
}

#[derive(Default)]
pub struct Search {
    /// `None` if the file has none of the keys.
    pub matches: Option<Matches>,
    pub read_rows: u64,
}

impl Keys {
    pub fn new(columns: Vec<Column>) -> Self {
        let ranges = columns.iter().map(|_| Ranges::default()).collect();
        Self { columns, rows: KeyRows::default(), ranges, hasher: KeyHasher::default(), outdated: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.rows.count() + self.outdated.len()
    }

    /// `sources` are the record's columns that hold the key. `row` is `None` for a delete.
    #[inline]
    pub fn add(&mut self, record: Record<'_>, sources: &[usize], row: Option<Position>) {
        // No row has a key that its columns cannot hold.
        let Some(hash) = self.hasher.hash(&self.columns, |part| record.cell(sources[part])) else { return };
        match self.rows.insert(&self.hasher.bytes, hash, row.unwrap_or(DELETED)) {
            Some(DELETED) => {}
            Some(earlier) => self.outdated.push(earlier),
            None => {
                for (part, ranges) in self.ranges.iter_mut().enumerate() {
                    ranges.add(self.hasher.part(part));
                }
            }
        }
    }

    /// Comes after the last `add`.
    pub fn seal(&mut self) {
        self.ranges.iter_mut().for_each(Ranges::sort);
    }

    fn may_be_in(&self, ranges: &[Option<(Vec<u8>, Vec<u8>)>]) -> bool {
        self.ranges.iter().zip(ranges).all(|(own, theirs)| theirs.as_ref().is_none_or(|theirs| own.meet(theirs)))
    }

    pub fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        self.rows.hashes()
    }

    pub fn may_be_in_file(&self, add: &Add) -> bool {
        self.may_be_in(&statistics::ranges(add, &self.columns))
    }

    /// Statistics say nothing of a column whose type `has_changed`.
    pub fn find_in(&self, folder: &Folder, add: &Add, has_changed: bool) -> Result<Search> {
        if self.rows.count() == 0 || !(has_changed || self.may_be_in_file(add)) {
            return Ok(Search::default());
        }
        let file = DataFile::open(folder, add, &self.columns)?;
        let groups = (0..file.groups.len()).filter(|group| has_changed || self.may_be_in(&file.ranges(*group)));
        let groups: Vec<usize> = groups.collect();
        let read_rows = groups.iter().map(|group| file.groups[*group].end - file.groups[*group].start).sum();
        if groups.is_empty() {
            return Ok(Search::default());
        }
        let (deleted, mut found, mut hasher) =
            (vectors::read(folder, add)?, RoaringTreemap::new(), KeyHasher::default());
        for group in groups {
            file.read(group, &deleted, &mut |rows, numbers| {
                for (row, number) in rows.records().zip(numbers) {
                    let hash = hasher.hash(&self.columns, |part| row.cell(part));
                    if hash.is_some_and(|hash| self.rows.has(hash)) {
                        found.insert(*number);
                    }
                }
                Ok(())
            })?;
        }
        let matches = (!found.is_empty()).then(|| Matches { deleted: deleted | found, file_rows: file.rows() });
        Ok(Search { matches, read_rows })
    }
}
