//! Loads by COPY. An upsert is a COPY too while no key is taken, and after that a COPY into a temporary table and one
//! `INSERT` from there.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::Batch;
use xxhash_rust::xxh3::xxh3_64;

use super::binary::{self, Form};
use super::dialect::DIALECT;
use crate::connection::Refusal;
use crate::session::Database;
use crate::values::hex;
use crate::write::convert::Given;
use crate::write::destination::Bulk;
use crate::write::shape::{Change, Shape};
use crate::write::statements::on_conflict;
use crate::write::writer::{Attempt, Load, UNDO, Writer};

const PIECE_BYTES: usize = 32 * 1024;
/// Fewer rows do not pay for the look at the catalog that follows a binary COPY.
const LEAST_BINARY_ROWS: usize = 100;
/// Nor do fewer than this pay for a temporary table.
const LEAST_STAGED_ROWS: usize = 500;

pub async fn load(database: &mut Database, writer: &dyn Writer, mut load: Load<'_>) -> Result<Option<Attempt>> {
    let shape = Arc::clone(load.shape);
    let (Some(bulk), table) = (&shape.destination.capacity.bulk, &shape.destination.table.sql) else { return Ok(None) };
    // A statement says what is wrong with it.
    if line(&shape, load.batch, load.records.start, &mut Vec::new()).is_err() {
        return Ok(None);
    }
    match shape.change {
        Change::Insert => return copy(database, table, bulk, &mut load).await.map(Some),
        Change::Update | Change::Delete => return Ok(None),
        Change::Upsert => {}
    }
    if bulk.was_empty && !load.lessons.has_conflicts && load.records.len() >= LEAST_BINARY_ROWS {
        let attempt = copy(database, table, bulk, &mut load).await?;
        if attempt.refusal.is_none() {
            return Ok(Some(attempt));
        }
        load.lessons.has_conflicts = true;
        database.execute(UNDO).await?;
    }
    if !bulk.may_stage || load.records.len() < LEAST_STAGED_ROWS {
        return Ok(None);
    }
    load.records = shape.with_distinct_keys(load.batch, load.records.clone());
    if load.records.len() < LEAST_STAGED_ROWS {
        return Ok(None);
    }
    // It is used again within the transaction, which would otherwise gather a lock for each.
    let columns = shape.column_list();
    let staging = format!("pg_temp.tidepoll_{:x}", xxh3_64(format!("{table} {columns}").as_bytes()));
    let make = format!(
        "CREATE TEMP TABLE IF NOT EXISTS {staging} ON COMMIT DROP AS SELECT {columns} FROM {table} WITH NO DATA"
    );
    let mut attempt = loop {
        database.execute(&make).await?;
        if let Some(attempt) = copy_once(database, &staging, bulk, &mut load).await? {
            break attempt;
        }
    };
    if attempt.refusal.is_none() {
        let (words, conflict) = (writer.before_rows(), on_conflict(writer, &shape, load.batch));
        let sql =
            format!("INSERT INTO {table} ({columns}){words} SELECT * FROM {staging}{conflict}; TRUNCATE {staging}");
        match database.execute(&sql).await {
            Err(error) if error.class() != Class::BadRecord => return Err(error),
            outcome => attempt.refusal = outcome.err().map(|error| Refusal { row: None, error }),
        }
    }
    Ok(Some(attempt))
}

async fn copy(database: &mut Database, table: &str, bulk: &Bulk, load: &mut Load<'_>) -> Result<Attempt> {
    loop {
        if let Some(attempt) = copy_once(database, table, bulk, load).await? {
            return Ok(attempt);
        }
    }
}

/// `None` if it went in binary and was undone. The next one goes as text.
async fn copy_once(database: &mut Database, table: &str, bulk: &Bulk, load: &mut Load<'_>) -> Result<Option<Attempt>> {
    let (shape, first) = (load.shape, load.records.start);
    let forms: Option<Vec<Form>> =
        shape.columns().map(|column| Form::of(*bulk.types.get(&column.declared.name)?)).collect();
    let forms = forms
        .filter(|_| !load.lessons.needs_text && load.records.len() >= LEAST_BINARY_ROWS)
        .filter(|forms| tuple(shape, forms, load.batch, first, &mut Vec::new()));
    let is_binary = forms.is_some();
    let sql =
        format!("COPY {table} ({}) FROM STDIN{}", shape.column_list(), if is_binary { " (FORMAT binary)" } else { "" });
    // The server's own count leaves out the rows that a trigger sent elsewhere.
    let sent = Arc::new(AtomicUsize::new(0));
    let pieces = pieces(Arc::clone(shape), Arc::clone(load.batch), load.records.clone(), forms, Arc::clone(&sent));
    let refusal = database.copy_in(&sql, pieces).await?;
    let count = sent.load(Ordering::Relaxed);
    if is_binary {
        // Bytes that met another type were misread. Only now does a lock keep the types as the COPY found them.
        let stands = refusal.is_none() && {
            let types = read_types(database, table).await?;
            shape.columns().all(|column| types.get(&column.declared.name) == bulk.types.get(&column.declared.name))
        };
        // Text takes every spelling, so it is not cut short again and again.
        load.lessons.needs_text = !stands || count < load.records.len();
        if !stands {
            return database.execute(UNDO).await.map(|_| None);
        }
    }
    Ok(Some(Attempt { count, refusal }))
}

pub async fn read_types(database: &mut Database, table: &str) -> Result<HashMap<String, u32>> {
    let sql = format!(
        "SELECT attname, atttypid FROM pg_attribute WHERE attrelid = {}::regclass AND attnum > 0",
        DIALECT.text(table)
    );
    Ok(database.rows(&sql).await?.texts().map(|[name, oid]| (name, oid.parse().unwrap_or(0))).collect())
}

/// The data up to the first record that does not fit. `sent` counts the records so far.
fn pieces(
    shape: Arc<Shape>,
    batch: Arc<Batch>,
    mut records: Range<usize>,
    forms: Option<Vec<Form>>,
    sent: Arc<AtomicUsize>,
) -> impl Iterator<Item = Vec<u8>> + Send {
    let first = records.start;
    std::iter::from_fn(move || {
        if records.is_empty() {
            return None;
        }
        // The first piece is small, so that the server starts at once.
        let size = if records.start == first { PIECE_BYTES / 8 } else { PIECE_BYTES };
        let mut piece = Vec::with_capacity(size + 1024);
        if forms.is_some() && records.start == first {
            piece.extend_from_slice(binary::HEADER);
        }
        while piece.len() < size && !records.is_empty() {
            let fits = match &forms {
                Some(forms) => tuple(&shape, forms, &batch, records.start, &mut piece),
                None => matches!(line(&shape, &batch, records.start, &mut piece), Ok(true)),
            };
            records = if fits { records.start + 1..records.end } else { records.start..records.start };
        }
        if forms.is_some() && records.is_empty() {
            piece.extend_from_slice(binary::TRAILER);
        }
        sent.store(records.start - first, Ordering::Relaxed);
        (!piece.is_empty()).then_some(piece)
    })
}

/// False, or an error, with nothing appended.
#[inline]
fn line(shape: &Shape, batch: &Batch, index: usize, out: &mut Vec<u8>) -> Result<bool> {
    let start = out.len();
    let outcome = shape.each(batch, index, |_, given| {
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
fn tuple(shape: &Shape, forms: &[Form], batch: &Batch, index: usize, out: &mut Vec<u8>) -> bool {
    let (start, mut is_plain) = (out.len(), true);
    out.extend_from_slice(&(forms.len() as u16).to_be_bytes());
    let outcome = shape.each(batch, index, |at, given| {
        match given {
            Given::Null => out.extend_from_slice(binary::NULL),
            Given::Number(text) | Given::Text(text) => is_plain &= forms[at].put(&text, out).is_some(),
            Given::Bytes(_) => is_plain = false,
        }
        Ok(())
    });
    let fits = is_plain && matches!(outcome, Ok(true));
    out.truncate(if fits { out.len() } else { start });
    fits
}

pub fn no_nul() -> Error {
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
