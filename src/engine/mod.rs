//! One job: poll, deliver, acknowledge, commit, retry. It sees sources, transforms and sinks only as traits.
//!
//! A `Job` has a `Pipeline` for each of its sources, and one behind each stateful stage. In each poll a pipeline makes one
//! pass: its reader feeds a lane for each sink, and the tracker commits the source's progress behind the slowest of them.
//! All of a job runs in one task and on tokio's clock, which is what lets `simulation` replay it from a seed.

mod audit;
mod job;

mod at_least_once;
mod exactly_once;

mod followers;
mod gathering;
mod sets;

mod pass;

mod dead_letters;

mod backoff;
mod claim;
mod commits;
mod monitor;
mod settings;
mod tap;

#[cfg(test)]
mod simulation;

pub use audit::{Audit, Suspects};
pub use followers::pipeline_name as followers_name;
pub use job::{
    Event, Job, Lane, Outcome, Pipeline, Previewed, SourceScan, TransformTrial, add_alert, check_backfill,
    check_redelivery, preview,
};
pub use monitor::Monitor;
pub use pass::newer_rows::RowIdentity;
pub use settings::JobSettings;
pub use tap::{Delivery, TapReader};
