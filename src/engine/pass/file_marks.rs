//! Marks that stand for a whole file. They lie among the marks of its records, and go with those.

use std::collections::HashSet;

use tidepoll_base::error::Result;
use tidepoll_store::{KeyRange, Txn};

use super::context::Pass;
use super::mark_keys::{block_key, stream_of};
use super::marks;

/// Its number is the part under which it is stored.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum FileMark {
    /// The sink has dealt with a file that gave it no record.
    NoRecords = u32::MAX,
    /// The sink has been given the file from its start, in the place of what it had.
    Snapshot = u32::MAX - 1,
    /// Windows have taken all the groups of some version of the file.
    AllCounted = u32::MAX - 2,
    /// The sink has taken the file as one set.
    Set = u32::MAX - 3,
}

fn key(sink: &str, mark: FileMark, stream: u128) -> Vec<u8> {
    block_key(stream, 0, 1, mark as u32, sink)
}

/// The mark counts only for this `version` of the file.
pub fn add(pass: &Pass<'_>, sink: &str, serial: u64, mark: FileMark, (stream, version): (u128, u64), txn: &mut Txn) {
    marks::put(pass, serial, &key(sink, mark, stream), &[version], txn);
}

pub async fn has(pass: &Pass<'_>, sink: &str, mark: FileMark, (stream, version): (u128, u64)) -> Result<bool> {
    let value = pass.scope.nested(&pass.marks_prefix).get(&key(sink, mark, stream)).await?;
    Ok(value.is_some_and(|value| marks::hashes(&value).next() == Some(version)))
}

pub fn remove(pass: &Pass<'_>, sink: &str, mark: FileMark, stream: u128, txn: &mut Txn) {
    txn.delete([&*pass.marks_prefix, &key(sink, mark, stream)].concat());
}

/// Removes the mark that earlier passes gave to any file but those of `streams`.
pub async fn remove_all_but(
    pass: &Pass<'_>,
    sink: &str,
    mark: FileMark,
    streams: &HashSet<u128>,
    txn: &mut Txn,
) -> Result<()> {
    if !pass.had_marks().await? {
        return Ok(());
    }
    let mut pages = pass.scope.nested(&pass.marks_prefix).pages(KeyRange::prefix([]));
    while let Some(page) = pages.next().await? {
        for (stored, _) in page {
            if let Some(stream) = stream_of(&stored).filter(|stream| !streams.contains(stream))
                && stored == key(sink, mark, stream)
            {
                remove(pass, sink, mark, stream, txn);
            }
        }
    }
    Ok(())
}
