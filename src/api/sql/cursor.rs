//! A running query as a table, read some rows at a time. Its columns are fixed before its first row: a `*` stands for
//! the fields of the first rows, and a field that comes only later is named in a warning.

use std::collections::{HashMap, HashSet};
use std::io;

use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Cell, Record};

use super::wire::{Wire, without_nul};
use crate::control::{QueryEvent, QueryResult};

const TEXT_TYPE: u32 = 25;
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
    pub columns: Option<Vec<String>>,
    /// The rows in hand, and how many of them have been sent.
    rows: Option<(Batch, usize)>,
    has_warned: bool,
}

impl RowCursor {
    pub fn new(result: QueryResult) -> Self {
        let (named, columns) =
            (result.columns.iter().flatten().cloned().collect(), result.columns.iter().cloned().collect());
        Self { result: Some(result), named, columns, rows: None, has_warned: false }
    }

    pub fn is_stream(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.is_stream)
    }

    pub async fn describe(&mut self, wire: &mut Wire) -> Result<Vec<String>, SqlFailure> {
        if self.columns.is_none() {
            self.wait_for_rows(wire).await?;
            let rows = self.rows.iter().flat_map(|(rows, _)| rows.records());
            let fields = rows.flat_map(|row| row.fields().unwrap_or_default()).map(|(name, _)| name.into_owned());
            let mut seen = HashSet::new();
            self.columns = Some(fields.chain(self.named.clone()).filter(|name| seen.insert(name.clone())).collect());
        }
        let columns = self.columns.clone().unwrap_or_default();
        if columns.len() > MAX_COLUMNS {
            let message = format!("the result has {} columns, and the protocol takes {MAX_COLUMNS}", columns.len());
            return Err(Error::invalid(message).with_help("name the columns in place of *").into());
        }
        Ok(columns)
    }

    /// Sends `limit` rows, or all that are left, and gives their number.
    pub async fn send(&mut self, wire: &mut Wire, limit: usize) -> Result<usize, SqlFailure> {
        let columns = self.describe(wire).await?;
        let places: HashMap<&str, usize> = columns.iter().map(String::as_str).zip(0..).collect();
        let mut sent = 0;
        while sent < limit {
            self.wait_for_rows(wire).await?;
            let Some((rows, next)) = &mut self.rows else { break };
            let (row, stray) = data_row(rows.record(*next), &places, columns.len());
            *next += 1;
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

pub fn description(columns: &[String]) -> RowDescription {
    RowDescription::new(
        columns.iter().map(|name| FieldDescription::new(without_nul(name), 0, 0, TEXT_TYPE, -1, -1, 0)).collect(),
    )
}

/// Also gives a field of the record that has no column.
fn data_row(record: Record<'_>, places: &HashMap<&str, usize>, width: usize) -> (DataRow, Option<String>) {
    let (fields, mut values, mut stray) = (record.fields().unwrap_or_default(), vec![None; width], None);
    for (name, cell) in &fields {
        match places.get(&**name) {
            Some(&place) => values[place] = Cell::as_text(cell),
            None => stray = Some(name.to_string()),
        }
    }
    (row_of(&values), stray)
}

pub fn row_of(values: &[Option<&str>]) -> DataRow {
    let mut data = BytesMut::new();
    for value in values {
        data.put_i32(value.map_or(-1, |text| i32::try_from(text.len()).unwrap_or(i32::MAX)));
        data.put_slice(value.unwrap_or("").as_bytes());
    }
    DataRow::new(data, i16::try_from(values.len()).unwrap_or(i16::MAX))
}
