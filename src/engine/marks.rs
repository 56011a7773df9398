//! Remembers what a sink has ahead of the watermark, so that neither a retry nor a restart sends it again.
//!
//! A mark holds a hash of the record, and counts only if the record read again has the same. A file that
//! was replaced can therefore cause a repeat, but never a loss.
//!
//! | Key | For |
//! |---|---|
//! | `s` stream, last ordinal, length, part, sink | a block of a file's or queue's records |
//! | `r` key, part, sink | one row |
//! | `q` sink, request key | the members of a request in flight |
//!
//! The value of a mark is the serial number of the commit that makes it true (0 if it already is) and one
//! hash for each record; a hash of 0 is a gap.

use std::collections::HashSet;
use std::ops::Range;

use super::parcel::{Parcel, Unit};
use super::pass::Pass;
use crate::error::Result;
use crate::source::Naming;
use crate::state::codec::{numbered, trailing_number};
use crate::state::{Durability, KeyRange, Scope, Txn, keys};

/// A block never crosses a multiple of this, so a look-up knows how far to scan.
pub const PAGE: u64 = 1024;
const STREAM_KEY_BYTES: usize = 1 + 16 + 8 + 2 + 4;
const ROW_KEY_BYTES: usize = 1 + 16 + 4;

fn stream_prefix(stream: u128) -> Vec<u8> {
    [b"s".as_slice(), &stream.to_be_bytes()].concat()
}

fn row_key(key: u128, part: u32, sink: &str) -> Vec<u8> {
    [b"r".as_slice(), &key.to_be_bytes(), &part.to_be_bytes(), sink.as_bytes()].concat()
}

/// The blocks that end at one of `ordinals`.
pub fn of_ordinals(stream: u128, ordinals: Range<u64>) -> KeyRange {
    let prefix = stream_prefix(stream);
    KeyRange::new(numbered(&prefix, ordinals.start), numbered(&prefix, ordinals.end))
}

pub fn of_stream(stream: u128) -> KeyRange {
    KeyRange::prefix(stream_prefix(stream))
}

/// What a poll that has wholly succeeded leaves no use for.
pub fn of_rows_and_requests() -> KeyRange {
    KeyRange::new(b"q".as_slice(), b"s".as_slice())
}

pub fn requests(sink: &str) -> Vec<u8> {
    keys::section(b"q", sink)
}

fn name_and_hash(parcel: &Parcel, unit: &Unit) -> (Naming, u64) {
    let chunk = &parcel.records.chunk;
    let name = chunk.positions.name(&chunk.batch, unit.input);
    let input = match name {
        Naming::Stream { .. } => chunk.batch.record(unit.input).content_hash(),
        Naming::Row { version, .. } => version,
    };
    // After a change to a transform, the same part may be another record.
    let output = unit.output.filter(|_| unit.part > 0).map_or(0, |output| parcel.batch.record(output).content_hash());
    (name, (input ^ output.rotate_left(1)).max(1))
}

/// Adds the marks of `units`, which are in order, to a transaction in the job's scope.
pub fn add(pass: &Pass<'_>, sink: &str, serial: u64, parcel: &Parcel, units: &[Unit], txn: &mut Txn) {
    struct Block {
        stream: u128,
        first: u64,
        part: u32,
        hashes: Vec<u64>,
    }

    let mut put = |key: Vec<u8>, hashes: &[u64]| {
        let value: Vec<u8> = [serial].iter().chain(hashes).flat_map(|number| number.to_be_bytes()).collect();
        pass.note_marks_written();
        txn.put([pass.marks_prefix, &key].concat(), value);
    };
    let mut blocks: Vec<Block> = Vec::new();
    for unit in units {
        match name_and_hash(parcel, unit) {
            (Naming::Row { key, .. }, hash) => put(row_key(key, unit.part, sink), &[hash]),
            (Naming::Stream { stream, ordinal, .. }, hash) => match blocks.last_mut() {
                Some(block) if block.part == 0 && unit.part == 0 && block.first / PAGE == ordinal / PAGE => {
                    block.hashes.resize((ordinal - block.first) as usize, 0);
                    block.hashes.push(hash);
                }
                _ => blocks.push(Block { stream, first: ordinal, part: unit.part, hashes: vec![hash] }),
            },
        }
    }
    for Block { stream, first, part, hashes } in blocks {
        let head = numbered(&stream_prefix(stream), first + hashes.len() as u64 - 1);
        let tail = [(hashes.len() as u16).to_be_bytes().as_slice(), &part.to_be_bytes(), sink.as_bytes()].concat();
        put([head, tail].concat(), &hashes);
    }
}

fn hashes(value: &[u8]) -> impl DoubleEndedIterator<Item = u64> {
    value.as_chunks().0.iter().skip(1).map(|hash| u64::from_be_bytes(*hash))
}

pub async fn leave_out_marked(pass: &Pass<'_>, sink: &str, parcel: &mut Parcel) -> Result<()> {
    if !pass.had_marks().await? {
        return Ok(());
    }
    let marks = pass.scope.nested(pass.marks_prefix);
    if parcel.is_early_part {
        // The record comes with the last part, but a sink that has the file wants none of the others.
        let chunk = &parcel.records.chunk;
        let unit = Unit { input: 0, output: Some(0), part: 0, key: None };
        if let Naming::Stream { stream, ordinal, .. } = chunk.positions.name(&chunk.batch, 0) {
            let wanted = (ordinal, 0, name_and_hash(parcel, &unit).1);
            parcel.is_early_part = !in_stream(&marks, sink, stream, ordinal..ordinal + 1).await?.contains(&wanted);
        }
        return Ok(());
    }
    let named: Vec<(Naming, u64)> = parcel.units.iter().map(|unit| name_and_hash(parcel, unit)).collect();
    let marked: Vec<bool> = match (named.first(), named.last()) {
        (Some((Naming::Stream { stream, ordinal: first, .. }, _)), Some((Naming::Stream { ordinal: last, .. }, _))) => {
            let found = in_stream(&marks, sink, *stream, *first..*last + 1).await?;
            let has = |(unit, (name, hash)): (&Unit, &(Naming, u64))| matches!(name, Naming::Stream { ordinal, .. } if found.contains(&(*ordinal, unit.part, *hash)));
            parcel.units.iter().zip(&named).map(has).collect()
        }
        _ => {
            let keys = parcel.units.iter().zip(&named).map(|(unit, (name, _))| match *name {
                Naming::Row { key, .. } | Naming::Stream { stream: key, .. } => row_key(key, unit.part, sink),
            });
            let values = marks.get_many(keys.collect::<Vec<_>>()).await?;
            let has = |(value, (_, hash)): (&Option<Vec<u8>>, &(Naming, u64))| {
                value.as_deref().is_some_and(|value| hashes(value).next() == Some(*hash))
            };
            values.iter().zip(&named).map(has).collect()
        }
    };
    let mut marked = marked.into_iter();
    parcel.units.retain(|_| marked.next() != Some(true));
    Ok(())
}

/// The (ordinal, part, hash) of each mark that `sink` has among `ordinals`, and perhaps of some more.
async fn in_stream(marks: &Scope, sink: &str, stream: u128, ordinals: Range<u64>) -> Result<HashSet<(u64, u32, u64)>> {
    let mut pages = marks.pages(of_ordinals(stream, ordinals.start..ordinals.end.next_multiple_of(PAGE)));
    let mut found = HashSet::new();
    while let Some(page) = pages.next().await? {
        for (key, value) in page.iter().filter(|(key, _)| owner(key) == Some(sink.as_bytes())) {
            let last = trailing_number(&key[..STREAM_KEY_BYTES - 6])?;
            let part = trailing_number(&key[..STREAM_KEY_BYTES])? as u32;
            found.extend((0..=last).rev().zip(hashes(value).rev()).map(|(ordinal, hash)| (ordinal, part, hash)));
        }
    }
    Ok(found)
}

fn owner(key: &[u8]) -> Option<&[u8]> {
    match key.first()? {
        b's' => key.get(STREAM_KEY_BYTES..),
        b'r' => key.get(ROW_KEY_BYTES..),
        _ => None,
    }
}

/// Removes the marks that `sink` wrote for a commit after `serial`, which has not landed.
pub async fn purge(marks: &Scope, sink: &str, serial: u64) -> Result<()> {
    let mut pages = marks.pages(KeyRange::prefix([]));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (key, value) in page {
            if owner(&key) == Some(sink.as_bytes()) && trailing_number(value.get(..8).unwrap_or_default())? > serial {
                txn.delete(key);
            }
        }
        marks.commit(txn, Durability::Logged).await?;
    }
    Ok(())
}
