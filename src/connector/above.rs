//! `$meta.parent` travels with a record where `$meta.above` does, so it too outlives a split batch and a dead letter.

use std::sync::Arc;

use tidepoll_record::{Above, Batch, Cell, json};

const START: &str = "{\"$parent\":";

/// Gives each record the JSON object `parent` as its `$meta.parent`.
pub fn with_parent(batch: Batch, parent: &str) -> Batch {
    let (mut above, mut last) = (Above::default(), None);
    for index in 0..batch.len() {
        let own = batch.above(index).map(|own| &**own);
        if last.replace(own) != Some(own) {
            above.push(index, &Arc::from(format!("{START}{parent},\"above\":{}}}", own.unwrap_or("null"))));
        }
    }
    batch.with_above(above)
}

/// `$meta.above` and `$meta.parent`, from what `Batch::above` gives.
pub fn split(carried: Option<&str>) -> (Option<&str>, Option<&str>) {
    let Some(both) = carried.filter(|json| json.starts_with(START)) else { return (carried, None) };
    let part = |name| if let Some(Cell::Json(json)) = json::member(both, name) { Some(json) } else { None };
    (part("above"), part("$parent"))
}
