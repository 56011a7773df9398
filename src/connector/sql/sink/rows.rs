//! Sends rows in an open transaction, many at a time behind a savepoint, so a bad one costs only a search among its
//! neighbours.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::connection::Refusal;
use tidepoll_database::write::keys::LooseKeys;
use tidepoll_database::write::refusal::without_words_of;
use tidepoll_database::write::shape::{Change, Shape};
use tidepoll_database::write::statements::Statements;
use tidepoll_database::write::writer::{Attempt, Lessons, Load, UNDO, Writer};
use tidepoll_database::{Database, not_a_record};
use tidepoll_record::Batch;

use super::history::versions::{History, Run};
use super::search::Search;

/// What it has learned from the rows so far.
#[derive(Default)]
pub struct RowSender {
    search: Search,
    pub lessons: Lessons,
    /// The last row that needed it was taken as an update, and not as an upsert.
    updates_first: bool,
}

pub struct Rows<'a> {
    pub writer: &'a dyn Writer,
    pub batch: &'a Arc<Batch>,
    pub records: Range<usize>,
    pub shape: Arc<Shape>,
    /// For an upsert that leaves columns out. A database checks the row that it would insert before it looks for one
    /// to update, so it refuses what an update would take.
    pub as_update: Option<Arc<Shape>>,
    /// Set if each record is a version.
    pub history: Option<Arc<History>>,
}

/// How an attempt ended.
enum Outcome {
    Taken(usize),
    Refused(usize, Refusal),
    /// Some of so many updates did not find just one row each.
    Unmatched {
        count: usize,
        found: u64,
    },
}

impl RowSender {
    /// Gives how many records were taken. An error of class `BadRecord` blames the first.
    pub async fn send(&mut self, database: &mut Database, rows: &Rows<'_>) -> Result<usize> {
        self.search_and_send(database, rows).await.map_err(|error| {
            let suspects = rows.records.clone().take(if error.class() == Class::BadRecord { 1 } else { usize::MAX });
            suspects.fold(error, |error, index| without_words_of(rows.batch.record(index), error))
        })
    }

    async fn search_and_send(&mut self, database: &mut Database, rows: &Rows<'_>) -> Result<usize> {
        loop {
            let (first, second) = match &rows.as_update {
                Some(update) if self.updates_first => (update, Some(&rows.shape)),
                update => (&rows.shape, update.as_ref()),
            };
            let outcome = self.attempt(database, rows, first, self.search.next(&rows.records)).await?;
            match outcome {
                Outcome::Taken(count) => {
                    self.search.took(count);
                    return Ok(count);
                }
                Outcome::Refused(count @ 2.., refusal) => self.search.refused(count, refusal.row),
                Outcome::Unmatched { count: count @ 2.., .. } => self.search.refused(count, None),
                _ => {
                    self.search.found();
                    return self.last_resort(database, rows, (first, outcome), second).await;
                }
            }
        }
    }

    /// For the first record, which was not taken alone.
    async fn last_resort<'s>(
        &mut self,
        database: &mut Database,
        rows: &Rows<'_>,
        mut blamed: (&'s Arc<Shape>, Outcome),
        other: Option<&'s Arc<Shape>>,
    ) -> Result<usize> {
        let index = rows.records.start;
        if let Some(other) = other {
            match self.attempt(database, rows, other, index..index + 1).await? {
                Outcome::Taken(count) => {
                    self.updates_first = other.change == Change::Update;
                    return Ok(count);
                }
                // If its row exists, what counts is why the update failed.
                outcome @ Outcome::Refused(..)
                    if other.change == Change::Update || matches!(blamed.1, Outcome::Unmatched { .. }) =>
                {
                    blamed = (other, outcome);
                }
                _ => {}
            }
        }
        let (shape, table) = (blamed.0, blamed.0.destination.table.name());
        Err(match blamed.1 {
            Outcome::Refused(_, refusal) => {
                let error = rows.writer.explain(database, refusal.error, shape, rows.batch, index).await?;
                LooseKeys::of(shape, rows.batch).explain(error, rows.writer, shape)
            }
            Outcome::Unmatched { found: found @ 1.., .. } => {
                Error::bad_record(format!("{found} rows of table {table} have the record's key"))
            }
            _ => Error::bad_record(format!("no row of table {table} has the record's key"))
                .with_help("to have such a row inserted, use mode = \"upsert\""),
        })
    }

    /// Keeps the records or undoes them.
    async fn attempt(
        &mut self,
        database: &mut Database,
        rows: &Rows<'_>,
        shape: &Arc<Shape>,
        records: Range<usize>,
    ) -> Result<Outcome> {
        let (writer, batch) = (rows.writer, rows.batch);
        let load = Load { shape, batch, records: records.clone(), lessons: &mut self.lessons };
        let attempt = match &rows.history {
            Some(history) => {
                Some(add_versions(database, history, Statements { writer, shape, batch }, records.clone()).await?)
            }
            None => writer.load(database, load).await?,
        };
        let outcome = match attempt {
            Some(Attempt { count, refusal: None }) => Outcome::Taken(count),
            Some(Attempt { count, refusal: Some(refusal) }) => Outcome::Refused(count, refusal),
            None => {
                let (sql, count) = Statements { writer, shape, batch }.of(records)?;
                match database.execute(&sql).await {
                    Ok(found) if shape.change == Change::Update && found != count as u64 => {
                        Outcome::Unmatched { count, found }
                    }
                    Ok(_) => Outcome::Taken(count),
                    Err(error) if error.class() == Class::BadRecord => {
                        Outcome::Refused(count, Refusal { row: None, error })
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let keep = "RELEASE SAVEPOINT tidepoll; SAVEPOINT tidepoll";
        let ended = database.execute(if let Outcome::Taken(_) = outcome { keep } else { UNDO }).await;
        match (ended, outcome) {
            (Ok(_), outcome) => Ok(outcome),
            // A trigger can roll back the whole transaction, and the savepoint with it.
            (Err(failure), Outcome::Refused(_, refusal)) if failure.class() != Class::Outage => {
                Err(not_a_record(refusal.error))
            }
            (Err(failure), _) => Err(not_a_record(failure)),
        }
    }
}

async fn add_versions(
    database: &mut Database,
    history: &History,
    of: Statements<'_>,
    records: Range<usize>,
) -> Result<Attempt> {
    let Some(run) = Run::new(history, &of, records)? else { return Ok(Attempt { count: 1, refusal: None }) };
    match run.write(database).await {
        Err(error) if error.class() != Class::BadRecord => Err(error),
        outcome => Ok(Attempt { count: run.count(), refusal: outcome.err().map(|error| Refusal { row: None, error }) }),
    }
}
