//! Notes the records at which a pass stops, so that `trace` can find them. Other records are traced once they have succeeded.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error};

use crate::engine::dead_letters::writer::StoppedRecord;
use crate::state::blockers::{Blocker, MAX_BLOCKERS};

/// Of an unreadable record, so many parts can be found.
const MAX_PARTS: usize = 200;

/// A blocker, with the message of its error. It counts for as long as its pipeline backs off from that error.
pub type Noted = (String, Blocker);

#[derive(Default)]
pub struct Blockers {
    /// The traced field. Without one, nothing is noted.
    field: Option<String>,
    /// The stage whose results the pass reads, unless it reads a source.
    stage: Option<Arc<str>>,
    noted: Mutex<Vec<Noted>>,
}

impl Blockers {
    pub fn new(field: Option<String>, stage: Option<Arc<str>>) -> Self {
        Self { field, stage, noted: Mutex::default() }
    }

    /// Gives the error with which `record` blocks the job. `values` gives the record's values of the traced field.
    pub fn block(
        &self,
        record: &StoppedRecord,
        is_delete: bool,
        error: Error,
        values: impl FnOnce(&str) -> Vec<String>,
    ) -> Error {
        let error = record.blocked(error);
        let mut noted = self.noted.lock();
        if let Some(field) = self.field.as_deref().filter(|_| noted.len() < MAX_BLOCKERS) {
            let blocker = Blocker {
                hashes: values(field).iter().map(|value| Blocker::hash(value)).collect(),
                origin: record.origin.clone(),
                stage: self.stage.as_deref().map(str::to_owned),
                line: record.line,
                is_delete,
                is_outage: error.class() == Class::Outage,
            };
            noted.push((error.message().to_owned(), blocker));
        }
        error
    }

    /// Brings `kept` from the passes before up to date. `failures` are what the pipeline now backs off from.
    pub fn update(&self, kept: &mut Vec<Noted>, failures: &[&Error]) {
        let mut new = std::mem::take(&mut *self.noted.lock());
        let messages: HashSet<&String> = new.iter().map(|(message, _)| message).collect();
        kept.retain(|(message, _)| !messages.contains(message));
        kept.append(&mut new);
        // The name of a sink may have been put before the message.
        kept.retain(|(message, _)| failures.iter().any(|failure| failure.message().ends_with(message.as_str())));
        kept.truncate(MAX_BLOCKERS);
    }
}

/// What may be the values of a record that could not be read: its text, cut at the usual delimiters.
pub fn likely_values(raw: &str) -> Vec<String> {
    let parts = raw.split([',', ';', '|', '\t', '"', '<', '>']);
    let values = parts.map(|part| part.trim_matches(|it: char| it.is_whitespace() || ":{}[]".contains(it)));
    values.filter(|value| !value.is_empty()).take(MAX_PARTS).map(str::to_owned).collect()
}
