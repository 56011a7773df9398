mod addends;
mod expressions;
mod fuzz;
mod windows;

use std::time::Duration;

use chrono::Utc;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, DocumentBuilder};

use super::{Query, Run};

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
