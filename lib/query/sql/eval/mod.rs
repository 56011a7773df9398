//! Values, and what computes them from one row. Nothing here keeps state or does I/O.

pub mod aggregate;
pub mod expr;
pub mod functions;
pub mod key;
pub mod list;
pub mod row;
pub mod short;
pub mod tally;
mod total;
pub mod value;
