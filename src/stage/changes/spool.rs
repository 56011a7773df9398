//! A set while it is read: its rows in their order, and its keys by partition. Both go to a temporary file.
//!
//! A record is known by its ordinal in the set.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_record::vector::Appender;

use super::content::ContentHasher;
use super::key::{Key, KeyFields};
use super::last_set::{self, PARTITIONS};
use super::rows::{self, RowForm, take_bytes, take_slice};
use crate::connector::sets::SetPart;
use crate::stage::temporary_file::TemporaryFile;

/// A partition's entries go to the file once they are this many.
const BUFFER_BYTES: usize = 8 * 1024;

/// What a worker makes of a batch.
pub struct Digest {
    form: Arc<RowForm>,
    ordinals: Range<u32>,
    rows: Vec<u8>,
    /// For each record that has a key: its ordinal, and its entry as `last_set` spells it.
    entries: Vec<u8>,
    /// The partition and the length of each of those.
    places: Vec<(u16, u16)>,
    keyless: Vec<u32>,
}

impl Digest {
    /// `first` is the ordinal of the part's first record.
    pub fn of(part: &SetPart, form: Arc<RowForm>, first: u32, fields: &KeyFields) -> Self {
        let (batch, count) = (&*part.batch, part.good.len());
        let (mut keys, hasher) = (fields.reader(batch), ContentHasher::new(batch));
        let (mut rows, mut entries) = (Vec::with_capacity(batch.size_bytes()), Vec::with_capacity(32 * count));
        let (mut places, mut keyless) = (Vec::with_capacity(count), Vec::new());
        let mut out = Appender::new(&mut rows);
        for (ordinal, &(input, output)) in (first..).zip(&part.good) {
            rows::push_row(batch.record(output), part.read.line(input), &mut out);
            let Ok(key) = keys.read(output) else {
                keyless.push(ordinal);
                continue;
            };
            let start = entries.len();
            entries.extend_from_slice(&ordinal.to_le_bytes());
            last_set::push_entry(hasher.hash(output), key, &mut entries);
            places.push((last_set::partition_of(key.hash()), (entries.len() - start) as u16));
        }
        drop(out);
        Self { form, ordinals: first..first + count as u32, rows, entries, places, keyless }
    }
}

/// Takes the first of a partition's entries: an ordinal, a hash of the content, and a key.
#[inline]
pub fn take_entry<'a>(entries: &mut &'a [u8]) -> Result<(u32, u64, Key<'a>)> {
    let ordinal = u32::from_le_bytes(take_bytes(entries)?);
    last_set::take_entry(entries).map(|(content, key)| (ordinal, content, key))
}

/// What a record is, beside the last set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Same,
    Added,
    Changed,
    /// It has no key, or that of an earlier record.
    Bad,
}

/// Two bits for each record.
#[derive(Default)]
pub struct Verdicts(Vec<u8>);

impl Verdicts {
    #[inline]
    pub fn get(&self, ordinal: u32) -> Verdict {
        let bits = self.0.get(ordinal as usize / 4).map_or(0, |byte| byte >> (ordinal % 4 * 2) & 3);
        [Verdict::Same, Verdict::Added, Verdict::Changed, Verdict::Bad][usize::from(bits)]
    }

    /// Only once for a record.
    #[inline]
    pub fn set(&mut self, ordinal: u32, verdict: Verdict) {
        let at = ordinal as usize / 4;
        if self.0.len() <= at {
            self.0.resize(at + 1, 0);
        }
        self.0[at] |= (verdict as u8) << (ordinal % 4 * 2);
    }
}

/// The rows of one batch.
pub struct SpooledRows {
    pub form: Arc<RowForm>,
    pub ordinals: Range<u32>,
    pub place: Range<u64>,
}

#[derive(Clone, Default)]
struct Partition {
    written: Vec<Range<u64>>,
    buffer: Vec<u8>,
}

pub struct Spool {
    pub file: TemporaryFile,
    pub rows: Vec<SpooledRows>,
    partitions: Vec<Partition>,
    pub verdicts: Verdicts,
    pub first_keyless: Option<u32>,
}

impl Default for Spool {
    fn default() -> Self {
        let (rows, verdicts, first_keyless) = Default::default();
        let partitions = vec![Partition::default(); PARTITIONS.into()];
        Self { file: TemporaryFile::new("changes"), rows, partitions, verdicts, first_keyless }
    }
}

impl Spool {
    /// Digests come in order.
    pub fn add(&mut self, digest: Digest) -> Result<()> {
        let place = self.file.append(&digest.rows)?;
        self.rows.push(SpooledRows { form: digest.form, ordinals: digest.ordinals, place });
        let mut entries = digest.entries.as_slice();
        for (partition, length) in digest.places {
            let Partition { written, buffer } = &mut self.partitions[usize::from(partition)];
            buffer.extend_from_slice(take_slice(&mut entries, length.into())?);
            if buffer.len() >= BUFFER_BYTES {
                written.push(self.file.append(buffer)?);
                buffer.clear();
            }
        }
        for ordinal in digest.keyless {
            self.verdicts.set(ordinal, Verdict::Bad);
            self.first_keyless.get_or_insert(ordinal);
        }
        Ok(())
    }

    /// Its entries, in the order of their records.
    pub fn take_partition(&mut self, partition: u16) -> Result<Vec<u8>> {
        let Partition { written, buffer } = std::mem::take(&mut self.partitions[usize::from(partition)]);
        let written_bytes = written.iter().map(|place| (place.end - place.start) as usize).sum::<usize>();
        let mut entries = Vec::with_capacity(written_bytes + buffer.len());
        for place in &written {
            self.file.read(place, &mut entries)?;
        }
        entries.extend_from_slice(&buffer);
        Ok(entries)
    }

    /// The batch that has a record, with its origin and the record's index in it.
    pub fn batch_of(&mut self, ordinal: u32) -> Result<(Batch, String, usize)> {
        let (rows, mut bytes) =
            (&self.rows[self.rows.partition_point(|rows| rows.ordinals.end <= ordinal)], Vec::new());
        self.file.read(&rows.place, &mut bytes)?;
        Ok((rows.form.decode(&bytes)?, rows.form.origin.clone(), (ordinal - rows.ordinals.start) as usize))
    }
}
