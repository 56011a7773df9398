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
use crate::connector::source::Naming;
use crate::error::Result;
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

/// Where a unit is marked, and with what.
#[derive(Clone, Copy)]
struct Mark {
    name: Naming,
    part: u32,
    hash: u64,
}

impl Mark {
    /// Stands for all the outputs of the source record `input`.
    fn whole(parcel: &Parcel, input: usize) -> Self {
        let chunk = &parcel.records.chunk;
        let name = chunk.positions.name(&chunk.batch, input);
        let hash = match name {
            Naming::Stream { .. } => chunk.batch.record(input).content_hash(),
            Naming::Row { version, .. } => version,
        };
        Self { name, part: 0, hash: hash.max(1) }
    }

    /// After a change to a transform the same part may be another record, so a part's hash covers the output.
    fn narrowed(self, parcel: &Parcel, unit: &Unit) -> Self {
        let Some(output) = unit.output.filter(|_| unit.part > 0) else { return self };
        Self {
            part: unit.part,
            hash: (self.hash ^ parcel.batch.record(output).content_hash().rotate_left(1)).max(1),
            ..self
        }
    }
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
        let Mark { name, hash, .. } = Mark::whole(parcel, unit.input).narrowed(parcel, unit);
        match name {
            Naming::Row { key, .. } => put(row_key(key, unit.part, sink), &[hash]),
            Naming::Stream { stream, ordinal, .. } => match blocks.last_mut() {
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
        parcel.is_early_part = stored(&marks, sink, &[Mark::whole(parcel, 0)]).await? != [true];
        return Ok(());
    }
    // A record that was kept whole as a dead letter may give several outputs when it is read again.
    let mut wanted = Vec::with_capacity(parcel.units.len());
    for unit in &parcel.units {
        let whole = Mark::whole(parcel, unit.input);
        wanted.push(whole);
        wanted.extend((unit.part > 0).then(|| whole.narrowed(parcel, unit)));
    }
    let mut stored = stored(&marks, sink, &wanted).await?.into_iter();
    parcel.units.retain(|unit| {
        stored.by_ref().take(1 + usize::from(unit.part > 0)).filter(|&is_stored| is_stored).count() == 0
    });
    Ok(())
}

/// Which of `wanted`, the marks of one chunk in order, `sink` has.
async fn stored(marks: &Scope, sink: &str, wanted: &[Mark]) -> Result<Vec<bool>> {
    let ends = wanted.first().zip(wanted.last()).map(|(first, last)| (first.name, last.name));
    if let Some((Naming::Stream { stream, ordinal: first, .. }, Naming::Stream { ordinal: last, .. })) = ends {
        let found = in_stream(marks, sink, stream, first..last + 1).await?;
        let has = |mark: &Mark| matches!(mark.name, Naming::Stream { ordinal, .. } if found.contains(&(ordinal, mark.part, mark.hash)));
        return Ok(wanted.iter().map(has).collect());
    }
    let key = |mark: &Mark| {
        let (Naming::Row { key, .. } | Naming::Stream { stream: key, .. }) = mark.name;
        row_key(key, mark.part, sink)
    };
    let values = marks.get_many(wanted.iter().map(key).collect::<Vec<_>>()).await?;
    let has = |(value, mark): (&Option<Vec<u8>>, &Mark)| {
        value.as_deref().is_some_and(|value| hashes(value).next() == Some(mark.hash))
    };
    Ok(values.iter().zip(wanted).map(has).collect())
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
