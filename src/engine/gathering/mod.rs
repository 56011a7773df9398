//! Runs a stateful stage in the pass, where its input can be read again: a `group` over files, or over whole polls.
//!
//! The stage's `lane` gathers each file and sends it over a `link`. The pipeline behind the stage runs meanwhile, and reads
//! the results from a `source`. The watermark passes a file only once every sink has them: see `pass::handover`.

pub mod lane;
pub mod link;
mod ordinals;
pub mod source;
