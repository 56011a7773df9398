//! Makes sure that a delete will find its row behind a `map` or `sql`.
//!
//! A delete has only the source's key. A transform that makes the sink's key of another column too gives it another key than its
//! row has, and that row would stay. So each row also goes through the transforms as its delete would, and the keys must agree.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, Record, json};

use super::lane::ExactlyOnceLane;
use crate::engine::pass::chain::{self, Lineage};
use crate::engine::pass::identity::fields_hash;
use crate::engine::pass::sink_batch::SinkBatch;

/// The sink's keys that the transforms make of some deletes.
#[derive(Default)]
struct DeleteKeys {
    /// The chunk's records whose deletes have a key. Any other delete is a bad record, or was dropped on purpose.
    inputs: HashSet<usize>,
    /// Each record with the hash of each of its keys that has no null in it.
    keys: HashSet<(usize, u128)>,
}

impl DeleteKeys {
    fn misses(&self, input: usize, key: u128) -> bool {
        self.inputs.contains(&input) && !self.keys.contains(&(input, key))
    }
}

impl ExactlyOnceLane<'_, '_> {
    /// For a source that compares: gives the error that blocks the sink, if a row of `work` could never be deleted.
    pub(super) async fn check_delete_keys(&mut self, work: &SinkBatch) -> Result<Option<Error>> {
        let rows = &work.records.chunk.batch;
        let gives_deletes = rows.source_table().is_some_and(|table| !table.compared_key.is_empty());
        if let Some(error) = gives_deletes.then(|| self.key_too_short(work)).flatten() {
            return Ok(Some(error));
        }
        let Some(fields) = gives_deletes.then(|| self.key_to_check(work)).flatten() else { return Ok(None) };
        let outputs =
            || work.sink_records.iter().filter_map(|sink_record| Some((sink_record.input, sink_record.output?)));
        let mut inputs: Vec<usize> = outputs().map(|(input, _)| input).collect();
        inputs.dedup();
        let deletes = self.delete_keys(work, bare_keys(&rows.select(&inputs)), inputs, &fields).await?;
        let is_missed = |(input, output)| {
            fields_hash(work.batch.record(output), &fields).is_some_and(|key| deletes.misses(input, key))
        };
        Ok(outputs().any(is_missed).then(|| key_of_other_columns(&fields, source_key(rows))))
    }

    /// A row whose key changes comes as a new row and a delete of the old. To a table that goes by only a part of that key
    /// both may be the same row, and the delete would remove the new one.
    fn key_too_short(&mut self, work: &SinkBatch) -> Option<Error> {
        let has_rows = work.batch.len() > 0 && !work.batch.is_deletes();
        let whole = &work.batch.source_table().filter(|_| has_rows && self.open.sink.as_table().is_some())?.key;
        let part = self.open.sink.landing(&work.batch).key_fields;
        let is_in_whole = |field: &String| whole.iter().any(|name| name.to_lowercase() == field.to_lowercase());
        let is_too_short = (1..whole.len()).contains(&part.len()) && part.iter().all(is_in_whole);
        is_too_short.then(|| {
            let (part, whole) = (part.join(", "), whole.join(", "));
            Error::needs_person(format!(
                "the sink's key ({part}) is only a part of the source's key ({whole}), so the delete of one row could remove another"
            ))
            .with_help(format!(
                "if {part} alone tells the rows apart, make that the source's `key` too; else give the sink the whole key"
            ))
        })
    }

    /// Those of the chunk's records `inputs` whose deletes get another key if they have all their fields.
    pub(super) async fn deletes_astray(&mut self, work: &SinkBatch, inputs: &[usize]) -> Result<BTreeSet<usize>> {
        let Some(fields) = self.key_to_check(work) else { return Ok(BTreeSet::new()) };
        let rows = work.records.chunk.batch.select(inputs);
        let bare = self.delete_keys(work, bare_keys(&rows), inputs.to_vec(), &fields).await?;
        let whole = self.delete_keys(work, rows, inputs.to_vec(), &fields).await?;
        Ok(whole.keys.into_iter().filter(|(input, key)| bare.misses(*input, *key)).map(|(input, _)| input).collect())
    }

    /// The sink's key, if the chunk is rows as their table or `changes` has them, and an expression has made other records of them.
    fn key_to_check(&mut self, work: &SinkBatch) -> Option<Vec<String>> {
        let (rows, made) = (&work.records.chunk.batch, work.batch.source_table()?);
        let (table, positions) = (rows.source_table()?, &work.records.chunk.positions);
        let has_key = match rows.schema() {
            Some(schema) => !table.is_reshaped && table.key.iter().all(|name| schema.position(name).is_some()),
            // Only straight from `changes` are documents known to have their key as their deletes will.
            None => rows.len() > 0 && positions.change(0).is_some() && positions.carried(0).is_none(),
        };
        if !has_key
            || table.key.is_empty()
            || !made.is_reshaped
            || rows.is_deletes()
            || self.side.delete_transforms.is_none()
        {
            return None;
        }
        // A queue's subscribers go by the table's key.
        let is_table = self.open.sink.as_table().is_some();
        let fields = if is_table { self.open.sink.landing(&work.batch).key_fields } else { made.key.clone() };
        Some(fields).filter(|fields| !fields.is_empty())
    }

    /// `rows` are made of the chunk's records `inputs`.
    async fn delete_keys(
        &mut self,
        work: &SinkBatch,
        rows: Batch,
        inputs: Vec<usize>,
        fields: &[String],
    ) -> Result<DeleteKeys> {
        let (rows, chunk, job) = (Arc::new(rows.into_deletes()), &work.records.chunk, &self.pass.settings.job);
        let (mut found, mut first, lineage) = (DeleteKeys::default(), 0, Lineage::of(inputs));
        while rows.len() > 0 && first < chunk.batch.len() {
            let transforms = self.side.delete_transforms.as_deref_mut().unwrap_or_default();
            let made = chain::apply(transforms, job, None, chunk, &rows, &lineage, first).await?;
            let to_chunk = lineage.then(&made.lineage);
            for (output, delete) in made.batch.records().enumerate() {
                let (input, key) = (to_chunk.input(output), fields_hash(delete, fields));
                if !made.faults.contains_key(&input) && (key.is_some() || has_all(delete, fields)) {
                    found.inputs.insert(input);
                    found.keys.extend(key.map(|key| (input, key)));
                }
            }
            first = made.end;
        }
        Ok(found)
    }
}

fn has_all(record: Record<'_>, fields: &[String]) -> bool {
    let own = record.fields().unwrap_or_default();
    fields.iter().all(|name| own.iter().any(|(field, _)| field.to_lowercase() == name.to_lowercase()))
}

pub(super) fn source_key(rows: &Batch) -> &[String] {
    rows.source_table().map_or(&[], |table| &table.key)
}

/// The rows with only their key's fields, as a comparison gives a delete.
pub(super) fn keys_of(rows: &Batch) -> Batch {
    let projected = rows.schema().and_then(|schema| {
        let picked: Vec<usize> = source_key(rows).iter().filter_map(|name| schema.position(name)).collect();
        let columns = picked.iter().map(|&at| (schema.names()[at].clone(), schema.column_type(at).cloned()));
        rows.project(schema.derive(columns, schema.source_table().cloned()), &picked)
    });
    projected.unwrap_or_else(|| rows.clone())
}

/// As `keys_of`, but of documents too. Those keep the members that hold the key.
fn bare_keys(rows: &Batch) -> Batch {
    if rows.schema().is_some() {
        return keys_of(rows);
    }
    let holds_key = |member: &str| {
        let mut inner = source_key(rows).iter().filter_map(|path| path.strip_prefix(member));
        inner.any(|inner| inner.is_empty() || inner.starts_with('.'))
    };
    let (mut documents, mut text) = (DocumentBuilder::default(), Vec::new());
    for record in rows.records() {
        text.clear();
        for (name, cell) in record.fields().unwrap_or_default().iter().filter(|(name, _)| holds_key(name)) {
            text.extend((!text.is_empty()).then_some(b','));
            json::write_string(name, &mut text);
            text.push(b':');
            json::write_cell(cell, &mut text);
        }
        documents.push(&format!("{{{}}}", String::from_utf8_lossy(&text)));
    }
    documents.finish().with_record_type(rows.record_type()).made_from(rows)
}

fn key_of_other_columns(sink_key: &[String], source_key: &[String]) -> Error {
    let (sink_key, source_key) = (sink_key.join(", "), source_key.join(", "));
    Error::needs_person(format!(
        "a transform makes the key ({sink_key}) of more than the source's key ({source_key}). A delete has only the source's \
         key, so it would miss its row"
    ))
    .with_help(
        "make the key of the source's key alone; or list just the columns that it is made of as the source's `key`, and name it in \
         the sink's `key`. To do without deletes, set compare = false. In a job with `changes`, make the key before that",
    )
}
