//! What every other crate stands on: the one error type, threads for work that blocks, and the environment.

pub mod blocking;
pub mod environment;
pub mod error;
