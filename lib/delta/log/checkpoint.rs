//! A snapshot as one Parquet file, with a row for each action, so that readers need not play the whole log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::{FileColumns, ParquetType, ParquetWriter, Rows};
use tidepoll_format::settings::Compression;
use tidepoll_record::{Batch, Cell, Schema, TableBuilder};

use super::actions::{Add, Remove};
use super::names::{self, LAST_CHECKPOINT};
use super::snapshot::{DAY_MS, Snapshot};
use crate::folder::Folder;

const COLUMNS: [&str; 5] = ["protocol", "metaData", "txn", "add", "remove"];

/// What `_last_checkpoint` holds.
#[derive(Serialize, Deserialize)]
pub struct Pointer {
    pub version: u64,
    /// How many actions it has.
    #[serde(default)]
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<u32>,
}

/// `None` if a part of it is missing.
pub fn read(folder: &Folder, version: u64, parts: Option<u32>) -> Result<Option<Snapshot>> {
    let mut snapshot = Snapshot { version, checkpoint: Some(version), ..Snapshot::default() };
    for name in names::checkpoint(version, parts) {
        let Some(stamp) = folder.stamp(&name)? else { return Ok(None) };
        let file = folder.open_parquet(&name, stamp.size, |column| COLUMNS.contains(&column))?;
        for group in 0..file.parts.groups().len() {
            file.read(group, &mut |rows| {
                for row in rows.records() {
                    snapshot.apply(serde_json::from_str(&row.to_json()).map_err(|error| folder.damaged(&name, error))?);
                }
                Ok(())
            })?;
        }
    }
    Ok(Some(snapshot))
}

pub fn write(folder: &Folder, snapshot: &mut Snapshot) -> Result<()> {
    // They stay a little longer than they must, so that a sweep meets them after they have expired.
    let since_ms = snapshot.needs_files_since_ms() - DAY_MS;
    snapshot.removed.retain(|_, removed| removed.deletion_timestamp.unwrap_or(0) >= since_ms);

    let mut file = CheckpointWriter::new();
    file.push(0, &snapshot.protocol)?;
    file.push(1, &snapshot.metadata)?;
    snapshot.transactions.values().try_for_each(|transaction| file.push(2, transaction))?;
    snapshot.files.values().try_for_each(|add| file.push(3, &Add { data_change: false, ..add.clone() }))?;
    snapshot.removed.values().try_for_each(|remove| file.push(4, &Remove { data_change: false, ..remove.clone() }))?;
    file.encode()?;
    file.writer.finish(&mut file.bytes)?;

    for name in names::checkpoint(snapshot.version, None) {
        // Another writer's checkpoint of this version is as good.
        if folder.put(&name, &file.bytes, false)? {
            let pointer = Pointer { version: snapshot.version, size: file.actions, parts: None };
            folder.put(LAST_CHECKPOINT, &serde_json::to_vec(&pointer).map_err(Error::outage)?, true)?;
        }
    }
    snapshot.checkpoint = Some(snapshot.version);
    Ok(())
}

struct CheckpointWriter {
    columns: FileColumns,
    writer: ParquetWriter,
    rows: TableBuilder,
    actions: u64,
    bytes: Vec<u8>,
}

impl CheckpointWriter {
    fn new() -> Self {
        let columns = FileColumns::fixed(COLUMNS.map(str::to_owned).into_iter().zip(types()));
        let writer = ParquetWriter::new(Compression::Snappy, columns.clone());
        Self { columns, writer, rows: no_rows(), actions: 0, bytes: Vec::new() }
    }

    fn push(&mut self, column: usize, action: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(action).map_err(Error::outage)?;
        for at in 0..COLUMNS.len() {
            self.rows.push(&if at == column { Cell::Json(&json) } else { Cell::Null });
        }
        self.rows.end_record();
        self.actions += 1;
        if self.rows.size_bytes() >= Batch::TARGET_BYTES { self.encode() } else { Ok(()) }
    }

    fn encode(&mut self) -> Result<()> {
        let table = std::mem::replace(&mut self.rows, no_rows()).finish();
        let (count, rows) = (table.len(), Rows::of(Arc::new(table), (0..COLUMNS.len()).map(Some).collect()));
        self.writer.encode(&self.columns, &rows, 0..count, None, &mut self.bytes).map(drop)
    }
}

fn no_rows() -> TableBuilder {
    TableBuilder::new(Schema::new(COLUMNS.map(str::to_owned).into()))
}

/// Of the `COLUMNS`.
fn types() -> [ParquetType; 5] {
    use ParquetType::{Bool, Text};
    const INT: ParquetType = ParquetType::Integer { bits: 32, is_signed: true };
    const LONG: ParquetType = ParquetType::BIGINT;
    let of = |members: &[(&str, ParquetType)]| {
        ParquetType::Struct(members.iter().map(|(name, kind)| ((*name).to_owned(), kind.clone())).collect())
    };
    let (list, map) = (|| ParquetType::List(Text.into()), || ParquetType::Map(Text.into(), Text.into()));
    let vector = of(&[
        ("storageType", Text),
        ("pathOrInlineDv", Text),
        ("offset", INT),
        ("sizeInBytes", INT),
        ("cardinality", LONG),
    ]);
    [
        of(&[
            ("minReaderVersion", INT),
            ("minWriterVersion", INT),
            ("readerFeatures", list()),
            ("writerFeatures", list()),
        ]),
        of(&[
            ("id", Text),
            ("name", Text),
            ("description", Text),
            ("format", of(&[("provider", Text), ("options", map())])),
            ("schemaString", Text),
            ("partitionColumns", list()),
            ("createdTime", LONG),
            ("configuration", map()),
        ]),
        of(&[("appId", Text), ("version", LONG), ("lastUpdated", LONG)]),
        of(&[
            ("path", Text),
            ("partitionValues", map()),
            ("size", LONG),
            ("modificationTime", LONG),
            ("dataChange", Bool),
            ("stats", Text),
            ("tags", map()),
            ("deletionVector", vector.clone()),
        ]),
        of(&[
            ("path", Text),
            ("deletionTimestamp", LONG),
            ("dataChange", Bool),
            ("extendedFileMetadata", Bool),
            ("partitionValues", map()),
            ("size", LONG),
            ("deletionVector", vector),
        ]),
    ]
}
