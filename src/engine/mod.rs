//! One job: poll, deliver, acknowledge, commit, retry. It sees sources, transforms and sinks only as traits.
//!
//! A `Job` is a row of `Pipeline`s. In each poll a pipeline makes one pass: its `reader` feeds a lane
//! for each sink, and the `tracker` commits the source's progress behind the slowest of them. All of a
//! job runs in one task and on tokio's clock, which is what lets `simulation` replay it from a seed.

mod chain;
mod changes;
mod claim;
mod direct;
mod gate;
mod intent;
mod item;
mod job;
mod lane;
mod marks;
mod monitor;
mod outbox;
mod parcel;
mod pass;
mod pipeline;
mod preview;
mod reader;
mod replay;
mod report;
mod requests;
#[cfg(test)]
mod simulation;
mod staged;
mod tracker;
mod wait;
mod window;

pub use job::{Job, Outcome, Settings};
pub use lane::Lane;
pub use monitor::Monitor;
pub use pipeline::Pipeline;
pub use preview::{Previewed, preview};
pub use report::Event;
