//! The rows of a sink's table, for an audit. They are found by key, since the two ends need not sort alike.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_64;

use super::same_value::{canonical, nested};
use super::settings::WriteMode;
use super::sink::DELETED_AT;
use super::sink::plan::Plan;
use crate::connector::audit::{AuditedSink, Mismatch, MismatchKind};
use crate::connector::sink::{ExactlyOnceSink, Owner, Recovery};
use crate::database::schema::typed_schema;
use crate::database::table::{Table, find_column, missing_column};
use crate::database::values::{decode, iso, number, parse_time, unbase64};
use crate::database::{Column, Database, Dialect, Role, Rows, Spool, Type, Value, not_a_record};
use crate::error::{Error, Result};
use crate::record::{Batch, Cell, Cells, ColumnType, DataType, Kind, Record, Schema, SourceTable, json};
use crate::state::{Scope, Txn};

/// SQLite nests at most 1,000 ORs.
const MOST_KEYS: usize = 500;
/// Eight bytes of each stay in memory.
const MOST_ROWS: usize = 250_000_000;

pub struct TargetRows {
    database: Database,
    plan: Plan,
    /// Its table has other rows too, by right.
    has_own_rows: bool,
    /// The job's sink, but without a checkpoint, which is the running job's.
    writer: Box<dyn ExactlyOnceSink>,
    /// That sink's state, which it neither reads nor writes.
    state: Scope,
    commits: u64,
    key: Vec<String>,
    source_table: Option<Arc<SourceTable>>,
    /// `None` if the table is not there.
    found: Option<Found>,
}

struct Found {
    dialect: Dialect,
    table: Table,
    /// Each column's type, and which are the key.
    schema: Arc<Schema>,
    key: Vec<usize>,
    /// Leaves out the rows that are marked as deleted.
    condition: String,
    /// The keys that it had before the source was read, and how many pages of them have been looked through.
    keys: Spool,
    pages_done: usize,
    /// The hashes of the keys that the source has.
    expected: Vec<u64>,
}

impl TargetRows {
    pub fn new(plan: Plan, writer: Box<dyn ExactlyOnceSink>, state: Scope) -> Self {
        let database = Database::new(plan.target.clone().with_role(Role::Reader));
        let has_own_rows = plan.mode == WriteMode::Update;
        Self {
            database,
            plan,
            has_own_rows,
            writer,
            state,
            commits: 0,
            key: Vec::new(),
            source_table: None,
            found: None,
        }
    }

    /// The record's fields for the key's columns.
    fn key_of<'a>(&self, fields: &[(std::borrow::Cow<'a, str>, Cell<'a>)]) -> Vec<Cell<'a>> {
        let field = |name: &String| {
            let exact = fields.iter().find(|(field, _)| field == name);
            exact.or_else(|| fields.iter().find(|(field, _)| field.to_lowercase() == name.to_lowercase()))
        };
        self.key.iter().map(|name| field(name).map_or(Cell::Null, |(_, cell)| cell.clone())).collect()
    }

    fn mismatch(&self, key: &[Cell<'_>], kind: MismatchKind, columns: Vec<String>) -> Mismatch {
        let value = |cell: &Cell<'_>| match cell {
            Cell::Text(text) => text.to_string().into(),
            other => other.as_text().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        };
        Mismatch {
            key: serde_json::Value::Object(self.key.iter().cloned().zip(key.iter().map(value)).collect()),
            kind,
            columns,
        }
    }
}

impl Found {
    fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|at| &self.table.columns[*at])
    }

    fn key_text<'a>(&self, cells: impl Iterator<Item = Cell<'a>>) -> String {
        format!("{:?}", cells.zip(&self.key).map(|(cell, at)| self.spelled(&cell, *at)).collect::<Vec<_>>())
    }

    fn spelled(&self, cell: &Cell<'_>, column: usize) -> Option<String> {
        let text = canonical(cell, &self.table.columns[column].kind)?;
        Some(if is_padded(self.schema.column_type(column)) { text.trim_end_matches(' ').to_owned() } else { text })
    }

    /// `None` if the columns cannot hold this key.
    fn condition_for(&self, key: &[Cell<'_>]) -> Option<Vec<String>> {
        let literal = |(cell, column): (&Cell<'_>, &Column)| {
            let (text, mut spelled) = (cell.as_text()?, String::new());
            let value = match (&column.kind, cell) {
                (Type::Bytes, _) => Value::Bytes(unbase64(text)?),
                (Type::Number, Cell::Bool(value)) => Value::Number(u8::from(*value).to_string()),
                (_, Cell::Number(_)) if self.dialect.untyped.is_some() => Value::Number(text.to_owned()),
                _ if self.dialect.untyped.is_some() => Value::Text(text.to_owned()),
                (Type::Number | Type::Float | Type::Single, _) => {
                    (number(text.trim(), &mut spelled) == Kind::Number).then_some(Value::Number(spelled))?
                }
                (Type::Timestamp | Type::Zoned, _) => {
                    Value::Text(parse_time(text).map_or(text.to_owned(), |(time, _)| iso(time)))
                }
                _ => Value::Text(text.to_owned()),
            };
            Some(self.dialect.literal(&value, &column.kind))
        };
        key.iter().zip(self.key_columns()).map(literal).collect()
    }

    fn select(&self, keys: &[Vec<String>]) -> String {
        let names: Vec<String> = self.key_columns().map(|column| self.dialect.quote(&column.name)).collect();
        let among = match &names[..] {
            [name] => format!("{name} IN ({})", keys.concat().join(", ")),
            _ => {
                let equal = |key: &Vec<String>| {
                    names.iter().zip(key).map(|(name, it)| format!("{name} = {it}")).collect::<Vec<_>>()
                };
                keys.iter().map(|key| equal(key).join(" AND ")).collect::<Vec<_>>().join(" OR ")
            }
        };
        format!(
            "SELECT {} FROM {} WHERE {} AND ({among})",
            list(self.table.columns.iter()),
            self.table.sql,
            self.condition
        )
    }

    /// The rows `picked` as a batch, with `schema`'s columns, whose types are those of `columns`.
    fn batch(&self, rows: &Rows, picked: &[usize], schema: Arc<Schema>, columns: &[&Column]) -> Batch {
        let (mut cells, mut text) = (Cells::default(), String::new());
        for (row, (slot, column)) in picked.iter().flat_map(|row| columns.iter().enumerate().map(move |it| (*row, it)))
        {
            text.clear();
            let kind =
                decode(rows.get(row, slot), self.dialect.decoded_as(&column.kind), &mut text).unwrap_or(Kind::Text);
            cells.push_with(kind, |arena| arena.push_str(&text));
        }
        Batch::table(schema, cells, picked.len())
    }

    /// The fields of `record` that `row` has otherwise. `types` are the source's.
    fn differences(&self, record: Record<'_>, types: Option<&Arc<Schema>>, row: Record<'_>) -> Vec<String> {
        let differs = |(at, (name, cell)): &(usize, (std::borrow::Cow<'_, str>, Cell<'_>))| {
            let Some(column) = find_column(&self.table.columns, name) else { return true };
            let (theirs, kind) = (row.cell(column), &self.table.columns[column].kind);
            let source = types.and_then(|types| types.column_type(*at));
            let as_json = |cell: &Cell<'_>| {
                let text = cell.as_text().filter(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())?;
                Some(nested(&json::cell(text.trim())?))
            };
            match (cell, source.map(|source| &source.data)) {
                (_, Some(DataType::Json)) if *kind == Type::Json && *cell == Cell::Null => {
                    theirs != Cell::Null || record.is_json_null(*at) != row.is_json_null(column)
                }
                (Cell::Null, Some(DataType::Json)) if record.is_json_null(*at) => theirs.as_text() != Some("null"),
                _ if *cell == theirs => false,
                // JSON that the target keeps as text.
                (Cell::Json(_), _) | (_, Some(DataType::Json))
                    if *kind != Type::Json && as_json(&theirs) == Some(nested(cell)) =>
                {
                    false
                }
                // Text of no known type is read as the sink reads it.
                (Cell::Text(text), None | Some(DataType::Any)) if text.is_empty() && *kind != Type::Text => {
                    theirs != Cell::Null
                }
                (Cell::Text(_), None | Some(DataType::Any)) if matches!(theirs, Cell::Json(_)) => {
                    as_json(cell) != Some(nested(&theirs))
                }
                _ => self.spelled(cell, column) != self.spelled(&theirs, column),
            }
        };
        record
            .fields()
            .unwrap_or_default()
            .into_iter()
            .enumerate()
            .filter(differs)
            .map(|(_, (name, _))| name.into_owned())
            .collect()
    }
}

/// Whether spaces at the end of its text mean nothing.
fn is_padded(column: Option<&ColumnType>) -> bool {
    let spelling = column.and_then(|column| column.native.as_ref()?.spelling.as_deref());
    spelling.is_some_and(|spelling| ["char(", "character("].iter().any(|start| spelling.starts_with(start)))
}

fn list<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    columns.map(|column| column.read.as_str()).collect::<Vec<_>>().join(", ")
}

#[async_trait]
impl AuditedSink for TargetRows {
    async fn open(&mut self, sample: &Batch) -> Result<Option<u64>> {
        self.source_table = sample.source_table().cloned();
        self.key = self.plan.key_for(self.source_table.as_deref()).to_vec();
        if self.key.is_empty() {
            return Ok(None);
        } else if self.database.target().is_missing_file() {
            return Ok(Some(0));
        }
        let name = self.plan.table_for(self.source_table.as_deref())?;
        let Ok(table) = self.database.find_table(&name).await? else { return Ok(Some(0)) };
        let (dialect, owner) = (self.database.dialect().await?, format!("table {name}"));
        let place = |name: &String| {
            find_column(&table.columns, name).ok_or_else(|| missing_column(&table.columns, name, &owner))
        };
        let key: Vec<usize> = self.key.iter().map(place).collect::<Result<_>>()?;
        let marked = find_column(&table.columns, DELETED_AT).filter(|_| self.plan.marks_deletes);
        let condition = marked.map_or_else(|| "1 = 1".into(), |at| format!("{} IS NULL", table.columns[at].sort));
        let columns: Vec<&Column> = table.columns.iter().collect();
        let schema = typed_schema(&mut self.database, Some(&table), &columns, SourceTable::default()).await?;
        let sql =
            format!("SELECT {} FROM {} WHERE {condition}", list(key.iter().map(|at| &table.columns[*at])), table.sql);
        let keys = self.database.spool(&sql).await.map_err(not_a_record)?;
        let rows = keys.rows();
        self.found = Some(Found { dialect, table, schema, key, condition, keys, pages_done: 0, expected: Vec::new() });
        Ok(Some(rows))
    }

    async fn compare(&mut self, batch: &Batch) -> Result<Vec<(usize, Mismatch)>> {
        let mut mismatches = Vec::new();
        for first in (0..batch.len()).step_by(MOST_KEYS) {
            let records = first..batch.len().min(first + MOST_KEYS);
            let keys: Vec<Vec<Cell<'_>>> =
                records.clone().map(|at| self.key_of(&batch.record(at).fields().unwrap_or_default())).collect();
            let Some(found) = &self.found else {
                mismatches.extend(
                    records.zip(&keys).map(|(at, key)| (at, self.mismatch(key, MismatchKind::Missing, Vec::new()))),
                );
                continue;
            };
            let literals: Vec<Vec<String>> = keys.iter().filter_map(|key| found.condition_for(key)).collect();
            let rows = match literals.is_empty() {
                true => Rows::with_budget(0),
                false => self.database.bulk(&found.select(&literals), usize::MAX).await.map_err(not_a_record)?,
            };
            let columns: Vec<&Column> = found.table.columns.iter().collect();
            let rows = found.batch(&rows, &Vec::from_iter(0..rows.len()), Arc::clone(&found.schema), &columns);
            let by_key: HashMap<String, Record<'_>> =
                rows.records().map(|row| (found.key_text(found.key.iter().map(|at| row.cell(*at))), row)).collect();
            let mut hashes = Vec::new();
            for (at, key) in records.zip(&keys) {
                let text = found.key_text(key.iter().cloned());
                hashes.push(xxh3_64(text.as_bytes()));
                match by_key.get(&text).map(|row| found.differences(batch.record(at), batch.schema(), *row)) {
                    None => mismatches.push((at, self.mismatch(key, MismatchKind::Missing, Vec::new()))),
                    Some(columns) if columns.is_empty() => {}
                    Some(columns) => mismatches.push((at, self.mismatch(key, MismatchKind::Different, columns))),
                }
            }
            if let Some(found) = self.found.as_mut().filter(|_| !self.has_own_rows) {
                found.expected.extend(hashes);
                if found.expected.len() > MOST_ROWS {
                    return Err(Error::needs_person("an audit takes at most 250 million rows")
                        .with_help("split the job with `where`"));
                }
            }
        }
        Ok(mismatches)
    }

    async fn extras(&mut self) -> Result<Option<Batch>> {
        let Some(found) = self.found.as_mut().filter(|_| !self.has_own_rows) else { return Ok(None) };
        found.expected.sort_unstable();
        while found.pages_done < found.keys.len() {
            let rows = found.keys.page(found.pages_done)?;
            found.pages_done += 1;
            let types = self
                .key
                .iter()
                .zip(&found.key)
                .map(|(name, at)| (name.clone(), found.schema.column_type(*at).cloned()));
            let (schema, columns) =
                (found.schema.derive(types, self.source_table.clone()), Vec::from_iter(found.key_columns()));
            let keys = found.batch(&rows, &Vec::from_iter(0..rows.len()), schema, &columns);
            let is_extra = |at: &usize| {
                let text = found.key_text((0..columns.len()).map(|column| keys.record(*at).cell(column)));
                found.expected.binary_search(&xxh3_64(text.as_bytes())).is_err()
            };
            let extra: Vec<usize> = (0..keys.len()).filter(is_extra).collect();
            if !extra.is_empty() {
                return Ok(Some(keys.select(&extra).into_deletes()));
            }
        }
        Ok(None)
    }

    async fn repair(&mut self, batch: Arc<Batch>) -> Result<()> {
        let owner =
            Owner { state: String::new(), job: String::new(), sink: "repair".into(), epoch: 0, clustered: false };
        self.writer.recover(Recovery { state: &self.state, owner: &owner, landed: self.commits, intent: None }).await?;
        let mut done = 0;
        while done < batch.len() {
            let written = self.writer.write(&batch, done..batch.len(), "repair").await?;
            done += written.taken;
            if let Some(receipt) = self.writer.prepare(self.commits + 1, &mut Txn::default()).await? {
                self.writer.publish(&receipt).await?;
                self.commits += 1;
            }
            if let Some(error) = written.rejected {
                let key = self.key_of(&batch.record(done).fields().unwrap_or_default());
                let key = self.mismatch(&key, MismatchKind::Missing, Vec::new()).key;
                return Err(not_a_record(error).at(format!("cannot repair the row {key}")));
            }
        }
        Ok(())
    }
}
