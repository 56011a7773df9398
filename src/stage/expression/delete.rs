//! `delete`. A batch holds either rows or deletes, so it gives one run of either kind, and is given the rest again.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use crate::stage::output;
use crate::stage::{Meta, Transformed};

/// The first records of `batch` for which `is_delete` gives one answer.
pub fn first_run(batch: &Batch, meta: &dyn Meta, mut is_delete: impl FnMut(usize) -> Result<bool>) -> Transformed {
    let (mut kept, mut faults, mut are_deletes, mut start) = (Vec::new(), Vec::new(), None, 0);
    while start < batch.len() {
        // What was made of one source record cannot be parted.
        let end = (start + 1..batch.len()).find(|index| meta.starts_record(*index)).unwrap_or(batch.len());
        let first = is_delete(start);
        let answer = first.and_then(|first| {
            (start + 1..end).try_for_each(|index| if is_delete(index)? == first { Ok(()) } else { Err(mixed()) })?;
            Ok(first)
        });
        match answer {
            Ok(answer) if *are_deletes.get_or_insert(answer) != answer => break,
            Ok(_) => kept.extend(start..end),
            Err(error) => faults.push((start, error)),
        }
        start = end;
    }
    let run = batch.select(&kept);
    let run = Arc::new(if are_deletes == Some(true) { run.into_deletes_with_fields() } else { run });
    Transformed { stopped_at: (start < batch.len()).then_some(start), ..output::transformed(run, start, kept, faults) }
}

fn mixed() -> Error {
    Error::bad_record("one source record was split into several, of which `delete` would make only some deletes")
        .with_help("have the source split it, with `records`, or split it in a job that feeds this one through a queue")
}
