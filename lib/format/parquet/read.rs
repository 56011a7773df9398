//! Reads a Parquet file in runs of rows, with one page of each column in memory, however large its row
//! groups are. A row's number, from 1, is its line.

use std::io::{BufReader, Read};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::reader::ColumnReader;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cells, Kind, Schema, Span};

use super::assemble::{Depth, Field, NestedColumn};
use super::leaf::{self, Meaning, Unfit, unreadable};
use super::types::schema_of;
use crate::bookmark::{Bookmark, Layout};
use crate::header::unique_names;
use crate::limits::{MAX_COLUMNS, too_large, too_many_columns};
use crate::producer::{Outlet, Producer};
use crate::reading::{Bookmarks, FormatReader, Piece, Start};
use crate::seekable::Seekable;

const MAX_FOOTER_BYTES: u32 = 64 << 20;
const MAX_RUN_ROWS: usize = 16 * 1024;
/// Past this size, a column may unpack to `MAX_RATIO` times its own.
const ANY_RATIO_BYTES: i64 = 256 << 20;
const MAX_RATIO: i64 = 2000;
/// The most items that a column's lists may have in a row, on average.
const MAX_ITEMS: i64 = 1 << 22;

enum Run {
    Rows(Batch),
    Bad(Error),
}

pub struct ParquetReader {
    file: Seekable,
    runs: Producer<Run>,
    given: Bookmark,
    resumed: bool,
}

impl ParquetReader {
    /// A file that has changed in any way starts again.
    pub fn open(file: Seekable, max_record_bytes: usize, start: Start) -> Result<Self> {
        let earlier = match start {
            Start::Resume { bookmark, unchanged } if matches!(bookmark.layout.as_deref(), Some(Layout::Parquet)) => {
                Some((bookmark, unchanged))
            }
            _ => None,
        };
        let checksum = match &earlier {
            Some((bookmark, true)) => bookmark.place.checksum,
            _ => file.checksum()?,
        };
        let earlier = earlier
            .map(|(bookmark, _)| bookmark)
            .filter(|it| (it.place.offset, it.place.checksum) == (file.length(), checksum));
        let (first, own) = (earlier.as_ref().map_or(0, |bookmark| bookmark.records), file.clone());
        let runs = Producer::start(move |outlet| read(own, first, max_record_bytes, outlet))?;
        let given = Bookmark::new(&Arc::new(Layout::Parquet), first, file.length(), checksum);
        Ok(Self { file, runs, given, resumed: earlier.is_some() })
    }
}

impl FormatReader for ParquetReader {
    fn next_piece(&mut self) -> Result<Option<Piece>> {
        let (first, before) = (self.given.records, self.given.clone());
        let after = move |index: usize| Bookmark { records: first + index as u64 + 1, ..before.clone() };
        Ok(self.file.vouch(self.runs.next())?.map(|run| match run {
            Run::Rows(batch) => {
                self.given.records += batch.len() as u64;
                let batch = batch.with_lines((first + 1..=self.given.records).collect());
                Piece::Records { batch, first, bookmarks: Bookmarks::new(after) }
            }
            Run::Bad(error) => {
                self.given.records += 1;
                // As an excerpt does, it says that only the file holds the record.
                Piece::Bad { line: first + 1, raw: "…".into(), error, after: after(0) }
            }
        }))
    }

    fn bookmark(&self) -> Bookmark {
        self.given.clone()
    }

    fn resumed(&self) -> bool {
        self.resumed
    }
}

fn read(file: Seekable, first: u64, max_record_bytes: usize, outlet: &Outlet<Run>) -> Result<()> {
    check_footer(&file)?;
    let file = SerializedFileReader::new(file).map_err(unreadable)?;
    let mut table = Table::new(&file, max_record_bytes)?;
    let (mut start, mut wanted) = (0_u64, 16);
    for index in 0..file.num_row_groups() {
        let group = file.get_row_group(index).map_err(unreadable)?;
        let count = usize::try_from(group.metadata().num_rows()).map_err(unreadable)?;
        let mut row = first.saturating_sub(start).min(count as u64) as usize;
        for column in group.metadata().columns() {
            if column.uncompressed_size() > ANY_RATIO_BYTES.max(column.compressed_size().saturating_mul(MAX_RATIO))
                || column.num_values() / (count as i64).max(1) > MAX_ITEMS
            {
                let message = format!("the column {} unpacks to far more than real data does", column.column_path());
                return Err(
                    Error::bad_record(message).with_help("if that is right, have it written in smaller row groups")
                );
            }
        }
        let mut columns = Vec::new();
        while row < count {
            let skip = if columns.is_empty() { row } else { 0 };
            if columns.is_empty() {
                columns = (0..table.meanings.len())
                    .map(|leaf| group.get_column_reader(leaf))
                    .collect::<Result<_, _>>()
                    .map_err(unreadable)?;
            }
            let rows = wanted.min(count - row);
            let run = table
                .read(&mut columns, skip, rows)
                .map_err(|error| error.at(format_args!("row {}", start + row as u64 + 1)))?;
            match run {
                Run::Rows(batch) => {
                    wanted = (rows * Batch::TARGET_BYTES / batch.size_bytes().max(1))
                        .clamp(1, (wanted * 4).min(MAX_RUN_ROWS));
                    row += rows;
                    outlet.give(Run::Rows(batch))?;
                }
                // The columns no longer stand at one row, so they are opened again. Shorter runs find the row at fault.
                bad => {
                    columns.clear();
                    wanted = rows.div_ceil(8);
                    if rows == 1 {
                        row += 1;
                        outlet.give(bad)?;
                    }
                }
            }
        }
        start += count as u64;
    }
    match u64::try_from(file.metadata().file_metadata().num_rows()) {
        Ok(total) if total > start => Err(unreadable(format_args!("it has {start} of {total} rows"))),
        _ => Ok(()),
    }
}

fn check_footer(file: &Seekable) -> Result<()> {
    let mut end = [0; 8];
    file.at(file.length().saturating_sub(8)).read_exact(&mut end).map_err(unreadable)?;
    match end {
        [a, b, c, d, b'P', b'A', b'R', b'1'] if u32::from_le_bytes([a, b, c, d]) <= MAX_FOOTER_BYTES => Ok(()),
        _ => Err(unreadable(format_args!("its footer is missing, or has over {} MiB", MAX_FOOTER_BYTES >> 20))),
    }
}

struct Table {
    schema: Arc<Schema>,
    fields: Vec<Field>,
    /// Of each column.
    meanings: Vec<Meaning>,
    runs: Vec<NestedColumn>,
    max_record_bytes: usize,
}

impl Table {
    fn new(file: &SerializedFileReader<Seekable>, max_record_bytes: usize) -> Result<Self> {
        let columns = file.metadata().file_metadata().schema_descr();
        let roots = columns.root_schema().get_fields();
        if columns.num_columns() > MAX_COLUMNS {
            return Err(too_many_columns().with_help("have fewer columns sent"));
        }
        if roots.is_empty() && file.metadata().row_groups().iter().any(|group| group.num_rows() > 0) {
            return Err(unreadable("it has rows, but no columns"));
        }
        let mut fields: Vec<Field> = Vec::new();
        for root in roots {
            fields.push(Field::new(root, Depth::default(), fields.last().map_or(0, |field| field.leaves.end))?);
        }
        if fields.last().map_or(0, |field| field.leaves.end) != columns.num_columns() {
            return Err(unreadable("its schema does not match its columns"));
        }
        let meanings = Meaning::of_each(file.metadata().file_metadata());
        let leaf = |index: usize| (&*columns.columns()[index], meanings[index]);
        let flat = fields.iter().map(|field| field.as_flat().map(|_| leaf(field.leaves.start)));
        let schema = schema_of(unique_names(roots.iter().map(|root| root.name().to_owned()).collect()), flat);
        let runs = meanings.iter().map(|_| NestedColumn::default()).collect();
        Ok(Self { schema, fields, meanings, runs, max_record_bytes })
    }

    /// A run is bad if one of its rows is, or if all together pass the limit of one.
    fn read(&mut self, columns: &mut [ColumnReader], skip: usize, rows: usize) -> Result<Run> {
        let (width, max_bytes) = (self.fields.len(), self.max_record_bytes);
        let (mut spans, mut kinds) = (vec![Span::default(); rows * width], vec![Kind::Null; rows * width]);
        let (mut arena, mut values) =
            (String::with_capacity(Batch::TARGET_BYTES.min(rows * width * 16)), Cells::default());
        let too_large = || Ok(Run::Bad(too_large(max_bytes).with_help("raise `max_record_size`")));
        for (index, field) in self.fields.iter().enumerate() {
            // A flat column is spelled straight into the batch's arena.
            values.spans.clear();
            values.kinds.clear();
            values.arena = if field.as_flat().is_some() { mem::take(&mut arena) } else { String::new() };
            for leaf in field.leaves.clone() {
                let (run, start) = (&mut self.runs[leaf], values.spans.len());
                match leaf::read(
                    &mut columns[leaf],
                    self.meanings[leaf],
                    (skip, rows),
                    &mut run.levels,
                    &mut values,
                    max_bytes,
                )? {
                    None => (run.level, run.values) = (0, start..values.spans.len()),
                    Some(Unfit::TooLarge) => return too_large(),
                    Some(Unfit::Invalid) => {
                        return Ok(Run::Bad(self.meanings[leaf].refusal(&self.schema.names()[index])));
                    }
                }
            }
            let places = (index..rows * width).step_by(width);
            if let Some(defined_at) = field.as_flat() {
                let definitions = &self.runs[field.leaves.start].levels.definitions;
                let filled = places
                    .enumerate()
                    .filter(|(row, _)| definitions.get(*row).is_none_or(|level| *level == defined_at));
                for ((_, place), (span, kind)) in filled.zip(values.spans.iter().zip(&values.kinds)) {
                    (spans[place], kinds[place]) = (*span, *kind);
                }
                arena = mem::take(&mut values.arena);
                continue;
            }
            for place in places {
                let start = arena.len();
                if field.write(&mut self.runs, &values, &mut arena, max_bytes).is_none() {
                    return if arena.len() > max_bytes {
                        too_large()
                    } else {
                        Err(unreadable("the columns of a nested field disagree"))
                    };
                }
                if &arena[start..] != "null" {
                    (spans[place], kinds[place]) = (Span { start: start as u32, end: arena.len() as u32 }, Kind::Json);
                }
            }
        }
        Ok(Run::Rows(Batch::table(Arc::clone(&self.schema), Cells { arena, spans, kinds }, rows)))
    }
}

impl Length for Seekable {
    fn len(&self) -> u64 {
        self.length()
    }
}

impl ChunkReader for Seekable {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length as u64 > self.length().saturating_sub(start) {
            return Err(ParquetError::EOF("a page lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
