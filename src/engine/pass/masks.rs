//! Keeps masked values out of dead letters and errors.
//!
//! A record that fails behind a mask is kept as the last mask left it, with the ids of the masks that it has passed. Its replay skips
//! the transforms up to there, so nothing is masked twice. If the job then has other masks, the record goes back to the list.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Record};
use xxhash_rust::xxh3::xxh3_128;

use super::lineage::Lineage;
use super::step_changes::StepChanges;
use crate::connector::source::Chunk;
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::stage::Masking;
use crate::state::carried::{Carried, StoredRecord};

/// Those of one list of transforms, for one chunk.
#[derive(Default)]
pub struct Masks {
    pub passed: Vec<PassedMask>,
    /// The ids of those that replayed records had passed before, and that are still to come.
    pub pending: Vec<u64>,
}

pub struct PassedMask {
    pub mask: Masking,
    /// What it has made.
    pub batch: Arc<Batch>,
    pub to_chunk: Lineage,
    /// To the batch that the list of transforms was given.
    pub to_start: Lineage,
    /// To the records of each step before it.
    pub to_steps: Vec<Lineage>,
    /// The chunk's records that had failed by then. It may have made something of a part of one.
    pub failed: BTreeSet<usize>,
}

impl PassedMask {
    fn outputs(&self, input: usize) -> Range<usize> {
        let before = |input| self.to_chunk.outputs_before(input, self.batch.len());
        if self.failed.contains(&input) { 0..0 } else { before(input)..before(input + 1) }
    }

    /// The key under which each step before it has passed one of its outputs. `steps` are those of its list.
    pub fn step_keys<'a>(&self, steps: impl Iterator<Item = &'a StepChanges>, output: usize) -> Vec<(String, u128)> {
        let key = |(step, to_step): (&StepChanges, &Lineage)| {
            Some((step.step.clone(), step.key_of_record(to_step.input(output))?))
        };
        steps.zip(&self.to_steps).filter_map(key).collect()
    }
}

impl Masks {
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.passed.iter().map(|passed| passed.mask.id)
    }

    /// The place of the last that the chunk's record `input` has passed, of those with at most `steps` steps before them.
    fn last_passed(&self, input: usize, steps: usize) -> Option<usize> {
        self.passed.iter().rposition(|mask| mask.to_steps.len() <= steps && !mask.outputs(input).is_empty())
    }

    pub fn has_passed(&self, input: usize) -> bool {
        self.last_passed(input, usize::MAX).is_some()
    }

    /// What stands for a row's key, which may be masked. `None` for a record that is no row, or has passed no mask.
    pub fn item(&self, input: usize, origin: &str) -> Option<String> {
        let mask = &self.passed[self.last_passed(input, usize::MAX)?];
        let table = mask.batch.source_table().filter(|table| !table.is_only_key)?;
        let record = mask.batch.record(mask.outputs(input).start);
        let key: Option<Vec<String>> = table.key.iter().map(|name| text_of(record, name)).collect();
        Some(key.filter(|key| !key.is_empty()).map_or_else(|| origin.to_owned(), |key| key.join(",")))
    }

    /// The chunk's record `input`, to say where it is. It is not fit to be kept.
    pub fn locate(&self, chunk: &Chunk, input: usize) -> StoppedRecord {
        let mut stopped = StoppedRecord::of(chunk, input, None);
        self.hide_item(&mut stopped, input);
        stopped
    }

    pub fn hide_item(&self, stopped: &mut StoppedRecord, input: usize) {
        if stopped.item != stopped.origin
            && let Some(item) = self.item(input, &stopped.origin)
        {
            stopped.item = item;
        }
    }

    /// The values by which `trace` finds the record `input` of `read`: its `field` as it was read or, if it had none, as the
    /// shared transforms have `made` it. A masked one is as its mask left it.
    pub fn traced_values(&self, field: &str, input: usize, read: &Batch, made: (&Batch, &Lineage)) -> Vec<String> {
        let (batch, lineage) = made;
        let before = |input| lineage.outputs_before(input, batch.len());
        self.values(field, input).unwrap_or_else(|| match text_of(read.record(input), field) {
            Some(value) => vec![value],
            None => {
                (before(input)..before(input + 1)).filter_map(|output| text_of(batch.record(output), field)).collect()
            }
        })
    }

    /// The values that a masked `field` has in what was made of the chunk's record `input`. `None` if no mask names it,
    /// nor a field around or inside it.
    pub fn values(&self, field: &str, input: usize) -> Option<Vec<String>> {
        let overlaps = |name: &String| name.split('.').zip(field.split('.')).all(|(a, b)| a.eq_ignore_ascii_case(b));
        let names_it = |mask: &&PassedMask| mask.mask.fields.iter().any(overlaps);
        let mask = self.passed.iter().rfind(names_it)?;
        Some(mask.outputs(input).filter_map(|output| text_of(mask.batch.record(output), field)).collect())
    }

    /// Gives `stopped`, which is the chunk's record `input`, as the last mask left it. Only masks with at most `steps` steps before
    /// them count. `complete` adds what each of that mask's outputs carries.
    pub fn hide(
        &self,
        mut stopped: StoppedRecord,
        input: usize,
        steps: usize,
        complete: impl Fn(&PassedMask, usize, &mut Carried),
    ) -> StoppedRecord {
        let Some(last) = self.last_passed(input, steps) else { return stopped };
        self.hide_item(&mut stopped, input);
        stopped.carried.masks.extend(self.ids().take(last + 1));
        stopped.carried.ordering_key = stopped.key.or(stopped.carried.ordering_key);
        stopped.record = None;
        let mask = &self.passed[last];
        let masked = |(part, output): (usize, usize)| {
            let StoredRecord { json, form } = StoredRecord::of(&mask.batch, output);
            let mut own = StoppedRecord { record: Some(json), form, ..stopped.clone() };
            // Each is replayed by itself, and must not get the `uuid` of another.
            if part > 0 {
                let of_part = |id: u128| xxh3_128(&[id.to_be_bytes(), (part as u128).to_be_bytes()].concat());
                own.carried.first_id = own.carried.first_id.map(of_part);
            }
            complete(mask, output, &mut own.carried);
            own
        };
        let mut all: Vec<StoppedRecord> = mask.outputs(input).enumerate().map(masked).collect();
        let first = all.remove(0);
        StoppedRecord { siblings: all, ..first }
    }

    /// As `hide`, for the transforms that all sinks share, whose steps are `steps`.
    pub fn hide_shared(&self, stopped: StoppedRecord, input: usize, steps: &[StepChanges]) -> StoppedRecord {
        self.hide(stopped, input, steps.len(), |mask, output, carried| {
            carried.step_keys = mask.step_keys(steps.iter(), output);
        })
    }
}

fn text_of(record: Record<'_>, field: &str) -> Option<String> {
    Some(record.field(field)?.as_text()?.to_owned())
}

pub fn other_masks() -> Error {
    Error::bad_record(
        "the job's masks have changed since this record was kept, so it would go out masked in another way; \
         put them back, or discard it and have the source give it again",
    )
}
