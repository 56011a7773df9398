//! The two languages of a job file: jq, and streaming SQL.

pub mod jq;
pub mod sql;

pub mod missing;
