//! A job's polls: its claim, settings that have changed, its pipelines and their back-off, and its report.

mod alert_sender;
mod alerts;
mod backfill;
mod backfill_fit;
mod backfill_turn;
mod caught;
mod changes;
mod feeding;
mod impatient;
mod lane;
mod loads;
mod outcome;
mod pipeline;
mod poll;
mod preview;
mod redeliver;
mod report;
mod scan;
mod shared_sinks;
mod sink_names;
mod split;
mod trial;

pub use alerts::{Event, add_alert};
pub use backfill_fit::check as check_backfill;
pub use lane::Lane;
pub use outcome::Outcome;
pub use pipeline::Pipeline;
pub use poll::Job;
pub use preview::{Previewed, preview};
pub use redeliver::check as check_redelivery;
pub use scan::SourceScan;
pub use trial::TransformTrial;
