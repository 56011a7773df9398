//! Evaluates the usual expressions, those with at most one output, on borrowed cells and without jaq's allocations.
//!
//! An expression is compiled once for each type of record. Fields become columns, and objects are taken apart at that
//! time, so only single values are left to compute for each record. The result is always the one that jaq would give.
//! Wherever that is in doubt, as at any error, the record is left to jaq.

mod code;
mod compile;
mod emit;
mod frame;
mod functions;
mod operators;
mod run;
mod write;

pub use code::{Code, Layout};
pub use compile::compile;
pub use frame::Frame;
pub use run::NoValue;
