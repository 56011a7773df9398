//! Makes a delete of each key that has gone.
//!
//! Deletes follow a set's records, in the order of their keys as far as one chunk goes. But a sink may take a key that is only
//! spelled anew, such as `a1` for `A1`, for the same row. The delete of the old spelling then comes first, or it would remove that row.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value};
use tidepoll_base::error::Result;
use tidepoll_record::vector::{Appender, Stretch};
use tidepoll_record::{FieldType, Kind};
use tidepoll_store::codec::encode;

use super::key::Key;
use super::last_set;
use super::output::{BLOCK_BYTES, Output};
use super::rows::{self, RowForm};
use super::stored::{Block, DeleteShape, StoredChange};
use crate::stage::temporary_file::TemporaryFile;
use crate::state::carried::ChangeKind;

const CHUNK_BYTES: usize = 4 << 20;
/// With more new keys than this, all deletes come first.
const MAX_ADDED: usize = 800_000;

#[derive(Default)]
pub struct GoneKeys {
    /// In the temporary file.
    chunks: Vec<Range<u64>>,
    unwritten: Vec<u8>,
    /// The `Key::loose_hash` of each new key.
    added: HashSet<u64>,
    has_too_many_added: bool,
}

impl GoneKeys {
    pub fn wants_added(&self) -> bool {
        !self.has_too_many_added
    }

    pub fn add(&mut self, gone: &[u8], added: Vec<u64>, file: &mut TemporaryFile) -> Result<()> {
        self.has_too_many_added |= self.added.len() + added.len() > MAX_ADDED;
        if self.has_too_many_added {
            self.added = HashSet::new();
        } else {
            self.added.extend(added);
        }
        self.unwritten.extend_from_slice(gone);
        if self.unwritten.len() < CHUNK_BYTES { Ok(()) } else { self.end(file) }
    }

    /// Ends a chunk.
    pub fn end(&mut self, file: &mut TemporaryFile) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.chunks.push(file.append(&std::mem::take(&mut self.unwritten))?);
        }
        Ok(())
    }

    fn comes_first(&self, key: Key<'_>) -> bool {
        self.has_too_many_added || (!self.added.is_empty() && self.added.contains(&key.loose_hash()))
    }
}

/// For records of this `form` and `record_type`, whose key's fields have these `paths`.
pub fn shape(form: &RowForm, paths: Vec<Vec<String>>, record_type: &FieldType) -> DeleteShape {
    let is_table = form.columns.is_some() && paths.iter().all(|path| path.len() == 1);
    let column = |path: &Vec<String>| (path[0].clone(), record_type.field(&path[0]).clone());
    let form = RowForm {
        columns: is_table.then(|| paths.iter().map(column).collect()),
        record_type: if is_table { FieldType::Json } else { record_type.clone() },
        table: form.table.clone(),
        may_lack_fields: form.may_lack_fields,
        is_deletes: true,
        ..RowForm::default()
    };
    DeleteShape { form, paths }
}

/// Adds to `output` the deletes that come before the records, if `are_first`, and else the others.
pub async fn write(
    gone: &GoneKeys,
    are_first: bool,
    shape: &DeleteShape,
    origin: &str,
    file: &mut TemporaryFile,
    output: &mut Output<'_>,
) -> Result<()> {
    let form = RowForm { origin: origin.to_owned(), ..shape.form.clone() };
    for place in &gone.chunks {
        let (mut chunk, mut keys) = (Vec::new(), Vec::new());
        file.read(place, &mut chunk)?;
        let mut unread = chunk.as_slice();
        while !unread.is_empty() {
            keys.extend(Some(last_set::take_key(&mut unread)?).filter(|key| gone.comes_first(*key) == are_first));
        }
        keys.sort_unstable_by_key(|key| order_of(*key));
        let (mut rows, mut changes) = (Vec::new(), Vec::new());
        for (at, key) in keys.iter().enumerate() {
            push_delete(*key, shape, &mut rows);
            changes.push(StoredChange { kind: Some(ChangeKind::Deleted), key: key.hash(), content: 0 });
            if rows.len() >= BLOCK_BYTES || at + 1 == keys.len() {
                let block = encode(&Block::new(form.clone(), output.changes, &changes, &rows));
                output.changes += changes.len() as u64;
                output.push(block).await?;
                (rows, changes) = (Vec::new(), Vec::new());
            }
        }
    }
    Ok(())
}

/// Whole numbers sort by their value, and before other text.
fn order_of(key: Key<'_>) -> (usize, &[u8]) {
    let digits = key.text().iter().take_while(|byte| byte.is_ascii_digit()).count();
    (if digits == 0 { usize::MAX } else { digits }, key.text())
}

fn push_delete(key: Key<'_>, shape: &DeleteShape, rows: &mut Vec<u8>) {
    let mut out = Appender::new(rows);
    rows::push_line(None, &mut out);
    if shape.form.columns.is_some() {
        return key.values().for_each(|(kind, text)| rows::push_cell(kind, Stretch::new(&text), &mut out));
    }
    let mut document = Map::new();
    for (path, (kind, text)) in shape.paths.iter().zip(key.values()) {
        let value =
            if kind == Kind::Text { Value::from(text) } else { serde_json::from_str(&text).unwrap_or_default() };
        insert(&mut document, path, value);
    }
    rows::push_cell(Kind::Json, Stretch::new(&Value::Object(document).to_string()), &mut out);
}

fn insert(object: &mut Map<String, Value>, path: &[String], value: Value) {
    match path {
        [] => {}
        [name] => _ = object.insert(name.clone(), value),
        [name, inner @ ..] => {
            if let Value::Object(nested) = object.entry(name).or_insert_with(|| Value::Object(Map::new())) {
                insert(nested, inner, value);
            }
        }
    }
}
