//! Blocks, and windows that are finished in memory, give the bytes and the errors that storing each row by itself gives.

use std::sync::Arc;

use futures_util::FutureExt;
use tidepoll_query::sql::plan::Plan;
use tidepoll_record::{Batch, Cell, Schema, TableBuilder};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, KeyRange, Scope};

use super::{batch, lines_of, small_limits};
use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::closing::{Closing, Given};
use crate::stage::sql::windows::intake::Intake;
use crate::stage::sql::windows::pace::Pace;
use crate::stage::sql::windows::round::Limits;
use crate::stage::sql::windows::stored::{CLOSED, Closed, Definition, FINISHED, HEAD, Head, WINDOWS};

const SECOND: i64 = 1_000_000;
/// Ties between values that are spelled differently show the order in which rows were merged.
const AGGREGATES: &str = "k, window_start, window_end, COUNT(*) AS n, SUM(v) AS total, AVG(v) AS mean, MIN(v) AS low, \
    MAX(v + 0) AS high, FIRST_VALUE(id) AS oldest, LAST_VALUE(id) AS newest, 6 / (COUNT(*) - 3) AS fails";

struct Case {
    plan: Arc<Plan>,
    pace: Pace,
    /// Each poll's records, and whether `idle` closes all windows after it.
    polls: Vec<(Arc<Batch>, bool)>,
}

fn case(query: &str, dice: &mut fastrand::Rng) -> Case {
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    // The clock of these tests stands at 1970.
    let (mut now, mut id) = (-1_000_000, 0);
    let (disorder, odd, is_table) = ([0, 0, 3, 12][dice.usize(..4)], [0, 0, 3][dice.usize(..3)], dice.bool());
    let mut poll = |_| {
        let mut rows = TableBuilder::new(Schema::new(["id", "at", "k", "v"].map(str::to_owned).into()));
        for _ in 0..dice.usize(1..120) {
            (now, id) = (now + [0, 0, 0, 0, 1, 1, 2, 9][dice.usize(..8)], id + 1);
            let jump = if dice.u8(..100) < odd { [500, 2_000_000][dice.usize(..2)] } else { 0 };
            let at = chrono::DateTime::from_timestamp(now + jump - dice.i64(0..=disorder), 0).unwrap();
            let at = format!("{:?}{}", at.naive_utc(), if dice.u8(..20) == 0 { "Z" } else { "" });
            let key = [&"long".repeat(60), "a", "b", "", "é"][dice.usize(..5)].to_owned();
            let usual = ["1", "1.0", "2.50", "2.5", "-3", "7", "", "1e1"][dice.usize(..8)];
            let value = if dice.u8(..100) < odd { "none" } else { usual };
            [&id.to_string(), &at, &key, value].into_iter().for_each(|text| rows.push(&Cell::text(text)));
            rows.end_record();
        }
        let table = rows.finish();
        let documents = batch(&table.records().map(|record| record.to_json()).collect::<Vec<_>>());
        (Arc::new(if is_table { table } else { documents }), dice.u8(..4) == 0)
    };
    let polls = (0..3).map(&mut poll).collect();
    let pace = Pace::new([0, 3, 15][dice.usize(..3)] * SECOND, Some(100 * SECOND));
    Case { plan: Program::new(&definition).unwrap().plan, pace, polls }
}

#[derive(Default)]
struct Outcome {
    /// The rows, the rejected records, and the frontier after each poll.
    log: Vec<String>,
    merged_blocks: usize,
    finished_entries: usize,
}

async fn close(plan: &Arc<Plan>, state: &Scope, frontier: Option<i64>, outcome: &mut Outcome) {
    let entries = state.all(KeyRange::prefix(WINDOWS)).await.unwrap();
    outcome.finished_entries += entries.iter().filter(|(key, _)| key.ends_with(&FINISHED.to_be_bytes())).count();
    let closed: Closed = state.load(CLOSED).await.unwrap().unwrap_or_default();
    let closed = Closed { frontier: frontier.max(closed.frontier), ..closed };
    let (mut closing, mut rows) = (Closing::new(Arc::clone(plan), state.clone(), closed), Vec::<Given>::new());
    loop {
        let step = closing.step().await.unwrap();
        rows.extend(step.rows);
        state.commit(step.changes, Durability::Synced).await.unwrap();
        if step.is_last {
            return outcome.log.extend(rows.into_iter().flat_map(lines_of));
        }
    }
}

/// Without `dice` it is the oracle: each record is stored by itself, and only closing makes rows.
async fn run(case: &Case, mut dice: Option<&mut fastrand::Rng>) -> Outcome {
    let (state, mut outcome) = (MemoryStore::scope(), Outcome::default());
    let head = async || state.load::<Head>(HEAD).await.unwrap().unwrap_or_default();
    let limits = match &mut dice {
        Some(dice) => small_limits(dice),
        None => Limits { open_bytes: 0, staged_bytes: 0, blocks: 1, ..Limits::default() },
    };
    let mut kept: Option<Intake> = None;
    for (number, (records, is_idle)) in case.polls.iter().enumerate() {
        let (mut next, mut has_caught_up) = (0, false);
        while next < records.len() {
            let stored = head().await;
            let intake =
                kept.get_or_insert_with(|| Intake::new(Arc::clone(&case.plan), state.clone(), case.pace, stored));
            intake.limits = limits;
            if !std::mem::replace(&mut has_caught_up, true) {
                intake.catch_up().await.unwrap();
            }
            if dice.as_mut().is_some_and(|dice| dice.bool()) {
                intake.foresee(&Vec::from_iter(case.polls[number..].iter().map(|(batch, _)| Arc::clone(batch))));
            }
            let end = records.len().min(next + dice.as_mut().map_or(1, |dice| dice.usize(1..70)));
            let written = intake.write(records, next..end, 0).await.unwrap();
            next += written.taken;
            if let Some(error) = written.rejected {
                outcome.log.push(format!("record {next}: {error}"));
                next += 1;
            }
            outcome.merged_blocks += std::mem::take(&mut intake.merged_blocks);
            let mut happens = || dice.as_mut().is_none_or(|dice| dice.u8(..4) == 0);
            if intake.is_full() || next == records.len() || happens() {
                state.commit(intake.changes().await.unwrap(), Durability::Synced).await.unwrap();
                if happens() {
                    (kept, has_caught_up) = (None, false);
                }
            }
        }
        let head = head().await;
        outcome.log.push(format!("{:?}", (head.frontier, head.highest, head.last_due, head.jump)));
        close(&case.plan, &state, head.frontier.max(head.last_due.filter(|_| *is_idle)), &mut outcome).await;
    }
    close(&case.plan, &state, Some(i64::MAX), &mut outcome).await;
    assert!(state.all(KeyRange::prefix(WINDOWS)).await.unwrap().is_empty());
    outcome
}

fn agrees_with_single_rows(query: &str) {
    let (mut merged_blocks, mut finished_entries) = (0, 0);
    for seed in 0..24 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let case = case(query, &mut dice);
        let wanted = run(&case, None).now_or_never().unwrap();
        assert_eq!((wanted.merged_blocks, wanted.finished_entries), (0, 0));
        for _ in 0..4 {
            let got = run(&case, Some(&mut dice)).now_or_never().unwrap();
            assert_eq!(got.log, wanted.log, "seed {seed}");
            merged_blocks += got.merged_blocks;
            finished_entries += got.finished_entries;
        }
    }
    assert!(merged_blocks > 100 && finished_entries > 100, "{merged_blocks} {finished_entries}");
}

#[test]
fn tumbling_windows() {
    agrees_with_single_rows(&format!(
        "SELECT {AGGREGATES}, COUNT(DISTINCT v) AS kinds FROM TABLE(TUMBLE(TABLE input, DESCRIPTOR(at), INTERVAL '10' SECOND)) \
        WHERE v <> '7' GROUP BY k, window_start, window_end HAVING COUNT(*) <> 2"
    ));
}

#[test]
fn hopping_windows() {
    for (slide, size) in [(4, 10), (2, 6)] {
        agrees_with_single_rows(&format!(
            "SELECT {AGGREGATES} FROM TABLE(HOP(TABLE input, DESCRIPTOR(at), INTERVAL '{slide}' SECOND, INTERVAL '{size}' SECOND)) \
            GROUP BY k, window_start, window_end"
        ));
    }
}

#[test]
fn sliding_windows() {
    agrees_with_single_rows(
        "SELECT *, AVG(v) OVER w AS mean, MIN(v + 0) OVER w AS low, 6 / (COUNT(*) OVER w - 3) AS fails, LAG(v) OVER () AS last, \
        MAX(v) OVER (ROWS 20 PRECEDING) AS high FROM input WHERE v <> '7' \
        WINDOW w AS (PARTITION BY k RANGE INTERVAL '70' SECOND PRECEDING)",
    );
}
