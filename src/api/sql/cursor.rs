//! A running query as a table, read some rows at a time. Its columns are fixed before its first row: a `*` stands for
//! the fields of the first rows, and a field that comes only later is named in a warning.

use std::collections::{HashMap, HashSet};
use std::io;

use futures_util::FutureExt;
use pgwire::messages::data::DataRow;
use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Cell, Record};

use super::column::{ResultColumn, row_of};
use super::command::Step;
use super::wire::Wire;
use crate::control::{QueryEvent, QueryResult};

/// PostgreSQL's own limit.
const MAX_COLUMNS: usize = 1664;

pub enum SqlFailure {
    /// The client is told, and goes on.
    Statement(Error),
    Connection(io::Error),
}

impl From<Error> for SqlFailure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<io::Error> for SqlFailure {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

pub struct RowCursor {
    /// `None` after its end.
    result: Option<QueryResult>,
    /// What the query names beside any `*`.
    named: Vec<String>,
    pub columns: Option<Vec<ResultColumn>>,
    /// Whether the columns are still to take the types of its only row.
    pub takes_types: bool,
    /// The rows in hand, and how many of them have been sent.
    rows: Option<(Batch, usize)>,
    has_warned: bool,
    /// How many rows have been sent or skipped.
    place: usize,
    /// Whether it outlives its transaction.
    pub is_held: bool,
}

impl RowCursor {
    pub fn new(result: QueryResult) -> Self {
        Self {
            named: result.columns.iter().flatten().cloned().collect(),
            columns: result.columns.iter().map(|name| name.clone().map(ResultColumn::text)).collect(),
            takes_types: !result.reads_records,
            result: Some(result),
            rows: None,
            has_warned: false,
            place: 0,
            is_held: false,
        }
    }

    pub fn is_stream(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.is_stream)
    }

    pub async fn describe(&mut self, wire: &mut Wire) -> Result<Vec<ResultColumn>, SqlFailure> {
        if self.columns.is_none() {
            self.wait_for_rows(wire).await?;
            let rows = self.rows.iter().flat_map(|(rows, _)| rows.records());
            let fields = rows.flat_map(|row| row.fields().unwrap_or_default()).map(|(name, _)| name.into_owned());
            let mut seen = HashSet::new();
            let names = fields.chain(self.named.clone()).filter(|name| seen.insert(name.clone()));
            self.columns = Some(names.map(ResultColumn::text).collect());
        }
        if std::mem::take(&mut self.takes_types) {
            self.wait_for_rows(wire).await?;
            let rows = self.rows.iter().flat_map(|(rows, _)| rows.records());
            for (name, value) in rows.flat_map(|row| row.fields().unwrap_or_default()) {
                if let Some(column) = self.columns.iter_mut().flatten().find(|column| column.name == *name) {
                    column.take_type_of(&value);
                }
            }
        }
        let columns = self.columns.clone().unwrap_or_default();
        if columns.len() > MAX_COLUMNS {
            let message = format!("the result has {} columns, and the protocol takes {MAX_COLUMNS}", columns.len());
            return Err(Error::invalid(message).with_help("name the columns in place of *").into());
        }
        Ok(columns)
    }

    /// Sends `limit` rows, or all that are left, and gives their number.
    pub async fn send(&mut self, wire: &mut Wire, limit: usize, formats: &[i16]) -> Result<usize, SqlFailure> {
        let columns = self.describe(wire).await?;
        let places: HashMap<&str, usize> = columns.iter().map(|column| column.name.as_str()).zip(0..).collect();
        let mut sent = 0;
        while sent < limit {
            self.wait_for_rows(wire).await?;
            let Some((rows, next)) = &mut self.rows else { break };
            let (row, stray) = data_row(rows.record(*next), &places, &columns, formats)?;
            *next += 1;
            self.place += 1;
            sent += 1;
            if let Some(name) = stray.filter(|_| !self.has_warned) {
                self.has_warned = true;
                wire.send_warning(&format!(
                    "the field \"{name}\" was not in the first rows, so * leaves it out; select it by name"
                ))?;
            }
            wire.send(row)?;
            wire.flush_if_full().await?;
        }
        Ok(sent)
    }

    /// `FETCH`. Gives the number of rows that it has sent.
    pub async fn fetch(&mut self, wire: &mut Wire, step: Step, formats: &[i16]) -> Result<usize, SqlFailure> {
        let ahead = self.rows_ahead(step)?;
        // Before the first row, there is no present one that a count of 0 would give again.
        if matches!(step, Step::Forward(1..)) || (ahead == 0 && self.place == 0) {
            return self.send(wire, ahead, formats).await;
        }
        self.skip(wire, ahead.checked_sub(1).ok_or_else(only_forward)?).await?;
        self.send(wire, 1, formats).await
    }

    /// `MOVE`. Gives the number of rows that `FETCH` would have sent.
    pub async fn pass_over(&mut self, wire: &mut Wire, step: Step) -> Result<usize, SqlFailure> {
        let ahead = self.rows_ahead(step)?;
        let skipped = self.skip(wire, ahead).await?;
        Ok(if let Step::Forward(_) = step { skipped } else { usize::from(skipped == ahead && self.place > 0) })
    }

    /// How far ahead the last row of `step` is.
    fn rows_ahead(&self, step: Step) -> Result<usize, Error> {
        match step {
            Step::Forward(rows) | Step::Relative(rows) => Ok(rows),
            Step::Absolute(row) => row.checked_sub(self.place).ok_or_else(only_forward),
            Step::Backward => Err(only_forward()),
        }
    }

    async fn skip(&mut self, wire: &mut Wire, limit: usize) -> Result<usize, SqlFailure> {
        self.describe(wire).await?;
        let mut skipped = 0;
        while skipped < limit {
            self.wait_for_rows(wire).await?;
            let Some((rows, next)) = &mut self.rows else { break };
            let count = (rows.len() - *next).min(limit - skipped);
            *next += count;
            skipped += count;
        }
        self.place += skipped;
        Ok(skipped)
    }

    /// Leaves a row to send in `rows`, or `None` at the end.
    async fn wait_for_rows(&mut self, wire: &mut Wire) -> Result<(), SqlFailure> {
        while self.rows.as_ref().is_none_or(|(rows, next)| *next >= rows.len()) {
            self.rows = None;
            let Some(result) = &mut self.result else { break };
            let ready = result.next().now_or_never();
            let event = match ready {
                Some(event) => event,
                None => {
                    wire.flush().await?;
                    tokio::select! {
                        event = result.next() => event,
                        error = wire.closed() => return Err(error.into()),
                    }
                }
            };
            match event? {
                QueryEvent::Rows(rows) => self.rows = Some((rows, 0)),
                QueryEvent::Warning(text) => wire.send_warning(&text)?,
                QueryEvent::End => self.result = None,
            }
        }
        Ok(())
    }
}

fn only_forward() -> Error {
    Error::invalid("a cursor can only move forward, since it keeps no row").with_help("run the query again")
}

/// Also gives a field of the record that has no column.
fn data_row(
    record: Record<'_>,
    places: &HashMap<&str, usize>,
    columns: &[ResultColumn],
    formats: &[i16],
) -> Result<(DataRow, Option<String>), Error> {
    let (fields, mut values, mut stray) = (record.fields().unwrap_or_default(), vec![None; columns.len()], None);
    for (name, cell) in &fields {
        match places.get(&**name) {
            Some(&place) => values[place] = Cell::as_text(cell),
            None => stray = Some(name.to_string()),
        }
    }
    Ok((row_of(&values, columns, formats)?, stray))
}
