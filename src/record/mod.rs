//! Records in memory: batches of cells in one arena, and borrowed views of them.

mod batch;
mod builder;
mod cell;
pub mod json;
pub mod vector;

pub use batch::{Batch, FilePart, PartialCopy, Record, Schema};
pub use builder::{DocumentBuilder, TableBuilder};
pub use cell::{Cell, Cells, Kind, Span};

/// The deepest that a record may nest.
pub const MAX_DEPTH: usize = 256;
