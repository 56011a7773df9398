//! Keeps a replayed dead letter from undoing a newer version of its row at a sink.
//!
//! A dead letter's key may be unknown until a fixed transform has run. So for as long as the job has any, each commit
//! also stores, for every key that it writes, when that record was read.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use tidepoll_base::error::Result;
use tidepoll_store::codec::{pack, unpack};
use tidepoll_store::{KeyRange, Txn, keys};
use tidepoll_value::{Number, iso};

use super::context::Pass;
use super::identity::{column_of, fields_hash};
use super::sink_batch::{SinkBatch, SinkRecord};
use crate::state::carried::ReadOrder;

/// What makes two records versions of one thing at a sink.
#[derive(Clone)]
pub enum RowIdentity {
    /// They have the same values in these fields, which the sink writes by.
    Fields(Vec<String>),
    /// They were made of the source's row with one key.
    SourceRow,
    /// As `Fields`, and the field `version` says which is the newer. The table knows that of the rows that it has, so only
    /// deletes are noted.
    Versioned { key: Vec<String>, version: String },
}

/// When a delete was read, and its version if it has one.
type Deletion = (ReadOrder, Option<String>);

fn version_of(work: &SinkBatch, sink_record: &SinkRecord, field: &str) -> Option<String> {
    let cell = column_of(work.batch.record(sink_record.output?), field)?;
    cell.as_text().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// False unless both are numbers, or both are times of one kind.
fn is_below(one: &str, other: &str) -> bool {
    match (Number::parse(one).zip(Number::parse(other)), iso::parse_in_utc(one).zip(iso::parse_in_utc(other))) {
        (Some((one, other)), _) => one.compare(&other).is_lt(),
        (None, Some(((one, is_zoned), (other, is_zoned_too)))) => is_zoned == is_zoned_too && one < other,
        (None, None) => false,
    }
}

/// When a record was read, and the version of its source's row if that is its identity.
type Age = (ReadOrder, Option<u64>);

impl RowIdentity {
    fn age(&self, pass: &Pass<'_>, work: &SinkBatch, sink_record: &SinkRecord) -> Age {
        let row = matches!(self, Self::SourceRow).then(|| work.records.chunk.row(sink_record.input)).flatten();
        (work.read_order(pass, sink_record), row.map(|row| row.version))
    }

    fn pack(&self, age: Age) -> Vec<u8> {
        match self {
            Self::Fields(_) | Self::Versioned { .. } => pack(&age.0),
            Self::SourceRow => pack(&age),
        }
    }

    fn unpack(&self, stored: &[u8]) -> Result<Age> {
        match self {
            Self::Fields(_) | Self::Versioned { .. } => Ok((unpack(stored)?, None)),
            Self::SourceRow => unpack(stored),
        }
    }
}

/// Why a key is noted.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Noted {
    Written = b'w',
    /// The sink had the record already. What fails before all sinks becomes a dead letter only in the pass in which the
    /// watermark passes it, so it is compared with the records after it as that pass reads them.
    ReadAgain = b'a',
    /// Under `RowIdentity::Versioned`, in place of the others. The value is a `Deletion`.
    Deleted = b'd',
}

/// One sink's, for the length of a pass. Its transactions are the open commit's, in the job's scope.
pub struct NewerRows {
    prefix: Vec<u8>,
    had_letters: bool,
}

impl NewerRows {
    /// Forgets the keys if no dead letter is left. The sink must have recovered.
    pub async fn open(pass: &Pass<'_>, sink: &str, txn: &mut Txn) -> Result<Self> {
        let prefix = keys::section(keys::NEWER_ROWS, sink);
        let has_any =
            async |prefix: &[u8]| pass.scope.scan(&KeyRange::prefix(prefix), 1).await.map(|it| !it.is_empty());
        // In this order, since a letter that is being replayed moves from the list to the replays.
        let had_letters = pass.scope.count(keys::LETTER_COUNT).await? > 0 || has_any(keys::REPLAYS).await?;
        if !had_letters && has_any(&prefix).await? {
            txn.clear(KeyRange::prefix(prefix.as_slice()));
        }
        Ok(Self { prefix, had_letters })
    }

    pub fn note(
        &self,
        pass: &Pass<'_>,
        identity: &RowIdentity,
        work: &SinkBatch,
        why: Noted,
        sink_records: &[SinkRecord],
        txn: &mut Txn,
    ) {
        if !self.had_letters && !pass.commits.has_kept_letter.load(Relaxed) {
            return;
        }
        if let RowIdentity::Versioned { version, .. } = identity {
            for sink_record in sink_records.iter().take_while(|_| work.batch.is_deletes()) {
                let deletion: Deletion = (work.read_order(pass, sink_record), version_of(work, sink_record, version));
                // To be read again makes no delete newer.
                let counts = why == Noted::Written || deletion.1.is_some();
                if let Some(key) = self.key(identity, work, sink_record, Noted::Deleted).filter(|_| counts) {
                    txn.put(key, pack(&deletion));
                }
            }
            return;
        }
        for sink_record in sink_records {
            if let Some(key) = self.key(identity, work, sink_record, why) {
                txn.put(key, identity.pack(identity.age(pass, work, sink_record)));
            }
        }
    }

    /// Takes the replayed records whose keys have had a newer one out of `work`.
    pub async fn drop_outdated(
        &self,
        pass: &Pass<'_>,
        identity: &RowIdentity,
        work: &mut SinkBatch,
        txn: &Txn,
    ) -> Result<()> {
        let Some(route) = &work.records.replay else { return Ok(()) };
        let (outdated, wanted) = match identity {
            RowIdentity::Versioned { .. } if work.batch.is_deletes() => return Ok(()),
            RowIdentity::Versioned { version, .. } => self.deleted_since(pass, identity, version, work, txn).await?,
            _ if route.sink.is_some() => self.written_since(pass, identity, &[Noted::Written], work, txn).await?,
            _ => self.written_since(pass, identity, &[Noted::Written, Noted::ReadAgain], work, txn).await?,
        };
        if let Some(first) = outdated.first() {
            let place = work.records.masks.locate(&work.records.chunk, first.input).place();
            let more = if outdated.len() > 1 { format!(", and {} more", outdated.len() - 1) } else { String::new() };
            tracing::warn!(
                "dropped a replayed dead letter, as its sink has had a newer record of its key: {place}{more}"
            );
        }
        work.records.kept_by_lanes.lock().extend(outdated.iter().map(|sink_record| sink_record.input));
        work.sink_records = wanted;
        Ok(())
    }

    /// Parts the sink records into those that a delete has outdated, and the rest.
    async fn deleted_since(
        &self,
        pass: &Pass<'_>,
        identity: &RowIdentity,
        version: &str,
        work: &SinkBatch,
        txn: &Txn,
    ) -> Result<(Vec<SinkRecord>, Vec<SinkRecord>)> {
        let keys: Vec<_> = work.sink_records.iter().map(|it| self.key(identity, work, it, Noted::Deleted)).collect();
        let mut stored = pass.scope.get_many(keys.iter().flatten().cloned().collect::<Vec<_>>()).await?.into_iter();
        let (mut wanted, mut outdated) = (Vec::new(), Vec::new());
        for (sink_record, key) in work.sink_records.iter().zip(&keys) {
            let stored = key.as_ref().and_then(|_| stored.next()).flatten();
            let noted = key.as_ref().and_then(|key| txn.value(key)).or(stored.as_deref());
            let is_outdated = match noted.map(unpack::<Deletion>).transpose()? {
                Some((_, Some(theirs))) => {
                    version_of(work, sink_record, version).is_some_and(|own| is_below(&own, &theirs))
                }
                Some((read_at, None)) => read_at > work.read_order(pass, sink_record),
                None => false,
            };
            if is_outdated { outdated.push(*sink_record) } else { wanted.push(*sink_record) }
        }
        Ok((outdated, wanted))
    }

    /// Parts the sink records into those whose keys were noted for a record that was read later, and the rest.
    async fn written_since(
        &self,
        pass: &Pass<'_>,
        identity: &RowIdentity,
        kinds: &[Noted],
        work: &SinkBatch,
        txn: &Txn,
    ) -> Result<(Vec<SinkRecord>, Vec<SinkRecord>)> {
        let keys_of = |sink_record| {
            kinds.iter().filter_map(|&why| self.key(identity, work, sink_record, why)).collect::<Vec<_>>()
        };
        let keys: Vec<Vec<Vec<u8>>> = work.sink_records.iter().map(keys_of).collect();
        let mut stored = pass.scope.get_many(keys.iter().flatten().cloned().collect::<Vec<_>>()).await?.into_iter();
        let mut newest_here = HashMap::new();
        let (mut wanted, mut outdated) = (Vec::new(), Vec::new());
        for (sink_record, keys) in work.sink_records.iter().zip(&keys) {
            let (own, mut newest) = (identity.age(pass, work, sink_record), Age::default());
            for (key, stored) in keys.iter().zip(stored.by_ref()) {
                let noted = txn.value(key).or(stored.as_deref()).map(|noted| identity.unpack(noted));
                newest = newest.max(noted.transpose()?.unwrap_or_default());
            }
            // One that follows a newer record of its key in this batch waits for nothing either: that one is written,
            // or is a dead letter again.
            if let Some(key) = keys.first() {
                let here = newest_here.entry(key).or_insert(own);
                *here = own.max(*here);
                newest = newest.max(*here);
            }
            // One version of a row may give several records, and those that succeeded may have been read again since.
            let is_same_version = own.1.is_some() && own.1 == newest.1;
            if newest.0 > own.0 && !is_same_version { outdated.push(*sink_record) } else { wanted.push(*sink_record) }
        }
        Ok((outdated, wanted))
    }

    fn key(&self, identity: &RowIdentity, work: &SinkBatch, sink_record: &SinkRecord, why: Noted) -> Option<Vec<u8>> {
        let record = work.batch.record(sink_record.output?);
        let hash = match identity {
            RowIdentity::Fields(fields) | RowIdentity::Versioned { key: fields, .. } => fields_hash(record, fields)?,
            RowIdentity::SourceRow => work.records.chunk.row(sink_record.input)?.key,
        };
        Some([self.prefix.as_slice(), &[why as u8], &hash.to_be_bytes()].concat())
    }
}
