//! Spells the rows of closed windows, many at a time and on all workers.
//!
//! Intake stores them compressed, among the entries of the windows and where the first of them would be due. No other
//! entry lies between those rows, so closing keeps the order by handing them on as they are.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_base::workers;
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Grouping, Operator, Plan, Sliding};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use super::groups::GroupTable;
use super::histories::DueRows;
use super::naming;
use super::stored::{FINISHED, edges, entry_key};
use super::waiting::due;
use crate::stage::packed::PackedLines;
use crate::state::results::ResultId;

/// About how many rows one worker spells at a time.
const TASK_ROWS: usize = if cfg!(test) { 5 } else { 2048 };

#[derive(Serialize, Deserialize)]
pub enum Finished {
    Lines(PackedLines),
    Failed(Failed),
}

/// A row that could not be computed.
#[derive(Serialize, Deserialize)]
pub struct Failed {
    /// The window's values, as a JSON array.
    pub raw: String,
    message: String,
    help: Option<String>,
    #[serde(default)]
    pub result: Option<ResultId>,
}

impl Failed {
    /// The error names the window alone, since it may be logged.
    #[cold]
    pub fn new(plan: &Plan, slots: &[Value<'_>], error: Error) -> Self {
        let mut raw = Vec::new();
        for slot in slots {
            raw.push(if raw.is_empty() { b'[' } else { b',' });
            slot.write_json(&mut raw);
        }
        let raw = format!("{}]", String::from_utf8_lossy(&raw));
        let error = match (&plan.operator, slots) {
            (Some(Operator::Grouping(_)), [_, Value::Time(end), ..]) => {
                error.at(format!("a result of the window that ends at {end}"))
            }
            (Some(Operator::Grouping(_)), _) => error.at("the result of a group"),
            _ => error.at("a result of a sliding window"),
        };
        Self { raw, message: error.message().to_owned(), help: error.help().map(str::to_owned), result: None }
    }

    pub fn error(&self) -> Error {
        self.help.iter().fold(Error::bad_record(&self.message), Error::with_help)
    }
}

/// In order, each with the key under which it may be stored.
pub type Pieces = Vec<(Vec<u8>, Finished)>;

pub fn store(pieces: Pieces, txn: &mut Txn) {
    for (key, piece) in pieces {
        txn.save(key, &piece);
    }
}

#[derive(Default)]
struct Speller {
    pieces: Pieces,
    json: Vec<u8>,
    /// Of the first row in `json`.
    key: Option<Vec<u8>>,
    /// Whether the next row's key is of no use.
    skips_keys: bool,
    /// Of the rows in `json`, if the plan names its results.
    results: Vec<ResultId>,
}

impl Speller {
    /// `computed` says whether all of the row's slots could be.
    #[inline]
    fn add(&mut self, plan: &Plan, row: &Row<'_>, computed: Result<()>, key: impl FnOnce() -> Vec<u8>) {
        let start = self.json.len();
        let spell = |()| all_hold(&plan.having, row)?.then(|| plan.write_json(row, &mut self.json)).transpose();
        match computed.and_then(spell) {
            Ok(None) => {}
            Ok(Some(())) => {
                self.json.push(b'\n');
                if !self.skips_keys {
                    self.take_key(plan, row, key());
                }
                if self.json.len() >= Batch::TARGET_BYTES / 2 {
                    self.cut();
                }
            }
            Err(error) => {
                self.json.truncate(start);
                self.cut();
                let key = key();
                let result = plan.names_results.then(|| naming::result(plan, row.slots, &key));
                self.pieces.push((key, Finished::Failed(Failed { result, ..Failed::new(plan, row.slots, error) })));
            }
        }
    }

    #[cold]
    fn take_key(&mut self, plan: &Plan, row: &Row<'_>, key: Vec<u8>) {
        self.results.extend(plan.names_results.then(|| naming::result(plan, row.slots, &key)));
        self.key.get_or_insert(key);
        self.skips_keys = !plan.names_results;
    }

    fn cut(&mut self) {
        if let Some(key) = self.key.take() {
            let lines = PackedLines::of(&self.json).with_results(std::mem::take(&mut self.results));
            self.pieces.push((key, Finished::Lines(lines)));
            self.json.clear();
            self.skips_keys = false;
        }
    }
}

/// A single task stays on this thread, so that small inputs start no workers.
fn spell_all<T: Send>(tasks: Vec<T>, spell: impl Fn(T, &mut Speller) + Send + Sync) -> Pieces {
    let run = |task| {
        let mut speller = Speller::default();
        spell(task, &mut speller);
        speller.cut();
        speller.pieces
    };
    match tasks.len() {
        0 | 1 => tasks.into_iter().flat_map(run).collect(),
        _ => workers::map(tasks, run).into_iter().flatten().collect(),
    }
}

pub struct ClosedWindow<'a> {
    pub start: i64,
    pub end: i64,
    /// Its tables, in the order in which they merge. Only a hopping window has more than one.
    pub first: &'a GroupTable,
    pub later: Vec<&'a GroupTable>,
}

impl ClosedWindow<'_> {
    pub fn least_groups(&self) -> usize {
        self.later.iter().map(|table| table.len()).fold(self.first.len(), usize::max)
    }

    fn spell(&self, plan: &Plan, grouping: &Grouping, speller: &mut Speller) {
        let mut table = Cow::Borrowed(self.first);
        for later in &self.later {
            table.to_mut().merge(later);
        }
        let (mut slots, mut spelled_edges, mut has_zone) = (Vec::new(), [Vec::new(), Vec::new()], None);
        for index in table.order() {
            let group = table.group(index);
            if has_zone.replace(group.has_zone) != Some(group.has_zone) {
                slots.clear();
                slots.extend(edges(grouping, self.start, self.end, group.has_zone));
                for (json, edge) in spelled_edges.iter_mut().zip(&slots) {
                    json.clear();
                    edge.write_json(json);
                }
            }
            slots.truncate(spelled_edges.len());
            slots.extend(table.keys(index));
            let mut results = group.tallies.iter().zip(&grouping.aggregates);
            let computed = results.try_for_each(|(tally, aggregate)| tally.result(aggregate).map(|it| slots.push(it)));
            let row = Row::of_slots(&slots).with_spelled_slots(&spelled_edges);
            speller.add(plan, &row, computed, || entry_key(self.end, group.spelled_key, FINISHED));
        }
    }
}

pub fn of_windows(plan: &Plan, grouping: &Grouping, windows: &[ClosedWindow<'_>]) -> Pieces {
    let mut groups = 0;
    let is_same_task = |window: &ClosedWindow<'_>, _: &ClosedWindow<'_>| {
        groups = if groups < TASK_ROWS { groups } else { 0 } + window.least_groups();
        groups < TASK_ROWS
    };
    spell_all(windows.chunk_by(is_same_task).collect(), |windows, speller| {
        windows.iter().for_each(|window| window.spell(plan, grouping, speller));
    })
}

/// Puts the values that the sliding row at `place` is made from in `slots`. A call that fails leaves NULL there.
#[inline]
pub fn fill_sliding<'a>(
    sliding: &Sliding,
    (rows, place): (DueRows<'a>, usize),
    results: &[Tally],
    slots: &mut Vec<Value<'a>>,
) -> Result<()> {
    let mut computed = Ok(());
    slots.clear();
    for (call, tally) in sliding.calls.iter().zip(&results[place * sliding.calls.len()..]) {
        slots.push(tally.result(&call.aggregate).map_err(|error| computed = Err(error)).unwrap_or(Value::Null));
    }
    slots.extend(rows.rows.kept(rows.order[place], sliding));
    computed
}

/// `results` are as `Histories::slide` gives them. The keys differ from all others only if `rows` has whole ties.
pub fn of_sliding_rows(plan: &Plan, sliding: &Sliding, rows: DueRows<'_>, results: &[Tally]) -> Pieces {
    spell_all((0..rows.given).step_by(TASK_ROWS).collect(), |first, speller| {
        let mut slots = Vec::new();
        for place in first..rows.given.min(first + TASK_ROWS) {
            let computed = fill_sliding(sliding, (rows, place), results, &mut slots);
            let key = || entry_key(due(rows.micros(place)), &(place as u64).to_be_bytes(), FINISHED);
            speller.add(plan, &Row::of_slots(&slots), computed, key);
        }
    })
}
