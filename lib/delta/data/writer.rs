//! Writes rows into new data files, one partition to a file, in bounded memory however many partitions there are.
//!
//! A partition's rows wait in memory until they are worth a file, and only a few files are open at once.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::{FileColumns, ParquetWriter, Rows};
use tidepoll_format::settings::Compression;
use tidepoll_record::{Batch, Cell, Record, Schema, TableBuilder};
use tidepoll_volume::Upload;
use uuid::Uuid;

use super::statistics;
use super::values::partition_text;
use crate::folder::Folder;
use crate::log::actions::{Add, Properties, now_ms, uri_of};
use crate::shape::{Column, Shape};

/// A file ends with the row group that takes it past this. A bucket takes it in one request, from memory.
const FILE_BYTES: u64 = 32 << 20;
const WAITING_BYTES: usize = 24 << 20;
const MAX_OPEN_FILES: usize = 3;
/// Readers take a partition's values from the log, so a folder's name may be cut short.
const FOLDER_CHARS: usize = 100;
const ESCAPED_IN_FOLDER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Tells our files from all others, once no log names them.
pub const FILE_SUFFIX: &str = ".tidepoll.parquet";

/// A row that has been written: its partition, and how many rows that had before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub partition: u32,
    pub row: u32,
}

pub struct NewFile {
    pub add: Add,
    pub partition: u32,
    pub rows: Range<u32>,
}

struct Partition {
    values: Properties,
    folder: String,
    /// How many rows it has been given, and how many of them are in files that have ended.
    rows: u32,
    ended_rows: u32,
    waiting: Option<TableBuilder>,
}

struct OpenFile {
    partition: u32,
    name: String,
    writer: ParquetWriter,
    upload: Box<dyn Upload>,
    rows: u32,
    bytes: u64,
}

/// A `Shape`, as files need it.
struct Layout {
    /// The columns that files hold, and the place of each in the shape.
    stored: Vec<Column>,
    stored_at: Vec<usize>,
    partition_by: Vec<(usize, Column)>,
    columns: FileColumns,
    schema: Arc<Schema>,
}

impl Layout {
    fn of(shape: &Shape) -> Arc<Self> {
        let all = shape.columns.iter().cloned().enumerate();
        let (stored_at, stored): (_, Vec<Column>) = all.filter(|(_, it)| !shape.is_partitioned_by(&it.name)).unzip();
        let partition_by = shape.partition_by.iter().filter_map(|name| shape.find(name));
        Arc::new(Self {
            partition_by: partition_by.map(|at| (at, shape.columns[at].clone())).collect(),
            columns: FileColumns::fixed(stored.iter().map(|column| (column.name.clone(), column.kind.clone()))),
            schema: Schema::new(stored.iter().map(|column| column.name.clone()).collect()),
            stored,
            stored_at,
        })
    }
}

pub struct DataWriter {
    folder: Arc<Folder>,
    compression: Compression,
    layout: Arc<Layout>,
    partitions: Vec<Partition>,
    /// By their values, as the records spell them and as the log does.
    by_spelling: HashMap<Vec<u8>, u32>,
    by_values: HashMap<Properties, u32>,
    waiting_bytes: usize,
    /// The one that was written to last is at the end.
    open: VecDeque<OpenFile>,
    pub ended: Vec<NewFile>,
    /// The names of all files that it has begun.
    pub begun: Vec<String>,
    pub bytes: u64,
}

impl DataWriter {
    pub fn new(folder: Arc<Folder>, compression: Compression, shape: &Shape) -> Self {
        let (partitions, by_spelling, by_values, open, ended, begun) = Default::default();
        let layout = Layout::of(shape);
        Self {
            folder,
            compression,
            layout,
            partitions,
            by_spelling,
            by_values,
            waiting_bytes: 0,
            open,
            ended,
            begun,
            bytes: 0,
        }
    }

    /// Ends the files that have other columns.
    pub fn reshape(&mut self, shape: &Shape) -> Result<()> {
        self.end_files()?;
        self.layout = Layout::of(shape);
        self.by_spelling.clear();
        Ok(())
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// `sources` has, for each column of the shape, the table's column that fills it. The cells must fit.
    pub fn write(
        &mut self,
        table: &Arc<Batch>,
        sources: &[Option<usize>],
        records: Range<usize>,
        placed: &mut dyn FnMut(usize, Position),
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let (layout, mut spelling) = (Arc::clone(&self.layout), Vec::new());
        let stored: Arc<[Option<usize>]> = layout.stored_at.iter().map(|at| sources[*at]).collect();
        if layout.partition_by.is_empty() {
            let partition = self.partition_of(table.record(records.start), sources, &mut spelling)?;
            for index in records.clone() {
                placed(index, self.count_row(partition)?);
            }
            return self.encode(partition, &Rows::of(Arc::clone(table), stored), records);
        }
        for index in records {
            let record = table.record(index);
            let partition = self.partition_of(record, sources, &mut spelling)?;
            placed(index, self.count_row(partition)?);
            let waiting = &mut self.partitions[partition as usize].waiting;
            let waiting = waiting.get_or_insert_with(|| TableBuilder::new(Arc::clone(&layout.schema)));
            let before = waiting.size_bytes();
            stored.iter().for_each(|source| waiting.push(&source.map_or(Cell::Null, |at| record.cell(at))));
            waiting.end_record();
            self.waiting_bytes += waiting.size_bytes() - before;
        }
        while self.waiting_bytes > WAITING_BYTES {
            let size = |at: &usize| self.partitions[*at].waiting.as_ref().map_or(0, TableBuilder::size_bytes);
            let Some(largest) = (0..self.partitions.len()).max_by_key(size) else { break };
            self.encode_waiting(largest as u32)?;
        }
        Ok(())
    }

    fn count_row(&mut self, partition: u32) -> Result<Position> {
        let rows = &mut self.partitions[partition as usize].rows;
        *rows = rows.checked_add(1).ok_or_else(|| Error::needs_person("one commit can take 4 billion rows at most"))?;
        Ok(Position { partition, row: *rows - 1 })
    }

    fn partition_of(&mut self, record: Record<'_>, sources: &[Option<usize>], spelling: &mut Vec<u8>) -> Result<u32> {
        let cell = |at: usize| sources[at].map_or(Cell::Null, |column| record.cell(column));
        spelling.clear();
        for (at, _) in &self.layout.partition_by {
            spelling.extend_from_slice(cell(*at).as_text().unwrap_or_default().as_bytes());
            spelling.push(0xff);
        }
        if let Some(known) = self.by_spelling.get(spelling.as_slice()) {
            return Ok(*known);
        }
        let (mut values, mut folder) = (Properties::new(), String::new());
        for (at, Column { name, kind, .. }) in &self.layout.partition_by {
            let unfit = || Error::needs_person(format!("a value of column {name:?} cannot name a partition"));
            let cell = cell(*at);
            let value = cell.as_text().map(|text| partition_text(kind, text).ok_or_else(unfit)).transpose()?;
            folder += &format!(
                "{}={}/",
                in_folder(name),
                in_folder(value.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__"))
            );
            values.insert(name.clone(), value.map(String::from));
        }
        let next = self.partitions.len() as u32;
        let partition = *self.by_values.entry(values.clone()).or_insert(next);
        if partition == next {
            self.partitions.push(Partition { values, folder, rows: 0, ended_rows: 0, waiting: None });
        }
        self.by_spelling.insert(spelling.clone(), partition);
        Ok(partition)
    }

    fn encode_waiting(&mut self, partition: u32) -> Result<()> {
        let Some(waiting) = self.partitions[partition as usize].waiting.take() else { return Ok(()) };
        self.waiting_bytes -= waiting.size_bytes();
        let (count, sources) = (waiting.len(), (0..self.layout.stored.len()).map(Some).collect());
        self.encode(partition, &Rows::of(Arc::new(waiting.finish()), sources), 0..count)
    }

    fn encode(&mut self, partition: u32, rows: &Rows, records: Range<usize>) -> Result<()> {
        let open = self.open.iter().position(|file| file.partition == partition).and_then(|at| self.open.remove(at));
        let mut file = open.map_or_else(|| self.begin_file(partition), Ok)?;
        let mut bytes = Vec::new();
        file.rows += records.len() as u32;
        file.writer.encode(&self.layout.columns, rows, records, None, &mut bytes)?;
        file.upload.write_all(&bytes)?;
        file.bytes += bytes.len() as u64;
        if file.bytes >= FILE_BYTES {
            return self.end_file(file);
        }
        self.open.push_back(file);
        Ok(())
    }

    fn begin_file(&mut self, partition: u32) -> Result<OpenFile> {
        if self.open.len() >= MAX_OPEN_FILES
            && let Some(oldest) = self.open.pop_front()
        {
            self.end_file(oldest)?;
        }
        let name = format!("{}part-{}{FILE_SUFFIX}", self.partitions[partition as usize].folder, Uuid::new_v4());
        self.begun.push(name.clone());
        let writer = ParquetWriter::new(self.compression, self.layout.columns.clone());
        Ok(OpenFile { partition, upload: self.folder.create(&name)?, name, writer, rows: 0, bytes: 0 })
    }

    fn end_file(&mut self, mut file: OpenFile) -> Result<()> {
        let mut bytes = Vec::new();
        file.writer.end_row_group(&mut bytes)?;
        let stats = statistics::describe(&self.layout.stored, &file.writer.bounds(), file.rows.into());
        file.writer.finish(&mut bytes)?;
        file.upload.write_all(&bytes)?;
        file.upload.finish()?;
        let partition = &mut self.partitions[file.partition as usize];
        let add = Add {
            path: uri_of(&file.name),
            partition_values: partition.values.clone(),
            size: file.bytes + bytes.len() as u64,
            modification_time: now_ms(),
            data_change: true,
            stats: Some(stats),
            ..Add::default()
        };
        let rows = partition.ended_rows..partition.ended_rows + file.rows;
        partition.ended_rows = rows.end;
        self.bytes += add.size;
        self.ended.push(NewFile { add, partition: file.partition, rows });
        Ok(())
    }

    pub fn end_files(&mut self) -> Result<()> {
        // Those that have an open file go first, or it would be ended to make room.
        let with_file: Vec<u32> = self.open.iter().map(|file| file.partition).collect();
        for partition in with_file.into_iter().chain(0..self.partitions.len() as u32) {
            self.encode_waiting(partition)?;
        }
        while let Some(file) = self.open.pop_front() {
            self.end_file(file)?;
        }
        Ok(())
    }
}

fn in_folder(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if escaped.len() >= FOLDER_CHARS {
            break;
        }
        escaped.extend(utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), ESCAPED_IN_FOLDER));
    }
    // Azure and Windows shares cut a dot off the end of a name.
    escaped.strip_suffix('.').map_or_else(|| escaped.clone(), |rest| format!("{rest}%2E"))
}
