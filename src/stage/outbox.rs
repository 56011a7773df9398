//! What a stateful stage has given out, until its sinks have it. A reset leaves it alone.
//!
//! Entries are numbered. The records of one source file, or of one closing of windows, are a stream, which an entry ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Description, DocumentBuilder, PartialCopy, Schema, TableBuilder};
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Entry, KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use super::keyed::FULL_BYTES;
use super::packed::PackedLines;
use super::settings::HELD_RECORDS;
use crate::connector::sink::{ExactlyOnceSink, Expected, Readiness, Recovery, Written};
use crate::connector::source::{Arrival, Chunk, Naming, Positions, Read, Source, Unreadable};
use crate::state::results::ResultId;

const TAIL: &[u8] = b"outbox-tail";
/// How many records of the first entry have succeeded.
const CURSOR: &[u8] = b"outbox-cursor";

#[derive(Serialize, Deserialize)]
enum OutboxEntry {
    Records {
        origin: String,
        stream: u64,
        first: u64,
        records: Box<Records>,
    },
    Packed {
        origin: String,
        stream: u64,
        first: u64,
        lines: PackedLines,
    },
    Bad {
        origin: String,
        raw: String,
        message: String,
        help: Option<String>,
        #[serde(default)]
        result: Option<ResultId>,
    },
    End {
        stream: u64,
    },
}

/// Records as JSON, with what that leaves out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Records {
    /// One on each line.
    json: String,
    description: Option<Description>,
    json_nulls: Vec<(usize, usize)>,
    /// The columns of a table whose description has none.
    names: Option<Vec<String>>,
    lines: Vec<u64>,
    /// Whether someone has asked for them again.
    is_redelivered: bool,
    /// One for each result of windows, in a job that traces.
    results: Vec<ResultId>,
}

impl Records {
    /// `json` has one record on each line.
    pub fn of_results(json: String, results: Vec<ResultId>) -> Self {
        Self { json, results, ..Self::default() }
    }

    pub fn of(batch: &Batch, indexes: &[usize]) -> Self {
        let (description, mut json, mut json_nulls) = (Description::of(batch), Vec::new(), Vec::new());
        for (place, record) in indexes.iter().map(|&index| batch.record(index)).enumerate() {
            record.write_json(&mut json);
            json.push(b'\n');
            json_nulls.extend(description.iter().flat_map(|it| it.json_nulls(record)).map(|column| (place, column)));
        }
        let has_columns = description.as_ref().is_some_and(|it| !it.columns.is_empty());
        Self {
            json: String::from_utf8(json).expect("JSON is written from UTF-8 cells"),
            names: batch.schema().filter(|_| !has_columns).map(|schema| schema.names().to_vec()),
            description,
            json_nulls,
            lines: indexes.iter().filter_map(|&index| batch.line(index)).collect(),
            is_redelivered: false,
            results: Vec::new(),
        }
    }

    /// Without the first `skipped`.
    fn into_batch(self, skipped: usize) -> Batch {
        let table = self.names.map(Schema::new).and_then(|schema| {
            let mut rows = TableBuilder::new(Arc::clone(&schema));
            for json in self.json.lines() {
                schema.each_value_of(json, |cell| rows.push(&cell)).then(|| rows.end_record())?;
            }
            Some(rows.finish())
        });
        let mut batch = table.unwrap_or_else(|| {
            let mut documents = DocumentBuilder::default();
            self.json.lines().for_each(|json| documents.push(json));
            documents.finish()
        });
        if let Some(description) = &self.description {
            batch = description.restore(batch, &self.json_nulls);
        }
        if skipped > 0 {
            batch = batch.select(&(skipped..batch.len()).collect::<Vec<_>>());
        }
        batch.with_lines(self.lines.into_iter().skip(skipped).collect())
    }
}

/// Where the next entries go. What it adds to a transaction must land, or it must be loaded again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OutboxWriter {
    next_entry: u64,
    stream: u64,
    /// How many records that stream has.
    records: u64,
    origin: String,
}

impl OutboxWriter {
    pub async fn load(state: &Scope) -> Result<Self> {
        Ok(state.load(TAIL).await?.unwrap_or_default())
    }

    fn push(&mut self, entry: &OutboxEntry, txn: &mut Txn) {
        txn.save(numbered(HELD_RECORDS, self.next_entry), entry);
        self.next_entry += 1;
        txn.save(TAIL, self);
    }

    pub fn records(&mut self, origin: &str, records: Records, txn: &mut Txn) {
        if records.json.is_empty() {
            return;
        }
        let (origin, stream, first) = self.count(origin, records.json.lines().count() as u64, txn);
        self.push(&OutboxEntry::Records { origin, stream, first, records: Box::new(records) }, txn);
    }

    pub fn packed(&mut self, origin: &str, lines: PackedLines, txn: &mut Txn) {
        let (origin, stream, first) = self.count(origin, lines.count, txn);
        self.push(&OutboxEntry::Packed { origin, stream, first, lines }, txn);
    }

    /// Counts more records of `origin`. Gives that, their stream, and the number of the first of them.
    fn count(&mut self, origin: &str, records: u64, txn: &mut Txn) -> (String, u64, u64) {
        if self.origin != origin {
            self.end(txn);
            self.origin = origin.to_owned();
        }
        self.records += records;
        (origin.to_owned(), self.stream, self.records - records)
    }

    /// A result that could not be computed from `raw`.
    pub fn bad(&mut self, origin: &str, raw: String, error: &Error, result: Option<ResultId>, txn: &mut Txn) {
        let (message, help) = (error.message().to_owned(), error.help().map(str::to_owned));
        self.push(&OutboxEntry::Bad { origin: origin.to_owned(), raw, message, help, result }, txn);
    }

    /// Ends the stream, if it has any record.
    pub fn end(&mut self, txn: &mut Txn) {
        if std::mem::take(&mut self.records) > 0 {
            self.stream += 1;
            self.push(&OutboxEntry::End { stream: self.stream - 1 }, txn);
        }
    }
}

/// Puts records into the outbox as they are.
#[derive(Default)]
pub struct OutboxSink {
    writer: OutboxWriter,
    staged: Txn,
    /// Whether the engine will make a commit, as it has written since the last.
    is_written: bool,
    is_redelivered: bool,
}

#[async_trait]
impl ExactlyOnceSink for OutboxSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        *self = Self { writer: OutboxWriter::load(recovery.state).await?, ..Self::default() };
        Ok(false)
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        self.is_written = true;
        let stored = Records::of(batch, &records.clone().collect::<Vec<_>>());
        self.writer.records(origin, Records { is_redelivered: self.is_redelivered, ..stored }, &mut self.staged);
        Ok(Written { taken: records.len(), rejected: None })
    }

    async fn cut(&mut self) -> Result<()> {
        self.writer.end(&mut self.staged);
        Ok(())
    }

    fn expect(&mut self, batch: Expected) {
        self.is_redelivered = batch.is_redelivered;
    }

    fn readiness(&self) -> Readiness {
        let is_full = self.staged.size_bytes() >= FULL_BYTES || (!self.is_written && !self.staged.is_empty());
        if is_full { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, _: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.is_written = false;
        txn.merge(std::mem::take(&mut self.staged));
        Ok(None)
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn abandon(&mut self) {
        *self = Self::default();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Default)]
pub struct OutboxReader {
    /// With the entries that this poll has not reached.
    poll: Option<(Scope, KeyRange)>,
    entries: VecDeque<Entry>,
    skipped: usize,
}

#[async_trait]
impl Source for OutboxReader {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.skipped = state.load(CURSOR).await?.unwrap_or(0);
        (self.poll, self.entries) = (Some((state.clone(), KeyRange::prefix(HELD_RECORDS))), VecDeque::new());
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some((state, rest)) = &mut self.poll else { return Ok(Read::End) };
        if self.entries.is_empty() {
            self.entries = state.scan(rest, 256).await?.into();
        }
        let Some((key, value)) = self.entries.pop_front() else { return Ok(Read::End) };
        *rest = rest.clone().after(&key);
        let mut progress = Txn::default();
        progress.delete(key.clone());
        let (origin, stream, first, mut records) = match decode(&value)? {
            OutboxEntry::Records { origin, stream, first, records } => (origin, stream, first, *records),
            OutboxEntry::Packed { origin, stream, first, lines } => {
                (origin, stream, first, Records::of_results(lines.unpack()?, lines.results))
            }
            OutboxEntry::Bad { origin, raw, message, help, result } => {
                let (error, item) =
                    (help.into_iter().fold(Error::bad_record(message), Error::with_help), origin.clone());
                let bad =
                    Unreadable { origin: origin.into(), line: None, item, raw: Some(raw), error, result, progress };
                return Ok(Read::Bad(bad));
            }
            OutboxEntry::End { stream } => return Ok(Read::Boundary { progress, stream: Some(stream_name(stream)) }),
        };
        let skipped = std::mem::take(&mut self.skipped);
        let arrival = if records.is_redelivered { Arrival::Redelivered } else { Arrival::New };
        let results = std::mem::take(&mut records.results);
        let batch = Arc::new(records.into_batch(skipped));
        let positions = Arc::new(Places { key, stream, first, skipped, count: batch.len(), arrival, results });
        Ok(Read::Records(Chunk { batch, origin: origin.into(), positions }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        *self = Self::default();
    }
}

/// No result that waits has an earlier `ResultId::end`, since windows come in that order. `None` if none waits.
pub async fn first_waiting_end(state: &Scope) -> Result<Option<i64>> {
    // One end of a stream may come first.
    for (_, value) in state.scan(&KeyRange::prefix(HELD_RECORDS), 2).await? {
        let first = match decode(&value)? {
            OutboxEntry::Records { records, .. } => records.results.first().copied(),
            OutboxEntry::Packed { lines, .. } => lines.results.first().copied(),
            OutboxEntry::Bad { result, .. } => result,
            OutboxEntry::End { .. } => continue,
        };
        return Ok(Some(first.map_or(i64::MIN, |result| result.end)));
    }
    Ok(None)
}

fn stream_name(stream: u64) -> u128 {
    xxh3_128(&numbered(TAIL, stream))
}

struct Places {
    key: Vec<u8>,
    stream: u64,
    first: u64,
    skipped: usize,
    count: usize,
    arrival: Arrival,
    /// Those of the skipped records too.
    results: Vec<ResultId>,
}

impl Positions for Places {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        if records.end < self.count {
            txn.save(CURSOR, &(self.skipped + records.end));
        } else {
            txn.delete(self.key.clone());
            txn.delete(CURSOR);
        }
    }

    fn result(&self, index: usize) -> Option<ResultId> {
        self.results.get(self.skipped + index).copied()
    }

    fn arrival(&self) -> Arrival {
        self.arrival
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        let ordinal = self.first + (self.skipped + index) as u64;
        Naming::Stream { stream: stream_name(self.stream), version: 0, ordinal }
    }
}
