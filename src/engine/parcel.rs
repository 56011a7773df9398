//! One chunk as a single sink sees it: transformed for that sink, less what the sink already has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::chain::{self, Fault};
use super::gate::Draft;
use super::item::{Item, NULL_KEY, Records, key_in};
use super::marks;
use super::pass::Pass;
use super::wait::StuckKeys;
use crate::config::OnError;
use crate::error::{Error, Result};
use crate::record::Batch;
use crate::stage::Transform;

/// What both kinds of lane need of their `Lane` during a pass.
pub struct Track<'a> {
    pub index: usize,
    pub name: &'a str,
    pub gate: &'a str,
    pub transforms: &'a mut [Box<dyn Transform>],
    pub stuck: &'a mut StuckKeys,
    /// Whether the monitor shows what it delivers.
    pub is_watched: bool,
    pub was_down: bool,
    pub has_succeeded: &'a mut bool,
}

pub struct Parcel {
    pub item: Arc<Item>,
    pub records: Arc<Records>,
    pub batch: Arc<Batch>,
    /// What is left to do, in order.
    pub units: Vec<Unit>,
    /// Whether it is a part of a `raw` file before the last, which the sink needs though it has no unit.
    pub is_early_part: bool,
    /// Whether some records were left out because the sink has them.
    pub is_thinned: bool,
    faults: BTreeMap<usize, Fault>,
}

/// One record for the sink, or one that a transform failed on.
#[derive(Clone, Copy)]
pub struct Unit {
    /// In the chunk.
    pub input: usize,
    /// In the parcel's batch. `None` for a fault.
    pub output: Option<usize>,
    /// Its number from 1 if its input gave several outputs, else 0.
    pub part: u32,
    /// The hash of its ordering key.
    pub key: Option<u64>,
}

impl Parcel {
    pub async fn new(pass: &Pass<'_>, track: &mut Track<'_>, item: Arc<Item>, records: Arc<Records>) -> Result<Self> {
        let elsewhere =
            records.replay.as_ref().and_then(|route| route.sink.as_deref()).is_some_and(|only| only != track.gate);
        let transforms = if elsewhere || records.is_transformed() { &mut [] } else { &mut *track.transforms };
        let shaped = chain::apply(
            transforms,
            &pass.settings.job,
            pass.ordering_key,
            &records.chunk,
            &records.batch,
            &records.lineage,
        )
        .await?;
        let counts = |input: usize| !elsewhere && input < records.len && !records.kept.contains(&input);

        let mut faults = shaped.faults;
        faults.extend(records.faults.clone());

        // The key may be dropped or made by a transform, so it is looked for at each stage.
        let key = |input: usize, shared: usize, output: Option<usize>| {
            let field = pass.ordering_key?;
            if let Some(route) = records.replay.as_ref().filter(|route| route.transformed) {
                return route.key;
            }
            let key = records.faults.get(&input).and_then(|fault| fault.key);
            let key = key.or_else(|| key_in(&records.batch, shared, field));
            let key = key.or_else(|| key_in(&records.chunk.batch, input, field));
            let key = key.or_else(|| {
                output.map_or_else(|| faults.get(&input)?.key, |output| key_in(&shaped.batch, output, field))
            });
            Some(key.unwrap_or_else(|| {
                pass.warn_of_missing_key(field);
                NULL_KEY
            }))
        };

        let mut units: Vec<Unit> = Vec::with_capacity(shaped.batch.len());
        for output in 0..shaped.batch.len() {
            let shared = shaped.lineage.input(output);
            let input = records.lineage.input(shared);
            if counts(input) && !faults.contains_key(&input) {
                let part = units.last_mut().filter(|last| last.input == input).map_or(0, |last| {
                    last.part = last.part.max(1);
                    last.part + 1
                });
                units.push(Unit { input, output: Some(output), part, key: key(input, shared, Some(output)) });
            }
        }
        if !faults.is_empty() {
            for &input in faults.keys().filter(|&&input| counts(input)) {
                let shared = records.lineage.outputs_before(input, records.batch.len());
                units.push(Unit { input, output: None, part: 0, key: key(input, shared, None) });
            }
            units.sort_by_key(|unit| unit.input);
        }
        let is_early_part = shaped.batch.as_file_part().is_some_and(|part| !part.last);
        let mut parcel = Self { item, records, batch: shaped.batch, units, is_early_part, is_thinned: false, faults };
        let count = parcel.units.len();
        marks::leave_out_marked(pass, track.name, &mut parcel).await?;
        parcel.is_thinned = parcel.units.len() < count;
        Ok(parcel)
    }

    /// The place of a unit's source record in the pass.
    pub fn place(&self, unit: &Unit) -> u64 {
        self.item.start + unit.input as u64
    }

    pub fn fault(&self, unit: &Unit) -> Option<Error> {
        unit.output.is_none().then(|| self.faults.get(&unit.input).map(|fault| fault.error.clone())).flatten()
    }

    /// A replayed record that fails again returns to the list, even if the job now blocks on bad records.
    pub fn keeps_bad_records(&self, pass: &Pass<'_>) -> bool {
        // Of a `raw` file that came in parts, only the last is at hand.
        let is_whole = self.batch.as_file_part().is_none_or(|part| part.offset == 0);
        is_whole && (pass.on_error == OnError::DeadLetter || self.records.replay.is_some())
    }

    /// Describes a unit for a dead letter, and takes it out of the count of delivered records.
    pub fn withdraw(&self, unit: &Unit) -> Draft {
        self.records.kept_by_lanes.lock().insert(unit.input);
        let draft = Draft::of(&self.records.chunk, unit.input, unit.key);
        match unit.output {
            Some(output) => Draft { record: Some(self.batch.record(output).to_json()), transformed: true, ..draft },
            None => draft,
        }
    }

    /// Says where the record that blocks the job is, and the way out.
    pub fn blocked_at(&self, unit: &Unit, error: Error) -> Error {
        Draft::of(&self.records.chunk, unit.input, None).blocked(error)
    }
}
