//! A join as `preview` runs it: on a state in memory, as if both feeds ended with what is read.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder};
use tidepoll_store::scratch::ScratchStore;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio_util::sync::CancellationToken;

use super::intake::Intake;
use super::program::Program;
use super::{closing, stored};
use crate::connector::source::{Read, Source};
use crate::stage::outbox::OutboxReader;
use crate::stage::transform::{Meta, Transform, Transformed};
use crate::stage::undo;
use crate::state::JobState;

const MAX_HELD_BYTES: usize = 256 << 20;
/// Later than any row is due, and safe to calculate with.
const END_OF_TIME: i64 = i64::MAX / 2;

pub fn scratch() -> Scope {
    let too_much = Error::needs_person(format!("the preview of a join holds more than {} MiB", MAX_HELD_BYTES >> 20))
        .with_help("try the job on a smaller part of its input");
    Scope::root(Arc::new(ScratchStore::new(MAX_HELD_BYTES, too_much)))
}

/// With the rows that wait in the job's stage, without which the next rows would look unmatched. Empty for a changed query.
pub async fn copy(program: &Program, job: &JobState, stage: &str) -> Result<Scope> {
    let (copy, mut pages) = (scratch(), job.scope().nested(&keys::sink(stage)).pages(KeyRange::prefix(stored::ALL)));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        page.into_iter().for_each(|(key, value)| txn.put(key, value));
        copy.commit(txn, Durability::Logged).await?;
    }
    for is_input in [true, false] {
        undo::take_back(&copy.nested(stored::side_prefix(is_input))).await?;
    }
    let refusal = stored::adopt(program, &copy, stored::generations(program, job).await?).await?;
    Ok(if refusal.is_some() { scratch() } else { copy })
}

/// Takes the records of one side. That of `input` gives all results at the end.
pub struct Preview {
    program: Arc<Program>,
    is_input: bool,
    state: Scope,
    most_rows: usize,
    /// That of the last batch.
    origin: Option<String>,
}

impl Preview {
    pub fn new(program: &Arc<Program>, is_input: bool, state: Scope, most_rows: usize) -> Self {
        Self { program: Arc::clone(program), is_input, state, most_rows, origin: None }
    }

    async fn results(&self) -> Result<Batch> {
        closing::close(&self.program, &self.state, END_OF_TIME, &CancellationToken::new()).await?;
        let (mut outbox, mut rows) = (OutboxReader::default(), DocumentBuilder::default());
        outbox.open(&self.state, None).await?;
        while rows.len() < self.most_rows {
            match outbox.read().await? {
                Read::Records(chunk) => {
                    chunk.batch.records().filter_map(|it| it.document()).for_each(|it| rows.push(it))
                }
                Read::Bad(bad) => return Err(bad.error),
                Read::Progress(_) | Read::Boundary { .. } => {}
                Read::End => break,
            }
        }
        Ok(rows.finish().with_record_type(stored::output_type(&self.program, &self.state).await?))
    }
}

#[async_trait]
impl Transform for Preview {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        let mut intake = Intake::load(Arc::clone(&self.program), self.program.side(self.is_input), &self.state).await?;
        if self.origin.replace(meta.origin().to_owned()).is_some_and(|last| last != meta.origin()) {
            intake.end_file();
        }
        let (mut faults, mut next) = (Vec::new(), 0);
        while next < batch.len() {
            let written = intake.write(&batch, next..batch.len())?;
            next += written.taken;
            if let Some(error) = written.rejected {
                faults.push((next, error));
                next += 1;
            }
        }
        self.state.nested(stored::side_prefix(self.is_input)).commit(intake.changes(), Durability::Logged).await?;
        let none = Arc::new(DocumentBuilder::default().finish());
        Ok(Transformed { batch: none, inputs: Some(Vec::new()), faults, stopped_at: None })
    }

    fn finish(&mut self) -> Result<Option<Batch>> {
        if !self.is_input {
            return Ok(None);
        }
        // The scratch store never waits.
        self.results().now_or_never().unwrap_or_else(|| Err(Error::outage("a join in memory had to wait"))).map(Some)
    }
}
