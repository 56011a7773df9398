//! Adds to a pass's progress what history, `trace` and `expect` will want to know of it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use chrono::Utc;
use tidepoll_config::Expect;
use tidepoll_store::{Txn, keys};

use super::item::{Body, Item, Records};
use super::trail::{Gathered, OpenLine, Reached};
use crate::connector::source::Naming;
use crate::engine::settings::JobSettings;
use crate::state::history::{self, RecordOutcome, ResultTrace, Trace};
use crate::state::results::ResultId;
use crate::state::source::MAIN_SOURCE;

#[derive(Default)]
pub struct HistoryWriter {
    keeps_lines: bool,
    /// The name of its pipeline, which is that of the stage before it. `None` if it reads one of the job's sources.
    stage: Option<Arc<str>>,
    /// Whether its records are a stage's results. They add to the lines of the pass that feeds it, which stores those.
    is_fed: bool,
    trace: Option<String>,
    expect: Option<Expect>,
    /// The line whose first delivery `expect` has been told of.
    announced: u64,
    /// Traces that need not wait for their progress. Held with it, they would force commits in mid-file.
    pub early: Txn,
}

impl HistoryWriter {
    /// `source` is as in `Pass`. `expect` waits for the main source, so what another one gives must not answer it.
    pub fn new(settings: &JobSettings, pipeline: &Arc<str>, source: Option<&str>, is_fed: bool) -> Self {
        let (trace, expect) = (settings.trace.clone(), settings.expect.clone().filter(|_| source == Some(MAIN_SOURCE)));
        Self {
            keeps_lines: !settings.keep_history.is_zero(),
            stage: source.is_none().then(|| Arc::clone(pipeline)),
            is_fed,
            trace,
            expect,
            ..Self::default()
        }
    }

    /// Every lane has seen the places `inputs` of `item`, counted from its start.
    pub fn note(&mut self, item: &Item, inputs: Range<usize>, progress: &mut Txn) {
        if self.trace.is_some() {
            self.note_stored_results(item, inputs.clone(), progress);
        }
        let Some(line) = &item.trail.line else { return };
        let (mut so_far, reached, gathered) =
            (line.so_far.lock(), item.trail.reached.lock(), item.trail.gathered.lock());
        match &item.body {
            Body::Records(records) => {
                let sinks = without_gathering(&reached, &gathered);
                let only_by_lanes = |input: &&usize| !records.kept.contains(input);
                let rejected = records.kept.range(inputs.clone()).count()
                    + records.kept_by_lanes.lock().range(inputs.clone()).filter(only_by_lanes).count();
                so_far.dead_letters += rejected as u64;
                for sink in &sinks {
                    if !so_far.targets.contains(&sink.target) {
                        so_far.targets.insert(sink.target.clone());
                    }
                }
                let is_traced = self.trace.is_some();
                for (ordinal, input) in (so_far.records..).zip(inputs.clone()).take_while(|_| is_traced) {
                    let trace = trace_of(records, input, &sinks, &gathered);
                    if !self.is_fed {
                        for value in records.values(self.trace.as_deref().unwrap_or_default(), input) {
                            // A later pass would count an early trace of a shared line that never succeeded.
                            let txn = if line.is_shared { &mut *progress } else { &mut self.early };
                            txn.save(history::trace_key(value.trim(), line.id, ordinal), &trace);
                        }
                    } else if let Naming::Stream { version, .. } =
                        records.chunk.positions.name(&records.chunk.batch, input)
                    {
                        self.early.save(history::result_key(version, line.id), &trace);
                    }
                }
                if self.is_fed {
                    return;
                }
                so_far.records += inputs.len() as u64;
                if records.chunk.batch.is_deletes() || sinks.iter().any(|sink| !sink.deletes.is_empty()) {
                    so_far.deletes += inputs.clone().filter(|&input| is_delete(records, input, &sinks)).count() as u64;
                }
                if !reached.is_empty()
                    && rejected < inputs.len()
                    && records.replay.is_none()
                    && std::mem::replace(&mut self.announced, line.id) != line.id
                {
                    self.note_arrival(None, progress);
                }
            }
            _ if self.is_fed => return,
            Body::Unreadable => (so_far.records, so_far.dead_letters) = (so_far.records + 1, so_far.dead_letters + 1),
            // A file of zero bytes, or one whose records were all rejected, is not the delivery that `expect` waits for.
            Body::Boundary if line.is_empty_file.load(Relaxed) => {}
            Body::Boundary if so_far.records > 0 && so_far.dead_letters == so_far.records => {}
            Body::Boundary => self.note_arrival(Some(line), progress),
            Body::Step | Body::Drained => {}
        }
        drop(so_far);
        self.save(line, progress);
    }

    /// Stores what became of those records that are results of a stored stage, for the traces of their inputs.
    fn note_stored_results(&mut self, item: &Item, inputs: Range<usize>, progress: &mut Txn) {
        let (Some(stage), Body::Records(records)) = (&self.stage, &item.body) else { return };
        let line = item.trail.line.as_ref().filter(|line| !line.is_shared && !self.is_fed);
        let line_id = line.map_or_else(|| history::id_at(Utc::now()), |line| line.id);
        let first = line.map(|line| line.so_far.lock().records);
        let (reached, gathered) = (item.trail.reached.lock(), item.trail.gathered.lock());
        let sinks = without_gathering(&reached, &gathered);
        let txn = if line.is_some() { &mut self.early } else { progress };
        for (count, input) in (0..).zip(inputs) {
            if let Some(id) = records.chunk.positions.result(input) {
                let (ordinal, trace) = (first.map(|first| first + count), trace_of(records, input, &sinks, &gathered));
                txn.save(history::stored_result_key(stage, id, line_id), &ResultTrace { id, ordinal, trace });
            }
        }
    }

    pub fn save(&self, line: &OpenLine, progress: &mut Txn) {
        if self.keeps_lines {
            progress.save(history::line_key(line.id), &*line.so_far.lock());
        }
    }

    fn note_arrival(&self, file: Option<&OpenLine>, progress: &mut Txn) {
        let Some(expect) = &self.expect else { return };
        let now = Utc::now();
        let answered = expect.answered_by(file.map(|file| &*file.origin), now);
        if answered.past || answered.next.is_some() {
            progress.save(keys::ARRIVED, &now);
        }
        answered.next.iter().for_each(|deadline| progress.save(keys::DEADLINE_MET, deadline));
    }
}

/// A result that `stage` could not compute has become a dead letter.
pub fn note_failed_result(stage: &str, id: ResultId, txn: &mut Txn) {
    let (sinks, results, stored) = Default::default();
    let trace = Trace { line: None, outcome: RecordOutcome::DeadLetter, is_delete: false, sinks, results, stored };
    let key = history::stored_result_key(stage, id, history::id_at(Utc::now()));
    txn.save(key, &ResultTrace { id, ordinal: None, trace });
}

fn without_gathering<'a>(reached: &'a [Arc<Reached>], gathered: &[Gathered]) -> Vec<&'a Reached> {
    let is_sink = |sink: &&Arc<Reached>| gathered.iter().all(|stage| stage.label != sink.label);
    reached.iter().filter(is_sink).map(|sink| &**sink).collect()
}

/// Whether the chunk's record `input` was read as a delete, or a transform has made it one for some sink.
fn is_delete(records: &Records, input: usize, sinks: &[&Reached]) -> bool {
    records.chunk.batch.is_deletes() || sinks.iter().any(|sink| sink.deletes.binary_search(&input).is_ok())
}

/// What has become of the chunk's record `input`.
fn trace_of(records: &Records, input: usize, sinks: &[&Reached], gathered: &[Gathered]) -> Trace {
    let is_delete = is_delete(records, input, sinks);
    let took = sinks.iter().filter(|sink| sink.inputs.lock().binary_search(&input).is_ok());
    let (mut sinks, mut stored) = (Vec::new(), Vec::new());
    for sink in took {
        match sink.stored.lock().get(&input) {
            Some(destinations) => stored.extend_from_slice(destinations),
            None => sinks.push(sink.label.clone()),
        }
    }
    let outcome = match sinks.is_empty() {
        _ if records.kept.contains(&input) || records.kept_by_lanes.lock().contains(&input) => {
            RecordOutcome::DeadLetter
        }
        true => RecordOutcome::Filtered,
        false => RecordOutcome::Delivered,
    };
    let mut results = Vec::new();
    for stage in gathered {
        let from_input = &stage.results[stage.results.partition_point(|(own, _)| *own < input)..];
        results.extend(from_input.iter().take_while(|(own, _)| *own == input).map(|(_, result)| *result));
    }
    Trace { line: records.chunk.batch.line(input), outcome, is_delete, sinks, results, stored }
}
