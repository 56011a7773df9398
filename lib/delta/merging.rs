//! Chooses the small files that a commit merges.
//!
//! Files of one partition and about one size are merged once there are five of them. So a row is written again only when
//! its file grows about fourfold, and a partition has at most four files of each size.

use std::collections::HashMap;

use crate::log::actions::{Add, Properties};

const MERGED_FILES: usize = 5;
/// Files up to this size count as alike. Each further size is four times the last.
const TINY_BYTES: u64 = 16 * 1024;
/// A file with so many bytes, or so many rows, is left as it is.
const LARGE_BYTES: u64 = 4 << 20;
const LARGE_ROWS: u64 = 100_000;
/// One commit starts no further merge after it has read so much, or so many files.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 1000;

pub struct Candidate<'a> {
    pub add: &'a Add,
    /// Of the file, if that is known, and how many of them are deleted.
    pub rows: Option<u64>,
    pub deleted: u64,
}

/// The indexes of the files that are to be written anew. Those of one merge stand together.
pub fn choose(files: &[Candidate<'_>]) -> Vec<Vec<usize>> {
    let (mut merges, mut alike) = (Vec::new(), HashMap::<(&Properties, u32), Vec<usize>>::new());
    for (index, Candidate { add, rows, deleted }) in files.iter().enumerate() {
        if rows.is_some_and(|rows| *deleted > rows / 2) {
            merges.push(vec![index]);
        } else if add.size < LARGE_BYTES && rows.is_none_or(|rows| rows < LARGE_ROWS) {
            let size = (add.size / TINY_BYTES).checked_ilog(4).map_or(0, |log| log + 1);
            alike.entry((&add.partition_values, size)).or_default().push(index);
        }
    }
    merges.extend(alike.into_values().filter(|files| files.len() >= MERGED_FILES));
    let (mut bytes, mut count) = (0, 0);
    for merge in &mut merges {
        merge.retain(|index| {
            let has_room = bytes < MAX_BYTES && count < MAX_FILES;
            (bytes, count) = (bytes + files[*index].add.size, count + 1);
            has_room
        });
    }
    merges.retain(|merge| !merge.is_empty());
    merges
}
