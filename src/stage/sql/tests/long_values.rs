//! A long value that very many results repeat is held only a few times at once.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_store::Durability;
use tidepoll_store::memory::MemoryStore;

use super::{batch, lines_of};
use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::closing::Closing;
use crate::stage::sql::windows::intake::Intake;
use crate::stage::sql::windows::pace::Pace;
use crate::stage::sql::windows::stored::{Closed, Definition, Head};

/// Too long for compression to find it again in the next row.
const NOTE_BYTES: usize = 70_000;
const MOST_BYTES: usize = 32 << 20;

/// Takes a record for each second, of which the first `long` have a long note. Gives how many rows have such a note.
async fn long_rows(query: &str, records: i64, long: i64) -> usize {
    long_rows_at(query, records, long, |id| id).await
}

async fn long_rows_at(query: &str, records: i64, long: i64, second: fn(i64) -> i64) -> usize {
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    let (plan, state, mut dice) =
        (Program::new(&definition).unwrap().plan, MemoryStore::scope(), fastrand::Rng::with_seed(1));
    let record = |id| {
        let note: String = (0..if id < long { NOTE_BYTES } else { 1 }).map(|_| dice.alphanumeric()).collect();
        json!({"id": id, "at": chrono::DateTime::from_timestamp(second(id), 0).unwrap().to_rfc3339(), "note": note})
            .to_string()
    };
    let records = batch(&(0..records).map(record).collect::<Vec<_>>());
    let mut intake = Intake::new(Arc::clone(&plan), state.clone(), Pace::new(0, None), Head::default());
    let mut next = 0;
    while next < records.len() {
        next += intake.write(&records, next..records.len(), 0).await.unwrap().taken;
        let changes = intake.changes().await.unwrap();
        assert!(changes.size_bytes() < MOST_BYTES, "a commit of {} bytes", changes.size_bytes());
        state.commit(changes, Durability::Synced).await.unwrap();
    }
    let (mut closing, mut count) = (Closing::new(plan, state.clone(), Closed::default()), 0);
    closing.raise_frontier(Some(i64::MAX));
    loop {
        let step = closing.step().await.unwrap();
        let rows = step.rows.into_iter().flat_map(lines_of).filter(|row| row.len() > NOTE_BYTES).count();
        assert!(rows * NOTE_BYTES < MOST_BYTES, "a step of {rows} long rows");
        count += rows;
        state.commit(step.changes, Durability::Synced).await.unwrap();
        if step.is_last {
            return count;
        }
    }
}

#[test]
fn sliding_rows_are_spelled_a_few_at_a_time() {
    let query = "SELECT STREAM id, FIRST_VALUE(note) OVER () AS oldest FROM input";
    assert_eq!(long_rows(query, 1000, 1).now_or_never(), Some(1000));
}

#[test]
fn sliding_rows_that_tie_are_spelled_a_few_at_a_time() {
    for frame in ["", "ROWS UNBOUNDED PRECEDING"] {
        let query = format!("SELECT STREAM id, FIRST_VALUE(note) OVER ({frame}) AS oldest FROM input");
        let second = |id| i64::from(id > 0) + i64::from(id > 990);
        assert_eq!(long_rows_at(&query, 1000, 1, second).now_or_never(), Some(1000));
    }
}

#[test]
fn hopping_windows_are_spelled_a_few_at_a_time() {
    let query = "SELECT STREAM id, LAST_VALUE(note) AS newest \
        FROM TABLE(HOP(TABLE input, DESCRIPTOR(at), INTERVAL '1' SECOND, INTERVAL '60' SECOND)) \
        GROUP BY id, window_start, window_end";
    assert_eq!(long_rows(query, 100, 12).now_or_never(), Some(12 * 60));
}

#[test]
fn a_merge_shares_the_value_that_it_takes() {
    let (long, mut merged) = (Tally::from(Partial::Max(Value::Text("long".into()))), Tally::Empty);
    merged.merge(&long);
    assert!(std::ptr::eq(&*merged.partial(), &*long.partial()));
}
