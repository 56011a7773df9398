//! Values, and what computes them from one row. Nothing here keeps state or does I/O.

pub mod addend;
pub mod aggregate;
pub mod expr;
pub mod functions;
pub mod row;
mod total;
pub mod value;
