//! Remembers what a sink has ahead of the watermark, so that neither a retry nor a restart sends it again.
//!
//! A mark holds a hash of the record, and counts only if the record read again has the same. A file that
//! was replaced can therefore cause a repeat, but never a loss.

use std::collections::HashSet;
use std::ops::Range;

use tidepoll_base::error::Result;
use tidepoll_store::codec::trailing_number;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::context::Pass;
use super::mark_keys::{PAGE, STREAM_KEY_BYTES, block_key, of_ordinals, owner, row_key};
use super::sink_batch::{SinkBatch, SinkRecord};
use crate::connector::source::Naming;

/// Is mixed into the mark of a dead letter. When its record is read again, no step may count it and no snapshot take it.
const DEAD_LETTER: u64 = 0x6465_6164;

/// Where a sink record is marked, and with what.
#[derive(Clone, Copy)]
struct Mark {
    name: Naming,
    part: u32,
    hash: u64,
}

impl Mark {
    /// Stands for all the outputs of the source record `input`.
    fn whole(work: &SinkBatch, input: usize) -> Self {
        let chunk = &work.records.chunk;
        let name = chunk.positions.name(&chunk.batch, input);
        let hash = match name {
            Naming::Stream { .. } => chunk.batch.record(input).content_hash(),
            Naming::Row { version, .. } => version,
        };
        Self { name, part: 0, hash: hash.max(1) }
    }

    fn of_dead_letter(self, is_dead_letter: bool) -> Self {
        if is_dead_letter { Self { hash: (self.hash ^ DEAD_LETTER).max(1), ..self } } else { self }
    }

    /// After a change to a transform the same part may be another record, so a part's hash covers the output.
    fn narrowed(self, work: &SinkBatch, sink_record: &SinkRecord) -> Self {
        let Some(output) = sink_record.output.filter(|_| sink_record.part > 0) else { return self };
        Self {
            part: sink_record.part,
            hash: (self.hash ^ work.batch.record(output).json_hash().rotate_left(1)).max(1),
            ..self
        }
    }
}

/// Adds the marks of `sink_records`, which are in order, to a transaction in the job's scope.
pub fn add(pass: &Pass<'_>, sink: &str, serial: u64, work: &SinkBatch, sink_records: &[SinkRecord], txn: &mut Txn) {
    struct Block {
        stream: u128,
        first: u64,
        part: u32,
        hashes: Vec<u64>,
    }

    let mut put = |key: Vec<u8>, hashes: &[u64]| put(pass, serial, &key, hashes, txn);
    let (mut blocks, withdrawn) = (Vec::<Block>::new(), work.withdrawn.lock());
    // A block could otherwise get the key of the one that marks the records in its gaps.
    let may_have_gaps = work.left_out.is_empty() && !work.has_repeats;
    for sink_record in sink_records {
        let Mark { name, hash, .. } = Mark::whole(work, sink_record.input)
            .narrowed(work, sink_record)
            .of_dead_letter(withdrawn.contains(&(sink_record.input, sink_record.part)));
        match name {
            Naming::Row { key, .. } => put(row_key(key, sink_record.part, sink), &[hash]),
            Naming::Stream { stream, ordinal, .. } => match blocks.last_mut() {
                Some(block)
                    if block.stream == stream
                        && block.part == 0
                        && sink_record.part == 0
                        && (may_have_gaps || ordinal == block.first + block.hashes.len() as u64)
                        && block.first / PAGE == ordinal / PAGE =>
                {
                    block.hashes.resize((ordinal - block.first) as usize, 0);
                    block.hashes.push(hash);
                }
                _ => blocks.push(Block { stream, first: ordinal, part: sink_record.part, hashes: vec![hash] }),
            },
        }
    }
    for Block { stream, first, part, hashes } in blocks {
        put(block_key(stream, first, hashes.len(), part, sink), &hashes);
    }
}

pub(super) fn put(pass: &Pass<'_>, serial: u64, key: &[u8], hashes: &[u64], txn: &mut Txn) {
    let value: Vec<u8> = [serial].iter().chain(hashes).flat_map(|number| number.to_be_bytes()).collect();
    pass.note_marks_written();
    txn.put([&*pass.marks_prefix, key].concat(), value);
}

pub(super) fn hashes(value: &[u8]) -> impl DoubleEndedIterator<Item = u64> {
    value.as_chunks().0.iter().skip(1).map(|hash| u64::from_be_bytes(*hash))
}

pub async fn leave_out_marked(pass: &Pass<'_>, sink: &str, work: &mut SinkBatch) -> Result<()> {
    if !pass.had_marks().await? {
        return Ok(());
    }
    let marks = pass.scope.nested(&pass.marks_prefix);
    if work.is_early_part {
        // The record comes with the last part, but a sink that has the file wants none of the others.
        work.is_early_part = stored(&marks, sink, &[Mark::whole(work, 0)]).await? != [true];
        return Ok(());
    }
    work.left_out = take_marked(&marks, sink, work, false).await?;
    let dead_letters = take_marked(&marks, sink, work, true).await?;
    dead_letters.iter().for_each(|sink_record| work.note_dead_letter(sink_record));
    work.left_out.extend(dead_letters);
    Ok(())
}

/// How many of the records that `work` still has for `sink` stand in a place of their stream at which it has had another.
pub async fn count_changed(pass: &Pass<'_>, sink: &str, work: &SinkBatch) -> Result<usize> {
    let chunk = &work.records.chunk;
    let mut places = Vec::new();
    for of_input in work.sink_records.chunk_by(|one, other| one.input == other.input) {
        if let Naming::Stream { stream, ordinal, .. } = chunk.positions.name(&chunk.batch, of_input[0].input) {
            places.push((stream, ordinal));
        }
    }
    let (Some(&(stream, first)), Some(&(_, last))) = (places.first(), places.last()) else { return Ok(0) };
    let found = in_stream(&pass.scope.nested(&pass.marks_prefix), sink, stream, first..last + 1).await?;
    let is_whole = |&&(_, part, hash): &&(u64, u32, u64)| part == 0 && hash != 0;
    let had: HashSet<u64> = found.iter().filter(is_whole).map(|(ordinal, ..)| *ordinal).collect();
    Ok(places.iter().filter(|(_, ordinal)| had.contains(ordinal)).count())
}

/// Comes after `leave_out_marked`. Gives the chunk's records of which `sink` has an earlier version, or which have moved
/// in their file. It gives none unless `is_same_file`, or a record that has moved, shows that this is still the same file.
pub async fn find_fixed(pass: &Pass<'_>, sink: &str, work: &SinkBatch, is_same_file: bool) -> Result<HashSet<usize>> {
    if work.records.replay.is_some() || !pass.had_marks().await? {
        return Ok(HashSet::new());
    }
    let marks: Vec<Mark> =
        work.sink_records.iter().map(|record| Mark::whole(work, record.input).narrowed(work, record)).collect();
    let ends = marks.first().zip(marks.last()).map(|(first, last)| (first.name, last.name));
    let Some((Naming::Stream { stream, ordinal: first, .. }, Naming::Stream { ordinal: last, .. })) = ends else {
        return Ok(HashSet::new());
    };
    let found = in_stream(&pass.scope.nested(&pass.marks_prefix), sink, stream, first..last + 1).await?;
    let places: HashSet<(u64, u32)> =
        found.iter().filter(|(.., hash)| *hash != 0).map(|&(ordinal, part, _)| (ordinal, part)).collect();
    let hashes: HashSet<u64> = found.iter().map(|&(.., hash)| hash).collect();
    let is_replaced =
        |mark: &Mark| matches!(mark.name, Naming::Stream { ordinal, .. } if places.contains(&(ordinal, mark.part)));
    let has_moved = |mark: &Mark| hashes.contains(&mark.hash);
    if !(is_same_file || marks.iter().any(has_moved)) || !marks.iter().any(is_replaced) {
        return Ok(HashSet::new());
    }
    let fixed = work.sink_records.iter().zip(&marks).filter(|(_, mark)| is_replaced(mark) || has_moved(mark));
    Ok(fixed.map(|(record, _)| record.input).collect())
}

async fn take_marked(
    marks: &Scope,
    sink: &str,
    work: &mut SinkBatch,
    as_dead_letters: bool,
) -> Result<Vec<SinkRecord>> {
    // A record that was kept whole as a dead letter may give several outputs when it is read again.
    let mut wanted = Vec::with_capacity(work.sink_records.len());
    for sink_record in &work.sink_records {
        let whole = Mark::whole(work, sink_record.input);
        wanted.push(whole.of_dead_letter(as_dead_letters));
        wanted
            .extend((sink_record.part > 0).then(|| whole.narrowed(work, sink_record).of_dead_letter(as_dead_letters)));
    }
    let mut stored = stored(marks, sink, &wanted).await?.into_iter();
    let is_marked = |sink_record: &mut SinkRecord| {
        stored.by_ref().take(1 + usize::from(sink_record.part > 0)).filter(|&is_stored| is_stored).count() > 0
    };
    Ok(work.sink_records.extract_if(.., is_marked).collect())
}

/// Which of `wanted`, the marks of one chunk in order, `sink` has.
async fn stored(marks: &Scope, sink: &str, wanted: &[Mark]) -> Result<Vec<bool>> {
    // Each replayed dead letter is a stream of its own.
    let stream = |mark: &Mark| if let Naming::Stream { stream, .. } = mark.name { Some(stream) } else { None };
    let runs: Vec<&[Mark]> = wanted.chunk_by(|one, other| stream(one) == stream(other)).collect();
    let mut found = Vec::with_capacity(wanted.len());
    for run in runs {
        found.extend(stored_in_run(marks, sink, run).await?);
    }
    Ok(found)
}

/// As `stored`, for rows, or for the records of one stream.
async fn stored_in_run(marks: &Scope, sink: &str, wanted: &[Mark]) -> Result<Vec<bool>> {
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

/// Removes the marks that `sink` wrote for a commit after `serial`, which has not landed. `job` is the job's scope.
///
/// It looks in every pipeline, since the sink's next commit would make them true whichever pipeline makes it.
pub async fn purge(job: &Scope, sink: &str, serial: u64) -> Result<()> {
    for (prefix, is_by_pipeline) in [(keys::SOURCE_MARKS, false), (keys::MARKS, true)] {
        let marks = job.nested(prefix);
        let mut pages = marks.pages(KeyRange::prefix([]));
        while let Some(page) = pages.next().await? {
            let mut txn = Txn::default();
            for (key, value) in page {
                let end_of_name = key.iter().position(|&byte| byte == keys::END_OF_NAME).filter(|_| is_by_pipeline);
                let is_own = owner(&key[end_of_name.map_or(0, |at| at + 1)..]) == Some(sink.as_bytes());
                if is_own && trailing_number(value.get(..8).unwrap_or_default())? > serial {
                    txn.delete(key);
                }
            }
            marks.commit(txn, Durability::Logged).await?;
        }
    }
    Ok(())
}
