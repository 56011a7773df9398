//! PostgreSQL. Rows are read in bulk as COPY text, which is the fastest form that is exact for every type.

mod alter;
mod binary;
pub(super) mod catalog;
mod connection;
mod copy;
pub(super) mod dialect;
pub(super) mod driver;
mod refusal;
pub(super) mod session_settings;
pub(super) mod signs;
mod transactions;
mod types;
pub(super) mod write;

pub use driver::options;
