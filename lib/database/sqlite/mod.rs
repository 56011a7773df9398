//! SQLite, where each value has a type of its own, whatever its column says.

mod alter;
mod connection;
pub(super) mod dialect;
pub(super) mod driver;
mod types;
pub(super) mod write;
