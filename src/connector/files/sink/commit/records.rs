//! Sends each record to the open file that its fields name, and keeps those files within their memory.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_base::workers;
use tidepoll_format::Stop;
use tidepoll_record::Batch;

use super::{CommitFiles, GrowingFile, HELD_BYTES, MAX_FILES};
use crate::connector::files::sink::empty::LastFile;
use crate::connector::files::sink::file_encoder::{Content, FileEncoder};
use crate::connector::files::sink::hidden_fields::first_hidden;
use crate::connector::files::sink::name_parts::NamePart;
use crate::connector::files::sink::naming::Subject;
use crate::connector::files::sink::options::SinkOptions;
use crate::connector::files::sink::parquet_columns::ParquetColumns;
use crate::connector::files::sink::replacing::{
    Replacing, require_name_for_each_record, row_key, snapshot_outgrows_sheet, snapshot_too_wide, snapshot_would_split,
};
use crate::connector::sink::{Readiness, Written};

/// A partition's records come a few at a time, so its columns are chosen from those among this many.
const LOOK_AHEAD_RECORDS: usize = 512;
/// For all open files together.
const OPEN_BYTES: usize = 32 << 20;

impl CommitFiles {
    /// Touches the volume only if `may_block`.
    pub fn write(
        &mut self,
        batch: &Arc<Batch>,
        records: Range<usize>,
        origin: &str,
        may_block: bool,
    ) -> Result<Written> {
        if let Some(part) = batch.as_file_part() {
            return self.write_part(part, records.len());
        }
        let options = Arc::clone(&self.options);
        let is_other = |(_, file): &(_, GrowingFile)| !matches!(&file.subject, Subject::Records { origin: own, .. } if own == origin);
        if options.namer.uses(&NamePart::Stem) && self.open.values().next().is_some_and(is_other) {
            self.end_files()?;
        }
        if options.writes_empty() && self.open.is_empty() && !records.is_empty() {
            self.described = batch.schema().cloned();
            self.last_file = Some(LastFile::of(batch, records.start, origin));
        }
        self.is_by_row = row_key(options.replacing, &options.namer, batch).is_some();
        let stored = self.narrowed.of(batch, options.namer.folder_fields());
        if !options.is_parquet() || records.is_empty() {
            return self.distribute(batch, &Content::Text(batch), records, origin, may_block);
        }
        self.table = batch.is_from_table().then(|| origin.to_owned());
        let place =
            |index| batch.line(index).map_or_else(|| origin.to_owned(), |line| format!("{origin}, line {line}"));
        let admit = |files: &mut Self| {
            let (parquet, first) = (files.parquet_columns()?, stored.record(records.start));
            parquet
                .turn_to(origin, || first.fields().into_iter().flatten().map(|(name, _)| name.into_owned()).collect());
            parquet.admit(&stored, records.clone()).map_err(|error| error.at(place(records.start)))
        };
        let mut admitted = admit(self)?;
        if let (0, Some(Stop::FileFull)) = (admitted.count, &admitted.stop) {
            if self.is_snapshot() {
                return Err(snapshot_would_split());
            }
            self.end_files()?;
            admitted = admit(self)?;
        }
        let (columns, records) = (&mut self.parquet_columns()?.columns, records.start..records.start + admitted.count);
        if let Some((index, error)) = first_hidden(&options, columns.names(), batch, records.clone(), origin) {
            return Err(error.at(place(index)));
        }
        let content = Content::Parquet(&admitted.rows, columns.file_columns());
        let written = self.distribute(batch, &content, records, origin, may_block)?;
        Ok(match admitted.stop {
            Some(Stop::Rejected(error)) if written.taken == admitted.count => {
                Written { rejected: Some(error), ..written }
            }
            _ => written,
        })
    }

    /// Blocks. A snapshot that leaves no earlier file starts with columns of its own.
    pub(super) fn parquet_columns(&mut self) -> Result<&mut ParquetColumns> {
        let is_anew = self.is_snapshot() && self.options.snapshot_replaces_all() && self.open.is_empty();
        let known = match self.parquet.take() {
            Some(known) if !is_anew || known.columns.is_in_use() => known,
            _ if is_anew => ParquetColumns::new(&self.options),
            _ => self.load_parquet_columns()?,
        };
        Ok(self.parquet.insert(known))
    }

    pub(super) fn load_parquet_columns(&self) -> Result<ParquetColumns> {
        ParquetColumns::load(&self.options, &self.names.owner.state, self.ended.has_named_any(), self.table.as_deref())
    }

    pub(super) fn note_parquet_written(&mut self) {
        if let Some(parquet) = &mut self.parquet {
            parquet.columns.note_written();
        }
    }

    /// `content` is what the files get of the records of `batch`.
    fn distribute(
        &mut self,
        batch: &Batch,
        content: &Content<'_>,
        records: Range<usize>,
        origin: &str,
        may_block: bool,
    ) -> Result<Written> {
        let (options, is_table) = (Arc::clone(&self.options), batch.is_from_table());
        let (mut written, mut partition, mut next) =
            (Written { taken: 0, rejected: None }, String::new(), String::new());
        while records.start + written.taken < records.end && written.rejected.is_none() {
            let start = records.start + written.taken;
            let mut end = records.end;
            if options.namer.uses_fields() {
                match options.namer.partition(batch.record(start), &mut partition) {
                    Err(error) if error.class() == Class::BadRecord => {
                        written.rejected = Some(error);
                        break;
                    }
                    named => named?,
                }
                let differs = |&index: &usize| {
                    options.namer.partition(batch.record(index), &mut next).is_err() || next != partition
                };
                end = (start + 1..end).find(differs).unwrap_or(end);
            }
            if !self.open.contains_key(&partition) {
                if self.is_snapshot() && self.open.len() + self.ended.count() + 1 >= MAX_FILES {
                    return Err(snapshot_too_wide(MAX_FILES));
                }
                if written.taken > 0 && self.readiness() == Readiness::Full {
                    break;
                }
                let subject = Subject::Records { origin: origin.into(), is_table, partition: partition.clone() };
                written.rejected = options.check_name(&subject).err().filter(|_| options.namer.uses_fields());
                if written.rejected.is_some() {
                    break;
                }
                let mut opened = (FileEncoder::new(&options)?, self.begin(subject));
                // All rows of a table have the same fields.
                if let (FileEncoder::Text(text), None) = (&mut opened.0, batch.schema())
                    && options.format.has_header()
                    && options.namer.uses_fields()
                    && end - start < LOOK_AHEAD_RECORDS
                {
                    let is_alike = |&index: &usize| {
                        options.namer.partition(batch.record(index), &mut next).is_ok() && next == partition
                    };
                    let alike: Vec<usize> = (start..records.end).take(LOOK_AHEAD_RECORDS).filter(is_alike).collect();
                    text.look_ahead(&batch.select(&alike));
                }
                self.open.insert(partition.clone(), opened);
            }
            if options.replacing == Replacing::Versions && !self.fragment && !self.is_by_row {
                let earlier = self.open.get(&partition).map_or(0, |(_, file)| file.records);
                require_name_for_each_record(batch, earlier + (end - start) as u64)?;
            }
            let run = self.write_run(&partition, content, start..end, may_block)?;
            written = Written { taken: written.taken + run.taken, ..run };
            if options.namer.uses_fields() && self.open_bytes > OPEN_BYTES {
                self.bound_memory()?;
            }
        }
        Ok(written)
    }

    /// Records of one partition, whose file is open. Ends that file if it is then full.
    fn write_run(
        &mut self,
        partition: &str,
        content: &Content<'_>,
        records: Range<usize>,
        may_block: bool,
    ) -> Result<Written> {
        let SinkOptions { max_records, max_bytes, .. } = *self.options;
        let is_snapshot = self.is_snapshot();
        let Some(open) = self.open.get_mut(partition) else {
            return Ok(Written { taken: 0, rejected: None });
        };
        let (bytes_before, (encoder, file)) = (memory_of(open), &mut *open);
        let room = max_records.map_or(usize::MAX, |most| usize::try_from(most - file.records).unwrap_or(usize::MAX));
        let fitting = records.start..records.start + records.len().min(room);
        if let (FileEncoder::Text(text), Some(_)) = (&mut *encoder, &file.spool) {
            text.use_workers(workers::count());
        }
        if let (FileEncoder::Text(text), None) = (&mut *encoder, file.seq) {
            text.set_seq(self.ended.next_seq());
        }
        let encoded = encoder.encode(content, fitting, max_bytes, &mut file.buffer)?;
        file.records += encoded.taken as u64;
        // A file takes its number with its first record, since one whose records are all bad is never published.
        if file.records > 0 && file.seq.is_none() {
            file.seq = Some(self.ended.take_seq());
        }
        let is_full = Some(file.records) == max_records || matches!(encoded.stop, Some(Stop::FileFull));
        let is_large = may_block && file.buffer.len() >= HELD_BYTES;
        if is_full && file.records > 0 && is_snapshot {
            return Err(if self.options.format.is_workbook() {
                snapshot_outgrows_sheet()
            } else {
                snapshot_would_split()
            });
        }
        let has_fixed_columns = encoder.has_fixed_columns() && encoded.taken > 0;
        self.open_bytes = self.open_bytes.saturating_add(memory_of(open).saturating_sub(bytes_before));
        if has_fixed_columns {
            self.note_parquet_written();
        }
        if let Some((partition, (encoder, mut file))) =
            (is_full || is_large).then(|| self.open.remove_entry(partition)).flatten()
        {
            let drained = if is_large { self.drain(&mut file) } else { Ok(()) };
            if is_full && drained.is_ok() {
                if file.records > 0 {
                    self.end_records(encoder, file)?;
                }
            } else {
                self.open.insert(partition, (encoder, file));
            }
            drained?;
        }
        let rejected = if let Some(Stop::Rejected(error)) = encoded.stop { Some(error) } else { None };
        Ok(Written { taken: encoded.taken, rejected })
    }

    /// Moves the largest files to disk, until the rest take half of what they may.
    fn bound_memory(&mut self) -> Result<()> {
        self.open_bytes = self.open.values().map(memory_of).sum();
        let mut largest: Vec<_> = self.open.values_mut().collect();
        largest.sort_by_cached_key(|open| (memory_of(open), open.1.order));
        while self.open_bytes > OPEN_BYTES / 2
            && let Some(open) = largest.pop()
        {
            self.open_bytes -= memory_of(open);
            let (encoder, file) = open;
            encoder.flush(&mut file.buffer)?;
            self.overflow.append(&mut file.overflow, &std::mem::take(&mut file.buffer))?;
        }
        Ok(())
    }
}

fn memory_of((encoder, file): &(FileEncoder, GrowingFile)) -> usize {
    encoder.held_bytes() + file.buffer.capacity()
}
