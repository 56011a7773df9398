//! Records as the data of a COPY or as an INSERT. One statement takes a run of records with the same fields, so
//! that a column which a record lacks keeps its default.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::binary::{self, Form};
use super::destination::{Destination, is_too_long_for_sqlite};
use crate::database::Type;
use crate::database::table::{find_column, missing_column};
use crate::database::values::{hex, iso, parse_time, unbase64};
use crate::error::{Error, Result};
use crate::record::{Batch, Cell, Record, json};

/// Shows in the error of a MySQL upsert that met another key's row.
pub const CLASH: &str = "710710";
const PIECE_BYTES: usize = 32 * 1024;
const STATEMENT_BYTES: usize = 256 * 1024;

/// A cell as its column takes it.
enum Given<'a> {
    Null,
    Text(Cow<'a, str>),
    Number(&'a str),
    Bytes(Vec<u8>),
}

/// One COPY.
pub struct Load<P> {
    pub sql: String,
    pub pieces: P,
    /// How many records the pieces so far hold. The server's own count leaves out those that a trigger sent elsewhere.
    pub sent: Arc<AtomicUsize>,
    pub is_binary: bool,
}

/// The fields of a record, and the column of each.
pub struct Shape {
    destination: Arc<Destination>,
    fields: Vec<String>,
    columns: Vec<usize>,
}

impl Shape {
    pub fn of(record: Record<'_>, destination: &Arc<Destination>) -> Result<Self> {
        let fields: Vec<String> = fields_of(record)?.into_iter().map(|(name, _)| name.into_owned()).collect();
        let table = &destination.table;
        let mut columns = Vec::new();
        for field in &fields {
            let column = find_column(&table.columns, field).ok_or_else(|| {
                let missing = missing_column(&table.columns, field, &format!("table {}", table.name()));
                let help = format!(
                    "add it, or drop or rename the field with a `fields` transform; {}",
                    missing.help().unwrap_or("")
                );
                missing.with_help(help)
            })?;
            if columns.contains(&column) {
                return Err(Error::bad_record(format!("two fields match column \"{}\"", table.columns[column].name)));
            }
            columns.push(column);
        }
        if let Some(key) = destination.key.iter().find(|key| !columns.contains(key)) {
            return Err(Error::bad_record(format!("the record lacks the key \"{}\"", table.columns[*key].name)));
        }
        Ok(Self { destination: Arc::clone(destination), fields, columns })
    }

    /// Gives `take` each value of a record, with its place. False if it has other fields.
    #[inline]
    fn each<'a>(
        &self,
        batch: &'a Batch,
        index: usize,
        mut take: impl FnMut(usize, Given<'a>) -> Result<()>,
    ) -> Result<bool> {
        let record = batch.record(index);
        let mut give = |at: usize, cell: Cell<'a>| {
            let taken = self.convert(cell, self.columns[at]).and_then(|given| take(at, given));
            taken.map_err(|error| error.at(format!("column \"{}\"", self.column_name(at))))
        };
        if batch.schema().is_some() {
            return (0..self.columns.len()).try_for_each(|at| give(at, record.cell(at))).map(|()| true);
        }
        let Some(mut fields) = record.fields().filter(|fields| fields.len() == self.fields.len()) else {
            return Ok(false);
        };
        for (at, wanted) in self.fields.iter().enumerate() {
            let Some(found) = fields[at..].iter().position(|(name, _)| name == wanted) else { return Ok(false) };
            fields.swap(at, at + found);
        }
        fields.into_iter().enumerate().try_for_each(|(at, (_, cell))| give(at, cell)).map(|()| true)
    }

    pub fn column_name(&self, at: usize) -> &str {
        &self.destination.table.columns[self.columns[at]].name
    }

    #[inline]
    fn convert<'a>(&self, cell: Cell<'a>, column: usize) -> Result<Given<'a>> {
        let (destination, dialect) = (&*self.destination, self.destination.dialect);
        let kind = &destination.table.columns[column].kind;
        let given = match (cell, kind) {
            (Cell::Null, _) => Given::Null,
            (Cell::Text(text), Type::Text) => Given::Text(text),
            (Cell::Text(text), _) if text.is_empty() => Given::Null,
            (Cell::Text(text), Type::Bytes) => {
                Given::Bytes(unbase64(&text).ok_or_else(|| Error::bad_record("bytes must be given as base64"))?)
            }
            (Cell::Text(text), Type::Json) if !text.trim_start().starts_with(['{', '[']) => {
                let mut string = String::new();
                json::push_string(&text, &mut string);
                Given::Text(string.into())
            }
            (Cell::Text(text), Type::Timestamp) if dialect.name == "PostgreSQL" => Given::Text(in_utc(text)),
            (Cell::Text(text), Type::Timestamp | Type::Zoned) if dialect.name == "MySQL" => Given::Text(in_utc(text)),
            (Cell::Text(text), Type::Number | Type::Bool)
                if dialect.name != "PostgreSQL" && (text == "true" || text == "false") =>
            {
                Given::Number(if text == "true" { "1" } else { "0" })
            }
            (Cell::Text(text), _) => Given::Text(text),
            (Cell::Bool(value), Type::Number | Type::Bool) => Given::Number(if value { "1" } else { "0" }),
            (Cell::Bool(value), _) => Given::Text(if value { "true" } else { "false" }.into()),
            (Cell::Number(number), Type::Number | Type::Bool) => Given::Number(number),
            // SQLite keeps a number as one in a column without a type, and as its text in a TEXT column.
            (Cell::Number(number), _) if dialect.name == "SQLite" && number.parse::<i64>().is_ok() => {
                Given::Number(number)
            }
            (Cell::Json(items), Type::Array(item, delimiter)) if items.starts_with('[') => {
                Given::Text(array(items, item, char::from(*delimiter)).into())
            }
            (Cell::Number(text) | Cell::Json(text), _) => Given::Text(text.into()),
        };
        let text = match &given {
            Given::Null if destination.key.contains(&column) => {
                return Err(Error::bad_record("an upsert's key cannot be empty"));
            }
            Given::Text(text) if *kind == Type::Number && dialect.name != "PostgreSQL" => &**text,
            Given::Number(text) if *kind == Type::Number && dialect.name != "PostgreSQL" => *text,
            _ => return Ok(given),
        };
        // These two would change the number without a word.
        if destination.integers.contains(&column) && text.parse::<f64>().is_ok_and(|number| number.fract() != 0.0) {
            return Err(Error::bad_record(format!("{text} is not a whole number")));
        } else if dialect.name == "SQLite" && is_too_long_for_sqlite(text) {
            return Err(Error::bad_record(format!(
                "SQLite would round {text}; a TEXT column keeps it, a REAL one rounds it"
            )));
        }
        Ok(given)
    }

    fn column_list(&self) -> String {
        (0..self.columns.len())
            .map(|at| self.destination.dialect.quote(self.column_name(at)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// False, or an error, with nothing appended.
    #[inline]
    fn copy_line(&self, batch: &Batch, index: usize, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        let outcome = self.each(batch, index, |_, given| {
            match given {
                Given::Null => out.extend_from_slice(b"\\N"),
                Given::Number(number) => out.extend_from_slice(number.as_bytes()),
                Given::Bytes(bytes) => out.extend_from_slice(format!("\\\\x{}", hex(&bytes)).as_bytes()),
                Given::Text(text) => escape(text.as_bytes(), out)?,
            }
            out.push(b'\t');
            Ok(())
        });
        match (&outcome, out.last_mut()) {
            (Ok(true), Some(last)) => *last = b'\n',
            _ => out.truncate(start),
        }
        outcome
    }

    /// False, with nothing appended, if it has other fields or must go as text.
    #[inline]
    fn copy_tuple(&self, forms: &[Form], batch: &Batch, index: usize, out: &mut Vec<u8>) -> bool {
        let (start, mut is_plain) = (out.len(), true);
        out.extend_from_slice(&(forms.len() as u16).to_be_bytes());
        let outcome = self.each(batch, index, |at, given| {
            match given {
                Given::Null => out.extend_from_slice(binary::NULL),
                Given::Number(text) => is_plain &= forms[at].put(text, out).is_some(),
                Given::Text(text) => is_plain &= forms[at].put(&text, out).is_some(),
                Given::Bytes(_) => is_plain = false,
            }
            Ok(())
        });
        let fits = is_plain && matches!(outcome, Ok(true));
        out.truncate(if fits { out.len() } else { start });
        fits
    }

    /// The statement, and its data up to the first record that does not fit. Fails if that is the first.
    /// The data is binary if `types` has the OID of each column by its name, and they and the first record allow it.
    pub fn copy(
        self: &Arc<Self>,
        batch: &Arc<Batch>,
        mut records: Range<usize>,
        types: Option<&HashMap<String, u32>>,
    ) -> Result<Load<impl Iterator<Item = Vec<u8>> + Send + use<>>> {
        let first = records.start;
        self.copy_line(batch, first, &mut Vec::new())?;
        let forms: Option<Vec<Form>> =
            (0..self.columns.len()).map(|at| Form::of(*types?.get(self.column_name(at))?)).collect();
        let forms = forms.filter(|forms| self.copy_tuple(forms, batch, first, &mut Vec::new()));
        let is_binary = forms.is_some();
        let format = if is_binary { " (FORMAT binary)" } else { "" };
        let sql = format!("COPY {} ({}) FROM STDIN{format}", self.destination.table.sql, self.column_list());

        let (shape, batch, sent) = (Arc::clone(self), Arc::clone(batch), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&sent);
        let pieces = std::iter::from_fn(move || {
            if records.is_empty() {
                return None;
            }
            // The first piece is small, so that the server starts at once.
            let size = if records.start == first { PIECE_BYTES / 8 } else { PIECE_BYTES };
            let mut piece = Vec::with_capacity(size + 1024);
            if is_binary && records.start == first {
                piece.extend_from_slice(binary::HEADER);
            }
            while piece.len() < size && !records.is_empty() {
                let fits = match &forms {
                    Some(forms) => shape.copy_tuple(forms, &batch, records.start, &mut piece),
                    None => matches!(shape.copy_line(&batch, records.start, &mut piece), Ok(true)),
                };
                records = if fits { records.start + 1..records.end } else { records.start..records.start };
            }
            if is_binary && records.is_empty() {
                piece.extend_from_slice(binary::TRAILER);
            }
            counter.store(records.start - first, Ordering::Relaxed);
            (!piece.is_empty()).then_some(piece)
        });
        Ok(Load { sql, pieces, sent, is_binary })
    }

    /// Each value of a record as a literal. `None` if it has other fields.
    pub fn literals(&self, batch: &Batch, index: usize) -> Result<Option<Vec<String>>> {
        let (dialect, mut literals) = (self.destination.dialect, Vec::with_capacity(self.columns.len()));
        let fits = self.each(batch, index, |_, given| {
            literals.push(match given {
                Given::Null => "NULL".into(),
                Given::Bytes(bytes) => dialect.bytes(&bytes),
                Given::Text(text) if dialect.name == "PostgreSQL" && text.contains('\0') => return Err(no_nul()),
                Given::Text(text) => dialect.text(&text),
                // In quotes PostgreSQL reads it as COPY would, and does not round it to a whole number.
                Given::Number(number) if dialect.name == "PostgreSQL" => dialect.text(number),
                Given::Number(number) => number.to_owned(),
            });
            Ok(())
        })?;
        Ok(fits.then_some(literals))
    }

    /// The statement, and how many records it holds. Fails only if it can hold none.
    pub fn insert(&self, batch: &Batch, records: Range<usize>) -> Result<(String, usize)> {
        let destination = &*self.destination;
        let is_postgres = destination.dialect.name == "PostgreSQL";
        let identity = if is_postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
        let mut sql = format!("INSERT INTO {} ({}){identity} VALUES ", destination.table.sql, self.column_list());
        let (conflict, mut count, mut keys) = (self.on_conflict(), 0, HashSet::new());
        for index in records {
            let literals = match self.literals(batch, index) {
                Ok(Some(literals)) => literals,
                Err(error) if count == 0 => return Err(error),
                _ => break,
            };
            // One statement of PostgreSQL's cannot change a row twice.
            let key = || self.key_places().map(|at| literals[at].clone()).collect::<Vec<_>>();
            let row = literals.join(",");
            let size = sql.len() + row.len() + conflict.len() + 3;
            if count == 0 && size > destination.most_statement_bytes {
                return Err(Error::bad_record(
                    "the row is larger than the server takes in one statement (max_allowed_packet)",
                ));
            }
            let is_too_long = count > 0 && size > STATEMENT_BYTES.min(destination.most_statement_bytes);
            if is_too_long || (is_postgres && !destination.key.is_empty() && !keys.insert(key())) {
                break;
            }
            sql.extend([if count == 0 { "(" } else { ",(" }, &row, ")"]);
            count += 1;
        }
        Ok((sql + &conflict, count))
    }

    fn key_places(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|at| self.destination.key.contains(&self.columns[*at]))
    }

    fn on_conflict(&self) -> String {
        let name = |at| self.destination.dialect.quote(self.column_name(at));
        let key: Vec<String> = self.key_places().map(name).collect();
        let Some(first) = key.first() else { return String::new() };
        let others = (0..self.columns.len()).map(name).filter(|name| !key.contains(name));
        if self.destination.dialect.name == "MySQL" {
            // A clash in another unique index must fail, and not overwrite that other row.
            let same: Vec<String> = key.iter().map(|name| format!("{name} <=> VALUES({name})")).collect();
            // An overflow is the one way for an expression to fail, and it must not be a constant.
            let check = format!("IF({}, 1, EXP({CLASH} + ISNULL({first})))", same.join(" AND "));
            let guard = std::iter::once(format!("{first} = IF({check}, {first}, NULL)"));
            let changes: Vec<String> = guard.chain(others.map(|name| format!("{name} = VALUES({name})"))).collect();
            return format!(" ON DUPLICATE KEY UPDATE {}", changes.join(", "));
        }
        let changes: Vec<String> = others.map(|name| format!("{name} = excluded.{name}")).collect();
        let action = if changes.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", changes.join(", ")) };
        format!(" ON CONFLICT ({}) DO {action}", key.join(", "))
    }
}

pub fn fields_of(record: Record<'_>) -> Result<Vec<(Cow<'_, str>, Cell<'_>)>> {
    record
        .fields()
        .filter(|fields| !fields.is_empty())
        .ok_or_else(|| Error::bad_record("only an object with fields can become a row"))
}

fn no_nul() -> Error {
    Error::bad_record("PostgreSQL cannot store a NUL character")
}

#[inline]
fn escape(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if !text.iter().fold(false, |odd, byte| odd | (*byte < b' ') | (*byte == b'\\')) {
        out.extend_from_slice(text);
        return Ok(());
    }
    for byte in text {
        match byte {
            0 => return Err(no_nul()),
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(*byte),
        }
    }
    Ok(())
}

/// A column that takes no offset would refuse it, or drop it and so name another moment.
fn in_utc(text: Cow<'_, str>) -> Cow<'_, str> {
    let may_have_offset = text.get(11..).is_some_and(|clock| clock.contains(['Z', 'z', '+', '-']));
    match may_have_offset.then(|| parse_time(&text)).flatten() {
        Some((time, true)) => iso(time).into(),
        _ => text,
    }
}

/// A JSON array as PostgreSQL's `{"1",NULL}`.
fn array(items: &str, kind: &Type, delimiter: char) -> String {
    let item = |cell: Cell<'_>| {
        let mut text = String::new();
        match (&cell, kind) {
            (Cell::Null, _) => return "NULL".into(),
            (Cell::Json(inner), _) if inner.starts_with('[') && *kind != Type::Json => {
                return array(inner, kind, delimiter);
            }
            (Cell::Text(string), Type::Json) => json::push_string(string, &mut text),
            (Cell::Text(base64), Type::Bytes) => {
                text = format!("\\x{}", unbase64(base64).map_or("?".into(), |bytes| hex(&bytes)))
            }
            _ => text.push_str(cell.as_text().unwrap_or("")),
        }
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    };
    let items: Vec<String> = json::each_item(items).into_iter().flatten().map(item).collect();
    format!("{{{}}}", items.join(&delimiter.to_string()))
}
