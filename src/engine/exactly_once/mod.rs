//! Delivery to a sink that can hold records back until a commit.
//!
//! `lane` takes the items of a pass, `batches` and `staging` give their records to the sink, `commit_timing` decides when to
//! commit, and `commit` and `intent` make a commit outlast a crash.

mod batches;
mod commit;
mod commit_timing;
mod delete_keys;
mod dropped_rows;
mod empty_input;
mod fixed_files;
pub mod intent;
pub mod lane;
mod outputs;
mod snapshot_progress;
mod snapshots;
mod staging;
mod whole;
