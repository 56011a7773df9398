//! What changes records on their way: the `[[transform]]`s of a job file, one folder each.

pub mod deletes;
pub mod expression;
pub mod fields;
pub mod group;
pub mod lookup;
pub mod otherwise;
mod output;
mod settings;
#[cfg(test)]
mod tests;
mod transform;

pub use settings::{HELD_RECORDS, Stage, StageSettings, Stateful};
pub use transform::{Meta, Transform, Transformed};
