//! Records in memory: batches of cells in one arena, and borrowed views of them.

mod batch;
mod builder;
mod cell;
mod description;
pub mod json;
mod schema;
mod types;
pub mod vector;

pub use batch::{Batch, FilePart, PartialCopy, Record};
pub use builder::{DocumentBuilder, TableBuilder};
pub use cell::{Cell, Cells, Kind, Span};
pub use description::Description;
pub use schema::Schema;
pub use types::{ColumnType, DataType, NativeType, SourceTable};

/// The deepest that a record may nest.
pub const MAX_DEPTH: usize = 256;
