mod blocks;
mod expressions;
mod fuzz;
mod long_values;
mod tallies;
mod typing;
mod windows;

use std::time::Duration;

use chrono::Utc;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, DocumentBuilder};

use super::windows::closing::Given;
use super::windows::finished::Finished;
use super::windows::round::Limits;
use super::{Query, Run};

/// Limits so low that a hundred records meet each of them.
fn small_limits(dice: &mut fastrand::Rng) -> Limits {
    let mut pick = |among: [usize; 4]| among[dice.usize(..4)];
    Limits {
        open_bytes: pick([1, 8000, 1 << 20, 1 << 20]),
        staged_bytes: pick([1, 3000, 1 << 20, 1 << 20]),
        round_bytes: pick([1, 1000, 5000, 1 << 20]),
        block_records: pick([1, 2, 3, 8]),
        blocks: pick([1, 2, 2, 16]),
    }
}

/// Each row as JSON, or as its values and why it failed.
fn lines_of(given: Given) -> Vec<String> {
    match given {
        Given::Row(row) => vec![row.json],
        Given::Finished(Finished::Lines(lines)) => lines.unpack().unwrap().lines().map(str::to_owned).collect(),
        Given::Finished(Finished::Failed(failed)) => vec![format!("{}: {}", failed.raw, failed.error())],
    }
}

fn batch(records: &[impl AsRef<str>]) -> Batch {
    let mut documents = DocumentBuilder::default();
    records.iter().for_each(|json| documents.push(json.as_ref()));
    documents.finish()
}

fn taken(run: &mut Run) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    while let Some(batch) = run.take()? {
        rows.extend(batch.records().map(|record| record.to_json()));
    }
    Ok(rows)
}

/// The rows of `query` over all of `records`, or its first error.
fn rows(query: &str, records: &[&str]) -> Result<Vec<String>> {
    let mut run = Query::compile(query, None, Duration::ZERO)?.start().with_small_buffers();
    if let Some((_, error)) = run.push(&batch(records), Utc::now())?.pop() {
        return Err(error);
    }
    run.finish()?;
    taken(&mut run)
}
