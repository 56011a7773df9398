//! What changes records on their way: the `[[transform]]`s of a job file, one folder each.

pub mod changes;
pub mod dedupe;
pub mod deletes;
pub mod events;
pub mod expression;
pub mod fields;
pub mod gather;
pub mod group;
mod keyed;
pub mod lookup;
pub mod off_thread;
pub mod otherwise;
pub mod outbox;
mod output;
mod packed;
mod per_type;
pub mod sample;
pub mod settings;
pub mod sql;
pub mod step;
pub mod stored;
mod temporary_file;
#[cfg(test)]
mod tests;
mod transform;
mod undo;
pub mod validate;

pub use settings::{HELD_RECORDS, MaskedField, Stage, StageCapabilities, StageSettings, Stateful};
pub use transform::{Masking, Meta, PureTransform, Transform, Transformed};
