//! What every other crate stands on: the one error type, the threads that jobs share, and the environment.

pub mod blocking;
pub mod environment;
pub mod error;
pub mod workers;
