//! The files that hold a table's rows, and those that say which of them are deleted.

pub mod reader;
pub mod statistics;
pub mod values;
pub mod vectors;
pub mod writer;
