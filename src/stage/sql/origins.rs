//! Remembers which files have records in windows whose rows no sink has yet. So `explain` does not call them delivered, and
//! one that is read again from its start is not counted twice.
//!
//! A file is noted with the last window that was open when its records were committed. The note goes once that window has
//! closed and the outbox is empty.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_64;

use super::status;
use super::windows::pace;
use super::windows::stored::{HEAD, Head, WINDOWS, due_time, has_any};
use crate::connector::source::FileStart;
use crate::stage::HELD_RECORDS;
use crate::stage::keyed::{time_in, timed};
use crate::stage::stored::is_origin_of;

/// Followed by a due time and an origin.
const ORIGINS: &[u8] = b"sql/origin/";
/// By origin: its `FirstRecords`.
const FIRST_RECORDS: &[u8] = b"sql/first-records/";
/// A file that has one of its first so many records among those of the earlier one is a new version of that.
const COMPARED_RECORDS: usize = 16;

#[derive(Serialize, Deserialize)]
struct FirstRecords {
    hashes: Vec<u64>,
    /// That of the file's last note.
    due: i64,
    generation: u64,
}

#[derive(Default)]
pub struct Origins {
    /// Those of the records since the last commit, each with the hashes of its first records if those are among them.
    noted: Vec<(String, Option<Vec<u64>>)>,
    /// Set until the first records of the file have been noted.
    pub start: Option<FileStart>,
    /// Old notes are removed once in each poll that brings records.
    has_pruned: bool,
}

fn first_hashes(batch: &Batch, records: Range<usize>) -> Vec<u64> {
    records.take(COMPARED_RECORDS).map(|index| xxh3_64(batch.record(index).to_json().as_bytes())).collect()
}

fn first_records_key(origin: &[u8]) -> Vec<u8> {
    [FIRST_RECORDS, origin].concat()
}

impl Origins {
    /// The windows have taken `records`.
    pub fn note(&mut self, origin: &str, batch: &Batch, records: Range<usize>) {
        let hashes = self.start.take().map(|_| first_hashes(batch, records));
        if hashes.is_some() || self.noted.last().is_none_or(|(last, _)| last != origin) {
            self.noted.push((origin.to_owned(), hashes));
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.noted.is_empty()
    }

    /// Whether `records` begin a new version of a file whose earlier records may be in open windows.
    pub async fn would_count_twice(
        &self,
        state: &Scope,
        origin: &str,
        batch: &Batch,
        records: Range<usize>,
    ) -> Result<bool> {
        if self.start != Some(FileStart::Again) {
            return Ok(false);
        }
        let earlier = state.load::<FirstRecords>(&first_records_key(origin.as_bytes())).await?;
        let (Some(earlier), Some(head)) = (earlier, state.load::<Head>(HEAD).await?) else { return Ok(false) };
        Ok(earlier.generation == head.generation
            && Some(earlier.due) > status::frontier(state, &head).await?
            && first_hashes(batch, records).iter().any(|hash| earlier.hashes.contains(hash)))
    }

    pub fn end_poll(&mut self) {
        (self.has_pruned, self.start) = (false, None);
    }

    /// `txn` holds the changes that those records have made.
    pub async fn store(&mut self, state: &Scope, txn: &mut Txn) -> Result<()> {
        let noted = std::mem::take(&mut self.noted);
        let Some(head) = txn.value(HEAD).map(decode::<Head>).transpose()? else { return Ok(()) };
        let Some(due) = pace::last_due(&head) else { return Ok(()) };
        if !std::mem::replace(&mut self.has_pruned, true) && !has_any(state, &KeyRange::prefix(HELD_RECORDS)).await? {
            prune(state, txn).await?;
        }
        for (origin, hashes) in noted {
            let key = first_records_key(origin.as_bytes());
            let hashes = match hashes {
                Some(hashes) => Some(hashes),
                None => state.load::<FirstRecords>(&key).await?.map(|first| first.hashes),
            };
            if let Some(hashes) = hashes {
                txn.save(key, &FirstRecords { hashes, due, generation: head.generation });
            }
            txn.put([timed(ORIGINS, due), origin.into_bytes()].concat(), []);
        }
        Ok(())
    }
}

/// Removes the notes of the files whose windows have all come out.
async fn prune(state: &Scope, txn: &mut Txn) -> Result<()> {
    let first_open = state.scan(&KeyRange::prefix(WINDOWS), 1).await?.pop();
    let first_due = first_open.map_or(Ok(i64::MAX), |(key, _)| due_time(&key))?;
    let spent = KeyRange::new(ORIGINS, timed(ORIGINS, first_due));
    let mut pages = state.pages(spent.clone());
    while let Some(page) = pages.next().await? {
        let keys: Vec<Vec<u8>> = page.iter().map(|(key, _)| first_records_key(origin_in(key))).collect();
        for (stored, key) in state.get_many(keys.clone()).await?.into_iter().zip(keys) {
            if stored.map(|it| decode::<FirstRecords>(&it)).transpose()?.is_some_and(|first| first.due < first_due) {
                txn.delete(key);
            }
        }
    }
    txn.clear(spent);
    Ok(())
}

fn origin_in(key: &[u8]) -> &[u8] {
    key.get(ORIGINS.len() + 8..).unwrap_or_default()
}

/// The due time of the last window that may have records of `file`, unless all such windows have come out.
pub async fn last_due(state: &Scope, file: &str) -> Result<Option<i64>> {
    let (mut pages, mut last_due) = (state.pages(KeyRange::prefix(ORIGINS)), None);
    while let Some(page) = pages.next().await? {
        if let Some((key, _)) = page.iter().rfind(|(key, _)| is_origin_of(origin_in(key), file)) {
            last_due = Some(time_in(key, ORIGINS)?);
        }
    }
    Ok(last_due)
}

pub fn counted_twice(origin: &str, job: &str) -> Error {
    let help = format!(
        "take the file away, and put only the records that were not counted in a file of another \
         name; `tidepoll watermark reset {job}` drops the open windows and counts files again; for files that only \
         grow, set on_change = \"append\""
    );
    Error::needs_person(
        "the file has changed and is read from its start, so open windows would count its records twice",
    )
    .at_public(origin)
    .with_help(help)
}
