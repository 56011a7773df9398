//! PostgreSQL. Rows are read in bulk as COPY text, which is the fastest form that is exact for every type.

mod catalog;
mod connection;
pub(super) mod dialect;
pub(super) mod driver;
mod transactions;

pub use dialect::regclass;
pub use driver::options;
