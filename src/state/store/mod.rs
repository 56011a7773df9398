//! The stores that outlast the process.

#[cfg(test)]
mod conformance;
pub(super) mod postgres;
pub(super) mod rocks;
