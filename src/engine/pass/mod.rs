//! One pass of a pipeline: the reader, the shared transforms, the tracker, and what each sink has ahead.

pub mod blockers;
pub mod chain;
pub mod context;
pub mod file_marks;
pub mod handover;
mod head_start;
pub mod history;
pub mod identity;
pub mod item;
mod lineage;
pub mod mark_keys;
pub mod marks;
pub mod masks;
mod named_columns;
pub mod newer_rows;
pub mod reader;
mod sequencer;
pub mod sink_batch;
pub mod sink_side;
pub mod step_changes;
pub mod stuck_keys;
#[cfg(test)]
pub mod tests;
pub mod tracker;
pub mod trail;
