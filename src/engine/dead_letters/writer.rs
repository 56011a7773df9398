//! Keeps bad records as dead letters, and parks later records of the same key behind them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use chrono::Utc;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::FilePart;
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{KeyRange, Txn, keys};

use crate::connector::source::{Chunk, HELD_BACK, Unreadable};
use crate::engine::commits::Commits;
use crate::engine::settings::JobSettings;
use crate::state::carried::{Carried, Change, Form, ReadOrder};
use crate::state::letters::{FailurePoint, Letter, Shown};

const WAY_OUT: &str = "all before it is delivered, and the job goes on from there once it is fixed; \
                       to keep such records and go on, set on_error = \"dead-letter\"";

/// Corrects the advice for a bad record of the source, if `sink` has failed on the records before it.
pub fn with_failed_sink(error: Error, sink: &str) -> Error {
    error.with_other_way_out(&format!(
        "sink \"{sink}\" fails too, so the records before it are not landing there; the job goes on from there once it is fixed; \
         to keep such records and go on, set on_error = \"dead-letter\""
    ))
}

/// A record that is not going on, and where it came from.
#[derive(Clone)]
pub struct StoppedRecord {
    pub origin: String,
    pub line: Option<u64>,
    pub item: String,
    pub key: Option<u64>,
    pub record: Option<String>,
    pub transformed: bool,
    pub raw: Option<String>,
    pub file: Option<FilePart>,
    pub title_lines: Option<Arc<[String]>>,
    pub form: Form,
    pub carried: Carried,
    /// The further records that it had been split into before a mask. They are kept with it.
    pub siblings: Vec<StoppedRecord>,
}

impl StoppedRecord {
    pub fn of(chunk: &Chunk, index: usize, key: Option<u64>) -> Self {
        Self {
            origin: chunk.origin.to_string(),
            line: chunk.batch.line(index),
            item: chunk.positions.item(&chunk.batch, index).unwrap_or_else(|| chunk.origin.to_string()),
            key,
            record: Some(chunk.batch.record(index).to_json()),
            transformed: false,
            raw: None,
            file: chunk.batch.as_file_part().cloned(),
            title_lines: chunk.batch.title_lines().cloned(),
            form: Form::of(&chunk.batch, index),
            carried: Carried {
                row: chunk.row(index),
                change: chunk.positions.change(index).map(|change| Change { was_stopped: true, ..change }),
                result: chunk.positions.result(index),
                above: chunk.above(index).cloned(),
                mail: chunk.mail(index).cloned(),
                first_id: Some(chunk.first_id(index)),
                source_hash: Some(chunk.source_hash(index)),
                ..chunk.positions.carried(index).cloned().unwrap_or_default()
            },
            siblings: Vec::new(),
        }
    }

    pub fn unreadable(bad: &mut Unreadable) -> Self {
        let (origin, item, raw) = (bad.origin.to_string(), std::mem::take(&mut bad.item), bad.raw.take());
        Self {
            origin,
            line: bad.line,
            item,
            key: None,
            record: None,
            transformed: false,
            raw,
            file: None,
            title_lines: None,
            form: Form::default(),
            carried: Carried::default(),
            siblings: Vec::new(),
        }
    }

    /// One that fails again stays as old as it was.
    #[must_use]
    pub fn read_at(mut self, now: ReadOrder) -> Self {
        self.carried.read_at.get_or_insert(now);
        self
    }

    pub fn with_siblings(mut self) -> impl Iterator<Item = Self> {
        let siblings = std::mem::take(&mut self.siblings);
        std::iter::once(self).chain(siblings)
    }

    /// Without an id, or an error.
    pub fn into_letter(self, point: FailurePoint) -> Letter {
        let Self { origin, line, item, key, record, transformed, raw, title_lines, file, form, carried, .. } = self;
        let (id, at, error) = (0, Utc::now(), String::new());
        Letter {
            id,
            at,
            point,
            key,
            origin,
            line,
            item,
            error,
            help: None,
            record,
            transformed,
            raw,
            title_lines,
            file,
            form,
            carried,
        }
    }

    pub fn place(&self) -> String {
        match self.line {
            Some(line) => format!("{}, line {line}", self.origin),
            None if self.item != self.origin && !self.item.is_empty() => format!("{}, key {}", self.origin, self.item),
            None => self.origin.clone(),
        }
    }

    /// Says where the record is and, if it is at fault, the way out.
    pub fn blocked(&self, error: Error) -> Error {
        // A row's key is one of its values.
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let error = error.at(self.place()).with_public_place(format!("{}{line}", self.origin));
        match (error.class(), error.help()) {
            // A dead letter would hold nothing of a file that cannot be read at all.
            (Class::BadRecord, Some(_)) if self.record.is_none() && self.raw.is_none() => error,
            (Class::BadRecord, Some(own)) if own.contains(HELD_BACK) => error,
            (Class::BadRecord, _) => error.with_way_out(WAY_OUT),
            _ => error,
        }
    }
}

/// Adds a dead letter to the list that people see, and to what the `[dead_letter]` sink gets.
pub fn list(mut letter: Letter, settings: &JobSettings, txn: &mut Txn) -> Result<()> {
    letter.carried.turns = 0;
    letter.keep(txn);
    if settings.announces_letters {
        txn.add(keys::UNANNOUNCED_LETTERS, 1);
    }
    if settings.pushes_letters {
        let shown =
            serde_json::to_vec(&Shown { help: None, ..letter.shown(&settings.job) }).map_err(std::io::Error::from)?;
        txn.put(numbered(keys::LETTER_OUTBOX, letter.id), shown);
    }
    Ok(())
}

/// Serves one failure point for the length of a pass. It knows the holds that are stored, and those that it has added.
pub struct DeadLetterWriter<'a> {
    commits: &'a Commits<'a>,
    settings: &'a JobSettings,
    point: FailurePoint,
    /// The dead letter that holds each key back. Loaded at the first need.
    holds: Option<HashMap<u64, u64>>,
}

impl<'a> DeadLetterWriter<'a> {
    pub fn new(commits: &'a Commits<'a>, settings: &'a JobSettings, point: FailurePoint, has_keys: bool) -> Self {
        Self { commits, settings, point, holds: (!has_keys).then(HashMap::new) }
    }

    /// Comes before `holds` is asked.
    pub async fn load(&mut self) -> Result<()> {
        if self.holds.is_some() {
            return Ok(());
        }
        let (mut pages, mut holds) =
            (self.commits.claim.scope.pages(KeyRange::prefix(self.point.holds())), HashMap::new());
        while let Some(page) = pages.next().await? {
            for (key, letter) in page {
                holds.insert(trailing_number(&key)?, trailing_number(&letter)?);
            }
        }
        self.holds = Some(holds);
        Ok(())
    }

    pub fn holds_any(&self) -> bool {
        self.holds.as_ref().is_some_and(|holds| !holds.is_empty())
    }

    pub fn holds(&self, key: Option<u64>) -> bool {
        self.holder(key).is_some()
    }

    fn holder(&self, key: Option<u64>) -> Option<u64> {
        self.holds.as_ref()?.get(&key?).copied()
    }

    /// Adds the record to `txn`: behind the dead letter that holds its key, or else as a new one.
    pub async fn keep(&mut self, draft: StoppedRecord, error: Option<&Error>, txn: &mut Txn) -> Result<()> {
        for draft in draft.with_siblings() {
            self.keep_one(draft, error, txn).await?;
        }
        Ok(())
    }

    async fn keep_one(&mut self, draft: StoppedRecord, error: Option<&Error>, txn: &mut Txn) -> Result<()> {
        let place = draft.place();
        self.commits.has_kept_letter.store(true, Relaxed);
        let (id, key) = (self.commits.next_letter_id().await?, draft.key);
        let help = error.and_then(Error::help).map(str::to_owned);
        let error = error.map(|error| error.message().to_owned()).unwrap_or_default();
        let mut letter = Letter { id, error, help, ..draft.into_letter(self.point.clone()) };
        // It has passed that step now, and may have been counted there for another sink.
        letter.carried.deferred_by.take_if(|_| self.point.sink.is_some());
        if let Some(holder) = self.holder(key) {
            txn.save(numbered(&keys::parked(holder), id), &letter);

            return Ok(());
        }
        tracing::debug!("dead letter {id} at {place}: {}", letter.error);
        list(letter, self.settings, txn)?;
        if let Some(key) = key {
            self.holds.get_or_insert_default().insert(key, id);
        }
        Ok(())
    }
}
