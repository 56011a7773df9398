//! Keeps a replayed dead letter from undoing a newer row, in a table that is written by key.
//!
//! A dead letter's key may be unknown until a mended transform has run. So for as long as the job has any, each commit
//! also stores, for every key that it writes, when that record was read.

use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::Xxh3;

use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::pass::context::Pass;
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};
use crate::error::Result;
use crate::record::Record;
use crate::state::carried::ReadOrder;
use crate::state::codec::{pack, unpack};
use crate::state::{KeyRange, Txn, keys};

/// Why a key is noted.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Noted {
    Written = b'w',
    /// The sink had the record already. What fails before all sinks becomes a dead letter only in the pass in which the
    /// watermark passes it, so it is compared with the records after it as that pass reads them.
    ReadAgain = b'a',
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

    /// `fields` are those of the sink's key.
    pub fn note(
        &self,
        pass: &Pass<'_>,
        fields: &[String],
        work: &SinkBatch,
        why: Noted,
        units: &[SinkRecord],
        txn: &mut Txn,
    ) {
        if !self.had_letters && !pass.commits.has_kept_letter.load(Relaxed) {
            return;
        }
        for unit in units {
            if let Some(key) = self.key(fields, work, unit, why) {
                txn.put(key, pack(&work.read_order(pass, unit)));
            }
        }
    }

    /// Takes the replayed records whose keys have had a newer one out of `work`.
    pub async fn drop_outdated(
        &self,
        pass: &Pass<'_>,
        fields: &[String],
        work: &mut SinkBatch,
        txn: &Txn,
    ) -> Result<()> {
        let Some(route) = &work.records.replay else { return Ok(()) };
        let kinds: &[Noted] =
            if route.sink.is_some() { &[Noted::Written] } else { &[Noted::Written, Noted::ReadAgain] };
        let keys_of = |unit| kinds.iter().filter_map(|&why| self.key(fields, work, unit, why)).collect::<Vec<_>>();
        let keys: Vec<Vec<Vec<u8>>> = work.units.iter().map(keys_of).collect();
        let mut stored = pass.scope.get_many(keys.iter().flatten().cloned().collect::<Vec<_>>()).await?.into_iter();
        let mut newest_here = std::collections::HashMap::new();
        let (mut wanted, mut outdated) = (Vec::new(), Vec::new());
        for (unit, keys) in work.units.iter().zip(&keys) {
            let (own, mut newest) = (work.read_order(pass, unit), ReadOrder::default());
            for (key, stored) in keys.iter().zip(stored.by_ref()) {
                newest = newest.max(txn.value(key).or(stored.as_deref()).map(unpack).transpose()?.unwrap_or_default());
            }
            // One that follows a newer record of its key in this batch waits for nothing either: that one is written,
            // or is a dead letter again.
            if let Some(key) = keys.first() {
                let here = newest_here.entry(key).or_insert(own);
                *here = own.max(*here);
                newest = newest.max(*here);
            }
            if newest > own { outdated.push(*unit) } else { wanted.push(*unit) }
        }
        if let Some(first) = outdated.first() {
            let place = StoppedRecord::of(&work.records.chunk, first.input, None).place();
            let more = if outdated.len() > 1 { format!(", and {} more", outdated.len() - 1) } else { String::new() };
            tracing::warn!(
                "dropped a replayed dead letter, as its sink has had a newer record of its key: {place}{more}"
            );
        }
        work.records.kept_by_lanes.lock().extend(outdated.iter().map(|unit| unit.input));
        work.units = wanted;
        Ok(())
    }

    fn key(&self, fields: &[String], work: &SinkBatch, unit: &SinkRecord, why: Noted) -> Option<Vec<u8>> {
        let hash = row_key(work.batch.record(unit.output?), fields)?;
        Some([self.prefix.as_slice(), &[why as u8], &hash.to_be_bytes()].concat())
    }
}

/// By the values' text, so that `7` and `"7"` are one key. Names match in any case, as columns do.
fn row_key(record: Record<'_>, fields: &[String]) -> Option<u128> {
    let mut hasher = Xxh3::new();
    for name in fields {
        let in_any_case =
            || record.fields()?.into_iter().find(|(field, _)| field.to_lowercase() == name.to_lowercase());
        let cell = record.field(name).or_else(|| Some(in_any_case()?.1))?;
        hasher.update(cell.as_text()?.as_bytes());
        hasher.update(&[keys::END_OF_NAME]);
    }
    Some(hasher.digest128())
}
