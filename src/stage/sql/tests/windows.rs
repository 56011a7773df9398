//! Holds each kind of window to a plain computation over all the rows, wherever batches, commits and crashes fall.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, KeyRange, Scope};

use super::{batch, lines_of, small_limits};
use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::closing::Closing;
use crate::stage::sql::windows::intake::Intake;
use crate::stage::sql::windows::pace::Pace;
use crate::stage::sql::windows::stored::{CLOSED, Closed, Definition, HEAD, Head};

const SECOND: i64 = 1_000_000;
const AGGREGATES: &str = "k, EXTRACT(EPOCH FROM window_start) AS s, EXTRACT(EPOCH FROM window_end) AS e, COUNT(*) AS n, \
    SUM(v) AS total, MIN(v) AS low, COUNT(DISTINCT v) AS kinds, FIRST_VALUE(v) AS oldest, LAST_VALUE(v) AS newest";

#[derive(Clone, Copy, Debug)]
struct Event {
    second: i64,
    key: u8,
    value: i64,
}

/// What comes out in order, and which records are late.
type Answer = (Vec<Value>, Vec<usize>);

fn events(dice: &mut fastrand::Rng) -> Vec<Event> {
    let (mut now, disorder) = (-20, [0, 3, 25][dice.usize(..3)]);
    let event = |_| {
        now += [0, 0, 0, 0, 1, 2, 13][dice.usize(..7)];
        Event { second: now - dice.i64(0..=disorder), key: dice.u8(..3), value: dice.i64(-4..5) }
    };
    (0..120).map(event).collect()
}

/// Runs `query` as a job does. At any point it may lose all that is in memory, and read again from its last commit.
async fn streamed(query: &str, events: &[Event], lateness: i64, dice: &mut fastrand::Rng) -> Answer {
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    let (plan, state) = (Program::new(&definition).unwrap().plan, MemoryStore::scope());
    let record = |event: &Event| {
        let at = chrono::DateTime::from_timestamp(event.second, 0).unwrap().to_rfc3339();
        json!({"at": at, "k": event.key, "v": event.value}).to_string()
    };
    let records = batch(&events.iter().map(record).collect::<Vec<_>>());
    let head = async || state.load::<Head>(HEAD).await.unwrap().unwrap_or_default();
    let pace = Pace::new(lateness * SECOND, None);
    let (mut rows, mut late, mut committed) = (Vec::new(), Vec::new(), 0);
    while committed < events.len() {
        let mut intake = Intake::new(Arc::clone(&plan), state.clone(), pace, head().await);
        intake.limits = small_limits(dice);
        late.retain(|index| *index < committed);
        let mut next = committed;
        while next < events.len() && dice.u8(..12) > 0 {
            let written = intake.write(&records, next..events.len().min(next + dice.usize(1..15)), 0).await.unwrap();
            next += written.taken;
            if let Some(error) = written.rejected {
                assert!(error.is_past_mending(), "{error}");
                late.push(next);
                next += 1;
            }
            if intake.is_full() || dice.bool() {
                state.commit(intake.changes().await.unwrap(), Durability::Synced).await.unwrap();
                committed = next;
            }
            if dice.u8(..3) == 0 {
                close(&plan, &state, head().await.frontier, &mut rows, dice).await;
            }
        }
    }
    while !close(&plan, &state, Some(i64::MAX), &mut rows, dice).await {}
    assert!(state.all(KeyRange::prefix("sql/window/")).await.unwrap().is_empty());
    assert!(state.all(KeyRange::prefix("sql/distinct/")).await.unwrap().is_empty());
    (rows, late)
}

/// False if it crashed before the end.
async fn close(
    plan: &Arc<tidepoll_query::sql::plan::Plan>,
    state: &Scope,
    frontier: Option<i64>,
    rows: &mut Vec<Value>,
    dice: &mut fastrand::Rng,
) -> bool {
    let closed: Closed = state.load(CLOSED).await.unwrap().unwrap_or_default();
    let mut closing = Closing::new(Arc::clone(plan), state.clone(), Closed { frontier, ..closed });
    closing.page_entries = [1, 2, 100][dice.usize(..3)];
    loop {
        let step = closing.step().await.unwrap();
        if dice.u8(..5) == 0 {
            return false;
        }
        rows.extend(step.rows.into_iter().flat_map(lines_of).map(|json| serde_json::from_str::<Value>(&json).unwrap()));
        state.commit(step.changes, Durability::Synced).await.unwrap();
        if step.is_last {
            return true;
        }
    }
}

fn agrees(query: &str, plain: impl Fn(&[Event], i64) -> Answer) {
    let mut has_late = false;
    for seed in 0..80 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (events, lateness) = (events(&mut dice), [0, 3, 30][dice.usize(..3)]);
        let (got, wanted) =
            (streamed(query, &events, lateness, &mut dice).now_or_never().unwrap(), plain(&events, lateness));
        assert_eq!(got, wanted, "seed {seed}");
        has_late |= !wanted.1.is_empty();
    }
    assert!(has_late);
}

/// Each event with its index, and the frontier before it.
fn with_frontiers(events: &[Event], lateness: i64) -> impl Iterator<Item = (usize, Event, i64)> {
    let frontier = move |index: usize| events[..index].iter().map(|it| it.second - lateness).max().unwrap_or(i64::MIN);
    events.iter().enumerate().map(move |(index, event)| (index, *event, frontier(index)))
}

/// `windows` are by end, key and start, and hold their events in order of arrival.
fn summed(windows: BTreeMap<(i64, u8, i64), Vec<Event>>) -> Vec<Value> {
    let row = |((end, key, start), mut events): ((i64, u8, i64), Vec<Event>)| {
        events.sort_by_key(|event| event.second);
        let values: Vec<i64> = events.iter().map(|event| event.value).collect();
        json!({
            "k": key, "s": start, "e": end, "n": values.len(), "total": values.iter().sum::<i64>(), "low": values.iter().min(),
            "kinds": values.iter().collect::<BTreeSet<_>>().len(), "oldest": values.first(), "newest": values.last(),
        })
    };
    windows.into_iter().map(row).collect()
}

fn hopped(events: &[Event], lateness: i64, slide: i64, size: i64) -> Answer {
    let (mut windows, mut late) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (index, event, frontier) in with_frontiers(events, lateness) {
        let starts =
            (event.second - size + 1..=event.second).filter(|start| start % slide == 0 && start + size > frontier);
        let open = starts.map(|start| windows.entry((start + size, event.key, start)).or_default().push(event)).count();
        late.extend((open == 0).then_some(index));
    }
    (summed(windows), late)
}

fn grouped(table: &str) -> String {
    format!("SELECT {AGGREGATES} FROM TABLE({table}) GROUP BY k, window_start, window_end")
}

#[test]
fn tumbling_windows_agree_with_a_batch() {
    let query = grouped("TUMBLE(TABLE input, DESCRIPTOR(at), INTERVAL '10' SECOND)");
    agrees(&query, |events, lateness| hopped(events, lateness, 10, 10));
}

#[test]
fn hopping_windows_agree_with_a_batch() {
    let query = grouped("HOP(TABLE input, DESCRIPTOR(at), INTERVAL '4' SECOND, INTERVAL '10' SECOND)");
    agrees(&query, |events, lateness| hopped(events, lateness, 4, 10));
    let query = grouped("HOP(TABLE input, DESCRIPTOR(at), INTERVAL '1' SECOND, INTERVAL '13' SECOND)");
    agrees(&query, |events, lateness| hopped(events, lateness, 1, 13));
}

#[test]
fn a_mistyped_date_is_counted_in_its_own_window_and_makes_no_row_late() {
    const YEAR: i64 = 365 * 86_400;
    let query = grouped("TUMBLE(TABLE input, DESCRIPTOR(at), INTERVAL '10' SECOND)");
    for seed in 0..60 {
        let mut dice = fastrand::Rng::with_seed(seed);
        // A real gap follows the 20th row. All rows lie before the clock, which these tests leave at 1970.
        let event = |n| Event { second: n * 3 + if n < 20 { -3 * YEAR } else { -2 * YEAR }, key: 0, value: n };
        let mut events: Vec<Event> = (0..40).map(event).collect();
        events[seed as usize % 39].second += YEAR / 2;
        let (wanted, _) = hopped(&events, 10 * YEAR, 10, 10);
        // The rows after the gap have closed the windows before it.
        events.push(event(1));
        let (mut got, late) = streamed(&query, &events, 0, &mut dice).now_or_never().unwrap();
        got.sort_by_key(|row| row["e"].as_i64());
        assert_eq!((got, late), (wanted, vec![40]), "seed {seed}");
    }
}

#[test]
fn sessions_agree_with_a_batch() {
    const GAP: i64 = 5;
    let query = grouped("SESSION(TABLE input PARTITION BY k, DESCRIPTOR(at), INTERVAL '5' SECOND)");
    let sessions_of = |events: &[Event]| {
        let (mut sorted, mut sessions) = (events.to_vec(), BTreeMap::new());
        sorted.sort_by_key(|event| (event.key, event.second));
        for rows in sorted.chunk_by(|one, next| one.key == next.key && next.second <= one.second + GAP) {
            sessions.insert((rows[rows.len() - 1].second + GAP, rows[0].key, rows[0].second), rows.to_vec());
        }
        sessions
    };
    agrees(&query, |events, lateness| {
        let (mut counted, mut late, mut floors) = (Vec::new(), Vec::new(), [i64::MIN; 3]);
        for (index, event, frontier) in with_frontiers(events, lateness) {
            let own: Vec<_> = sessions_of(&counted).into_keys().filter(|(_, key, _)| *key == event.key).collect();
            let joined = || own.iter().filter(|(end, _, start)| event.second <= *end && *start <= event.second + GAP);
            let is_closed = |(end, ..): &(i64, u8, i64)| *end < frontier;
            // A key that has been quiet for two gaps is forgotten, and no later row reaches back beyond that.
            let floor = &mut floors[usize::from(event.key)];
            if own.iter().all(|(end, ..)| end + GAP < frontier) {
                *floor = frontier.saturating_sub(GAP);
            }
            match event.second < *floor
                || joined().any(is_closed)
                || (joined().count() == 0 && event.second + GAP < frontier)
            {
                true => late.push(index),
                false => counted.push(event),
            }
        }
        (summed(sessions_of(&counted)), late)
    });
}

#[test]
fn sliding_windows_agree_with_a_batch() {
    slides(6, 3);
}

#[test]
fn sliding_windows_of_many_pages_agree_with_a_batch() {
    slides(25, 11);
    slides(150, 60);
}

fn slides(seconds: i64, back: usize) {
    let query = format!(
        "SELECT v, SUM(v) OVER w AS total, MAX(v) OVER w AS high, FIRST_VALUE(v) OVER w AS oldest, \
        MIN(v) OVER (ROWS {back} PRECEDING) AS low, LAG(v, 2, 99) OVER (PARTITION BY k) AS earlier, COUNT(*) OVER () AS n \
        FROM input WINDOW w AS (PARTITION BY k ORDER BY ROWTIME RANGE INTERVAL '{seconds}' SECOND PRECEDING)"
    );
    agrees(&query, |events, lateness| {
        let (late, counted): (Vec<_>, Vec<_>) =
            with_frontiers(events, lateness).partition(|(_, it, at)| it.second < *at);
        let mut all: Vec<Event> = counted.into_iter().map(|(_, event, _)| event).collect();
        all.sort_by_key(|event| event.second);
        let row = |(place, row): (usize, &Event)| {
            let near =
                all.iter().filter(|it| it.key == row.key && (row.second - seconds..=row.second).contains(&it.second));
            let near: Vec<i64> = near.map(|it| it.value).collect();
            json!({
                "v": row.value, "total": near.iter().sum::<i64>(), "high": near.iter().max(), "oldest": near[0],
                "low": all[place.saturating_sub(back)..=place].iter().map(|it| it.value).min(),
                "earlier": all[..place].iter().rev().filter(|it| it.key == row.key).nth(1).map_or(99, |it| it.value),
                "n": all.iter().filter(|it| it.second <= row.second).count(),
            })
        };
        (all.iter().enumerate().map(row).collect(), late.into_iter().map(|(index, ..)| index).collect())
    });
}

#[tokio::test]
async fn the_pages_of_a_sliding_window_go_when_their_rows_have_left_it() {
    let query = "SELECT SUM(v) OVER (PARTITION BY k RANGE INTERVAL '1' MINUTE PRECEDING) AS total FROM input";
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    let (plan, state) = (Program::new(&definition).unwrap().plan, MemoryStore::scope());
    let mut intake = Intake::new(Arc::clone(&plan), state.clone(), Pace::new(0, None), Head::default());
    let (mut rows, mut dice, mut entries) = (Vec::new(), fastrand::Rng::with_seed(1), Vec::new());
    // One partition goes on after a pause, and the other ends.
    for (minute, seconds, keys) in [(0, 50, 2), (9, 1, 1)] {
        let record = |n| json!({"at": format!("1969-01-01T00:0{minute}:{:02}Z", n / keys), "k": n % keys, "v": 1});
        let records: Vec<_> = (0..seconds * keys).map(|n: usize| record(n).to_string()).collect();
        intake.catch_up().await.unwrap();
        assert_eq!(intake.write(&batch(&records), 0..records.len(), 0).await.unwrap().taken, records.len());
        state.commit(intake.changes().await.unwrap(), Durability::Synced).await.unwrap();
        let frontier = state.load::<Head>(HEAD).await.unwrap().unwrap().last_due;
        while !close(&plan, &state, frontier, &mut rows, &mut dice).await {}
        entries.push(state.all(KeyRange::prefix("keyed/value/")).await.unwrap().len());
    }
    assert_eq!(rows[99..], [json!({"total": 50}), json!({"total": 1})]);
    assert!(entries[0] > 30 && entries[1] == 1, "{entries:?}");
}

#[test]
fn the_error_of_a_result_names_its_window_and_no_value() {
    let record = r#"{"at":"2026-03-02T10:00:05Z","name":"private"}"#;
    let grouped = "SELECT STREAM name, 1 / (COUNT(*) - 1) FROM input GROUP BY name, FLOOR(ROWTIME TO MINUTE)";
    let sliding = "SELECT STREAM name, 1 / (COUNT(*) OVER () - 1) FROM input";
    for (query, place) in [(grouped, "the window that ends at 2026-03-02T10:01:00Z"), (sliding, "a sliding window")] {
        let mut run = super::Query::compile(query, Some("at"), std::time::Duration::ZERO).unwrap().start();
        assert!(run.push(&super::batch(&[record]), chrono::Utc::now()).unwrap().is_empty());
        let error = run.finish().and_then(|()| super::taken(&mut run)).unwrap_err().to_string();
        assert!(error.contains(place) && !error.contains("private"), "{error}");
    }
}
