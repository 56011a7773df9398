//! `max_bad`: counts a file's bad records while it is checked, and says whether they are too many.

use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tokio::runtime::Handle;

use crate::connector::source::{Chunk, MaxBad};

/// How many of them the file's dead letter names, and with how many bytes of each reason.
const NAMED: usize = 20;
const REASON_BYTES: usize = 1000;

#[derive(Clone)]
pub struct BadShare {
    max_bad: Arc<Mutex<MaxBad>>,
    runtime: Handle,
    records: u64,
    bad: u64,
    reasons: Vec<String>,
}

impl BadShare {
    pub fn new(max_bad: &Arc<Mutex<MaxBad>>) -> Self {
        Self { max_bad: Arc::clone(max_bad), runtime: Handle::current(), records: 0, bad: 0, reasons: Vec::new() }
    }

    /// `first` is the ordinal of the chunk's first record, and `member` the member of an archive that it comes from.
    pub fn add_records(&mut self, chunk: Chunk, first: u64, member: Option<&str>) -> Result<()> {
        let batch = Arc::clone(&chunk.batch);
        self.records = self.records.max(first) + batch.len() as u64;
        let rejected = self.runtime.block_on(self.max_bad.lock().trial.rejected(chunk))?;
        for (index, error) in rejected {
            self.note(batch.line(index), member, &error);
        }
        Ok(())
    }

    pub fn add_unreadable(&mut self, line: u64, member: Option<&str>, error: &Error) {
        self.records += 1;
        self.note(Some(line), member, error);
    }

    fn note(&mut self, line: Option<u64>, member: Option<&str>, error: &Error) {
        self.bad += 1;
        if self.reasons.len() < NAMED {
            let member = member.map(|member| format!("{member}, ")).unwrap_or_default();
            let line = line.map(|line| format!("line {line}: ")).unwrap_or_default();
            let reason = &error.message()[..error.message().floor_char_boundary(REASON_BYTES)];
            self.reasons.push(format!("{member}{line}{reason}"));
        }
    }

    /// At the file's end.
    pub fn verdict(self) -> Result<()> {
        let (Self { records, bad, reasons, .. }, most) = (&self, self.max_bad.lock().most);
        if !most.is_exceeded(*bad, *records) {
            return Ok(());
        }
        let which = if *bad > NAMED as u64 { format!("The first {NAMED}: ") } else { String::new() };
        Err(Error::bad_record(format!(
            "the file is refused, as {bad} of its {records} records are bad and `max_bad` is {most}. {which}{}",
            reasons.join(". ")
        )))
    }
}
