//! Reads a Parquet file in runs of rows, in bounded memory however large its row groups are. One thread decodes, and
//! the workers spell what it has decoded. A row's number, from 1, is its line.

pub(super) mod bounds;
mod calendar;
mod durations;
mod meaning;
mod pages;
pub(super) mod parts;
mod rows;
mod spell;
pub(super) mod table;

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use parquet::file::metadata::ParquetMetaDataReader;
use tidepoll_base::error::Result;
use tidepoll_base::workers::{self, Task};

use self::meaning::unreadable;
use self::pages::{Decoded, GroupReader};
use self::rows::{Spelled, SpelledRun};
use self::table::Table;
use crate::bookmark::{Bookmark, Layout};
use crate::producer::{Outlet, Producer, without_panic};
use crate::reading::{Bookmarks, FormatReader, Piece, Start};
use crate::seekable::Seekable;

const MAX_FOOTER_BYTES: u32 = 64 << 20;
/// A file with fewer values is not worth the workers.
const FEW_VALUES: u64 = 100_000;
/// The most batches that are with the workers at once, and the most bytes of pages that those may hold.
const MAX_TASKS: usize = 8;
const MAX_TASK_PAGE_BYTES: usize = 16 << 20;

pub struct ParquetReader {
    file: Seekable,
    runs: Producer<SpelledRun>,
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
            SpelledRun::Rows(batch) => {
                self.given.records += batch.len() as u64;
                let batch = batch.with_lines((first + 1..=self.given.records).collect());
                Piece::Records { batch, first, bookmarks: Bookmarks::new(after) }
            }
            SpelledRun::Bad(error) => {
                self.given.records += 1;
                // As an excerpt does, it says that only the file holds the record.
                Piece::Bad { line: first + 1, raw: "…".into(), is_excerpt: true, error, after: after(0) }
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

fn read(file: Seekable, first: u64, max_record_bytes: usize, outlet: &Outlet<SpelledRun>) -> Result<()> {
    let mut end = [0; 8];
    file.at(file.length().saturating_sub(8)).read_exact(&mut end).map_err(unreadable)?;
    footer_length(end)?;
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&file).map_err(unreadable)?;
    let table = Arc::new(Table::new(metadata.file_metadata())?);
    if table.meanings.is_empty() && metadata.row_groups().iter().any(|group| group.num_rows() > 0) {
        return Err(unreadable("it has rows, but no columns"));
    }
    let total = u64::try_from(metadata.file_metadata().num_rows()).unwrap_or(0);
    let uses_workers = total.saturating_mul(table.meanings.len() as u64) >= FEW_VALUES;
    let mut speller = Speller { table: &table, max_record_bytes, uses_workers, tasks: VecDeque::new(), outlet };
    let mut start = 0_u64;
    let decoded = (0..metadata.num_row_groups()).try_for_each(|index| {
        let mut group = GroupReader::new(&file, &metadata, index, &table.levels, first.saturating_sub(start))?;
        while let Some(decoded) = without_panic(|| group.next_batch())
            .map_err(|error| error.at_public(format_args!("row {}", start + group.next_row as u64 + 1)))?
        {
            speller.start(decoded)?;
        }
        start += group.next_row as u64;
        Ok(())
    });
    // The rows before a damaged page are good.
    speller.give_until(0).and(decoded)?;
    if total > start { Err(unreadable(format_args!("it has {start} of {total} rows"))) } else { Ok(()) }
}

/// Has the workers spell batches, and gives their runs in order.
struct Speller<'a> {
    table: &'a Arc<Table>,
    max_record_bytes: usize,
    uses_workers: bool,
    /// Each with the bytes of the pages that were read for it.
    tasks: VecDeque<(Task<Result<Spelled>>, usize)>,
    outlet: &'a Outlet<SpelledRun>,
}

impl Speller<'_> {
    fn start(&mut self, Decoded { batch, page_bytes }: Decoded) -> Result<()> {
        if !self.uses_workers {
            return self.give(Spelled { runs: Vec::new(), rest: Some(batch) });
        }
        let (table, max_bytes) = (Arc::clone(self.table), self.max_record_bytes);
        let task = workers::spawn(move || without_panic(|| rows::spell(&table, &batch, max_bytes)));
        self.tasks.push_back((task, page_bytes));
        let is_heavy = self.tasks.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_TASK_PAGE_BYTES;
        self.give_until(if is_heavy { 0 } else { workers::count().min(MAX_TASKS) })
    }

    /// Goes on until only so many tasks are `left`. Nothing is given after an error.
    fn give_until(&mut self, left: usize) -> Result<()> {
        while self.tasks.len() > left
            && let Some((task, _)) = self.tasks.pop_front()
        {
            task.wait().and_then(|spelled| self.give(spelled)).inspect_err(|_| self.tasks.clear())?;
        }
        Ok(())
    }

    fn give(&self, mut spelled: Spelled) -> Result<()> {
        loop {
            spelled.runs.into_iter().try_for_each(|run| self.outlet.give(run))?;
            let Some(rest) = spelled.rest else { return Ok(()) };
            spelled = rows::spell(self.table, &rest, self.max_record_bytes)?;
        }
    }
}

/// How many bytes of metadata stand before the last eight of a file.
pub(super) fn footer_length(end: [u8; 8]) -> Result<u32> {
    match end {
        [a, b, c, d, b'P', b'A', b'R', b'1'] if u32::from_le_bytes([a, b, c, d]) <= MAX_FOOTER_BYTES => {
            Ok(u32::from_le_bytes([a, b, c, d]))
        }
        _ => Err(unreadable(format_args!("its footer is missing, or has over {} MiB", MAX_FOOTER_BYTES >> 20))),
    }
}
