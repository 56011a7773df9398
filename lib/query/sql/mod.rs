//! Streaming SQL. `compile` makes a `plan`, whose expressions `eval` computes and whose output `typing` describes.

pub mod compile;
pub mod eval;
pub mod join;
pub mod plan;
pub mod typing;
