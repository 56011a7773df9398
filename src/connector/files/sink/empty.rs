//! The file of a poll that gave no record: under `write_empty`, or in the place of a snapshot whose source is now empty.

use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_format::parquet::{ParquetWriter, SinkColumns};
use tidepoll_format::{Encoder, SheetWriter};
use tidepoll_record::{Batch, Schema, TableBuilder};
use tidepoll_store::{Scope, Txn};
use tokio::runtime::Handle;

use super::ended::EndedFiles;
use super::naming::Subject;
use super::options::SinkOptions;
use crate::connector::files::settings::IfExists;

/// In the sink's scope: the names of the last file's columns.
const COLUMNS: &[u8] = b"columns";
/// That file's origin, and whether it is a table.
const ORIGIN: &[u8] = b"origin";

/// What an empty file takes over from the last one that had records.
pub struct LastFile {
    columns: Option<Vec<String>>,
    origin: (String, bool),
}

impl LastFile {
    /// For the file that starts with the record `first`.
    pub fn of(batch: &Batch, first: usize, origin: &str) -> Self {
        let fields = batch.record(first).fields();
        let columns = fields.map(|fields| fields.into_iter().map(|(name, _)| name.into_owned()).collect());
        Self { columns, origin: (origin.to_owned(), batch.is_from_table()) }
    }

    pub fn save(&self, txn: &mut Txn) {
        if let Some(columns) = &self.columns {
            txn.save(COLUMNS, columns);
        }
        txn.save(ORIGIN, &self.origin);
    }
}

/// Blocks. The origin of the last file that had records, if that is a table and the sink writes empty files.
pub fn last_table(state: &Scope) -> Result<Option<String>> {
    let last: Option<(String, bool)> = Handle::current().block_on(state.load(ORIGIN))?;
    Ok(last.and_then(|(origin, is_table)| is_table.then_some(origin)))
}

pub struct EmptyFile {
    pub subject: Subject,
    pub replace: bool,
    pub content: Vec<u8>,
}

impl EmptyFile {
    /// Blocks. `described` has the columns, if a batch has told them. `parquet` is given if that is the format.
    pub fn due(
        options: &SinkOptions,
        ended: &EndedFiles,
        state: &Scope,
        described: Option<&Arc<Schema>>,
        parquet: Option<&mut SinkColumns>,
    ) -> Result<Option<Self>> {
        let (runtime, replace) = (Handle::current(), options.follows_emptied_source);
        let last: Option<(String, bool)> = if replace { runtime.block_on(state.load(ORIGIN))? } else { None };
        let (origin, is_table) = last.unwrap_or_else(|| (options.namer.job().into(), false));
        let subject = Subject::Records { origin, is_table, partition: String::new() };
        // Under these, a number would make a name that nobody expects.
        let is_taken = matches!(options.if_exists, Some(IfExists::Replace | IfExists::Error))
            && options.volume.stat(&ended.peek_name(&subject))?.is_some();
        let is_due = if is_taken { replace } else { options.write_empty };
        if !is_due {
            return Ok(None);
        }
        let columns: Option<Vec<String>> = runtime.block_on(state.load(COLUMNS))?;
        let content = encode(options, ended.next_seq(), described.cloned().or(columns.map(Schema::new)), parquet)?;
        Ok(Some(Self { subject, replace, content }))
    }
}

/// A file without records. `parquet` is given if that is the format.
pub fn encode(
    options: &SinkOptions,
    seq: u64,
    schema: Option<Arc<Schema>>,
    parquet: Option<&mut SinkColumns>,
) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    if let (Some(columns), Some(compression)) = (parquet, options.format.parquet_compression()) {
        let none = TableBuilder::new(schema.unwrap_or_else(|| Schema::new(Vec::new()))).finish();
        columns.admit(&Arc::new(none), 0..0)?;
        ParquetWriter::new(compression, columns.file_columns()).finish(&mut content)?;
        columns.note_written();
        columns.start_next_files();
    } else if options.format.is_workbook() {
        let mut sheet = SheetWriter::new(options.time_zone);
        if let Some(schema) = &schema {
            sheet.set_columns(schema);
        }
        sheet.finish(std::io::empty(), &mut content)?;
    } else {
        let mut encoder = Encoder::new(&options.format)?;
        encoder.set_seq(seq);
        if let Some(schema) = &schema {
            encoder.set_columns(schema);
        }
        encoder.finish(&mut content).map_err(|error| error.with_class(Class::NeedsPerson))?;
    }
    Ok(content)
}
